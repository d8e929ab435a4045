//! Requests to one account of a cloud: limited in rate, paged, and repeated where that is safe.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, ClientBuilder, Request, redirect};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::dialect::{Call, Cause, Dialect, Refusal, Reply, Response, Verdict};
use super::limiter::{Limiter, Rate};
use crate::error::{Code, Error, OrFail, Result, causes};

const MOST_TRIES: u32 = 7;
const MOST_THROTTLINGS: u32 = 30;
const MOST_PAGES: u32 = 1000;
/// A fleet shares a failure, but the next pass of `sync --watch` must not.
const ERROR_MEMORY: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 32 << 20;

/// Tells one account from another, and gives nothing of its credential away.
pub fn fingerprint_of(account: &str) -> String {
    hex::encode(&Sha256::digest(account)[..6])
}

pub fn client(adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<Client> {
    let builder = Client::builder()
        .user_agent(concat!("provision/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(15))
        .timeout(Duration::from_secs(60));
    adjust(builder).build().or_fail(Code::Provider, || "can't set up HTTPS")
}

/// One `Api` for each credential, however many providers name it.
#[derive(Default)]
pub struct Accounts(std::sync::Mutex<HashMap<String, Arc<Api>>>);

impl Accounts {
    pub fn api(&self, credential: &str, open: impl FnOnce() -> Result<Api>) -> Result<Arc<Api>> {
        let (mut accounts, key) = (self.0.lock().expect("no holder panics"), fingerprint_of(credential));
        if !accounts.contains_key(&key) {
            accounts.insert(key.clone(), Arc::new(open()?));
        }
        Ok(accounts[&key].clone())
    }
}

pub struct Api {
    client: Client,
    dialect: Box<dyn Dialect>,
    limiter: Limiter,
    known: Mutex<HashMap<String, (Instant, Result<Value>)>>,
}

impl Api {
    pub fn new(client: Client, dialect: impl Dialect + 'static, rate: Rate) -> Self {
        Self { client, dialect: Box::new(dialect), limiter: Limiter::new(rate), known: Mutex::default() }
    }

    /// Sent again only when the reply says that nothing was done.
    pub async fn send(&self, call: &Call) -> Reply {
        let (name, about, began) = (self.dialect.name(), &call.about, Instant::now());
        let unavailable = |why: &str| {
            Error::new(Code::ProviderUnavailable, format!("{name} did not answer {about}: {why}"))
                .hint("try again; it is safe to")
        };
        let mut throttlings = 0;
        while throttlings < MOST_THROTTLINGS {
            match self.exchange(call).await {
                Err(error) => return Reply::refused(error),
                Ok(Verdict::Done(value)) => return Reply::Done(value),
                Ok(Verdict::Lost(why)) => return Reply::Lost(unavailable(&why)),
                Ok(Verdict::Throttled) => throttlings += 1,
                Ok(Verdict::Refused(Cause::Busy(limit), ..)) if began.elapsed() < limit => {
                    sleep(Duration::from_millis(rand::random_range(1000..3000))).await;
                }
                Ok(Verdict::Refused(cause, said, hint)) => {
                    let code = if cause == Cause::SoldOut { Code::ProviderUnavailable } else { Code::Provider };
                    let error = Error::new(code, format!("{name} refused {about}: {said:.400}")).hint(hint);
                    return Reply::Refused(Refusal { cause, error });
                }
            }
        }
        Reply::refused(unavailable("it keeps saying that there are too many requests"))
    }

    /// An error if nothing was sent.
    async fn exchange(&self, call: &Call) -> Result<Verdict> {
        self.limiter.turn().await?;
        let mut request = Request::new(call.method.clone(), call.url.clone());
        if let Some((kind, body)) = &call.body {
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
            *request.body_mut() = Some(body.clone().into());
        }
        self.dialect.authorize(call, &mut request).await?;
        let received = async {
            let mut response = self.client.execute(request).await?;
            let body = crate::http::text_up_to(&mut response, LARGEST_REPLY).await?;
            let reason = response.extensions().get::<hyper::ext::ReasonPhrase>();
            let reason = reason.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()).into_owned());
            let verdict = self.dialect.judge(call, &Response { status: response.status(), reason, body });
            self.limiter.heed(response.headers(), matches!(verdict, Verdict::Throttled));
            reqwest::Result::Ok(verdict)
        };
        match received.await.map_err(|error| causes(&error.without_url())) {
            Err(why) if why.contains("invalid peer certificate") => Err(Error::new(
                Code::Provider,
                format!("the certificate of {} is not trusted: {why}", self.dialect.name()),
            )
            .hint("check api_root; for Proxmox, set ca_file or certificate")),
            received => Ok(received.unwrap_or_else(Verdict::Lost)),
        }
    }

    /// For a request that does no harm twice.
    pub async fn repeat(&self, call: &Call) -> Reply {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.send(call).await {
                Reply::Lost(_) if tries < MOST_TRIES => {
                    sleep(Duration::from_millis(rand::random_range(60..125) << tries)).await
                }
                reply => return reply,
            }
        }
    }

    pub async fn ask(&self, call: &Call) -> Result<Value> {
        self.repeat(call).await.into_result()
    }

    /// `None` if it is refused for that cause.
    pub async fn ask_unless(&self, cause: Cause, call: &Call) -> Result<Option<Value>> {
        match self.repeat(call).await {
            Reply::Refused(refusal) if refusal.cause == cause => Ok(None),
            reply => reply.into_result().map(Some),
        }
    }

    /// Every page. `call` gets the mark of the one to ask for, so the credential never follows a link to another host.
    /// `split` gives a reply's items, and the next mark.
    pub async fn pages(
        &self,
        call: impl Fn(Option<&str>) -> Call,
        split: impl Fn(&Value, u32) -> Result<(Vec<Value>, Option<String>)>,
    ) -> Result<Vec<Value>> {
        let (mut all, mut mark) = (Vec::new(), None);
        for number in 1..=MOST_PAGES {
            let (items, next) = split(&self.ask(&call(mark.as_deref())).await?, number)?;
            all.extend(items);
            mark = next.filter(|next| !next.is_empty());
            if mark.is_none() {
                return Ok(all);
            }
        }
        Err(Error::new(Code::Provider, format!("{} has over {MOST_PAGES} pages", call(None).about))
            .hint("check api_root"))
    }

    /// For what a whole fleet would otherwise ask again and again. `fetch` must not call this itself.
    pub async fn once(&self, key: &str, fetch: impl Future<Output = Result<Value>>) -> Result<Value> {
        let mut known = self.known.lock().await;
        if known.get(key).is_none_or(|(at, result)| result.is_err() && at.elapsed() > ERROR_MEMORY) {
            let result = fetch.await;
            known.insert(key.to_owned(), (Instant::now(), result));
        }
        known[key].1.clone()
    }
}
