//! `-d`: revokes an id, and destroys its machine or takes the minion off it.

use serde_json::Value;

use super::context::Context;
use super::report::Report;
use super::run::Run;
use super::standing;
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::journal::{Record, Step};
use crate::model::{Keys, Outcome, Stage};

/// What `remove` will do, from the record alone.
pub fn describe_removal(context: &Context, plan: &Plan, record: Option<&Record>) -> Vec<String> {
    let mut steps = vec!["revoke its key".to_owned()];
    let host =
        plan.host.as_ref().map(|host| &host.host).or(record.and_then(|record| Some(&record.login.as_ref()?.host)));
    let what = if context.options.purge { "the minion and the agent" } else { "the minion" };
    match (record, host) {
        (Some(Record { created: true, instance: Some(instance), provider, .. }), _) => {
            steps.push(format!("DESTROY the machine {} at {provider}", instance.id));
        }
        (_, Some(host)) => steps.push(format!("remove {what} from {host}")),
        _ => {}
    }
    steps
}

pub async fn remove(context: &Context, plan: &Plan) -> Report {
    let mut run = Run::new(context, plan);
    let result = context.interruptible(plan, run.remove()).await;
    run.finish(result).await
}

impl Run<'_> {
    async fn remove(&mut self) -> Result<Outcome> {
        self.claim_id().await?;
        let was_cut_short = self.context.store.journal(&self.plan.id)?.is_some();
        match self.settle_earlier_run().await {
            // A machine that has gone must not make its id impossible to remove.
            Err(error) if is_gone(&error) && self.recorded.is_some() => self.events.warn(error.message),
            settled => settled?,
        }
        self.recorded.iter().try_for_each(|record| self.context.check_master_of(record))?;
        let keys = self.context.master().await?.keys(&self.plan.id).await?;
        if self.recorded.is_none() && keys == Keys::default() && self.plan.host.is_none() {
            if was_cut_short {
                return self.context.store.remove_journal(&self.plan.id).map(|()| Outcome::Destroyed);
            }
            self.events.note("there is no key and no record of this id, so nothing to remove");
            return Ok(Outcome::Unchanged);
        }
        self.report.changes = describe_removal(self.context, self.plan, self.recorded.as_ref());
        self.report.fingerprint = keys.accepted.as_ref().map(|key| key.fingerprint());
        if self.context.options.dry_run {
            return Ok(Outcome::Planned);
        }

        if let Some(record) = &self.recorded {
            self.journal.record = record.clone();
        }
        let (purge, destroy) = (self.context.options.purge, self.journal.record.created);
        self.journal.proved = true;
        self.will(Step::Remove { purge, destroy })?;
        self.carry_out_removal(purge, destroy).await.map(|()| Outcome::Destroyed)
    }

    /// Each part is safe to repeat, so this also finishes a removal that was killed.
    pub async fn carry_out_removal(&mut self, purge: bool, destroy: bool) -> Result<()> {
        let (store, id) = (&self.context.store, &self.plan.id);
        self.report.host = self.journal.record.login.as_ref().map(|login| login.host.clone());
        self.fire("destroying", "destroying instance", Value::Null).await?;
        if destroy {
            // The machine goes first: if the provider fails, it is still a working minion.
            if let Err(error) = self.destroy_instance().await {
                return store.remove_journal(id).and(Err(error));
            }
        }
        self.revoke().await?;

        let uninstalled = if destroy { Ok(()) } else { self.uninstall(purge).await };
        match uninstalled {
            Err(error) if is_gone(&error) => {
                self.events.warn(format!("its key is revoked, but the machine was left as it is: {error}"));
                self.report.changes.truncate(1);
            }
            Err(error) => {
                let message = format!("its key is revoked, but the minion is still on the machine: {error}");
                return store.remove_journal(id).and(Err(Error { message, ..error }));
            }
            Ok(()) => {}
        }
        store.remove_record(id)?;
        store.remove_journal(id)?;
        self.fire("destroyed", "destroyed instance", Value::Null).await
    }

    async fn destroy_instance(&mut self) -> Result<()> {
        self.announce(Stage::Remove);
        let instance = self.journal.record.instance.clone().expect("only an instance is destroyed");
        self.provider().await?.destroy(&instance, &self.events).await
    }

    async fn revoke(&mut self) -> Result<()> {
        self.announce(Stage::Revoke);
        let (master, id) = (self.context.master().await?, &self.plan.id);
        let keys = master.keys(id).await?;
        if !master.swap_keys(id, &Keys::default(), &[keys.accepted.as_ref()]).await? {
            return Err(Error::new(Code::Busy, "somebody else changed this id's key just now")
                .hint("run the same command again"));
        }
        master.forget(id).await?;
        // Also if the key had gone already: deleting its file does not cut a minion off.
        master.rotate().await
    }

    async fn uninstall(&mut self, purge: bool) -> Result<()> {
        self.recorded = Some(self.journal.record.clone()).filter(|record| record.login.is_some());
        if self.recorded.is_none() && self.plan.host.is_none() {
            self.events
                .note("there is no record of its machine; to take the minion off it too, run this again with --host");
            return Ok(());
        }
        let Some(target) = self.locate().await? else { return Ok(()) };
        self.connect(&target).await?;
        let facts = self.probe().await?;

        self.announce(Stage::Remove);
        let (master, id) = (self.context.master().await?, &self.plan.id);
        let ours = Keys {
            accepted: self.journal.record.minion.as_ref().map(|minion| minion.public_key.clone()),
            ..Keys::default()
        };
        if let Some(other) = standing::other_identity(id, &facts.identity, &ours, &master.facts) {
            return Err(Error::new(Code::MachineTaken, format!("it is now {other}")));
        }
        let events = self.events.clone();
        self.machine().remove_minion(purge, &events).await?;
        // It may have asked to be let in again before it was stopped.
        master.swap_keys(id, &Keys::default(), &[None]).await.map(drop)
    }
}

/// Whether the machine that we knew is no longer at its address.
fn is_gone(error: &Error) -> bool {
    [Code::Unreachable, Code::HostKeyChanged, Code::MachineTaken].contains(&error.code)
}
