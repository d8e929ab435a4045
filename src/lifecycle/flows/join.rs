//! An enrolment that the machine drives, one request at a time. The journal is all that is kept between two.

use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::time::Instant;

use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::keygen;
use crate::lifecycle::context::Context;
use crate::lifecycle::phases::{agent, pillar, preseed, prove, survey};
use crate::lifecycle::policy::admission::check_vacant;
use crate::lifecycle::policy::agent::missing_extensions;
use crate::lifecycle::policy::decide::check_service;
use crate::lifecycle::policy::unsettled::Intent;
use crate::lifecycle::policy::verdict::verdict;
use crate::lifecycle::policy::{Goal, masters};
use crate::lifecycle::settle;
use crate::lifecycle::tx::Tx;
use crate::machine::{self, Diagnosis, Facts, Files, MinionConfig, NewKey, join};
use crate::master::{Holdings, Pace, PillarChange};
use crate::model::{AgentFolder, MinionId, Outcome, PublicPem, Sha256Digest, seconds_since_1970};
use crate::ssh::Reply;
use crate::state::{ConfigMark, Journal, Record, Step};

/// For the machine to stop an old minion and write its files, before `answer_timeout` counts.
const TIME_TO_CONFIGURE: u64 = 30;
/// How long one request waits for the proof. The machine's curl waits 90 s.
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
const LONGEST_ROUND: Duration = Duration::from_secs(50);

/// The right to join, such as a token that has been verified.
#[async_trait]
pub trait Admission: Sync {
    fn id(&self) -> &str;
    /// Whether its holder chooses the minion's id.
    fn is_shared(&self) -> bool;
    /// Where the machine found us.
    fn host(&self) -> &str;
    fn check_usable(&self) -> Result<()>;
    /// Takes one use. With `resuming`, a use that this very key has taken will do.
    async fn spend(&self, id: &MinionId, key: &PublicPem, resuming: bool) -> Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Offer,
    Claim,
    Start,
    Proof,
    Abandon,
    /// Once it has joined. This is no step of the enrolment.
    States,
}

pub struct Progress {
    /// What the machine is to run next.
    pub orders: String,
    /// What was decided, if anything was.
    pub decision: Option<&'static str>,
    pub key: Option<PublicPem>,
}

struct Join<'a> {
    tx: Tx<'a>,
    admission: &'a dyn Admission,
    /// All that the machine has reported. None of it is trusted.
    said: &'a Reply,
    facts: Facts,
    key: Option<PublicPem>,
}

#[derive(PartialEq)]
enum Standing {
    Stranger,
    Claimed,
    Enrolled,
}

