//! Decides on each request.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::applying::Applying;
use super::current::Current;
use super::keys::ServiceKeys;
use super::ledger::Ledger;
use super::log::{AuditLog, Entry};
use super::metrics::Metrics;
use super::notary::{Asking, Notary};
use super::right::{Presented, Right};
use crate::error::{Code, Error, Result};
use crate::lifecycle::Context;
use crate::lifecycle::join::{self, Leaver, Progress, Request};
use crate::ssh::Reply;

/// The bridge does one thing at a time, and proofs must get their turn between the claims.
const CLAIMS_AT_ONCE: usize = 4;
/// Its machine asks again soon after, and must not stand in the queue twice.
const LONGEST_QUEUE: Duration = Duration::from_secs(50);
/// For the minion of a machine that has left.
const TIME_TO_STOP: Duration = Duration::from_secs(10);
/// What a machine may be told in full. Any other error is about our side, and goes to the log alone.
#[rustfmt::skip]
const ITS_OWN_BUSINESS: [Code; 16] = [
    Code::BadToken, Code::TokenExpired, Code::TokenRevoked, Code::TokenSpent, Code::BadProof, Code::ProofSpent, Code::Usage,
    Code::BadId, Code::IdTaken, Code::IdOutsidePattern, Code::MachineTaken, Code::UnsupportedMachine, Code::MasterUnreachable,
    Code::NoAnswer, Code::Machine, Code::CommandFailed,
];

pub struct Desk {
    pub current: Current,
    pub keys: ServiceKeys,
    pub ledger: Ledger,
    pub audit: AuditLog,
    pub metrics: Arc<Metrics>,
    notary: Notary,
    claims: Semaphore,
    applying: Applying,
}

pub fn is_its_own_business(error: &Error) -> bool {
    // The minion's refusal of the master comes with its log.
    ITS_OWN_BUSINESS.contains(&error.code) || (error.code == Code::MasterNotTrusted && !error.log.is_empty())
}

impl Desk {
    pub async fn open(base: Arc<Context>) -> Result<Self> {
        let metrics = Arc::new(Metrics::default());
        Ok(Self {
            keys: ServiceKeys::open(&base.store).await?,
            ledger: Ledger::new(&base.store),
            audit: AuditLog::new(&base.store).telling(&base.events, &metrics),
            metrics,
            current: Current::new(base),
            notary: Notary::default(),
            claims: Semaphore::new(CLAIMS_AT_ONCE),
            applying: Applying::default(),
        })
    }

    fn blame(&self, error: Error, was_fresh: bool) -> Error {
        if is_its_own_business(&error) { error } else { self.current.after_fault(error, was_fresh) }
    }

    /// The machine's next orders, or `None` if it must ask again. `entry` gains what becomes known of it.
    pub async fn decide(
        &self,
        mut right: Right,
        request: Request,
        said: &Reply,
        entry: &mut Entry,
    ) -> Result<Option<String>> {
        let id = right.settle_id(said, entry)?;
        if request == Request::States {
            return Ok(Some(self.applying.answer(said.get("ticket")).await));
        }
        let turn =
            if request == Request::Claim { Some(timeout(LONGEST_QUEUE, self.claims.acquire()).await) } else { None };
        if matches!(turn, Some(Err(_))) {
            return Ok(None);
        }
        let (context, is_fresh) = self.current.context()?;
        let advanced = async {
            let (plan, Self { keys, ledger, audit, .. }) = (right.plan(&context, id).await?, self);
            let admission = Presented { right: &right, grant: right.grant(), keys, ledger, audit, entry };
            let mut progress = join::advance(&context, &plan, &admission, request, said, entry.from).await?;
            if let Some(progress) = progress.as_mut().filter(|progress| progress.is_the_end()) {
                progress.orders += &self.applying.invite(context.clone(), plan, audit.clone(), entry.clone());
            }
            Ok(progress)
        };
        let progress = Box::pin(advanced).await.map_err(|error| self.blame(error, is_fresh))?;
        if let Some(Progress { decision: Some(decision), key, .. }) = &progress {
            let fingerprint = key.as_ref().filter(|_| *decision != "offered").map(|key| key.fingerprint());
            // The log's failure has been reported, and what is done can't be refused any more.
            let _ = self.audit.announce(&Entry { decision, fingerprint, ..entry.clone() });
        }
        Ok(progress.map(|progress| progress.orders))
    }

    pub async fn challenge(&self, asking: &Asking<'_>) -> Result<String> {
        let (context, is_fresh) = self.current.context()?;
        self.notary.challenge(&context, &self.keys, asking).await.map_err(|error| self.blame(error, is_fresh))
    }

    pub async fn attest(&self, asking: &Asking<'_>, entry: &mut Entry) -> Result<String> {
        let (context, is_fresh) = self.current.context()?;
        let attested = self.notary.attest(&context, &self.keys, &self.ledger, asking, entry).await;
        let orders =
            attested.map_err(|error| if error.code == Code::Busy { error } else { self.blame(error, is_fresh) })?;
        self.audit.announce(&Entry { decision: "attested", ..entry.clone() }).map(|()| orders)
    }

    pub async fn leave(&self, said: &Reply, entry: &mut Entry) -> Result<Option<String>> {
        let leaver = Leaver::of(&self.current.base.store, said)?;
        (entry.id, entry.token) = (Some(leaver.record.id.clone()), leaver.record.joined_by().cloned());
        entry.fingerprint = Some(leaver.key.fingerprint());
        let (context, is_fresh) = self.current.context()?;
        let plan = context.plan_to_settle(&leaver.record, None).await.map_err(|error| self.blame(error, is_fresh))?;
        let orders = join::leave(&context, &plan, &leaver, said).await.map_err(|error| self.blame(error, is_fresh))?;
        if orders.is_some() {
            let _ = self.audit.announce(&Entry { decision: "left", ..entry.clone() });
            tokio::spawn(async move {
                sleep(TIME_TO_STOP).await;
                if let Err(error) = join::dismiss(&context, &plan, &leaver.key).await {
                    context.events.about(&plan.id).warn(format!("its key may be pending at the master: {error}"));
                }
            });
        }
        Ok(orders)
    }

    pub fn forget_old(&self) {
        self.current.forget_old();
        self.applying.forget_old();
        self.notary.challenges.forget_old();
    }
}
