//! Passwords and passphrases for a whole run: each is fetched once, or asked for until it works.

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

const MOST_TRIES: usize = 3;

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
    typed: Mutex<HashMap<String, Vec<Option<SecretString>>>>,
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

    /// The user's latest answer to `prompt` that this machine has not `refused`. All machines share the tries.
    pub(super) async fn ask(&self, prompt: &str, refused: &[SecretString]) -> Option<SecretString> {
        let mut typed = self.typed.lock().await;
        let answers = typed.entry(prompt.to_owned()).or_default();
        let is_new = |answer: &&SecretString| refused.iter().all(|old| old.expose_secret() != answer.expose_secret());
        if let Some(answer) = answers.iter().rev().flatten().find(is_new) {
            return Some(answer.clone());
        } else if answers.len() == MOST_TRIES || answers.iter().any(Option::is_none) {
            return None;
        }
        let again = if refused.is_empty() { "" } else { "That was refused. " };
        answers.push(self.prompter()?.secret(&format!("{again}{prompt}")).await);
        answers.last()?.clone()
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
        let (prompt, mut refused) = (format!("Passphrase for {}", path.display()), Vec::new());
        let key = loop {
            let passphrase = match &passwords.passphrase {
                Some(passphrase) => refused.is_empty().then(|| passphrase.clone()),
                None => self.ask(&prompt, &refused).await,
            };
            let why = if refused.is_empty() {
                "it is encrypted, and ssh.passphrase is not set"
            } else {
                "the passphrase is wrong"
            };
            let passphrase = passphrase.ok_or(why)?;
            match russh::keys::decode_secret_key(text.expose_secret(), Some(passphrase.expose_secret())) {
                Ok(key) => break Arc::new(key),
                Err(_) => refused.push(passphrase),
            }
        };
        decrypted.insert(path.to_owned(), key.clone());
        Ok(key)
    }
}
