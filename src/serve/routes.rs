//! The service's HTTP. A token or a pass is checked before a large body is read, and every reply to a machine is shell text.

use std::path::Path as FilePath;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{Path, Request as HttpRequest, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use tokio_util::io::ReaderStream;

use super::desk::Desk;
use super::limits::{LARGEST_BODY, LARGEST_STRANGERS_BODY};
use super::log::Entry;
use super::metrics;
use super::notary::Asking;
use super::right::{Permit, Right};
use super::seats::Seats;
use super::service::{Connection, Service};
use crate::error::{Code, Error, OrFail, Result};
use crate::lifecycle::join::Request;
use crate::machine::join;
use crate::model::seconds_since_1970;

const LATE_STEPS: [&str; 6] = ["/v1/claim", "/v1/start", "/v1/proof", "/v1/failed", "/v1/abandon", "/v1/states"];

/// A route takes it out, so that no copy of a token's long list of uses stays with the request.
#[derive(Clone)]
struct Caller(Arc<Mutex<Option<(Right, Entry)>>>);

impl Caller {
    fn take(self) -> (Right, Entry) {
        self.0.lock().expect("no holder panics").take().expect("a request has one route")
    }
}

pub fn router(service: Service) -> Router {
    Router::new()
        .route("/v1/script", get(script))
        .route("/v1/agent/{sha256}/{unpacker}", get(agent))
        .route("/v1/file/{permit}", get(file))
        .route("/v1/{request}", post(step))
        .fallback(StatusCode::NOT_FOUND)
        .layer(middleware::from_fn_with_state(service.clone(), check_right))
        .route("/v1/identity/script", get(join::script_by_identity(&service.desk.keys.pin()).leak() as &str))
        .route("/v1/identity/challenge", post(challenge))
        .route("/v1/identity/attest", post(attest))
        .route("/v1/leave", get(join::script_to_leave().leak() as &str).post(leave))
        .route("/health", get(health))
        .with_state(service)
}

/// For a port of its own.
pub fn metrics_router(service: Service, seats: Arc<Seats>) -> Router {
    let show = async move || {
        service.desk.metrics.healthy.set(service.desk.current.is_healthy().await.into());
        seats.report();
        ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], service.desk.metrics.text())
    };
    Router::new().route("/metrics", get(show))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

async fn check_right(
    State(service): State<Service>,
    Extension(connection): Extension<Connection>,
    mut request: HttpRequest,
    next: Next,
) -> Response {
    let (mut entry, is_late_step) = (connection.entry(), LATE_STEPS.contains(&request.uri().path()));
    let checked = Right::shown(bearer(request.headers()).unwrap_or_default(), &service.desk.keys, &service.desk.ledger)
        .and_then(|right| {
            entry.token = Some(right.name().clone());
            match &right {
                Right::Token(terms) => terms.check_valid(connection.from, is_late_step),
                Right::Pass(pass) => pass.check_valid(is_late_step),
            }
            .map(|()| right)
        });
    match checked {
        Ok(right) => {
            connection.seat.keep();
            request.extensions_mut().insert(Caller(Arc::new(Mutex::new(Some((right, entry))))));
            next.run(request).await
        }
        Err(error) => service.refuse(entry, &error),
    }
}

async fn health(State(service): State<Service>) -> (StatusCode, &'static str) {
    match service.desk.current.is_healthy().await {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the master takes no jobs, or the settings can't be read\n"),
    }
}

async fn script(State(service): State<Service>, Extension(caller): Extension<Caller>) -> Response {
    match caller.take().0 {
        Right::Token(terms) => join::script(&terms.url, &service.desk.keys.pin()).into_response(),
        Right::Pass(_) => StatusCode::NOT_FOUND.into_response(),
    }
}

/// `bytes` is the size that the machine has been told.
async fn send(path: &FilePath, bytes: Option<u64>) -> Result<Response> {
    let file = tokio::fs::File::open(path).await.or_fail(Code::State, || path.display())?;
    let size = file.metadata().await.or_fail(Code::State, || path.display())?.len();
    if bytes.is_some_and(|told| told != size) {
        return Err(Error::new(Code::Busy, format!("{} has changed during the join", path.display())));
    }
    Ok(Body::from_stream(ReaderStream::with_capacity(file, 1 << 16)).into_response())
}

async fn agent(
    State(service): State<Service>,
    Extension(caller): Extension<Caller>,
    Path((sha256, unpacker)): Path<(String, String)>,
) -> Response {
    let (right, entry) = caller.take();
    let sent = async {
        right.check_usable(&service.desk.ledger)?;
        let path = service.desk.current.base.agents.packed(&sha256, &unpacker)?;
        send(&path.ok_or_else(|| Error::new(Code::Usage, "there is no such agent").hint("run the line again"))?, None)
            .await
    };
    sent.await.unwrap_or_else(|error| service.refuse(entry, &error))
}

async fn file(
    State(service): State<Service>,
    Extension(caller): Extension<Caller>,
    Path(permit): Path<String>,
) -> Response {
    let (right, entry) = caller.take();
    let is_good = |permit: &Permit| permit.holder == *right.name() && permit.expires > seconds_since_1970();
    let sent = match service.desk.keys.unseal(&permit).filter(is_good) {
        Some(permit) => send(&permit.file, Some(permit.bytes)).await,
        None => Err(Error::new(Code::BadToken, "this file was not offered").hint("run the line again")),
    };
    sent.unwrap_or_else(|error| service.refuse(entry, &error))
}

async fn step(
    State(service): State<Service>,
    Extension(caller): Extension<Caller>,
    Path(request): Path<Request>,
    body: Body,
) -> Response {
    let (right, entry) = caller.take();
    let decide =
        async move |desk: Arc<Desk>, said, mut entry| (desk.decide(right, request, &said, &mut entry).await, entry);
    service.work(entry, body, LARGEST_BODY, decide).await
}

async fn challenge(
    State(service): State<Service>,
    Extension(connection): Extension<Connection>,
    body: Body,
) -> Response {
    let decide = async |desk: Arc<Desk>, said, entry| {
        (desk.challenge(&Asking { said: &said, earlier: None }).await.map(Some), entry)
    };
    service.work(connection.entry(), body, LARGEST_STRANGERS_BODY, decide).await
}

async fn attest(
    State(service): State<Service>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let earlier = bearer(&headers).and_then(|shown| service.desk.keys.unseal(shown));
    let decide = async |desk: Arc<Desk>, said, mut entry| {
        (desk.attest(&Asking { said: &said, earlier }, &mut entry).await.map(Some), entry)
    };
    service.work(connection.entry(), body, LARGEST_STRANGERS_BODY, decide).await
}

async fn leave(State(service): State<Service>, Extension(connection): Extension<Connection>, body: Body) -> Response {
    let decide = async |desk: Arc<Desk>, said, mut entry| (desk.leave(&said, &mut entry).await, entry);
    service.work(connection.entry(), body, LARGEST_STRANGERS_BODY, decide).await
}
