//! Requests to one DigitalOcean account: limited in rate, paged, and repeated where that is safe.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, Method, StatusCode, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::limiter::Limiter;
use crate::error::{Code, Error, OrFail, Result, causes};

const MOST_TRIES: u32 = 7;
const MOST_THROTTLINGS: u32 = 30;
const MOST_PAGES: u32 = 1000;
const LARGEST_REPLY: usize = 32 << 20;

/// One `Api` for each token, however many providers name it.
#[derive(Default)]
pub struct Accounts(std::sync::Mutex<HashMap<String, Arc<Api>>>);

impl Accounts {
    pub fn api(&self, root: &Url, token: SecretString) -> Result<Arc<Api>> {
        let token = SecretString::from(token.expose_secret().trim());
        if !token.expose_secret().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::new(Code::Secret, "the secret `token` has a space or an unusual character in it")
                .hint("give the token alone"));
        }
        let account = hex::encode(&Sha256::digest(format!("{root} {}", token.expose_secret()))[..6]);
        let mut accounts = self.0.lock().expect("no holder panics");
        if !accounts.contains_key(&account) {
            let client = Client::builder()
                .user_agent(concat!("provision/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(Duration::from_secs(15))
                .timeout(Duration::from_secs(60))
                .build()
                .or_fail(Code::Provider, || "can't set up HTTPS")?;
            let (root, limiter, catalogues) = (root.clone(), Limiter::default(), Mutex::default());
            accounts.insert(
                account.clone(),
                Arc::new(Api { account: account.clone(), client, root, token, limiter, catalogues }),
            );
        }
        Ok(accounts[&account].clone())
    }
}

pub struct Api {
    /// Tells one token from another, and gives nothing of it away.
    pub account: String,
    client: Client,
    root: Url,
    token: SecretString,
    limiter: Limiter,
    catalogues: Mutex<HashMap<String, Result<Vec<Value>>>>,
}

pub enum Reply {
    Done(Value),
    /// The request was not carried out.
    Refused(StatusCode, Error),
    /// It may or may not have been.
    Lost(Error),
}

pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value)
        .or_fail(Code::Provider, || "DigitalOcean's reply makes no sense")
        .map_err(|error| error.hint("check api_root"))
}

impl Api {
    fn url(&self, path: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    /// Sent again only after a 429, which means that nothing was done.
    async fn send(&self, method: Method, url: &Url, body: Option<&Value>) -> Reply {
        let about = format!("{method} {}", url.path());
        let unavailable = |why: String| {
            Error::new(Code::ProviderUnavailable, format!("DigitalOcean did not answer {about}: {why}"))
                .hint("try again; it is safe to")
        };
        for _ in 0..MOST_THROTTLINGS {
            if let Err(error) = self.limiter.turn().await {
                return Reply::Refused(StatusCode::TOO_MANY_REQUESTS, error);
            }
            let (status, bytes) = match self.exchange(method.clone(), url, body).await {
                Ok(reply) => reply,
                Err(error) => return Reply::Lost(unavailable(causes(&error.without_url()))),
            };
            let json = serde_json::from_slice::<Value>(&bytes);
            return match (status, json) {
                (StatusCode::TOO_MANY_REQUESTS, _) => continue,
                (StatusCode::NO_CONTENT, _) => Reply::Done(Value::Null),
                (_, Ok(json)) if status.is_success() => Reply::Done(json),
                (_, json) if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => {
                    Reply::Refused(status, self.refusal(&about, status, &json.unwrap_or_default()))
                }
                _ if status.is_success() => Reply::Lost(unavailable("the reply is not JSON".into())),
                _ => Reply::Lost(unavailable(status.to_string())),
            };
        }
        Reply::Refused(
            StatusCode::TOO_MANY_REQUESTS,
            unavailable("it keeps saying that there are too many requests".into()),
        )
    }

    async fn exchange(
        &self,
        method: Method,
        url: &Url,
        body: Option<&Value>,
    ) -> reqwest::Result<(StatusCode, Vec<u8>)> {
        let request = self.client.request(method, url.clone()).bearer_auth(self.token.expose_secret());
        let mut response = body.into_iter().fold(request, |request, body| request.json(body)).send().await?;
        self.limiter.heed(response.headers(), response.status() == StatusCode::TOO_MANY_REQUESTS);
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() <= LARGEST_REPLY) {
            bytes.extend(chunk);
        }
        Ok((response.status(), bytes))
    }

