//! A run as far as it has got.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::config::Plan;
use crate::durable::Lock;
use crate::error::{Code, Result};
use crate::event::{Event, Events};
use crate::lifecycle::context::Context;
use crate::lifecycle::policy::standing::{self, is_gone};
use crate::lifecycle::policy::unsettled::{self, Traces};
use crate::machine::{Abandoned, Facts, Machine, Settlement};
use crate::model::{Destination, MinionId, PublicPem, Stage};
use crate::provider::Provider;
use crate::ssh::Target;
use crate::state::{Journal, Login, Record, Step};

pub struct Underway<'a> {
    pub cx: &'a Context,
    pub plan: &'a Plan,
    pub events: Events,
    pub journal: Journal,
    pub stage: Stage,
    /// The plan's id, unless the minion has yet to be renamed to that.
    pub answers_as: MinionId,
    /// The login that is open, which outlives a flow that is interrupted.
    pub machine: Option<Machine>,
    /// Where an undo has put the minion's log, until the user has been told.
    pub saved_log: Option<PathBuf>,
    machine_lock: Option<Lock>,
    /// It may remember how far its `create` got.
    provider: Option<Arc<dyn Provider>>,
}

impl<'a> Underway<'a> {
    pub fn new(cx: &'a Context, plan: &'a Plan, events: &Events, journal: Journal) -> Self {
        let (events, stage, answers_as) = (events.clone(), Stage::Acquire, plan.id.clone());
        Self {
            cx,
            plan,
            events,
            journal,
            stage,
            answers_as,
            machine: None,
            saved_log: None,
            machine_lock: None,
            provider: None,
        }
    }

    pub fn announce(&mut self, stage: Stage) {
        self.stage = stage;
        self.events.send(Event::Stage(stage));
    }

    pub fn save(&self) -> Result<()> {
        self.cx.store.save_journal(&self.journal)
    }

    pub fn forget(&self) -> Result<()> {
        self.cx.store.remove_journal(&self.journal.record.id)
    }

    pub fn has(&self, step: &Step) -> bool {
        self.journal.steps.contains(step)
    }

    pub async fn provider(&mut self) -> Result<Arc<dyn Provider>> {
        if let Some(provider) = &self.provider {
            return Ok(provider.clone());
        }
        Ok(self.provider.insert(self.cx.provider_of(self.plan, &self.journal.record, &self.events).await?).clone())
    }

    /// The tag of one of salt-cloud's events, and the fields that its reactors read.
    pub fn event(&self, suffix: &str, event: &str, extra: Value) -> (String, Value) {
        let Record { id, profile, driver, .. } = &self.journal.record;
        let mut data = json!({"event": event, "name": id, "profile": profile, "provider": self.plan.qualified_provider(), "driver": driver});
        data.as_object_mut().expect("an object").extend(extra.as_object().cloned().unwrap_or_default());
        (format!("salt/cloud/{id}/{suffix}"), data)
    }

    pub async fn fire(&self, suffix: &str, event: &str, extra: Value) -> Result<()> {
        let (tag, data) = self.event(suffix, event, extra);
        self.cx.master().await?.fire(&tag, data).await;
        Ok(())
    }

    /// Waits for other runs on the same machine, which may have many proxy minions.
    pub async fn await_turn(&mut self, Target { destination, settings, .. }: &Target) -> Result<()> {
        let port = destination.port.or(settings.port).unwrap_or(22);
        let place =
            format!("{:?}", (&destination.host, port, &settings.jump, &settings.options, &settings.proxy_command));
        let waiting = || self.events.debug("waiting for another run on its machine");
        self.machine_lock = None;
        self.machine_lock =
            Some(self.cx.store.machine_lock(&hex::encode(&Sha256::digest(place)[..12]), waiting).await?);
        Ok(())
    }

