//! A provider in another program. docs/plugin.md gives the protocol: one JSON request, one JSON reply.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::process::Command;

use super::kit::process;
use super::{Access, Draft, Listed, Provider, Vouch};
use crate::config::PluginSettings;
use crate::error::{Code, Error, Result, causes};
use crate::event::Events;
use crate::model::{Attempt, Destination, Instance, Power};
use crate::secret::masked;
use crate::ssh::HostKey;
use crate::state::Store;

const PROTOCOL: u64 = 1;

pub struct Plugin {
    pub settings: PluginSettings,
    pub token: Option<SecretString>,
    pub store: Store,
    pub events: Events,
}

#[derive(Deserialize)]
pub struct Complaint {
    message: String,
    hint: Option<String>,
    #[serde(default)]
    temporary: bool,
}

#[derive(Deserialize)]
struct Address {
    host: Destination,
    #[serde(default)]
    keys: Vec<PathBuf>,
    host_key: Option<HostKey>,
    boot_seconds: Option<u16>,
}

impl Plugin {
    async fn ask<T: DeserializeOwned>(&self, verb: &str, request: Value) -> Result<T> {
        self.ask_holding(None, verb, request).await
    }

    /// The plugin keeps `lock` for as long as it runs, even if we are killed.
    async fn ask_holding<T: DeserializeOwned>(&self, lock: Option<File>, verb: &str, mut request: Value) -> Result<T> {
        let PluginSettings { program, arguments, folder, options, timeout, .. } = &self.settings;
        let fail =
            |code, what: String| Error::new(code, format!("the plugin {}, asked to {verb}, {what}", program.display()));
        let token = self.token.as_ref().map(ExposeSecret::expose_secret);
        for (key, value) in
            [("protocol", json!(PROTOCOL)), ("verb", json!(verb)), ("options", json!(options)), ("token", json!(token))]
        {
            request[key] = value;
        }

        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).stdin(Stdio::piped());
        let ran = process::run(command, Zeroizing::new(format!("{request}\n").into()), lock, *timeout).await;
        let ran = ran.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => {
                fail(Code::TimedOut, format!("did not finish in {}", humantime::format_duration(*timeout)))
                    .hint("try again, or raise plugin_timeout")
            }
            _ => fail(Code::Provider, format!("failed: {error}"))
                .hint("check `command`, and that the file is executable"),
        })?;

        let conceal = |text: &str| token.map_or_else(|| text.to_owned(), |token| masked(text, token));
        let said = process::tail(&conceal(&ran.stderr));
        said.iter().for_each(|line| self.events.debug(format!("plugin: {line}")));
        let broken = |what| {
            fail(Code::Provider, what).hint("the plugin must speak protocol 1; see docs/plugin.md").log(said.clone())
        };
        // A result is stored, so the token is taken out of it. Only the whole, since a part may be a machine's name.
        let escaped = token.map(|token| json!(token).to_string());
        let stdout =
            escaped.map_or(ran.stdout.clone(), |token| ran.stdout.replace(&token[1..token.len() - 1], "********"));
        match read_reply(&stdout) {
            Ok(Err(Complaint { message, hint, temporary })) => Err(fail(
                if temporary { Code::ProviderUnavailable } else { Code::Provider },
                format!("says: {}", conceal(&message)),
            )
            .hint(hint.map_or_else(|| "mend that, then try again".into(), |hint| conceal(&hint)))),
            _ if !ran.status.success() => Err(broken(format!("ended with {}", ran.status))),
            Ok(Ok(result)) => Ok(result),
            Err(why) => Err(broken(conceal(&why))),
        }
    }
}

/// A reply must say what it means: an empty one that passed for "no such machine" would create a second.
pub fn read_reply<T: DeserializeOwned>(printed: &str) -> Result<Result<T, Complaint>, String> {
    let reply: Value = serde_json::from_str(printed).map_err(|error| format!("printed what is not JSON: {error}"))?;
    let malformed = |error: serde_json::Error| format!("gave a reply that does not fit: {}", causes(&error));
    match (reply["protocol"].as_u64(), reply.get("error").filter(|error| !error.is_null()), reply.get("result")) {
        (None, ..) => Err("gave a reply with no `protocol` number".into()),
        (Some(other), ..) if other != PROTOCOL => Err(format!("speaks protocol {other}")),
        (_, Some(error), _) => Complaint::deserialize(error).map(Err).map_err(malformed),
        (_, _, Some(result)) => T::deserialize(result).map(Ok).map_err(malformed),
        _ => Err("gave a reply with neither `result` nor `error`".into()),
    }
}

#[async_trait]
impl Provider for Plugin {
    async fn find(&self, name: &str) -> Result<Option<Instance>> {
        let mut found: Vec<Instance> = self.ask("find", json!({"name": name})).await?;
        found.retain(|instance| instance.name.eq_ignore_ascii_case(name));
        super::only(name, found)
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        self.ask("list", json!({})).await
    }

    async fn inventory(&self) -> Result<Vec<Listed>> {
        self.ask("list", json!({})).await
    }

    async fn power(&self, instance: &Instance, action: Power) -> Result<bool> {
        let asked = self.ask("power", json!({"instance": instance, "action": action})).await;
        asked.map_err(|error| match error.code {
            Code::Provider => error.hint("a plugin need not offer `power`; see docs/plugin.md"),
            _ => error,
        })
    }

