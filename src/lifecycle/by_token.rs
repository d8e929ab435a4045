//! An enrolment that the machine drives, one request at a time. The journal is all that is kept between two.

use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::context::Context;
use super::goal::Goal;
use super::run::Run;
use super::{prove, standing};
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::keygen;
use crate::machine::{self, Diagnosis, Facts, Files, MinionConfig, NewKey, join};
use crate::master::Holdings;
use crate::model::{MinionId, Outcome, PublicPem, seconds_since_1970};
use crate::ssh::Reply;
use crate::state::{Journal, Record, Step};

/// For the machine to stop an old minion and write its files, before `answer_timeout` counts.
const TIME_TO_CONFIGURE: u64 = 30;
const ONE_ROUND: Duration = Duration::from_secs(5);

/// A token that has been verified.
#[async_trait]
pub trait Voucher: Sync {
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
}

pub struct Progress {
    /// What the machine is to run next.
    pub orders: String,
    /// What was decided, if anything was.
    pub decision: Option<&'static str>,
    pub key: Option<PublicPem>,
}

struct Join<'a> {
    run: Run<'a>,
    voucher: &'a dyn Voucher,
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
    context: &Context,
    plan: &Plan,
    voucher: &dyn Voucher,
    request: Request,
    said: &Reply,
    from: Option<IpAddr>,
) -> Result<Option<Progress>> {
    plan.check_id_pattern()?;
    plan.check_can_join()?;
    let facts = Facts::read(said.clone(), Some(voucher.host().to_owned()))?;
    let key = match said.text("minted") {
        Some(text) => Some(
            keygen::read_public(&text)
                .ok_or_else(|| Error::new(Code::Usage, "the key is not an RSA key of 2048 to 8192 bits"))?,
        ),
        None => facts.identity.public_key.clone(),
    };
    let mut run = Run::new(context, plan);
    run.journal.record.token = Some(voucher.id().to_owned());
    run.report.host = from.map(|address| address.to_string());
    run.journal.record.join_run = said.get("run").map(|name| hex::encode(Sha256::digest(name)));
    if !run.try_claim_id()? {
        return Ok(None);
    }
    let mut join = Join { run, voucher, said, facts, key };

    let (orders, decision) = match (request, join.standing().await?) {
        (Request::Offer, Standing::Enrolled) => (join::prove_again(), None),
        (Request::Offer, _) => (join.offer().await?, Some("offered")),
        (Request::Claim, standing @ (Standing::Stranger | Standing::Claimed)) => {
            (join.claim(standing == Standing::Claimed).await?, None)
        }
        (Request::Start, Standing::Claimed) => (join.start()?, None),
        (Request::Proof, Standing::Claimed) => join.prove().await?,
        (Request::Proof, Standing::Enrolled) => (join.prove_again().await?, Some("unchanged")),
        (Request::Abandon, Standing::Claimed) => (join.run.withdraw().await.map(|()| ":".into())?, Some("abandoned")),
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

/// The journal of the id's join, if that `is_due`, going by its token and deadline.
pub fn overdue_join(context: &Context, id: &MinionId, is_due: impl Fn(&str, u64) -> bool) -> Result<Option<Journal>> {
    let is_due =
        |it: &Journal| it.record.token.as_ref().zip(it.deadline).is_some_and(|(token, time)| is_due(token, time));
    Ok(context.store.journal(id)?.filter(is_due))
}

/// Revokes an overdue join. `false` if it has ended meanwhile.
pub async fn reap(context: &Context, id: &MinionId, is_due: impl Fn(&str, u64) -> bool) -> Result<bool> {
    let due = || overdue_join(context, id, &is_due);
    let Some(journal) = due()? else { return Ok(false) };
    let resolved = context.resolve_record(&journal.record, None, &context.overrides);
    let plan = context.plan_to_settle(&journal.record, resolved.map(|resolved| resolved.for_removal())).await?;
    let mut run = Run::new(context, &plan);
    let Some(journal) = (if run.try_claim_id()? { due()? } else { None }) else { return Ok(false) };
    run.journal = journal;
    run.withdraw().await.map(|()| !run.journal.proved)
}

impl Join<'_> {
    async fn standing(&mut self) -> Result<Standing> {
        let is_this_join = |record: &Record| {
            record.token.as_deref() == Some(self.voucher.id())
                && record.minion.as_ref().is_some_and(|minion| Some(&minion.public_key) == self.key.as_ref())
        };
        let Run { context, plan, .. } = self.run;
        if let Some(journal) =
            context.store.journal(&plan.id)?.filter(|it| it.deadline.is_some() && is_this_join(&it.record))
        {
            self.run.journal = journal;
            return Ok(Standing::Claimed);
        }
        let is_enrolled = self.run.recorded.as_ref().is_some_and(is_this_join)
            && context.master().await?.keys(&plan.id).await?.accepted == self.key;
        Ok(if is_enrolled { Standing::Enrolled } else { Standing::Stranger })
    }

    fn is_the_recorded_run(&self) -> bool {
        let own = &self.run.journal.record.join_run;
        own.is_some() && self.run.recorded.as_ref().is_some_and(|record| record.join_run == *own)
    }

    async fn leave(&mut self) -> Result<String> {
        self.run.revoke(self.key.as_slice()).await?.into_iter().next().map_or(Ok(()), Err)?;
        self.run.context.store.remove_record(&self.run.plan.id).map(|()| ":".into())
    }

    /// Every refusal that needs no key.
    async fn check_vacancy(&mut self) -> Result<Holdings> {
        let Run { context, plan, .. } = self.run;
        self.voucher.check_usable()?;
        let taken = |why: &str| {
            Err(Error::new(Code::IdTaken, why).hint("choose another id, or have the admin remove this one"))
        };
        match context.store.journal(&plan.id)? {
            Some(journal) if journal.deadline.is_some() => return taken("another machine is joining with this id"),
            // A `-d` could not reach the id's last machine. Its key is revoked.
            Some(journal) if matches!(journal.steps[..], [Step::Uninstall { .. }]) => {}
            Some(_) => return taken("a run for this id is unfinished"),
            None => {}
        }
        let master = context.master().await?;
        standing::check_masters(master, &self.run.events)?;
        standing::check_signing_key(plan, &master.facts, &self.run.events)?;
        let holdings = master.holdings(&plan.id).await?;
        let keys = holdings.merged();
        let is_precious = |record: &Record| {
            record.created || record.runs_master || context.check_master(record.master.as_ref()).is_err()
        };
        if keys.accepted.is_some() || keys.rejected.is_some() || self.run.recorded.as_ref().is_some_and(is_precious) {
            return taken("this id is taken");
        }
        match standing::other_identity(&plan.id, &self.facts.identity, &keys, &master.facts) {
            Some(other) => Err(Error::new(Code::MachineTaken, format!("the machine is already {other}"))
                .hint("move its /etc/salt away, and run the line again")),
            None => Ok(holdings),
        }
    }

    async fn config(&self) -> Result<MinionConfig> {
        let config = self.run.minion_config(&self.facts, self.run.context.master().await?, false, Goal::Enrol)?;
        Ok(config.expect("an enrolment has a config"))
    }

    async fn offer(&mut self) -> Result<String> {
        self.check_vacancy().await?;
        let (run, facts) = (&self.run, &self.facts);
        facts.check_config_is_writable()?;
        let version = &run.context.master().await?.facts.version;
        let agent = run.agent_for_minion(facts, version, false, Goal::Enrol).await?;
        let extensions = run.missing_extensions(facts, agent.is_some(), Goal::Enrol)?;
        run.pillar_changes().await?;
        let upload = run.upload_of(agent.as_ref(), facts).await?;
        let agent = upload.as_ref().map(|(agent, _, payload)| (agent, payload));
        Ok(join::prepare(facts, agent, &self.config().await?.masters, &extensions, run.plan.key_bits))
    }

    async fn claim(&mut self, resuming: bool) -> Result<String> {
        let Run { context, plan, .. } = self.run;
        let key = self.key.clone().filter(|_| self.said.has("minted"));
        let key = key.ok_or_else(|| Error::new(Code::Usage, "the request has no key"))?;
        let pillar = self.run.pillar_changes().await?;
        if !resuming {
            let holdings = self.check_vacancy().await?;
            let masters = self.config().await?.masters;
            match machine::judge_trial(&self.said.since(join::SECOND_TRIAL), &masters, &self.run.events) {
                Ok(version) => self.run.report.agent_version = version,
                Err(error) => {
                    // A restart of the master closes its ports too, so only a trial after it has taken a job counts.
                    context.master().await?.check_takes_jobs().await?;
                    return if self.said.has(join::SECOND_TRIAL) {
                        Err(error)
                    } else {
                        Ok(join::repeat_trial(&masters))
                    };
                }
            }
            self.check_pillar_is_shared().await?;
            self.run.record_minion(&key, context.master().await?.facts.trust());
            self.run.journal.steps = Run::preseeding(&holdings, &key);
            self.run.journal.deadline = Some(seconds_since_1970() + TIME_TO_CONFIGURE + plan.answer_timeout.as_secs());
            // The machine has the private key, so it can sign in as soon as the public one is accepted.
            self.run.will(Step::Start)?;
        } else if context.master().await?.keys(&plan.id).await?.rejected.is_some() {
            return Err(standing::id_taken("the admin has rejected this key").hint("ask the admin"));
        }
        if let Err(error) = self.voucher.spend(&plan.id, &key, resuming).await {
            return if resuming { Err(error) } else { context.store.remove_journal(&plan.id).and(Err(error)) };
        }
        // Nobody holds the id, and this machine can sign in as soon as its key is accepted.
        self.run.store_pillar(&pillar).await?;
        self.run.accept_key().await?;

        let (config, new_agent) = (self.config().await?, self.said.has("new_agent"));
        let files =
            Files { id: &plan.id, take_over: false, new_agent, key: Some(&NewKey::Waiting), config: Some(&config) };
        Ok(join::configure(&files, &self.facts))
    }

    async fn check_pillar_is_shared(&self) -> Result<()> {
        for link in self.run.context.master().await?.links.iter().filter(|_| self.voucher.is_shared()) {
            if let Some(place) = link.own_pillar(&self.run.plan.id).await? {
                self.run.events.note(format!("a shared token can't have this id: {place}"));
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
        machine::judge_configuration(self.said, &self.run.events)
            .map_err(|error| error.hint("remove that, and ask for a new token"))?;
        Ok(join::start())
    }

    async fn reads_nonce(&self, limit: Duration) -> Result<bool> {
        let (master, path) = (self.run.context.master().await?, machine::nonce_path(self.said)?);
        let answer = master.ask(&self.run.plan.id, &["file.read", path], limit).await?;
        Ok(answer.is_some() && answer == self.said.get("nonce").map(Value::from))
    }

    async fn prove(&mut self) -> Result<(String, Option<&'static str>)> {
        let is_late = self.run.journal.deadline.is_some_and(|deadline| deadline <= seconds_since_1970());
        if self.run.journal.proved || self.reads_nonce(ONE_ROUND).await? {
            self.run.prove_pillar().await?;
            self.run.commit(Outcome::Enrolled).await?;
            return Ok((join::finish(&format!("{}: enrolled", self.run.plan.id)), Some("enrolled")));
        }
        let diagnosis = Diagnosis::from(self.said);
        let running = diagnosis.running;
        match prove::verdict(diagnosis, !self.said.has("stopped"), is_late.then_some(self.run.plan.answer_timeout)) {
            Some(error) => Err(error.hint("mend that, and ask for a new token")),
            None => Ok((join::await_proof(running), None)),
        }
    }

    async fn prove_again(&self) -> Result<String> {
        if self.reads_nonce(prove::RUNNING_MINION_TIMEOUT).await? {
            return Ok(join::finish(&format!(
                "{}: {}",
                self.run.plan.id,
                if self.said.has("minted") { "enrolled" } else { "unchanged" }
            )));
        }
        Err(Error::new(
            Code::NoAnswer,
            "this key has joined already, and no job through the master reaches this machine",
        )
        .hint("see whether salt-minion runs, and whether the machine is a copy of another"))
    }
}