    pub async fn log_in(&mut self, target: &Target) -> Result<(Machine, Login)> {
        let session = self.cx.network.log_in(target, &self.events).await?;
        let machine = Machine::new(session.channel, self.journal.record.proxy_id(), &self.plan.agent.folder);
        if let Some(earlier) = self.machine.replace(machine.clone()) {
            earlier.close().await;
        }
        let Target { destination, settings, .. } = target;
        let login = Login {
            host: destination.host.clone(),
            port: session.port,
            user: session.user,
            jump: settings.jump.clone(),
            keys: settings.keys.clone(),
            ssh_config: settings.config.clone(),
            host_keys: session.host_keys,
        };
        Ok((machine, login))
    }

    pub async fn reach_over_salt(&mut self, key: &PublicPem, patience: Duration) -> Result<Machine> {
        let master = self.cx.shared_master().await?;
        drop(master.served_for(&self.plan.id));
        let relay = self.cx.network.relay(master, &self.answers_as, key, self.plan.confirm_timeout);
        let machine = Machine::over_salt(relay, &self.plan.agent.folder);
        machine.be_patient(patience);
        Ok(self.machine.insert(machine).clone())
    }

    /// Looks at the machine, having settled any run that died there and that is ours to settle.
    pub async fn probe(&self, machine: &Machine) -> Result<Facts> {
        let facts = machine.probe().await?;
        let Some(found) = &facts.abandoned else { return Ok(facts) };
        let how = self.judge_abandoned(found, &facts).await?;
        if self.cx.options.dry_run {
            return Ok(facts);
        }
        self.events.note("settling a run that was cut short on the machine");
        machine.settle(&found.run, how).await?;
        machine.probe().await
    }

    pub async fn judge_abandoned(&self, found: &Abandoned, Facts { identity, .. }: &Facts) -> Result<Settlement> {
        let (cx, mut record, mut is_revoked) = (self.cx, None, false);
        if let Some(id) = identity.configured_id.as_ref().and_then(|id| id.parse().ok()) {
            record = cx.store.record(&id)?;
            if let Some(master) = cx.master_if_any().await.filter(|master| standing::trusts(identity, &master.facts)) {
                is_revoked = master.keys(&id).await?.accepted != identity.public_key;
            }
        }
        let traces = Traces { journals: &cx.store.journals()?.whole, record: record.as_ref(), is_revoked };
        unsettled::on_machine(&self.plan.id, found, &traces, &cx.options)
    }

    /// Whether the machine had this run open; `None` if it has gone. A login that has broken is made anew.
    pub(super) async fn settle_machine(&mut self, how: Settlement) -> Result<Option<bool>> {
        if self.journal.deadline.is_some() {
            // A machine that joins settles its own side.
            return Ok(None);
        } else if let Some(machine) = &self.machine {
            match machine.settle(&self.journal.run, how).await {
                Err(error) if [Code::ConnectionLost, Code::TimedOut].contains(&error.code) => self.machine = None,
                result => return result.map(Some),
            }
        }
        let Some(target) = self.cx.recorded_target(self.plan, &self.journal.record).await? else { return Ok(None) };
        let (machine, _) = match (self.log_in(&target).await, &self.plan.host) {
            // It may have moved. Its host key still tells it from any other.
            (Err(error), Some(new)) if is_gone(&error) && new.host != target.destination.host => {
                let port = new.port.or(target.destination.port);
                let destination = Destination { host: new.host.clone(), port, ..target.destination.clone() };
                self.log_in(&Target { destination, ..target }).await.or(Err(error))?
            }
            (opened, _) => opened?,
        };
        machine.settle(&self.journal.run, how).await.map(Some)
    }

    /// An undo takes the log off the machine, or destroys the machine, and must go on even if this fails.
    pub async fn save_log(&mut self, log: Result<Option<String>>) {
        let Context { store, credentials, .. } = self.cx;
        let mask = credentials.secrets.mask(&self.plan.pillar).await;
        match log.and_then(|log| log.map(|log| store.save_log(&self.plan.id, &mask(&log))).transpose()) {
            Ok(path) => self.saved_log = path,
            Err(error) => self.events.warn(format!("the minion's log is not saved: {error}")),
        }
    }

    pub async fn close(&mut self) {
        if let Some(path) = self.saved_log.take() {
            self.events.note(format!("the minion's log is saved as {}", path.display()));
        }
        if let Some(machine) = self.machine.take() {
            machine.close().await;
        }
    }
}
