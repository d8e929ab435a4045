//! Changes the master for a machine that is ready, and has it configure and start its minion.

use super::visit::{Standing, Visit};
use crate::error::{Code, Error, Result};
use crate::lifecycle::phases::{pillar, preseed};
use crate::machine::{self, Files, MinionConfig, NewKey, join};
use crate::master::{Holdings, PillarChange};
use crate::model::{PublicPem, seconds_since_1970};
use crate::state::{ConfigMark, Joined, Step};

/// For the machine to stop an old minion and write its files, before `answer_timeout` counts.
pub const TIME_TO_CONFIGURE: u64 = 30;

impl Visit<'_> {
    pub(super) async fn claim(&mut self, standing: Standing) -> Result<String> {
        let (cx, plan, resuming) = (self.tx.cx, self.tx.plan, standing == Standing::Claimed);
        let keeps_key = standing == Standing::Enrolled || self.tx.record().kept_its_key();
        let key = self.key.clone().filter(|_| keeps_key != self.said.has("minted"));
        let key = key.ok_or_else(|| Error::new(Code::Usage, "the request has no key"))?;
        // A newcomer's right is judged as it is spent.
        if keeps_key && self.admission.grant().expires <= seconds_since_1970() {
            return Err(Error::new(Code::TokenExpired, "its token or its proof has expired")
                .hint("run the line again, or have the admin change it with `provision -p`"));
        }
        let take_over = self.admission.grant().takeover && self.said.has("take_over");
        let (pillar, config) = (pillar::changes(cx, plan).await?, self.config(keeps_key && !take_over).await?);
        if !resuming {
            let holdings = if keeps_key { self.check_is_settled().await? } else { self.check_vacancy().await? };
            if let Some(orders) = self.judge_trial(&config).await? {
                return Ok(orders);
            }
            self.begin(&key, keeps_key, &holdings, &config).await?;
        }
        if !keeps_key {
            if let Err(error) = self.admission.spend(&plan.id, &key, resuming).await {
                return if resuming { Err(error) } else { self.tx.run().forget().and(Err(error)) };
            }
            // What an earlier holder of the id left goes before this one can read it, and its own comes once it has won.
            if cx.master().await?.keys(&plan.id).await?.accepted.as_ref() != Some(&key) {
                let stale = pillar.iter().filter(|(_, change)| change.before.is_some());
                let cleared = stale.map(|(at, change)| (at.clone(), PillarChange { after: None, ..change.clone() }));
                pillar::store(&mut self.tx, &cleared.collect()).await?;
            }
        }
        preseed::accept(&mut self.tx).await?;
        pillar::store(&mut self.tx, &pillar).await?;

        let files = Files {
            id: &plan.id,
            take_over,
            new_agent: self.said.has("new_agent"),
            packaging: None,
            extensions: &[],
            keep_edits: false,
            key: (!keeps_key).then_some(&NewKey::Waiting),
            config: Some(&config),
        };
        Ok(join::configure(&files, &self.facts, plan.leaves_at_shutdown))
    }

    /// Orders, if the machine is to try the master's ports once more.
    async fn judge_trial(&mut self, config: &MinionConfig) -> Result<Option<String>> {
        match machine::judge_trial(&self.said.since(join::SECOND_TRIAL), &config.masters, &self.tx.events) {
            Ok(version) => self.tx.report.agent_version = version,
            Err(error) => {
                // A restart of the master closes its ports too, so only a trial after it has taken a job counts.
                self.tx.cx.master().await?.check_takes_jobs().await?;
                let is_second = self.said.has(join::SECOND_TRIAL);
                return if is_second { Err(error) } else { Ok(Some(join::repeat_trial(&config.masters))) };
            }
        }
        Ok(None)
    }

    /// Writes the journal.
    async fn begin(
        &mut self,
        key: &PublicPem,
        keeps_key: bool,
        holdings: &Holdings,
        config: &MinionConfig,
    ) -> Result<()> {
        let (plan, run) = (self.tx.plan, self.tx.record().join_run.clone());
        if keeps_key {
            self.keep_record();
        } else {
            self.check_pillar_is_shared().await?;
            let vouched = self.admission.grant().voucher.as_ref().map(|voucher| voucher.vouched.clone());
            let joined = Joined {
                claims: self.claims(),
                by: Some(self.admission.grant().id.clone()),
                vouched,
                awaits_states: plan.apply.is_some(),
                ..Joined::default()
            };
            self.tx.record_mut().joined = Some(joined);
            self.tx.run().journal.displaced = self.tx.known.record.clone().map(Box::new);
        }
        let trust = self.tx.cx.master().await?.facts.trust();
        preseed::record_minion(&mut self.tx, key, trust);
        let record = self.tx.record_mut();
        (record.join_run, record.config) = (run, Some(ConfigMark::of(&config.drop_in)));
        record.joined.iter_mut().for_each(|joined| joined.kept_its_key = keeps_key);
        self.tx.report.changes = self.changes();
        self.tx.run().journal.deadline = Some(seconds_since_1970() + TIME_TO_CONFIGURE + plan.answer_timeout.as_secs());
        // The machine has the private key, so it can sign in as soon as the public one is accepted.
        self.tx.will(preseed::steps(holdings, key).into_iter().chain([Step::Start]))
    }

    async fn check_pillar_is_shared(&self) -> Result<()> {
        for link in self.tx.cx.master().await?.links.iter().filter(|_| self.admission.grant().is_shared) {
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

    pub(super) fn start(&self) -> Result<String> {
        machine::judge_configuration(self.said, &self.tx.events)
            .map_err(|error| self.with_remedy(error, "remove that"))?;
        Ok(join::start())
    }

    /// For a failure after the claim, when a newcomer's right is spent.
    pub(super) fn with_remedy(&self, error: Error, first: &str) -> Error {
        let then = match &self.admission.grant().voucher {
            _ if self.tx.record().kept_its_key() => "run the line again",
            Some(_) => "replace the machine or ask for a token, since it can use its identity only once",
            None => "ask for a new token",
        };
        error.hint(format!("{first}, and {then}"))
    }
}