/// `None` if another request or run has the id. Waiting for it would let one caller hold up all.
pub async fn advance(
    cx: &Context,
    plan: &Plan,
    admission: &dyn Admission,
    request: Request,
    said: &Reply,
    from: Option<IpAddr>,
) -> Result<Option<Progress>> {
    plan.check_can_join()?;
    let facts = Facts::read(said.since("os"), Some(admission.host().to_owned()))?;
    let key = match said.text("minted") {
        Some(text) => Some(
            keygen::read_public(&text)
                .ok_or_else(|| Error::new(Code::Usage, "the key is not an RSA key of 2048 to 8192 bits"))?,
        ),
        None => facts.identity.public_key.clone(),
    };
    let mut tx = Tx::new(cx, plan, "join");
    tx.record_mut().token = Some(admission.id().to_owned());
    tx.record_mut().join_run = said.get("run").map(|name| Sha256Digest::of(name).to_string());
    tx.report.host = from.map(|address| address.to_string());
    if !tx.try_open(Intent::Resume).await? {
        return Ok(None);
    } else if request == Request::Offer && plan.agent.folder != AgentFolder::default() && !said.has("told_folder") {
        return Ok(Some(Progress { orders: join::want_agent_in(&plan.agent.folder), decision: None, key }));
    } else if let Some(found) = facts.abandoned.as_ref().filter(|_| request == Request::Offer) {
        let orders = join::settle_first(&found.run, tx.run().judge_abandoned(found, &facts).await?);
        return Ok(Some(Progress { orders, decision: None, key }));
    }
    let mut join = Join { tx, admission, said, facts, key };

    let (orders, decision) = match (request, join.standing().await?) {
        (Request::Offer, Standing::Enrolled) => (join::prove_again(), None),
        (Request::Offer, _) => (join.offer().await?, Some("offered")),
        (Request::Claim, standing @ (Standing::Stranger | Standing::Claimed)) => {
            (join.claim(standing == Standing::Claimed).await?, None)
        }
        (Request::Start, Standing::Claimed) => (join.start()?, None),
        (Request::Proof, Standing::Claimed) => join.prove().await?,
        (Request::Proof, Standing::Enrolled) => (join.prove_again().await?, Some("unchanged")),
        (Request::Abandon, Standing::Claimed) => {
            join.tx.run().save_log(Ok(said.text("whole_log"))).await;
            join.tx.run().close().await;
            (withdraw(&mut join.tx).await?, Some("abandoned"))
        }
        // It never heard that it had proved itself, and is undoing its side.
        (Request::Abandon, Standing::Enrolled) if join.is_the_recorded_run() => {
            (join.leave().await?, Some("abandoned"))
        }
        (Request::Abandon, _) => (":".into(), None),
        _ => {
            return Err(Error::new(
                Code::TokenSpent,
                "no enrolment of this key is under way: it was revoked, or is over",
            )
            .hint("ask for a new token"));
        }
    };
    Ok(Some(Progress { orders, decision, key: join.key }))
}

/// Gives a join until `deadline`, if it has less.
pub async fn extend(cx: &Context, plan: &Plan, deadline: u64) -> Result<()> {
    let mut tx = Tx::new(cx, plan, "join");
    tx.try_open(Intent::Resume).await?;
    let Some(left) = tx.known.journal.take().filter(|left| left.deadline.is_some()) else { return Ok(()) };
    tx.run().journal = Journal { deadline: left.deadline.max(Some(deadline)), ..left };
    tx.will([])
}

/// Revokes a join that `is_due`. `false` if it has ended meanwhile.
pub async fn reap(cx: &Context, plan: &Plan, is_due: impl Fn(&Journal) -> bool) -> Result<bool> {
    let mut tx = Tx::new(cx, plan, "join");
    tx.try_open(Intent::Resume).await?;
    let Some(left) = tx.known.journal.take().filter(is_due) else { return Ok(false) };
    tx.run().journal = left;
    withdraw(&mut tx).await.map(|_| true)
}

async fn withdraw(tx: &mut Tx<'_>) -> Result<String> {
    settle::replay(tx.run()).await?.into_result()?;
    tx.add_to_history(tx.deed(Outcome::Failed, &["undo the join, which was not proved".into()]));
    Ok(":".into())
}

