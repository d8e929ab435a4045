//! Fetches secrets from where the settings say they are, each once per run.

mod mask;
mod vault;

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Mutex;

pub use self::mask::masked;
use self::mask::named_as_secrets;
use self::vault::Vault;
use crate::config::{Pillar, SecretSource, VaultSettings, armoured};
use crate::error::{Code, Error, Result};

/// Long enough for a password manager to ask its own question.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const LARGEST_SECRET: usize = 1 << 20;

/// A value, or why there is none.
type Fetched<T = String> = Result<T, String>;

#[derive(Default)]
pub struct Secrets {
    vault: VaultSettings,
    from_commands: Mutex<HashMap<Vec<String>, Fetched>>,
    from_vault: Mutex<HashMap<String, Fetched<Map<String, Value>>>>,
    decrypted: Mutex<HashMap<String, Fetched>>,
}

async fn once<K: Eq + std::hash::Hash + Clone, T: Clone>(
    known: &Mutex<HashMap<K, T>>,
    key: &K,
    fetch: impl Future<Output = T>,
) -> T {
    let mut known = known.lock().await;
    if !known.contains_key(key) {
        known.insert(key.clone(), fetch.await);
    }
    known[key].clone()
}

impl Secrets {
    pub fn new(vault: VaultSettings) -> Self {
        Self { vault, ..Self::default() }
    }

    /// `key` names the setting, for the error.
    pub async fn resolve(&self, key: &str, source: &SecretSource) -> Result<SecretString> {
        let fetched = match source {
            SecretSource::Literal(secret) => return Ok(secret.clone()),
            SecretSource::Pgp(message) => Ok(message.clone()),
            SecretSource::Env(name) => std::env::var(name).map_err(|_| format!("the variable {name} is not set")),
            SecretSource::File(path) => match tokio::fs::File::open(path).await {
                Ok(file) => within_limit(file).await.map_err(|why| format!("{}: {why}", path.display())),
                Err(error) => Err(format!("can't read {}: {error}", path.display())),
            },
            SecretSource::Command(words) => once(&self.from_commands, words, output_of(words, "")).await,
            SecretSource::Vault { path, field } => Box::pin(self.vault_field(path, field.as_deref())).await,
        };
        let fail = |why: String| {
            Error::new(Code::Secret, format!("the secret `{key}` can't be read: {why}"))
                .hint(format!("supply it, or change `{key}`"))
        };
        let mut text = fetched.map_err(fail)?;
        if let Some(message) = armoured(&text) {
            text = once(&self.decrypted, &message, decrypt(&message)).await.map_err(fail)?;
        }
        match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            "" => Err(fail("it is empty".into())),
            secret => Ok(secret.into()),
        }
    }

    pub async fn resolve_optional(&self, key: &str, source: Option<&SecretSource>) -> Result<Option<SecretString>> {
        match source {
            Some(source) => self.resolve(key, source).await.map(Some),
            None => Ok(None),
        }
    }

    /// With its secrets in clear.
    pub async fn fill(&self, pillar: &Pillar) -> Result<Value> {
        let mut filled = Value::from(pillar.values.clone());
        for secret in &pillar.secrets {
            let value = self.resolve(&secret.key, &secret.source).await?;
            *filled.pointer_mut(&secret.pointer).expect("a null holds its place") = value.expose_secret().into();
        }
        Ok(filled)
    }

    /// Hides the secrets of a machine's own pillar in what its Salt has said.
    pub async fn mask(&self, pillar: &Pillar) -> impl Fn(&str) -> String + use<> {
        let mut known = named_as_secrets(&pillar.values.clone().into(), false);
        for secret in &pillar.secrets {
            known.extend(self.resolve(&secret.key, &secret.source).await.map(|value| value.expose_secret().to_owned()));
        }
        // A shorter one is in every text.
        known.retain(|secret| secret.len() >= 4);
        move |text| known.iter().fold(text.to_owned(), |text, secret| masked(&text, secret))
    }

    /// What the master's keyring made of a PGP message.
    pub async fn learn(&self, message: &str, text: String) {
        self.decrypted.lock().await.insert(message.to_owned(), Ok(text));
    }

    /// A command that runs for days must not live with a stale secret, or with one failure.
    pub fn forget(&self) {
        self.from_commands.try_lock().iter_mut().for_each(|known| known.clear());
        self.from_vault.try_lock().iter_mut().for_each(|known| known.clear());
        self.decrypted.try_lock().iter_mut().for_each(|known| known.retain(|_, text| text.is_ok()));
    }

    async fn vault_field(&self, path: &String, field: Option<&str>) -> Fetched {
        let fetch = async {
            let token = Box::pin(self.resolve_optional("vault.token", self.vault.token.as_ref())).await;
            Vault::new(&self.vault, token.map_err(|error| error.message)?)?.fields(path).await
        };
        let fields = once(&self.from_vault, path, fetch).await?;
        match field.map_or(fields.values().next().filter(|_| fields.len() == 1), |field| fields.get(field)) {
            Some(Value::String(text)) => Ok(text.clone()),
            Some(Value::Number(number)) => Ok(number.to_string()),
            Some(_) => Err("the field is not text".into()),
            None => Err(format!(
                "name one of the fields of {path} after a #: {}",
                Vec::from_iter(fields.keys().cloned()).join(", ")
            )),
        }
    }
}

