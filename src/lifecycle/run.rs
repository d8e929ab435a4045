//! What a run knows so far. It outlives the stages, so that the undo can use it.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::context::Context;
use super::fault;
use super::report::Report;
use crate::config::Plan;
use crate::durable::Lock;
use crate::error::{Class, Code, Error, Result};
use crate::event::{Event, Events};
use crate::machine::Machine;
use crate::model::{Outcome, Stage, random_token};
use crate::provider::Provider;
use crate::ssh::HostKey;
use crate::state::{Journal, Record, Step};

pub struct Run<'a> {
    pub context: &'a Context,
    pub plan: &'a Plan,
    pub events: Events,
    pub journal: Journal,
    /// The record as it was before this run.
    pub recorded: Option<Record>,
    pub machine: Option<Machine>,
    pub report: Report,
    pub stage: Stage,
    /// The work needs no master, so none is asked or told anything.
    pub masterless: bool,
    /// `journal` is that of an earlier run.
    pub is_replay: bool,
    /// A host key of this machine that others may know.
    pub seeded_key: Option<HostKey>,
    provider: Option<Arc<dyn Provider>>,
    lock: Option<Lock>,
    pub machine_lock: Option<Lock>,
    began: Instant,
}

impl<'a> Run<'a> {
    pub fn new(context: &'a Context, plan: &'a Plan) -> Self {
        let record = Record {
            id: plan.id.clone(),
            profile: plan.profile.clone(),
            provider: plan.provider.clone(),
            driver: plan.driver.name().to_owned(),
            master: Some(context.masters.to_string()),
            runs_master: false,
            instance: None,
            created: false,
            login: None,
            minion: None,
            listing: plan.listing.clone(),
            proxy: plan.proxy.is_some(),
            synced: plan.member.is_some(),
            token: None,
            join_run: None,
        };
        Self {
            context,
            plan,
            events: context.events.about(&plan.id),
            journal: Journal { run: random_token(), record, steps: Vec::new(), proved: false, deadline: None },
            recorded: None,
            machine: None,
            report: Report::new(&plan.id),
            stage: Stage::Acquire,
            masterless: false,
            is_replay: false,
            seeded_key: None,
            provider: None,
            lock: None,
            machine_lock: None,
            began: Instant::now(),
        }
    }

    pub async fn claim_id(&mut self) -> Result<()> {
        self.hold(self.context.store.lock(&self.plan.id, &self.events).await?)
    }

    /// `false` if another run has it.
    pub fn try_claim_id(&mut self) -> Result<bool> {
        self.context.store.try_lock(&self.plan.id)?.map_or(Ok(false), |lock| self.hold(lock).map(|()| true))
    }

    fn hold(&mut self, lock: Lock) -> Result<()> {
        self.lock = Some(lock);
        self.recorded = self.context.store.record(&self.plan.id)?;
        let change = self.context.store.master_change()?.filter(|_| !self.context.options.changes_master);
        if change.is_some_and(|change| self.context.masters.cover(&change.master)) {
            return Err(Error::new(Code::Busy, "`master sign` or `master rotate` is at work, or was cut short")
                .hint("wait for it to end, or run `provision recover`"));
        }
        Ok(())
    }

    pub fn announce(&mut self, stage: Stage) {
        self.stage = stage;
        self.events.send(Event::Stage(stage));
    }

    pub async fn enter(&mut self, stage: Stage) -> Result<()> {
        fault::after(self.stage).await?;
        self.announce(stage);
        Ok(())
    }

    /// Must return before the change is made.
    pub fn will(&mut self, step: Step) -> Result<()> {
        self.journal.steps.push(step);
        self.context.store.save_journal(&self.journal)
    }

    pub fn machine(&mut self) -> &mut Machine {
        self.machine.as_mut().expect("the connect stage comes first")
    }

    pub async fn provider(&mut self) -> Result<Arc<dyn Provider>> {
        if self.provider.is_none() {
            self.provider = Some(self.context.provider(self.plan).await?);
        }
        Ok(self.provider.clone().expect("just opened"))
    }

    /// The tag of one of salt-cloud's events, and the fields that its reactors read.
    pub fn event(&self, suffix: &str, event: &str, extra: Value) -> (String, Value) {
        let Record { id, profile, driver, .. } = &self.journal.record;
        let mut data = json!({"event": event, "name": id, "profile": profile, "provider": self.plan.qualified_provider(), "driver": driver});
        data.as_object_mut().expect("an object").extend(extra.as_object().cloned().unwrap_or_default());
        (format!("salt/cloud/{id}/{suffix}"), data)
    }

    pub async fn fire(&self, suffix: &str, event: &str, extra: Value) -> Result<()> {
        if !self.masterless {
            let (tag, data) = self.event(suffix, event, extra);
            self.context.master().await?.fire(&tag, data).await;
        }
        Ok(())
    }

    pub async fn finish(mut self, result: Result<Outcome>) -> Report {
        if let Some(machine) = self.machine.take() {
            machine.close().await;
        }
        let mut report = self.report;
        report.seconds = (self.began.elapsed().as_secs_f64() * 100.0).round() / 100.0;
        match result {
            Ok(outcome) => report.outcome = outcome,
            Err(error) => {
                report.outcome = if error.class() == Class::Refused { Outcome::Refused } else { Outcome::Failed };
                report.error = Some(error.during(self.stage));
                report.changes.clear();
                report.fingerprint = None;
            }
        }
        report
    }
}
