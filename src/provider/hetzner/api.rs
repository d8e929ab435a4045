//! Requests to one project of Hetzner Cloud.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, Request, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::error::Result;
use crate::provider::kit::{self, Accounts, Call, Cause, Dialect, Rate, Response, Verdict, read};
use crate::secret::masked;

/// A project has 3,600 requests, and gets one back each second.
const RATE: Rate = Rate { per_minute: 600, waits_for_reset: false };

struct Token(SecretString);

#[async_trait]
impl Dialect for Token {
    fn name(&self) -> &'static str {
        "Hetzner"
    }

    async fn authorize(&self, _: &Call, request: &mut Request) -> Result<()> {
        kit::show_token(request, "Bearer ", &self.0)
    }

    fn judge(&self, _: &Call, response: &Response) -> Verdict {
        response.judge_json(|body| {
            let code = body["error"]["code"].as_str().unwrap_or(response.status.as_str());
            let (cause, hint) = match code {
                "not_found" => (Cause::Missing, "check the name in the settings"),
                "uniqueness_error" => (Cause::Taken, "choose another name"),
                "conflict" | "locked" => (Cause::Busy(Duration::from_secs(180)), "try again"),
                "resource_unavailable" | "placement_error" | "maintenance" => {
                    (Cause::SoldOut, "try again, perhaps in another region")
                }
                "unauthorized" => (Cause::Other, "check `token`: it is wrong, or has been revoked"),
                "forbidden" | "token_readonly" => (Cause::Other, "give it a token that may read and write"),
                "protected" => (Cause::Other, "lift the protection in Hetzner's console, or add --keep-machine"),
                _ => (Cause::Other, "mend that, then try again"),
            };
            let said = format!("{} ({code})", body["error"]["message"].as_str().unwrap_or_default());
            Verdict::Refused(cause, masked(&said, self.0.expose_secret()), hint)
        })
    }
}

pub struct Api {
    pub account: String,
    pub shared: Arc<kit::Api>,
    root: Url,
}

impl Api {
    pub fn open(accounts: &Accounts, root: &Url, token: SecretString) -> Result<Self> {
        let credential = format!("{root} {}", token.expose_secret().trim());
        let shared = accounts.api(&credential, || Ok(kit::Api::new(kit::client(|it| it)?, Token(token), RATE)))?;
        Ok(Self { account: kit::fingerprint_of(&credential), root: root.clone(), shared })
    }

    pub fn call(&self, method: Method, path: &[&str]) -> Call {
        Call::to(&self.root, method, path)
    }

    /// `kind` is a path, and also what its reply calls the list.
    pub async fn list(&self, kind: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        let call = |page: Option<&str>| {
            self.call(Method::GET, &[kind]).query(query).query(&[("per_page", "50"), ("page", page.unwrap_or("1"))])
        };
        let split = |reply: &Value, _| {
            Ok((read(&reply[kind])?, reply["meta"]["pagination"]["next_page"].as_u64().map(|page| page.to_string())))
        };
        self.shared.pages(call, split).await
    }

    /// A list that is read once for the whole run.
    pub async fn catalogue(&self, kind: &str) -> Result<Vec<Value>> {
        read(&self.shared.once(kind, async { self.list(kind, &[]).await.map(Value::from) }).await?)
    }
}
