//! The states of machines that have joined. A run outlasts a request, so this alone is kept in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::{Instant, timeout};

use super::log::{AuditLog, Entry};
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::lifecycle::{self, Context, Report};
use crate::machine::join;
use crate::model::random_token;

/// How long one request waits for the end. The machine's curl waits 90 s.
const ROUND: Duration = Duration::from_secs(15);
const TIME_TO_ASK: Duration = Duration::from_secs(600);

type Run = Shared<BoxFuture<'static, Report>>;

/// By ticket, with the time at which each is forgotten.
#[derive(Default)]
pub struct Applying(Mutex<HashMap<String, (Instant, Run)>>);

impl Applying {
    fn runs(&self) -> MutexGuard<'_, HashMap<String, (Instant, Run)>> {
        self.0.lock().expect("no holder panics")
    }

    /// The orders for a machine that has just proved itself. Its states start when it asks, having committed.
    pub fn invite(&self, context: Arc<Context>, plan: Plan, audit: AuditLog, entry: Entry) -> String {
        let Some(wanted) = &plan.apply else { return String::new() };
        let (ticket, expires) = (random_token(), Instant::now() + wanted.timeout + TIME_TO_ASK);
        let work = async move {
            let report = lifecycle::apply(&context, &plan, Report::new(&plan.id)).await;
            let entry = match &report.error {
                Some(error) => {
                    let names = report.states.iter().flat_map(|states| &states.failed).filter_map(|state| state.name());
                    let message = Vec::from_iter([error.message.clone()].into_iter().chain(names)).join("; ");
                    entry.with_error("unapplied", &Error::new(error.code, message))
                }
                None => Entry { decision: "applied", ..entry },
            };
            // The log's failure has been reported, and the states have run either way.
            let _ = audit.announce(&entry);
            report
        };
        // In a task of its own, so that it goes on if a state reboots the machine.
        let run = async move { tokio::spawn(work).await.expect("a panic is caught within") };
        self.runs().insert(ticket.clone(), (expires, run.boxed().shared()));
        join::await_states(&ticket)
    }

    /// The machine's next orders.
    pub async fn answer(&self, ticket: Option<&str>) -> String {
        let ended = async {
            let run = ticket.and_then(|ticket| Some(self.runs().get(ticket)?.1.clone())).ok_or_else(|| {
                Error::new(Code::StatesUnknown, "it is not known whether its states hold: the service has restarted")
                    .hint("the machine has joined; the same line applies them again")
            })?;
            let Ok(report) = timeout(ROUND, run).await else { return Ok(":".to_owned()) };
            let (id, states) = (report.id, report.error.map_or(Ok(report.states.unwrap_or_default()), Err)?);
            Result::<_>::Ok(join::applied(&format!("{id}: {}", states.totals())))
        };
        ended.await.unwrap_or_else(|error| join::refusal(None, &error, Code::StatesUnknown.class()))
    }

    pub fn forget_old(&self) {
        self.runs().retain(|_, (expires, _)| *expires > Instant::now());
    }
}