impl Join<'_> {
    async fn standing(&mut self) -> Result<Standing> {
        let is_this_join = |record: &Record| {
            record.token.as_deref() == Some(self.admission.id())
                && record.minion.as_ref().is_some_and(|minion| Some(&minion.public_key) == self.key.as_ref())
        };
        if let Some(left) = self.tx.known.journal.clone().filter(|it| it.deadline.is_some() && is_this_join(&it.record))
        {
            self.tx.run().journal = left;
            return Ok(Standing::Claimed);
        }
        let is_enrolled = self.tx.known.record.as_ref().is_some_and(is_this_join)
            && self.tx.cx.master().await?.keys(&self.tx.plan.id).await?.accepted == self.key;
        Ok(if is_enrolled { Standing::Enrolled } else { Standing::Stranger })
    }

    fn is_the_recorded_run(&self) -> bool {
        self.tx.known.record.as_ref().zip(self.said.get("run")).is_some_and(|(record, run)| record.joined_in(run))
    }

    async fn leave(&mut self) -> Result<String> {
        let tx = &mut self.tx;
        settle::revoke_keys(tx.run(), self.key.as_slice()).await?.into_iter().next().map_or(Ok(()), Err)?;
        tx.cx.store.remove_record(&tx.plan.id)?;
        tx.add_to_history(tx.deed("removed", &["revoke its key, since the machine has undone its join".into()]));
        Ok(":".into())
    }

    /// Every refusal that needs no key.
    async fn check_vacancy(&self) -> Result<Holdings> {
        let Tx { cx, plan, known, .. } = &self.tx;
        plan.check_id_pattern()?;
        self.admission.check_usable()?;
        let master = survey::fit_master(cx, plan).await?;
        let holdings = master.holdings(&plan.id).await?;
        check_vacant(&plan.id, known, &cx.masters, &holdings.merged(), &self.facts.identity, &master.facts)?;
        Ok(holdings)
    }

    async fn config(&self) -> Result<MinionConfig> {
        MinionConfig::new(self.tx.plan, &masters::link(&self.tx.cx.master().await?.links), &self.facts, false)
    }

    async fn offer(&mut self) -> Result<String> {
        self.check_vacancy().await?;
        let (tx, facts) = (&self.tx, &self.facts);
        facts.check_config_is_writable()?;
        let agent = agent::for_minion(tx, facts, Goal::Enrol, false).await?;
        check_service(facts, agent.is_some(), false)?;
        let extensions = missing_extensions(tx.plan, Goal::Enrol, facts, agent.is_some())?;
        pillar::changes(tx.cx, tx.plan).await?;
        let upload = agent::upload_of(tx, agent.as_ref(), facts).await?;
        let agent = upload.as_ref().map(|(agent, _, payload)| (agent, payload));
        Ok(join::prepare(facts, agent, &self.config().await?.masters, &extensions, tx.plan.key_bits))
    }

    async fn claim(&mut self, resuming: bool) -> Result<String> {
        let Tx { cx, plan, .. } = self.tx;
        let key = self.key.clone().filter(|_| self.said.has("minted"));
        let key = key.ok_or_else(|| Error::new(Code::Usage, "the request has no key"))?;
        let (pillar, config) = (pillar::changes(cx, plan).await?, self.config().await?);
        if !resuming {
            let holdings = self.check_vacancy().await?;
            match machine::judge_trial(&self.said.since(join::SECOND_TRIAL), &config.masters, &self.tx.events) {
                Ok(version) => self.tx.report.agent_version = version,
                Err(error) => {
                    // A restart of the master closes its ports too, so only a trial after it has taken a job counts.
                    cx.master().await?.check_takes_jobs().await?;
                    return if self.said.has(join::SECOND_TRIAL) {
                        Err(error)
                    } else {
                        Ok(join::repeat_trial(&config.masters))
                    };
                }
            }
            self.check_pillar_is_shared().await?;
            preseed::record_minion(&mut self.tx, &key, cx.master().await?.facts.trust());
            self.tx.record_mut().config = Some(ConfigMark::of(&config.drop_in));
            self.tx.report.changes = self.changes();
            self.tx.run().journal.deadline =
                Some(seconds_since_1970() + TIME_TO_CONFIGURE + plan.answer_timeout.as_secs());
            // The machine has the private key, so it can sign in as soon as the public one is accepted.
            self.tx.will(preseed::steps(&holdings, &key).into_iter().chain([Step::Start]))?;
        }
        if let Err(error) = self.admission.spend(&plan.id, &key, resuming).await {
            return if resuming { Err(error) } else { self.tx.run().forget().and(Err(error)) };
        }
        // What an earlier holder of the id left goes before this one can read it, and its own comes once it has won.
        if cx.master().await?.keys(&plan.id).await?.accepted.is_none() {
            let stale = pillar.iter().filter(|(_, change)| change.before.is_some());
            let cleared = stale.map(|(at, change)| (at.clone(), PillarChange { after: None, ..change.clone() }));
            pillar::store(&mut self.tx, &cleared.collect()).await?;
        }
        preseed::accept(&mut self.tx).await?;
        pillar::store(&mut self.tx, &pillar).await?;

        let (new_agent, key) = (self.said.has("new_agent"), Some(&NewKey::Waiting));
        Ok(join::configure(
            &Files {
                id: &plan.id,
                take_over: false,
                new_agent,
                packaging: None,
                extensions: &[],
                keep_edits: false,
                key,
                config: Some(&config),
            },
            &self.facts,
        ))
    }

    fn changes(&self) -> Vec<String> {
        let from = self.tx.report.host.as_ref().map_or(String::new(), |address| format!(" from {address}"));
        vec![format!("accept a new key{from}, by the token {}", self.admission.id())]
    }

    async fn check_pillar_is_shared(&self) -> Result<()> {
        for link in self.tx.cx.master().await?.links.iter().filter(|_| self.admission.is_shared()) {
            if let Some(place) = link.own_pillar(&self.tx.plan.id).await? {
                self.tx.events.note(format!("a shared token can't have this id: {place}"));
                return Err(Error::new(
                    Code::IdTaken,
                    "this id has pillar of its own, so a shared token can't have it",
                )
                .hint("choose another id, or ask for a token with --name"));
            }
        }
        Ok(())
    }

    fn start(&self) -> Result<String> {
        machine::judge_configuration(self.said, &self.tx.events)
            .map_err(|error| error.hint("remove that, and ask for a new token"))?;
        Ok(join::start())
    }

    /// Whether the minion did, and the orders that take the other jobs back.
    async fn reads_nonce(&self, pace: Pace, limit: Duration) -> Result<(bool, String)> {
        let (master, path) = (self.tx.cx.master().await?, machine::nonce_path(self.said)?);
        let mut question = master.question(master.watch_start(&self.tx.plan.id).await?, &["file.read", path], pace);
        let answer = question.next_answer(Instant::now() + limit).await?;
        Ok((
            answer.is_some() && answer == self.said.get("nonce").map(Value::from),
            join::withdraw(&question.unanswered),
        ))
    }

    async fn prove(&mut self) -> Result<(String, Option<&'static str>)> {
        let (plan, journal, now) = (self.tx.plan, &self.tx.run().journal, seconds_since_1970());
        let (is_proved, is_late) = (journal.proved, !journal.is_joining(now));
        let left = Duration::from_secs(journal.deadline.unwrap_or_default().saturating_sub(now));
        let waited = (plan.answer_timeout + Duration::from_secs(TIME_TO_CONFIGURE)).saturating_sub(left);
        let round = (waited / 2).min(left).clamp(SHORTEST_ROUND, LONGEST_ROUND);
        let (has_answered, withdrawal) =
            if is_proved { (true, String::new()) } else { self.reads_nonce(Pace::resumed(waited), round).await? };
        if has_answered {
            prove::prove_pillar(&self.tx, None, waited).await?;
            let outcome = self.tx.has_proved(Outcome::Enrolled);
            self.tx.end(Ok(outcome)).await?;
            self.tx.add_to_history(self.tx.deed(outcome, &self.changes()));
            return Ok((withdrawal + &join::finish(&format!("{}: enrolled", plan.id)), Some("enrolled")));
        }
        let diagnosis = Diagnosis::from(self.said);
        let running = diagnosis.running;
        match verdict(diagnosis, !self.said.has("stopped"), is_late.then_some(plan.answer_timeout)) {
            Some(error) => Err(error.hint("mend that, and ask for a new token")),
            None => Ok((withdrawal + &join::await_proof(running), None)),
        }
    }

    async fn prove_again(&self) -> Result<String> {
        let limit = prove::RUNNING_MINION_TIMEOUT;
        if let (true, withdrawal) = self.reads_nonce(Pace::at_once(limit), limit).await? {
            let outcome = if self.said.has("minted") { Outcome::Enrolled } else { Outcome::Unchanged };
            return Ok(withdrawal + &join::finish(&format!("{}: {outcome}", self.tx.plan.id)));
        }
        Err(Error::new(
            Code::NoAnswer,
            "this key has joined already, and no job through the master reaches this machine",
        )
        .hint("see whether salt-minion runs, and whether the machine is a copy of another"))
    }
}
