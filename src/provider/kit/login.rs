//! The key that logs in to a new server: the user's own, or one that is minted for that server alone.

use std::path::PathBuf;

use russh::keys::PublicKey;
use secrecy::ExposeSecret;

use super::managed::Managed;
use crate::error::{Code, Error, Result};
use crate::{durable, keygen, ssh};

/// How some APIs name a key.
pub fn md5_fingerprint(key: &PublicKey) -> String {
    let digest = md5::compute(key.to_bytes().expect("a key that was read encodes"));
    digest.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}

impl Managed {
    pub(super) fn minted_key(&self, token: &str) -> PathBuf {
        self.key_folder.join(token)
    }

    /// The public half of the user's own key, if the settings name one and the cloud needs it.
    pub(super) async fn own_key(&self) -> Result<Option<PublicKey>> {
        let Some(path) = self.own_keys.first().filter(|_| self.cloud.needs_login_key(true)) else { return Ok(None) };
        ssh::public_half(path).await.map(Some).ok_or_else(|| {
            Error::new(Code::Settings, format!("can't read the SSH key {}", path.display()))
                .hint("correct -i or ssh.key, or leave it out to have a key minted")
        })
    }

    pub(super) async fn provide_login_key(&self, token: &str) -> Result<Option<PublicKey>> {
        if !self.own_keys.is_empty() || !self.cloud.needs_login_key(false) {
            return self.own_key().await;
        }
        let pair = keygen::mint_ssh_key();
        durable::write(&self.minted_key(token), pair.private.expose_secret().as_bytes())?;
        Ok(Some(pair.public))
    }

    pub(super) async fn discard_login_key(&self, token: &str) -> Result<()> {
        let path = self.minted_key(token);
        if let Err(error) = self.cloud.discard_key(token, ssh::public_half(&path).await.as_ref()).await {
            self.events.warn(format!("its login key, now of no use, is still in the account: {error}"));
        }
        durable::remove(&path)
    }
}
