//! Requests to one cluster of Proxmox VE, and the tasks that they start.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, Request, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::tls;
use crate::config::{CloudSettings, ProxmoxSettings};
use crate::error::{Code, Error, Result};
use crate::provider::kit::{
    self, Accounts, Call, Cause, Dialect, Patience, Rate, Response, Verdict, items, read, required, text,
};

/// It states no limit, but has only a few workers.
const RATE: Rate = Rate { per_minute: 3000, waits_for_reset: false };

struct Token {
    /// All that stands before the secret in the header.
    scheme: String,
    secret: SecretString,
}

#[async_trait]
impl Dialect for Token {
    fn name(&self) -> &'static str {
        "Proxmox"
    }

    async fn authorize(&self, _: &Call, request: &mut Request) -> Result<()> {
        kit::show_token(request, &self.scheme, &self.secret)
    }

    fn judge(&self, _: &Call, Response { status, reason, body }: &Response) -> Verdict {
        let mut reply = serde_json::from_str::<Value>(body).ok().filter(Value::is_object).unwrap_or_default();
        let fields = reply["errors"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, why)| format!("; {name}: {}", text(why).trim()));
        // An older release says it only in the status line.
        let said = reply["message"]
            .as_str()
            .or(reason.as_deref())
            .map(|said| said.trim().to_owned() + &String::from_iter(fields));
        let (cause, hint) = match (status.as_u16(), said.as_deref()) {
            (200, _) if reply.get("data").is_some() => return Verdict::Done(reply["data"].take()),
            (429, _) => return Verdict::Throttled,
            (401, _) => (Cause::Other, "check `user` and `token`"),
            (403, _) => (Cause::Other, "give the token the privileges that docs/proxmox.md lists"),
            (400 | 500, Some(said)) if said.contains("already exists") => {
                (Cause::Taken, "try again, or choose another vmid")
            }
            (500, Some(said)) if said.contains("does not exist") => (Cause::Missing, "check the name in the settings"),
            (500, Some(said)) if said.contains("can't lock file") => {
                (Cause::Busy(Duration::from_secs(180)), "try again")
            }
            (400..500, _) | (500, Some(_)) => (Cause::Other, "mend that, then try again"),
            _ => return Verdict::Lost(format!("{status} {:.200}", reason.as_deref().unwrap_or_default())),
        };
        let secret = self.secret.expose_secret().trim().rsplit('=').next().unwrap_or_default();
        Verdict::Refused(cause, said.unwrap_or(status.to_string()).replace(secret, "********"), hint)
    }
}

pub struct Api {
    pub account: String,
    pub shared: Arc<kit::Api>,
    root: Url,
    waiting: CloudSettings,
}

impl Api {
    pub fn open(accounts: &Accounts, settings: &ProxmoxSettings, secret: SecretString) -> Result<Self> {
        let root = required(&settings.api_root, "url", "the name of one of the cluster's nodes")?.clone();
        let user = settings.user.as_ref().filter(|_| !secret.expose_secret().contains('!'));
        let scheme = format!("PVEAPIToken={}", user.map_or(String::new(), |user| format!("{user}!")));
        let credential = format!("{root} {scheme}{} {:?}", secret.expose_secret(), settings.trust);
        let shared = accounts
            .api(&credential, || Ok(kit::Api::new(tls::client(&settings.trust)?, Token { scheme, secret }, RATE)))?;
        Ok(Self { account: kit::fingerprint_of(root.as_str()), shared, root, waiting: settings.cloud.clone() })
    }

    /// `path` has slashes between its parts, and so has none within them.
    pub fn call(&self, method: Method, path: &str) -> Call {
        Call::to(&self.root, method, &Vec::from_iter(path.split('/')))
    }

    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Value> {
        self.shared.ask(&self.call(Method::GET, path).query(query)).await
    }

    pub async fn list(&self, path: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        read(&self.get(path, query).await?)
    }

    /// Also those that the token can't see count as taken.
    pub async fn is_free(&self, vmid: u32) -> Result<bool> {
        let call = self.call(Method::GET, "cluster/nextid").query(&[("vmid", &vmid.to_string())]);
        Ok(self.shared.ask_unless(Cause::Taken, &call).await?.is_some())
    }

    /// Sends it once, and waits for any task that it starts.
    pub async fn carry_out(&self, call: &Call) -> Result<()> {
        self.await_task(&self.shared.send(call).await.into_result()?).await
    }

    pub async fn await_task(&self, task: &Value) -> Result<()> {
        let Some(path) = task_path(text(task)) else { return Ok(()) };
        let mut patience = Patience::of(&self.waiting);
        loop {
            let status = self.get(&format!("{path}/status"), &[]).await?;
            let (kind, ending) = (text(&status["type"]), text(&status["exitstatus"]));
            if status["status"] != "stopped" {
                patience.wait(&format!("the task {kind:.40} still runs")).await?;
            } else if ending == "OK" || ending.starts_with("WARNINGS") {
                return Ok(());
            } else {
                let is_race = ending.contains("already exists") || ending.contains("can't lock file");
                let code = if is_race { Code::ProviderUnavailable } else { Code::Provider };
                return Err(Error::new(code, format!("Proxmox's task {kind:.40} has failed: {ending:.400}"))
                    .hint("see its log in the web interface"));
            }
        }
    }

    pub async fn log_of(&self, task: &str) -> Result<Vec<String>> {
        let Some(path) = task_path(task) else { return Ok(Vec::new()) };
        let log = self.get(&format!("{path}/log"), &[("limit", "1000")]).await?;
        Ok(items(&log).iter().map(|line| text(&line["t"]).to_owned()).collect())
    }
}

/// A task is known only to the node that runs it.
fn task_path(task: &str) -> Option<String> {
    Some(format!("nodes/{}/tasks/{task}", task.strip_prefix("UPID:")?.split(':').next()?))
}

/// Numbers and flags come as text or as numbers, by release.
pub fn number(value: &Value) -> u64 {
    value.as_u64().or_else(|| text(value).parse().ok()).unwrap_or_default()
}
