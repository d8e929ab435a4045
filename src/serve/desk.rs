//! Decides on each request that has a good token, and revokes the joins that never prove themselves.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::Semaphore;

use super::applying::Applying;
use super::identity::Identity;
use super::ledger::Ledger;
use super::log::{AuditLog, Entry};
use super::token::{Scope, Terms, Use};
use crate::config;
use crate::error::{Class, Code, Error, Result};
use crate::lifecycle::Context;
use crate::lifecycle::join::{self, Admission, Progress, Request};
use crate::model::{MinionId, PublicPem, seconds_since_1970};
use crate::ssh::Reply;
use crate::state::Journal;

/// How long the settings, and the master's keys and ports, are taken to stay as they were.
const CONTEXT_LIFETIME: Duration = Duration::from_secs(30);
const SHORTEST_LIFETIME: Duration = Duration::from_secs(3);
/// The bridge does one thing at a time, and proofs must get their turn between the claims.
const CLAIMS_AT_ONCE: usize = 4;
/// Lets a machine that is still asking hear why it failed.
const GRACE_SECONDS: u64 = 8;
const SECONDS_AFTER_RESTART: u64 = 90;
/// What a machine may be told in full. Any other error is about our side, and goes to the log alone.
#[rustfmt::skip]
const ITS_OWN_BUSINESS: [Code; 13] = [
    Code::BadToken, Code::TokenExpired, Code::TokenRevoked, Code::TokenSpent, Code::Usage, Code::BadId, Code::IdTaken,
    Code::IdOutsidePattern, Code::MachineTaken, Code::UnsupportedMachine, Code::MasterUnreachable, Code::NoAnswer, Code::Machine,
];

pub struct Desk {
    pub base: Arc<Context>,
    pub identity: Identity,
    pub ledger: Ledger,
    audit: AuditLog,
    current: Mutex<Option<(Instant, Arc<Context>)>>,
    claims: Semaphore,
    applying: Applying,
}

struct Presented<'a> {
    desk: &'a Desk,
    entry: &'a Entry,
    terms: &'a Terms,
    host: String,
}

#[async_trait]
impl Admission for Presented<'_> {
    fn id(&self) -> &str {
        &self.terms.id
    }

    fn is_shared(&self) -> bool {
        matches!(self.terms.scope, Scope::Pattern(_))
    }

    fn host(&self) -> &str {
        &self.host
    }

    fn check_usable(&self) -> Result<()> {
        self.desk.ledger.get(&self.terms.id)?.check_usable()
    }

    async fn spend(&self, id: &MinionId, key: &PublicPem, resuming: bool) -> Result<()> {
        self.desk
            .ledger
            .spend(&self.terms.id, Use { id: id.clone(), fingerprint: key.fingerprint() }, resuming)
            .await?;
        // Before the key is accepted, so that nobody gets in unlogged.
        self.desk.log(&Entry { decision: "admitted", fingerprint: Some(key.fingerprint()), ..self.entry.clone() })
    }
}

pub fn is_its_own_business(error: &Error) -> bool {
    // The minion's refusal of the master comes with its log.
    ITS_OWN_BUSINESS.contains(&error.code) || (error.code == Code::MasterNotTrusted && !error.log.is_empty())
}

impl Desk {
    pub async fn open(base: Arc<Context>) -> Result<Self> {
        let (identity, ledger, audit) =
            (Identity::open(&base.store).await?, Ledger::new(&base.store), AuditLog::new(&base.store));
        let (current, claims) = (Mutex::default(), Semaphore::new(CLAIMS_AT_ONCE));
        Ok(Self { base, identity, ledger, audit, current, claims, applying: Applying::default() })
    }

    pub fn log(&self, entry: &Entry) -> Result<()> {
        self.audit.announce(entry, &self.base.events)
    }

    /// Also says whether it was made just now. The bridge starts when it is first needed.
    fn context(&self) -> Result<(Arc<Context>, bool)> {
        self.drop_context_older_than(CONTEXT_LIFETIME);
        let mut current = self.current.lock().expect("no holder panics");
        if current.is_none() {
            let context = Context { settings: Arc::new(self.base.settings.reloaded()?), ..self.base.renewed() };
            *current = Some((Instant::now(), Arc::new(context)));
        }
        Ok(current
            .as_ref()
            .map(|(made, context)| (context.clone(), made.elapsed() < SHORTEST_LIFETIME))
            .expect("just made"))
    }

    fn drop_context_older_than(&self, age: Duration) {
        self.current.lock().expect("no holder panics").take_if(|(made, _)| made.elapsed() >= age);
    }

