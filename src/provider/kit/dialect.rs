//! A request to a cloud, and what its reply means.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Method, Request, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Code, Error, OrFail, Result};

/// How one cloud's API is told who we are, and what its replies mean.
#[async_trait]
pub trait Dialect: Send + Sync {
    fn name(&self) -> &'static str;
    async fn authorize(&self, call: &Call, request: &mut Request) -> Result<()>;
    fn judge(&self, call: &Call, response: &Response) -> Verdict;
}

/// A request that can be sent more than once.
#[derive(Clone)]
pub struct Call {
    /// For messages, such as `GET /v2/droplets`.
    pub about: String,
    pub method: Method,
    pub url: Url,
    /// With its type.
    pub body: Option<(&'static str, String)>,
    /// For a cloud that has several APIs.
    pub service: &'static str,
}

pub struct Response {
    pub status: StatusCode,
    /// Only one that is not the status's usual.
    pub reason: Option<String>,
    pub body: String,
}

pub enum Verdict {
    Done(Value),
    Throttled,
    /// What the cloud said, with no secret in it, and what to do.
    Refused(Cause, String, &'static str),
    Lost(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    Missing,
    /// Another request has made it already.
    Taken,
    /// It is worth asking again for this long.
    Busy(Duration),
    SoldOut,
    Other,
}

pub struct Refusal {
    pub cause: Cause,
    pub error: Error,
}

pub enum Reply<T = Value> {
    Done(T),
    /// The request was not carried out.
    Refused(Refusal),
    /// It may or may not have been.
    Lost(Error),
}

impl<T> Reply<T> {
    pub fn refused(error: Error) -> Self {
        Self::Refused(Refusal { cause: Cause::Other, error })
    }

    /// A reply from which `read` gets nothing is as good as lost.
    pub fn map<U>(self, read: impl FnOnce(T) -> Option<U>) -> Reply<U> {
        let unread =
            || Error::new(Code::ProviderUnavailable, "the provider's reply names no machine").hint("try again");
        match self {
            Self::Done(value) => read(value).map_or_else(|| Reply::Lost(unread()), Reply::Done),
            Self::Refused(refusal) => Reply::Refused(refusal),
            Self::Lost(error) => Reply::Lost(error),
        }
    }

    pub fn into_result(self) -> Result<T> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Refused(Refusal { error, .. }) | Self::Lost(error) => Err(error),
        }
    }
}

impl Call {
    pub fn to(root: &Url, method: Method, path: &[&str]) -> Self {
        let mut url = root.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        Self { about: format!("{method} {}", url.path()), method, url, body: None, service: "" }
    }

    pub fn query(mut self, pairs: &[(&str, &str)]) -> Self {
        for (name, value) in pairs {
            self.url.query_pairs_mut().append_pair(name, value);
        }
        self
    }

    pub fn json(self, body: &Value) -> Self {
        Self { body: Some(("application/json", body.to_string())), ..self }
    }

    /// Each value of the object `fields` is text, a number or null, which is left out.
    pub fn form(self, fields: &Value) -> Self {
        let mut encoder = self.url.clone();
        for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            encoder.query_pairs_mut().append_pair(name, &value.as_str().map_or(value.to_string(), str::to_owned));
        }
        Self { body: Some(("application/x-www-form-urlencoded", encoder.query().unwrap_or_default().into())), ..self }
    }
}

impl Response {
    /// For an API whose refusals are JSON with a status of 4xx.
    pub fn judge_json(&self, refusal: impl FnOnce(&Value) -> Verdict) -> Verdict {
        match (self.status, serde_json::from_str(&self.body)) {
            (StatusCode::TOO_MANY_REQUESTS, _) => Verdict::Throttled,
            (StatusCode::NO_CONTENT, _) => Verdict::Done(Value::Null),
            (status, Ok(json)) if status.is_success() => Verdict::Done(json),
            (status, _) if status.is_success() => Verdict::Lost("the reply is not JSON".into()),
            (status, json) if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => {
                refusal(&json.unwrap_or_default())
            }
            (status, _) => Verdict::Lost(status.to_string()),
        }
    }
}

pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value)
        .or_fail(Code::Provider, || "the provider's reply makes no sense")
        .map_err(|error| error.hint("check api_root"))
}

/// `scheme` ends with what stands before the token.
pub fn show_token(request: &mut Request, scheme: &str, token: &SecretString) -> Result<()> {
    let token = token.expose_secret().trim();
    let value = HeaderValue::try_from(format!("{scheme}{token}")).ok();
    let mut value = value.filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic())).ok_or_else(|| {
        Error::new(Code::Secret, "the secret `token` has a space or an unusual character in it")
            .hint("give the token alone")
    })?;
    value.set_sensitive(true);
    request.headers_mut().insert(AUTHORIZATION, value);
    Ok(())
}

/// Empty if it is no text.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty if it is no list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