    fn refusal(&self, about: &str, status: StatusCode, body: &Value) -> Error {
        let said = body["message"].as_str().unwrap_or(status.as_str()).replace(self.token.expose_secret(), "********");
        Error::new(Code::Provider, format!("DigitalOcean refused {about}: {said:.400}")).hint(match status {
            StatusCode::UNAUTHORIZED => "check `token`: it is wrong, revoked or has expired",
            StatusCode::FORBIDDEN => "give the token the scopes that docs/digitalocean.md lists",
            StatusCode::NOT_FOUND => "check the name in the settings, and api_root",
            _ => "mend that, then try again",
        })
    }

    /// For requests that do no harm twice. A refusal is `Ok(Err(…))`.
    async fn repeat(
        &self,
        method: Method,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<Result<Value, (StatusCode, Error)>> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.send(method.clone(), url, body).await {
                Reply::Done(value) => return Ok(Ok(value)),
                Reply::Refused(status, error) => return Ok(Err((status, error))),
                Reply::Lost(error) if tries == MOST_TRIES => return Err(error),
                Reply::Lost(_) => tokio::time::sleep(Duration::from_millis(rand::random_range(60..125) << tries)).await,
            }
        }
    }

    /// What the reply has under `key`; `None` if there is no such thing.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], key: &str) -> Result<Option<T>> {
        match self.repeat(Method::GET, &self.url(path, &[]), None).await? {
            Ok(reply) => read(&reply[key]).map(Some),
            Err((StatusCode::NOT_FOUND, _)) => Ok(None),
            Err((_, error)) => Err(error),
        }
    }

    pub async fn post_once(&self, path: &[&str], body: &Value) -> Reply {
        self.send(Method::POST, &self.url(path, &[]), Some(body)).await
    }

    /// For what the API won't make twice.
    pub async fn post(&self, path: &[&str], body: &Value) -> Result<Value> {
        self.repeat(Method::POST, &self.url(path, &[]), Some(body)).await?.map_err(|(_, error)| error)
    }

    /// `false` if there was no such thing. A droplet is locked while it is made, so that is waited out.
    pub async fn delete(&self, path: &[&str]) -> Result<bool> {
        let deadline = tokio::time::Instant::now() + Duration::from_secs(180);
        loop {
            match self.repeat(Method::DELETE, &self.url(path, &[]), None).await? {
                Ok(_) => return Ok(true),
                Err((StatusCode::NOT_FOUND, _)) => return Ok(false),
                Err((StatusCode::UNPROCESSABLE_ENTITY, _)) if tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_secs(3)).await;
                }
                Err((_, error)) => return Err(error),
            }
        }
    }

    /// Every page. They are counted here, so that the token never follows a link to another host.
    pub async fn list<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)], key: &str) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for page in 1..=MOST_PAGES {
            let url = self.url(path, &[query, &[("per_page", "200"), ("page", &page.to_string())]].concat());
            let reply = self.repeat(Method::GET, &url, None).await?.map_err(|(_, error)| error)?;
            // The spec lets an empty list be left out. Only the count can tell that from a broken reply.
            if !(reply[key].is_null() && reply["meta"]["total"] == 0) {
                items.extend(read::<Vec<T>>(&reply[key])?);
            }
            if reply["links"]["pages"]["next"].as_str().is_none_or(str::is_empty) {
                return Ok(items);
            }
        }
        Err(Error::new(Code::Provider, format!("the list of {key} has over {MOST_PAGES} pages")).hint("check api_root"))
    }

    /// A list that is read once for the whole run: keys may be listed only ten times a minute.
    pub async fn catalogue<T: DeserializeOwned>(&self, path: &[&str], key: &str) -> Result<Vec<T>> {
        let mut catalogues = self.catalogues.lock().await;
        if !catalogues.contains_key(key) {
            catalogues.insert(key.to_owned(), self.list(path, &[], key).await);
        }
        catalogues[key].as_ref().map_err(Error::clone)?.iter().map(read).collect()
    }
}