    async fn draft(&self, name: &str) -> Result<Draft> {
        Ok(Draft { summary: self.ask("draft", json!({"name": name})).await?, notes: Value::Null })
    }

    async fn create(&self, name: &str, attempt: &Attempt) -> Result<Instance> {
        let lock = self.store.provider_lock(&attempt.token, || {}).await?.share()?;
        let instance = self.ask_holding(Some(lock), "create", json!({"name": name, "attempt": attempt.token})).await?;
        self.store.remove_provider_lock(&attempt.token).map(|()| instance)
    }

    async fn abandon(&self, name: &str, attempt: &Attempt) -> Result<()> {
        let waiting = || self.events.note("waiting for the plugin to end its `create`");
        let ended =
            tokio::time::timeout(self.settings.timeout, self.store.provider_lock(&attempt.token, waiting)).await;
        // After that long, the holder is some daemon that the plugin started.
        ended.ok().transpose()?;
        self.ask::<IgnoredAny>("abandon", json!({"name": name, "attempt": attempt.token})).await?;
        self.store.remove_provider_lock(&attempt.token)
    }

    async fn reach(&self, instance: &Instance) -> Result<Option<Access>> {
        let address: Option<Address> = self.ask("reach", json!({"instance": instance})).await?;
        Ok(address.map(|address| Access {
            jump: None,
            destination: Some(address.host),
            keys: address.keys.iter().map(|key| self.settings.folder.join(key)).collect(),
            proxy_command: None,
            host_key: address.host_key.map_or(Vouch::Nothing, Vouch::Key),
            boot_time: Duration::from_secs(address.boot_seconds.unwrap_or(300).into()),
        }))
    }

    async fn destroy(&self, instance: &Instance) -> Result<()> {
        self.ask::<IgnoredAny>("destroy", json!({"instance": instance})).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plugin(script: &str, folder: &std::path::Path) -> Plugin {
        let settings = PluginSettings {
            program: "sh".into(),
            arguments: vec!["-c".into(), script.into()],
            folder: folder.into(),
            options: Default::default(),
            token: None,
            timeout: Duration::from_secs(if script.contains("sleep 600") { 1 } else { 60 }),
        };
        Plugin { settings, token: Some("hunter2".into()), store: Store::new(folder), events: Events::discarded() }
    }

    async fn failure(script: &str) -> Error {
        plugin(script, "/".as_ref()).find("web").await.unwrap_err()
    }

    #[tokio::test]
    async fn abandon_waits_for_a_create_that_was_given_up() {
        let script = r#"trap '' INT
            if grep -q '"create"'; then touch began; sleep 1; touch machine; else rm machine; fi &&
            echo '{"protocol": 1, "result": null}'"#;
        let folder = tempfile::tempdir().unwrap();
        let (plugin, attempt) = (plugin(script, folder.path()), Attempt::new(Value::Null));
        let began = async {
            while !folder.path().join("began").exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            () = began => {}
            _ = plugin.create("web", &attempt) => {}
        }
        plugin.abandon("web", &attempt).await.unwrap();
        assert!(!folder.path().join("machine").exists());
    }

    #[tokio::test]
    async fn a_plugin_that_hangs_crashes_or_prints_nonsense_gets_a_clear_error() {
        for (script, expected) in [
            ("exec sleep 600", "did not finish in 1s"),
            ("kill -SEGV $$", "ended with signal: 11"),
            (r#"echo '{"protocol": 1, "result": []}'; exit 4"#, "ended with exit status: 4"),
            ("echo hello", "not JSON"),
            ("true", "not JSON"),
            ("exec yes", "over 32 MiB"),
            ("echo {}", "no `protocol` number"),
            (r#"echo '{"protocol": 2, "result": []}'"#, "speaks protocol 2"),
            (r#"echo '{"protocol": 1}'"#, "neither `result` nor `error`"),
            (r#"echo '{"protocol": 1, "result": [{"name": "web"}]}'"#, "missing field `id`"),
            (r#"echo '{"protocol": 1, "error": {"message": "no quota"}}'; exit 1"#, "says: no quota"),
        ] {
            let message = failure(script).await.message;
            assert!(message.starts_with("the plugin sh, asked to find, ") && message.contains(expected), "{message}");
        }
    }

    #[tokio::test]
    async fn a_token_that_needs_escapes_is_not_repeated() {
        let echo = r#"read -r request; printf '%s\n' "$request" >&2; token=${request##*:\"}
            printf '{"protocol": 1, "error": {"message": "bad %s}' "$token""#;
        for token in ["CANARY\"quote", "CANARY\\back", "CANARY\nline2", r#"{"key": "CANARY"}"#] {
            for script in ["cat >&2", "set -x; request=$(cat)", echo] {
                let plugin = Plugin { token: Some(token.into()), ..plugin(script, "/".as_ref()) };
                let shown = json!(plugin.find("web").await.unwrap_err()).to_string();
                assert!(shown.contains("********") && !shown.contains("CANARY"), "{shown}");
            }
        }
    }

    #[tokio::test]
    async fn the_token_arrives_on_standard_input_and_is_not_repeated() {
        assert!(failure("cat >&2").await.log[0].contains(r#""token":"********""#));
    }
}
