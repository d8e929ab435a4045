//! Requests to one DigitalOcean account.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, Request, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Result;
use crate::provider::kit::{self, Accounts, Call, Cause, Dialect, Rate, Reply, Response, Verdict, read};

/// DigitalOcean allows 250.
const RATE: Rate = Rate { per_minute: 240, waits_for_reset: true };
/// A droplet is locked while it is made.
const LOCKED: Cause = Cause::Busy(Duration::from_secs(180));
/// A key that was just added to the account may not be known everywhere yet.
const NEW_KEY: Cause = Cause::Busy(Duration::from_secs(30));

struct Token(SecretString);

#[async_trait]
impl Dialect for Token {
    fn name(&self) -> &'static str {
        "DigitalOcean"
    }

    async fn authorize(&self, _: &Call, request: &mut Request) -> Result<()> {
        kit::show_token(request, "Bearer ", &self.0)
    }

    fn judge(&self, call: &Call, response: &Response) -> Verdict {
        response.judge_json(|body| {
            let said = body["message"].as_str().unwrap_or(response.status.as_str());
            let (cause, hint) = match response.status {
                StatusCode::UNAUTHORIZED => (Cause::Other, "check `token`: it is wrong, revoked or has expired"),
                StatusCode::FORBIDDEN => (Cause::Other, "give the token the scopes that docs/digitalocean.md lists"),
                StatusCode::NOT_FOUND => (Cause::Missing, "check the name in the settings, and api_root"),
                StatusCode::UNPROCESSABLE_ENTITY if call.method == Method::DELETE => (LOCKED, "try again"),
                _ if said.contains("invalid key identifiers") => (NEW_KEY, "check ssh_keys"),
                _ if said.contains("already in use") => (Cause::Taken, "choose another"),
                _ => (Cause::Other, "mend that, then try again"),
            };
            Verdict::Refused(cause, said.replace(self.0.expose_secret().trim(), "********"), hint)
        })
    }
}

pub struct Api {
    pub account: String,
    root: Url,
    shared: Arc<kit::Api>,
}

impl Api {
    pub fn open(accounts: &Accounts, root: &Url, token: SecretString) -> Result<Self> {
        let credential = format!("{root} {}", token.expose_secret().trim());
        let shared = accounts.api(&credential, || Ok(kit::Api::new(kit::client(|it| it)?, Token(token), RATE)))?;
        Ok(Self { account: kit::fingerprint_of(&credential), root: root.clone(), shared })
    }

    /// What the reply has under `key`; `None` if there is no such thing.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], key: &str) -> Result<Option<T>> {
        let reply = self.shared.ask_unless(Cause::Missing, &Call::to(&self.root, Method::GET, path)).await?;
        reply.map(|reply| read(&reply[key])).transpose()
    }

    pub async fn post_once(&self, path: &[&str], body: &Value) -> Reply {
        self.shared.send(&Call::to(&self.root, Method::POST, path).json(body)).await
    }

    /// For what the API won't make twice.
    pub async fn post(&self, path: &[&str], body: &Value) -> Result<()> {
        self.shared.ask_unless(Cause::Taken, &Call::to(&self.root, Method::POST, path).json(body)).await.map(drop)
    }

    /// `false` if there was no such thing.
    pub async fn delete(&self, path: &[&str]) -> Result<bool> {
        Ok(self.shared.ask_unless(Cause::Missing, &Call::to(&self.root, Method::DELETE, path)).await?.is_some())
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)], key: &str) -> Result<Vec<T>> {
        let call = |page: Option<&str>| {
            Call::to(&self.root, Method::GET, path)
                .query(query)
                .query(&[("per_page", "200"), ("page", page.unwrap_or("1"))])
        };
        let split = |reply: &Value, number: u32| {
            // The spec lets an empty list be left out. Only the count can tell that from a broken reply.
            let items =
                if reply[key].is_null() && reply["meta"]["total"] == 0 { Vec::new() } else { read(&reply[key])? };
            let has_more = reply["links"]["pages"]["next"].as_str().is_some_and(|link| !link.is_empty());
            Ok((items, has_more.then(|| (number + 1).to_string())))
        };
        self.shared.pages(call, split).await?.iter().map(read).collect()
    }

    /// A list that is read once for the whole run: keys may be listed only ten times a minute.
    pub async fn catalogue<T: DeserializeOwned>(&self, path: &[&str], key: &str) -> Result<Vec<T>> {
        read(&self.shared.once(key, async { self.list::<Value>(path, &[], key).await.map(Value::from) }).await?)
    }
}
