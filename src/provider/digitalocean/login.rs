//! The key that logs in to a new droplet. It must be in the account: without one, root gets an expired password.

use std::path::PathBuf;

use russh::keys::PublicKey;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::driver::DigitalOcean;
use crate::error::{Code, Error, Result};
use crate::{durable, keygen, ssh};

/// How the API names a key.
fn fingerprint(key: &PublicKey) -> String {
    let digest = md5::compute(key.to_bytes().expect("a key that was read encodes"));
    digest.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}

impl DigitalOcean {
    pub(super) fn minted_key(&self, attempt: &str) -> PathBuf {
        self.key_folder.join(attempt)
    }

    /// The public half of the user's own key, if the settings name one and no account keys.
    pub(super) async fn own_key(&self) -> Result<Option<PublicKey>> {
        let Some(path) = self.own_keys.first().filter(|_| self.settings.account_keys.is_empty()) else {
            return Ok(None);
        };
        ssh::public_half(path).await.map(Some).ok_or_else(|| {
            Error::new(Code::Settings, format!("can't read the SSH key {}", path.display()))
                .hint("correct -i or ssh.key, or leave it out to have a key minted")
        })
    }

    /// Returns what to add to the droplet's `ssh_keys`.
    pub(super) async fn provide_login_key(&self, name: &str, attempt: &str) -> Result<Option<Value>> {
        if !self.own_keys.is_empty() {
            let Some(key) = self.own_key().await? else { return Ok(None) };
            return self.upload(&key, "provision").await.map(Some);
        }
        let pair = keygen::mint_ssh_key();
        durable::write(&self.minted_key(attempt), pair.private.expose_secret().as_bytes())?;
        self.upload(&pair.public, &format!("provision {name}")).await.map(Some)
    }

    async fn upload(&self, key: &PublicKey, label: &str) -> Result<Value> {
        let fingerprint = fingerprint(key);
        let request = json!({"name": label, "public_key": key.to_string()});
        if let Err(error) = self.api.post(&["account", "keys"], &request).await
            && !error.message.contains("already in use")
        {
            // It is refused if it is there already, as after a lost reply.
            self.api.get::<Value>(&["account", "keys", &fingerprint], "ssh_key").await?.ok_or(error)?;
        }
        Ok(fingerprint.into())
    }

    pub(super) async fn discard_login_key(&self, attempt: &str) -> Result<()> {
        let path = self.minted_key(attempt);
        if let Some(key) = ssh::public_half(&path).await
            && let Err(error) = self.api.delete(&["account", "keys", &fingerprint(&key)]).await
        {
            self.events.warn(format!("its login key, now of no use, is still in the account: {error}"));
        }
        durable::remove(&path)
    }
}
