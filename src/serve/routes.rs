//! The service's HTTP. A token is checked before a body is read, and every reply to a machine is shell text.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Request as HttpRequest, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use tokio_util::task::TaskTracker;

use super::desk::{Desk, is_its_own_business};
use super::limits::{LARGEST_BODY, Limits, PATIENCE};
use super::log::Entry;
use super::token::Terms;
use crate::error::{Class, Code, Error, OrFail, Result};
use crate::lifecycle::join::Request;
use crate::machine::join;
use crate::ssh::Reply;

/// After this the machine is told to ask again, while the work goes on: it may be the agent's download.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WORK: Duration = Duration::from_secs(900);

#[derive(Clone)]
pub struct Service {
    pub desk: Arc<Desk>,
    pub limits: Arc<Limits>,
    pub tasks: TaskTracker,
}

#[derive(Clone)]
struct Caller {
    terms: Arc<Terms>,
    entry: Entry,
}

/// Each request must carry the caller's `IpAddr` as an extension.
pub fn router(service: Service) -> Router {
    Router::new()
        .route("/v1/script", get(script))
        .route("/v1/agent/{sha256}/{unpacker}", get(agent))
        .route("/v1/{request}", post(step))
        .fallback(StatusCode::NOT_FOUND)
        .layer(middleware::from_fn_with_state(service.clone(), check_token))
        .route("/health", get("ok\n"))
        .with_state(service)
}

async fn check_token(
    State(service): State<Service>,
    Extension(from): Extension<IpAddr>,
    mut request: HttpRequest,
    next: Next,
) -> Response {
    let mut entry = Entry { from: Some(from), ..Entry::default() };
    let is_late_step =
        ["/v1/claim", "/v1/start", "/v1/proof", "/v1/abandon", "/v1/states"].contains(&request.uri().path());
    let checked = service.terms_of(request.headers()).and_then(|terms| {
        entry.token = Some(terms.id.clone());
        terms.check_valid(from, is_late_step).map(|()| terms)
    });
    match checked {
        Ok(terms) => {
            request.extensions_mut().insert(Caller { terms: terms.into(), entry });
            next.run(request).await
        }
        Err(error) => service.refuse(entry, &error),
    }
}

async fn script(State(service): State<Service>, Extension(caller): Extension<Caller>) -> String {
    join::script(&caller.terms.url, &service.desk.identity.pin())
}

async fn agent(
    State(service): State<Service>,
    Extension(caller): Extension<Caller>,
    Path((sha256, unpacker)): Path<(String, String)>,
) -> Response {
    let opened = async {
        caller.terms.check_usable()?;
        let path = service.desk.base.agents.packed(&sha256, &unpacker)?;
        let path = path.ok_or_else(|| Error::new(Code::Usage, "there is no such agent").hint("run the line again"))?;
        tokio::fs::File::open(&path).await.or_fail(Code::State, || path.display())
    };
    match opened.await {
        Ok(file) => Body::from_stream(ReaderStream::with_capacity(file, 1 << 16)).into_response(),
        Err(error) => service.refuse(caller.entry, &error),
    }
}

async fn step(
    State(service): State<Service>,
    Extension(caller): Extension<Caller>,
    Path(request): Path<Request>,
    body: Body,
) -> Response {
    let Caller { terms, mut entry } = caller;
    let said = match timeout(PATIENCE, axum::body::to_bytes(body, LARGEST_BODY)).await {
        Ok(Ok(bytes)) => Reply::of(&String::from_utf8_lossy(&bytes)),
        Ok(Err(_)) => {
            let error = Error::new(Code::Usage, "the request is over 256 KiB, or was cut short");
            let mut response = service.refuse(entry, &error.hint("move the machine's /etc/salt away"));
            *response.status_mut() = StatusCode::PAYLOAD_TOO_LARGE;
            return response;
        }
        Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
    };
    // A task of its own, so that a decision is carried out and logged even if the machine hangs up.
    let work = service.tasks.clone().spawn(async move {
        let decided = timeout(LONGEST_WORK, service.desk.decide(&terms, request, &said, &mut entry)).await;
        match decided.unwrap_or_else(|_| Err(Error::new(Code::TimedOut, "the request took over 15 minutes"))) {
            Ok(Some(orders)) => orders.into_response(),
            Ok(None) => ask_again(StatusCode::SERVICE_UNAVAILABLE),
            Err(error) => service.refuse(entry, &error),
        }
    });
    timeout(LONGEST_WAIT, work)
        .await
        .ok()
        .and_then(Result::ok)
        .unwrap_or_else(|| ask_again(StatusCode::SERVICE_UNAVAILABLE))
}

/// With no body, since curl would pass it on together with that of the retry.
fn ask_again(status: StatusCode) -> Response {
    (status, [(header::RETRY_AFTER, "3")]).into_response()
}

impl Service {
    fn terms_of(&self, headers: &HeaderMap) -> Result<Terms> {
        let token = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let id = token.and_then(|token| self.desk.identity.verify(token)).ok_or_else(|| {
            Error::new(Code::BadToken, "the token is missing, altered, or not this service's")
                .hint("copy the whole line")
        })?;
        self.desk.ledger.get(id)
    }

    fn refuse(&self, entry: Entry, error: &Error) -> Response {
        let is_told = is_its_own_business(error);
        if !entry.from.is_some_and(|from| self.limits.allow_refusal(from, entry.token.as_ref())) {
            return ask_again(StatusCode::TOO_MANY_REQUESTS);
        }
        let id = entry.id.clone();
        // The log's own failure has been reported, and the answer is no either way.
        let _ = self.desk.log(&entry.with_error(if is_told { "refused" } else { "failed" }, error));
        let ours = Error::new(Code::Master, "the service failed").hint("its audit log says why");
        let (status, error) = match error.class() {
            Class::Temporary => return ask_again(StatusCode::SERVICE_UNAVAILABLE),
            _ if !is_told => (StatusCode::INTERNAL_SERVER_ERROR, &ours),
            Class::Refused => (StatusCode::FORBIDDEN, error),
            _ => (StatusCode::BAD_REQUEST, error),
        };
        (status, [("provision-error", error.code.name())], join::refusal(id.as_ref(), error, error.class()))
            .into_response()
    }
}
