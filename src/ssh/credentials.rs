//! Passwords and passphrases for a whole run: each is fetched, or asked for, once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use russh::keys::PrivateKey;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::jump_queues::JumpQueues;
use crate::config::SshSettings;
use crate::error::Result;
use crate::event::Prompter;
use crate::secret::Secrets;

/// The secrets that a machine's settings name.
#[derive(Clone, Default)]
pub struct Passwords {
    pub login: Option<SecretString>,
    pub sudo: Option<SecretString>,
    pub passphrase: Option<SecretString>,
    pub jump: Option<SecretString>,
}

pub struct Credentials {
    pub secrets: Secrets,
    pub(super) jump_queues: JumpQueues,
    prompter: Option<Arc<dyn Prompter>>,
    typed: Mutex<HashMap<String, Option<SecretString>>>,
    decrypted: Mutex<HashMap<PathBuf, Arc<PrivateKey>>>,
}

impl Credentials {
    pub fn new(secrets: Secrets, prompter: Option<Arc<dyn Prompter>>, jump_logins: usize) -> Self {
        Self {
            secrets,
            jump_queues: JumpQueues::new(jump_logins),
            prompter,
            typed: Mutex::default(),
            decrypted: Mutex::default(),
        }
    }

    pub fn prompter(&self) -> Option<&dyn Prompter> {
        self.prompter.as_deref()
    }

    pub async fn passwords(&self, settings: &SshSettings) -> Result<Passwords> {
        Ok(Passwords {
            login: self.secrets.resolve_optional("ssh.password", settings.password.as_ref()).await?,
            sudo: self.secrets.resolve_optional("ssh.sudo_password", settings.sudo_password.as_ref()).await?,
            jump: self.secrets.resolve_optional("ssh.jump_password", settings.jump_password.as_ref()).await?,
            passphrase: self.secrets.resolve_optional("ssh.passphrase", settings.passphrase.as_ref()).await?,
        })
    }

    /// The user's answer to `prompt`, which is shown only the first time.
    pub(super) async fn ask_once(&self, prompt: &str) -> Option<SecretString> {
        let mut typed = self.typed.lock().await;
        if !typed.contains_key(prompt) {
            typed.insert(prompt.to_owned(), self.prompter()?.secret(prompt).await);
        }
        typed[prompt].clone()
    }

    /// Decrypts a key once, since its key derivation is slow on purpose.
    pub(super) async fn decrypt(
        &self,
        path: &Path,
        text: &SecretString,
        passwords: &Passwords,
    ) -> Result<Arc<PrivateKey>, String> {
        let mut decrypted = self.decrypted.lock().await;
        if let Some(key) = decrypted.get(path) {
            return Ok(key.clone());
        }
        let passphrase = match &passwords.passphrase {
            Some(passphrase) => Some(passphrase.clone()),
            None => self.ask_once(&format!("Passphrase for {}", path.display())).await,
        };
        let passphrase = passphrase.ok_or("it is encrypted, and ssh.passphrase is not set")?;
        let key = russh::keys::decode_secret_key(text.expose_secret(), Some(passphrase.expose_secret()));
        let key = Arc::new(key.map_err(|_| "the passphrase is wrong")?);
        decrypted.insert(path.to_owned(), key.clone());
        Ok(key)
    }
}