async fn decrypt(message: &str) -> Fetched {
    let words = ["gpg", "--batch", "--quiet", "--decrypt"].map(String::from);
    (output_of(&words, message).await)
        .map_err(|why| format!("the master's keyring does not decrypt it, and for this user's gpg, {why}"))
}

/// What the command prints on stderr is dropped: it may be the secret.
async fn output_of(words: &[String], input: &str) -> Fetched {
    let run = async {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child =
            command.kill_on_drop(true).spawn().map_err(|error| format!("its command did not start: {error}"))?;
        let (mut stdin, stdout) = (child.stdin.take().expect("piped"), child.stdout.take().expect("piped"));
        // Its exit status says more than a pipe that it has closed.
        let (_, printed) = tokio::join!(async move { stdin.write_all(input.as_bytes()).await }, within_limit(stdout));
        let text = printed.map_err(|why| format!("what its command printed: {why}"))?;
        let status = child.wait().await.map_err(|error| error.to_string())?;
        if status.success() { Ok(text) } else { Err(format!("its command ended with {status}")) }
    };
    tokio::time::timeout(COMMAND_TIMEOUT, run).await.map_err(|_| "its command did not finish in 2 minutes")?
}

async fn within_limit(source: impl AsyncRead + Unpin) -> Fetched {
    let mut bytes = Vec::new();
    source.take(LARGEST_SECRET as u64 + 1).read_to_end(&mut bytes).await.map_err(|error| error.to_string())?;
    if bytes.len() > LARGEST_SECRET {
        return Err("it is over the limit of 1 MiB".into());
    }
    String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(line: &str) -> SecretSource {
        SecretSource::Command(vec!["sh".into(), "-c".into(), line.into()])
    }

    #[tokio::test]
    async fn a_file_loses_its_line_end_but_not_its_spaces() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff} pass word \r\n").unwrap();
        let secret = Secrets::default().resolve("k", &SecretSource::File(file.path().into())).await.unwrap();
        assert_eq!(secret.expose_secret(), " pass word ");
    }

    #[tokio::test]
    async fn an_endless_source_is_refused() {
        for source in [SecretSource::File("/dev/zero".into()), shell("yes")] {
            let error = Secrets::default().resolve("k", &source).await.unwrap_err();
            assert!(error.message.ends_with("over the limit of 1 MiB"), "{error}");
        }
    }

    #[tokio::test]
    async fn a_command_runs_once() {
        let secrets = Secrets::default();
        let first = secrets.resolve("k", &shell("echo $$")).await.unwrap();
        assert_eq!(secrets.resolve("k", &shell("echo $$")).await.unwrap().expose_secret(), first.expose_secret());
    }

    #[tokio::test]
    async fn a_failed_command_shows_none_of_its_output() {
        let error =
            Secrets::default().resolve("k", &shell("echo hunter2; echo hunter2 >&2; exit 3")).await.unwrap_err();
        assert_eq!(error.message, "the secret `k` can't be read: its command ended with exit status: 3");
    }
}