    /// The machine's next orders, or `None` if it must ask again. `entry` gains what becomes known of it.
    pub async fn decide(
        &self,
        terms: &Terms,
        request: Request,
        said: &Reply,
        entry: &mut Entry,
    ) -> Result<Option<String>> {
        let id = entry.id.insert(terms.id_for(said.get("name"), said.get("host_name"))?).clone();
        if terms.spent.iter().all(|taken| taken.id != id) {
            terms.check_usable()?;
        }
        if request == Request::States {
            return Ok(Some(self.applying.answer(said.get("ticket")).await));
        }
        let _turn = if request == Request::Claim { Some(self.claims.acquire().await) } else { None };
        let (context, is_fresh) = self.context()?;
        let advanced = async {
            let overrides = context.overrides.clone().beneath(&terms.overrides()?);
            let mut plan = context
                .plan(context.settings.resolve(&config::Entry::new(id.clone(), Some(&terms.profile)), &overrides)?)
                .await?;
            plan.id = id;
            let host = reqwest::Url::parse(&terms.url)
                .ok()
                .and_then(|url| Some(url.host_str()?.trim_matches(['[', ']']).to_owned()));
            let admission = Presented { desk: self, entry, terms, host: host.unwrap_or_default() };
            let mut progress = join::advance(&context, &plan, &admission, request, said, entry.from).await?;
            if let Some(Progress { orders, decision: Some("enrolled" | "unchanged"), .. }) = &mut progress {
                *orders += &self.applying.invite(context.clone(), plan, entry.clone());
            }
            Result::<_>::Ok(progress)
        };
        match advanced.await {
            Ok(Some(Progress { orders, decision: Some(decision), key })) => {
                let fingerprint = key.filter(|_| request != Request::Offer).map(|key| key.fingerprint());
                // The log's failure has been reported, and what is done can't be refused any more.
                let _ = self.log(&Entry { decision, fingerprint, ..entry.clone() });
                Ok(Some(orders))
            }
            Ok(progress) => Ok(progress.map(|progress| progress.orders)),
            Err(error) if is_its_own_business(&error) => Err(error),
            Err(error) => {
                self.drop_context_older_than(SHORTEST_LIFETIME);
                // New settings or a new bridge may mend it, and a master that is restarting will be back.
                let may_pass = !is_fresh || error.code == Code::Master;
                Err(if may_pass && error.class() != Class::Temporary {
                    Error { code: Code::Busy, ..error }
                } else {
                    error
                })
            }
        }
    }

    /// The time for which we were away is not the machines' fault.
    pub async fn extend_deadlines(&self) -> Result<()> {
        for Journal { record, .. } in self.joins()? {
            let plan = self.base.plan_to_settle(&record, None).await;
            let extended =
                async { join::extend(&self.base, &plan?, seconds_since_1970() + SECONDS_AFTER_RESTART).await };
            extended.await.unwrap_or_else(|error| self.base.events.about(&record.id).warn(error.message));
        }
        Ok(())
    }

    fn joins(&self) -> Result<impl Iterator<Item = Journal>> {
        let all = self.base.store.journals()?.passing_over(&self.base.events);
        Ok(all.into_iter().filter(|left| left.deadline.is_some()))
    }

    pub async fn reap(&self) -> Result<()> {
        self.drop_context_older_than(CONTEXT_LIFETIME);
        self.applying.forget_old();
        let is_revoked = |token: &String| self.ledger.get(token).is_ok_and(|terms| terms.revoked);
        let is_due = |left: &Journal| {
            left.deadline.is_some()
                && (!left.is_joining(seconds_since_1970() - GRACE_SECONDS) || left.record.token.iter().any(is_revoked))
        };
        let mut outcome = Ok(());
        for Journal { record, .. } in Vec::from_iter(self.joins()?.filter(is_due)) {
            let reaped = async {
                let (context, _) = self.context()?;
                if !join::reap(&context, &context.plan_to_settle(&record, None).await?, is_due).await? {
                    return Ok(());
                }
                self.log(&Entry {
                    decision: "revoked",
                    token: record.token.clone(),
                    id: Some(record.id.clone()),
                    fingerprint: record.minion.as_ref().map(|minion| minion.public_key.fingerprint()),
                    message: Some("it did not prove itself".into()),
                    ..Entry::default()
                })
            };
            outcome = outcome.and(reaped.await.map_err(|error| error.about(&record.id)));
        }
        outcome.inspect_err(|_| self.drop_context_older_than(SHORTEST_LIFETIME))
    }
}
