//! What all routes share: reading a body, working apart from the connection, and refusing.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::desk::{Desk, is_its_own_business};
use super::limits::{Limits, PATIENCE};
use super::log::Entry;
use super::notary::STALE;
use super::seats::Seat;
use crate::error::{Class, Code, Error, Result};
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

/// Each request must carry one as an extension.
#[derive(Clone)]
pub struct Connection {
    pub from: IpAddr,
    pub seat: Arc<Seat>,
}

impl Connection {
    pub fn entry(&self) -> Entry {
        Entry { from: Some(self.from), ..Entry::default() }
    }
}

/// With no body, since curl would pass it on together with that of the retry.
fn ask_again(status: StatusCode) -> Response {
    (status, [(header::RETRY_AFTER, "3")]).into_response()
}

impl Service {
    /// Reads the body, and has `decide` answer it. That gives the entry back, with what has become known.
    pub async fn work<F>(
        self,
        entry: Entry,
        body: Body,
        largest: usize,
        decide: impl FnOnce(Arc<Desk>, Reply, Entry) -> F,
    ) -> Response
    where
        F: Future<Output = (Result<Option<String>>, Entry)> + Send + 'static,
    {
        let said = match timeout(PATIENCE, axum::body::to_bytes(body, largest)).await {
            Ok(Ok(bytes)) => Reply::of(&String::from_utf8_lossy(&bytes)),
            Ok(Err(_)) => {
                let error =
                    Error::new(Code::Usage, format!("the request is over {} KiB, or was cut short", largest >> 10));
                let mut response = self.refuse(
                    entry,
                    &error.hint("move the machine's /etc/salt away, or have identity.fetch print only the proof"),
                );
                *response.status_mut() = StatusCode::PAYLOAD_TOO_LARGE;
                return response;
            }
            Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
        };
        let deciding = Box::pin(decide(self.desk.clone(), said, entry.clone()));
        // A task of its own, so that a decision is carried out and logged even if the machine hangs up.
        let work = self.tasks.clone().spawn(async move {
            let slow = || (Err(Error::new(Code::TimedOut, "the request took over 15 minutes")), entry);
            match timeout(LONGEST_WORK, deciding).await.unwrap_or_else(|_| slow()) {
                (Ok(Some(orders)), _) => orders.into_response(),
                (Ok(None), _) => ask_again(StatusCode::SERVICE_UNAVAILABLE),
                (Err(error), entry) => self.refuse(entry, &error),
            }
        });
        timeout(LONGEST_WAIT, work)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_else(|| ask_again(StatusCode::SERVICE_UNAVAILABLE))
    }

    pub fn refuse(&self, entry: Entry, error: &Error) -> Response {
        let is_told = is_its_own_business(error);
        if !entry.from.is_some_and(|from| self.limits.allow_refusal(from, entry.token.as_ref())) {
            self.desk.metrics.count_dropped("refusal_rate");
            return ask_again(StatusCode::TOO_MANY_REQUESTS);
        }
        let id = entry.id.clone();
        // The log's own failure has been reported, and the answer is no either way.
        let _ = self.desk.audit.announce(&entry.with_error(if is_told { "refused" } else { "failed" }, error));
        let ours = Error::new(Code::Master, "the service failed").hint("its audit log says why");
        let (status, error) = match error.class() {
            Class::Temporary => return ask_again(StatusCode::SERVICE_UNAVAILABLE),
            _ if !is_told => (StatusCode::INTERNAL_SERVER_ERROR, &ours),
            Class::Refused => (StatusCode::FORBIDDEN, error),
            _ => (StatusCode::BAD_REQUEST, error),
        };
        let first = if error.message == STALE { join::ATTEST_ANEW } else { "" };
        let orders = format!("{first}{}", join::refusal(id.as_ref(), error, error.class()));
        (status, [("provision-error", error.code.name())], orders).into_response()
    }
}
