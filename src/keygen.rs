//! A minion's key pair. The private half stays in memory until it is sent to the machine.

use rsa::pkcs1::{EncodeRsaPrivateKey, LineEnding};
use rsa::pkcs8::EncodePublicKey;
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

#[cfg(test)]
mod tests {
    use rsa::pkcs1::DecodeRsaPrivateKey;
    use rsa::pkcs8::DecodePublicKey;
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
