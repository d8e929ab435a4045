//! Key pairs. A minion's private key stays in memory until it is sent to the machine.

use rsa::pkcs1::{EncodeRsaPrivateKey, LineEnding};
use rsa::pkcs8::{DecodePublicKey, EncodePublicKey};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PublicKey};
use secrecy::SecretString;

use crate::model::PublicPem;

pub struct KeyPair {
    /// PKCS#1, as Salt writes it.
    pub private: SecretString,
    /// SPKI at 64 columns: the master compares keys as text.
    pub public: PublicPem,
}

pub async fn mint(bits: u16) -> KeyPair {
    let generate = move || {
        let key = rsa::PrivateKey::new(&mut rand::rng(), bits.into()).expect("the settings allow only valid sizes");
        KeyPair {
            private: key.to_pkcs1_pem(LineEnding::LF).expect("a new key encodes").as_str().into(),
            public: key.to_public_key().to_public_key_pem(LineEnding::LF).expect("a new key encodes").into(),
        }
    };
    tokio::task::spawn_blocking(generate).await.expect("key generation does not panic")
}

/// The public half of a key that a machine made, if it is one.
pub fn read_public(text: &str) -> Option<PublicPem> {
    rsa::PublicKey::from_public_key_pem(text).is_ok().then(|| text.to_owned().into())
}

pub struct SshKeyPair {
    /// In OpenSSH's format.
    pub private: SecretString,
    pub public: PublicKey,
}

pub fn mint_ssh_key() -> SshKeyPair {
    let seed = ed25519_dalek::SigningKey::generate(&mut rand::rng());
    let key = PrivateKey::from(Ed25519Keypair::from_seed(seed.as_bytes()));
    SshKeyPair {
        private: key.to_openssh(LineEnding::LF).expect("a new key encodes").as_str().into(),
        public: key.public_key().clone(),
    }
}

#[cfg(test)]
mod tests {
    use rsa::pkcs1::DecodeRsaPrivateKey;
    use rsa::traits::PublicKeyParts;
    use secrecy::ExposeSecret;

    use super::*;

    #[tokio::test]
    async fn the_halves_match_and_have_the_size_asked_for() {
        let pair = mint(3072).await;
        let private = rsa::PrivateKey::from_pkcs1_pem(pair.private.expose_secret()).unwrap();
        assert_eq!(private.to_public_key(), rsa::PublicKey::from_public_key_pem(pair.public.as_str()).unwrap());
        assert_eq!(private.size() * 8, 3072);
    }
}
