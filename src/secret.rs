//! Fetches secrets from where the settings say they are, each once per run.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use secrecy::SecretString;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::config::SecretSource;
use crate::error::{Code, Error, Result};

/// Long enough for a password manager to ask its own question.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Secrets {
    from_commands: Mutex<HashMap<Vec<String>, Result<String, String>>>,
}

impl Secrets {
    /// `key` names the setting, for the error.
    pub async fn resolve(&self, key: &str, source: &SecretSource) -> Result<SecretString> {
        let fetched = match source {
            SecretSource::Literal(secret) => return Ok(secret.clone()),
            SecretSource::Env(name) => std::env::var(name).map_err(|_| format!("the variable {name} is not set")),
            SecretSource::File(path) => {
                tokio::fs::read_to_string(path).await.map_err(|error| format!("can't read {}: {error}", path.display()))
            }
            SecretSource::Command(words) => {
                let mut known = self.from_commands.lock().await;
                if !known.contains_key(words) {
                    known.insert(words.clone(), output_of(words).await);
                }
                known[words].clone()
            }
        };
        let fail = |why: String| {
            Error::new(Code::Secret, format!("the secret `{key}` can't be read: {why}"))
                .hint(format!("supply it, or change `{key}`"))
        };
        match fetched.map_err(fail)?.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            "" => Err(fail("it is empty".into())),
            secret => Ok(secret.into()),
        }
    }

    /// A command that runs for days must not live with a stale secret, or with one failure.
    pub fn forget(&self) {
        self.from_commands.try_lock().iter_mut().for_each(|known| known.clear());
    }

    pub async fn resolve_optional(&self, key: &str, source: Option<&SecretSource>) -> Result<Option<SecretString>> {
        match source {
            Some(source) => self.resolve(key, source).await.map(Some),
            None => Ok(None),
        }
    }
}

/// What the command prints on stderr is dropped: it may be the secret.
async fn output_of(words: &[String]) -> Result<String, String> {
    let run = Command::new(&words[0]).args(&words[1..]).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(COMMAND_TIMEOUT, run)
        .await
        .map_err(|_| "its command did not finish in 2 minutes")?
        .map_err(|error| format!("its command did not start: {error}"))?;
    if !output.status.success() {
        return Err(format!("its command ended with {}", output.status));
    }
    String::from_utf8(output.stdout).map_err(|_| "its command did not print text".into())
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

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
