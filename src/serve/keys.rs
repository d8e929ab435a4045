//! The service's two keys: one signs tokens and the like, and the other is the TLS key that a join line pins.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ed25519_dalek::{Signature, Signer, SigningKey};
use rcgen::{CertificateParams, KeyPair, PublicKeyData};
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::durable;
use crate::error::{Code, Error, OrFail, Result};
use crate::state::Store;

/// Lets a secret scanner know a token, and versions it.
const PREFIX: &str = "pvt1_";

/// What the service hands to a machine, in place of remembering it.
pub(super) trait Sealed: Serialize + DeserializeOwned {
    /// Keeps one kind from passing for another, and versions it.
    const PREFIX: &str;
}

#[derive(Serialize, Deserialize)]
struct Stored {
    signing_key: String,
    tls_key: String,
}

impl durable::Stored for Stored {}

pub struct ServiceKeys {
    signing: SigningKey,
    tls: KeyPair,
}

impl ServiceKeys {
    /// Makes the keys on first use.
    pub async fn open(store: &Store) -> Result<Self> {
        let path = store.join_folder().join("keys.json");
        let _lock = store.join_lock("keys").await?;
        let Some(stored) = durable::load::<Stored>(&path)? else {
            // Every build of curl can pin a P-256 key.
            let tls = KeyPair::generate().or_fail(Code::State, || "can't make a TLS key")?;
            let signing = SigningKey::generate(&mut rand::rng());
            let stored =
                Stored { signing_key: hex::encode(signing.as_bytes()), tls_key: hex::encode(tls.serialized_der()) };
            return durable::save(&path, &stored).map(|()| Self { signing, tls });
        };
        Self::read(&stored).ok_or_else(|| {
            Error::new(Code::State, format!("{} is damaged", path.display()))
                .hint("restore it, or move it away and make new tokens")
        })
    }

    fn read(stored: &Stored) -> Option<Self> {
        let signing = SigningKey::from_bytes(&hex::decode(&stored.signing_key).ok()?.try_into().ok()?);
        Some(Self { signing, tls: hex::decode(&stored.tls_key).ok()?.try_into().ok()? })
    }

    /// As `curl --pinnedpubkey` takes it.
    pub fn pin(&self) -> String {
        format!("sha256//{}", BASE64_STANDARD.encode(Sha256::digest(self.tls.subject_public_key_info())))
    }

    pub fn sign(&self, token_id: &str) -> SecretString {
        self.signed(format!("{PREFIX}{token_id}")).into()
    }

    /// The token's id, if we signed it. No file is read for one that we did not.
    pub fn verify<'a>(&self, token: &'a str) -> Option<&'a str> {
        self.verified(token)?.strip_prefix(PREFIX)
    }

    /// Anybody can read it, and nobody else can make it.
    pub(super) fn seal<T: Sealed>(&self, content: &T) -> String {
        self.signed(format!("{}{}", T::PREFIX, BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(content).to_string())))
    }

    pub(super) fn unseal<T: Sealed>(&self, text: &str) -> Option<T> {
        let content = self.verified(text).and_then(|signed| signed.strip_prefix(T::PREFIX))?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(content).ok()?).ok()
    }

    fn signed(&self, text: String) -> String {
        format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(self.signing.sign(text.as_bytes()).to_bytes()))
    }

    fn verified<'a>(&self, text: &'a str) -> Option<&'a str> {
        let (signed, signature) = text.split_once('.')?;
        let signature = Signature::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        self.signing.verify_strict(signed.as_bytes(), &signature).ok().map(|()| signed)
    }

    /// The certificate only carries the key, so a new one is made at each start.
    pub(super) fn tls_config(&self) -> Result<ServerConfig> {
        let failed = || "can't set up TLS";
        let certificate = CertificateParams::default().self_signed(&self.tls).or_fail(Code::State, failed)?;
        let key = PrivatePkcs8KeyDer::from(self.tls.serialize_der());
        ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key.into())
            })
            .or_fail(Code::State, failed)
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[tokio::test]
    async fn only_the_very_token_of_the_very_keys_verifies() {
        let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let open = async |folder: &tempfile::TempDir| ServiceKeys::open(&Store::new(folder.path())).await.unwrap();
        let (first, again, other) = (open(&folder).await, open(&folder).await, open(&elsewhere).await);
        let token = first.sign("0123456789abcdef");
        let token = token.expose_secret();
        assert_eq!((again.verify(token), again.pin()), (Some("0123456789abcdef"), first.pin()));
        assert_eq!(other.verify(token), None);
        for place in 0..token.len() {
            let mut altered = token.as_bytes().to_owned();
            altered[place] = if altered[place] == b'a' { b'b' } else { b'a' };
            assert_eq!(first.verify(std::str::from_utf8(&altered).unwrap()), None);
            assert_eq!(first.verify(&token[..place]), None);
        }
    }
}
