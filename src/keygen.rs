//! Key pairs. A minion's private key stays in memory until it is sent to the machine.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey, EncodeRsaPublicKey, LineEnding};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePublicKey};
use rsa::traits::PublicKeyParts;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PublicKey};
use secrecy::{ExposeSecret, SecretString};

use crate::model::PublicPem;

#[derive(Clone)]
pub struct KeyPair {
    /// PKCS#1, as Salt writes it.
    pub private: SecretString,
    /// SPKI at 64 columns: the master compares keys as text.
    pub public: PublicPem,
}

impl KeyPair {
    fn of(key: &rsa::PrivateKey) -> Self {
        Self {
            private: key.to_pkcs1_pem(LineEnding::LF).expect("a valid key encodes").as_str().into(),
            public: key.to_public_key().to_public_key_pem(LineEnding::LF).expect("a valid key encodes").into(),
        }
    }

    /// A pair that the user made. The error finishes the sentence "it …".
    pub fn read(private: &SecretString, public: Option<&str>) -> Result<Self, &'static str> {
        let pem = private.expose_secret().trim();
        let key = rsa::PrivateKey::from_pkcs1_pem(pem).ok().or_else(|| rsa::PrivateKey::from_pkcs8_pem(pem).ok());
        let key = key.filter(|key| key.size() * 8 >= 2048).ok_or("is not an RSA key of 2048 bits or more, in PEM")?;
        if public
            .is_some_and(|public| rsa::PublicKey::from_public_key_pem(public.trim()).ok() != Some(key.to_public_key()))
        {
            return Err("is not the other half of `pub_key`");
        }
        Ok(Self::of(&key))
    }
}

pub async fn mint(bits: u16) -> KeyPair {
    tokio::task::spawn_blocking(move || KeyPair::of(&generate(bits))).await.expect("key generation does not panic")
}

/// AWS-LC is several times as fast, but knows only the usual sizes.
fn generate(bits: u16) -> rsa::PrivateKey {
    let size = match bits {
        2048 => KeySize::Rsa2048,
        3072 => KeySize::Rsa3072,
        4096 => KeySize::Rsa4096,
        8192 => KeySize::Rsa8192,
        _ => return rsa::PrivateKey::new(&mut rand::rng(), bits.into()).expect("the settings allow only valid sizes"),
    };
    let der = aws_lc_rs::rsa::KeyPair::generate(size).and_then(|pair| pair.as_der()).expect("the size is valid");
    rsa::PrivateKey::from_pkcs8_der(der.as_ref()).expect("a new key can be read")
}

/// The public half of a key that a machine made, if it is a sound one. What we keep is our own encoding of it.
pub fn read_public(text: &str) -> Option<PublicPem> {
    let key = rsa::PublicKey::from_public_key_pem(text).ok().filter(|key| (256..=1024).contains(&key.size()))?;
    key.to_public_key_pem(LineEnding::LF).ok().map(PublicPem::from)
}

/// Whether `signature` is the key's, of `text`, by PKCS#1 v1.5 with SHA-256.
pub fn has_signed(key: &PublicPem, text: &[u8], signature: &[u8]) -> bool {
    rsa::PublicKey::from_public_key_pem(key.as_str()).is_ok_and(|key| verifies(&key, text, signature))
}

pub fn verifies(key: &rsa::PublicKey, text: &[u8], signature: &[u8]) -> bool {
    let verifier = |der: &[u8]| UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, der).verify(text, signature);
    key.to_pkcs1_der().is_ok_and(|der| verifier(der.as_bytes()).is_ok())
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
    use super::*;

    #[tokio::test]
    async fn the_halves_match_and_have_the_size_asked_for() {
        let pair = mint(3072).await;
        let private = rsa::PrivateKey::from_pkcs1_pem(pair.private.expose_secret()).unwrap();
        assert_eq!(private.to_public_key(), rsa::PublicKey::from_public_key_pem(pair.public.as_str()).unwrap());
        assert_eq!(private.size() * 8, 3072);

        assert_eq!(KeyPair::read(&pair.private, Some(pair.public.as_str())).unwrap().public, pair.public);
        assert!(KeyPair::read(&pair.private, Some(mint(2048).await.public.as_str())).is_err());
    }
}
