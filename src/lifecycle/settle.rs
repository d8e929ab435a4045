//! Ends a run one way or the other: commits it, undoes it, or does either for a run that was killed.

use serde_json::{Value, json};

use super::context::Context;
use super::report::Report;
use super::run::Run;
use super::standing::is_gone;
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::machine::{Machine, Settlement};
use crate::model::{Attempt, Destination, Keys, Outcome, Stage};
use crate::ssh::{Connection, Target};
use crate::state::{Record, Step};

/// What an undo could not do.
#[derive(Default)]
pub struct Remains {
    /// On the machine. The next run there undoes these even without our journal.
    machine: Option<Error>,
    /// At the master or the provider.
    elsewhere: Vec<Error>,
}

impl Remains {
    fn first(self) -> Option<Error> {
        self.elsewhere.into_iter().next().or(self.machine)
    }
}

/// Settles the run that was killed while it worked on `plan.id`.
pub async fn recover(context: &Context, plan: &Plan) -> Report {
    let mut run = Run::new(context, plan);
    let work = async {
        run.claim_id().await?;
        let Some(journal) = context.store.journal(&plan.id)? else { return Ok(Outcome::Unchanged) };
        if journal.is_joining() {
            run.events.note("it is joining by token, and still has time");
            return Ok(Outcome::Unchanged);
        }
        run.report
            .changes
            .push(format!("{} the run that was cut short", if journal.proved { "finish" } else { "undo" }));
        if context.options.dry_run {
            return Ok(Outcome::Planned);
        }
        run.journal = journal;
        run.withdraw().await.map(|()| Outcome::Updated)
    };
    let result = context.interruptible(plan, work).await;
    run.finish(result).await
}

impl Run<'_> {
    pub fn check_not_joining(&self) -> Result<()> {
        match self.context.store.journal(&self.plan.id)? {
            Some(journal) if journal.is_joining() && !self.context.options.replace => {
                Err(Error::new(Code::Busy, "a machine is joining by token with this id")
                    .hint("try again in two minutes"))
            }
            _ => Ok(()),
        }
    }

    pub async fn settle_earlier_run(&mut self) -> Result<()> {
        let Some(journal) = self.context.store.journal(&self.plan.id)? else { return Ok(()) };
        if self.context.options.dry_run && matches!(journal.steps[..], [Step::Uninstall { .. }]) {
            return Ok(());
        } else if self.context.options.dry_run {
            return Err(Error::new(Code::Busy, "an earlier run was cut short, so what is there now may not stay")
                .hint("run `provision recover` first"));
        }
        self.events.note(format!(
            "{} an earlier run that was cut short",
            if journal.proved { "finishing" } else { "undoing" }
        ));
        let plan = if journal.record.profile == self.plan.profile {
            self.plan.clone()
        } else {
            self.context.plan_for(&journal.record).await?
        };
        let mut earlier = Run::new(self.context, &plan);
        earlier.journal = journal;
        let settled = earlier.settle().await;
        if let Some(machine) = earlier.machine {
            machine.close().await;
        }
        self.recorded = self.context.store.record(&self.plan.id)?;
        let remains = match settled {
            Err(error) if is_gone(&error) && self.context.options.replace => {
                self.events.warn(format!("giving that run up: {error}"));
                return self.context.store.remove_journal(&self.plan.id);
            }
            Err(error) if is_gone(&error) => {
                return Err(error.hint(
                    "if the machine has moved, give its address with --host; if it has gone, use --replace or -d",
                ));
            }
            settled => settled?,
        };
        if let Some(error) = &remains.machine {
            self.events.warn(format!("its changes to the machine are not undone yet: {error}"));
        }
        remains.elsewhere.into_iter().next().map_or(Ok(()), Err)
    }

    /// Settles the run in `journal`, which no process works on.
    pub async fn withdraw(&mut self) -> Result<()> {
        self.settle().await?.first().map_or(Ok(()), Err)
    }

    async fn settle(&mut self) -> Result<Remains> {
        self.is_replay = true;
        self.context.check_master(self.journal.record.master.as_ref())?;
        match self.journal.steps.first().cloned() {
            Some(Step::Remove { purge, destroy, key, other_keys }) => self
                .carry_out_removal(purge, destroy, &Vec::from_iter(key.into_iter().chain(other_keys)))
                .await
                .map(|()| Remains::default()),
            Some(Step::Uninstall { purge }) => self.retry_uninstall(purge).await.map(|()| Remains::default()),
            _ if self.journal.proved => self.roll_forward().await.map(|()| Remains::default()),
            _ => Ok(self.roll_back(false).await),
        }
    }

    pub async fn commit(&mut self, outcome: Outcome) -> Result<Outcome> {
        if self.context.options.dry_run {
            return Ok(outcome);
        }
        if self.journal.steps.is_empty() {
            if self.recorded.as_ref() != Some(&self.journal.record) {
                self.context.store.save_record(&self.journal.record)?;
            }
            return Ok(outcome);
        }
        self.journal.proved = true;
        if let Err(error) = self.context.store.save_journal(&self.journal) {
            self.journal.proved = false;
            return Err(self.undo(error).await);
        }
        if let Err(error) = self.roll_forward().await {
            self.report.left.push("the enrolled minion, until the next run or `provision recover` finishes".into());
            let unfinished = format!("the minion answered, but the run is not finished: {error}");
            return Err(Error { message: unfinished, ..error }.hint("run `provision recover`"));
        }
        if outcome == Outcome::Enrolled {
            let (id, host) = (&self.plan.id, self.report.host.clone().unwrap_or_default());
            self.fire("deploy_script", &format!("{id} has been deployed at {host}"), json!({"host": host})).await?;
            self.fire("created", "created instance", Value::Null).await?;
        }
        Ok(outcome)
    }

    async fn roll_forward(&mut self) -> Result<()> {
        self.context.store.save_record(&self.journal.record)?;
        for step in &self.journal.steps {
            if let Step::Preseed { before: Keys { accepted: Some(old), .. }, ours, at } = step
                && old != ours
            {
                self.context.master().await?.link(at.as_deref())?.rotate().await?;
            }
        }
        if self.journal.steps.contains(&Step::Install) {
            self.on_machine(Settlement::Commit).await?;
        }
        self.context.store.remove_journal(&self.plan.id)
    }

    /// Undoes this run, and returns the error that made that necessary.
    pub async fn undo(&mut self, error: Error) -> Error {
        let error = error.during(self.stage);
        if self.journal.steps.is_empty() {
            if let Some(machine) = &mut self.machine {
                // It holds nothing of worth, and the next run removes it otherwise.
                let _ = machine.remove_nonce().await;
            }
            if let Ok(Some(journal)) = self.context.store.journal(&self.plan.id)
                && journal.run == self.journal.run
            {
                self.report
                    .left
                    .extend(self.context.store.remove_journal(&self.plan.id).err().map(|error| error.message));
            }
            return error;
        }
        self.announce(Stage::Undo);
        let remains = self.roll_back(self.context.options.keep_on_failure).await;
        let on_machine =
            remains.machine.map(|error| format!("changes on the machine, which may include a private key: {error}"));
        for left in remains.elsewhere.into_iter().map(|error| error.message).chain(on_machine) {
            self.report.left.push(format!("{left}; `provision recover` tries again"));
        }
        error
    }

    /// Goes through the steps in reverse, and on past errors. With `keep`, only the trust is taken back.
    async fn roll_back(&mut self, keep: bool) -> Remains {
        let mut remains = Remains::default();
        let steps = self.journal.steps.clone();
        let doomed = !keep && steps.iter().any(|step| matches!(step, Step::Create { .. }));
        for step in steps.iter().rev() {
            match step {
                Step::Start => remains.machine = self.on_machine(Settlement::Halt).await.err(),
                Step::Preseed { before, ours, at } => {
                    if let Err(error) = self.take_back_key(before, ours, at.as_deref()).await {
                        remains.elsewhere.push(left("the new key, accepted on the master", error));
                        continue;
                    }
                    // While another master is down, each new try must not make this one change its session key.
                    self.journal.steps.retain(|due| due != step);
                    if steps.contains(&Step::Start) && !before.include(ours) {
                        self.journal.steps.push(Step::Dismiss { ours: ours.clone(), at: at.clone() });
                    }
                }
                Step::Pillar { at, .. } => {
                    let removed = self.put_pillar(at, None).await;
                    remains.elsewhere.extend(removed.err().map(|error| left("its new pillar, on the master", error)));
                }
                Step::Install if keep => self
                    .report
                    .left
                    .push("the minion's files on the machine, until the next run or `provision recover`".into()),
                Step::Install if doomed => remains.machine = None,
                // A machine that could not be reached a moment ago is not waited for twice.
                Step::Install if remains.machine.is_some() && self.machine.is_none() => {}
                Step::Install => remains.machine = self.on_machine(Settlement::Undo).await.err(),
                Step::Create { .. } if keep && self.journal.record.created => {
                    remains.elsewhere.extend(self.keep_instance().err())
                }
                Step::Create { attempt } => remains.elsewhere.extend(self.destroy_created(attempt).await.err()),
                Step::Dismiss { .. } | Step::Remove { .. } | Step::Uninstall { .. } => {}
            }
        }
        if remains.machine.is_none() {
            let dismissed = self.dismiss_keys().await;
            remains.elsewhere.extend(dismissed.err().map(|error| left("the new key, if it was offered again", error)));
        }
        // Neither holder of the id may read the other's pillar, so the former one comes back after the former key.
        let is_key_back = !self.journal.steps.iter().any(|step| matches!(step, Step::Preseed { .. }));
        for step in steps.iter().rev().filter(|_| is_key_back) {
            let Step::Pillar { at, before } = step else { continue };
            let restored = self.put_pillar(at, before.as_deref()).await;
            self.journal.steps.retain(|due| restored.is_err() || due != step);
            remains.elsewhere.extend(restored.err().map(|error| left("its former pillar is not restored", error)));
        }
        let store = &self.context.store;
        let done =
            remains.machine.is_none() && remains.elsewhere.is_empty() && !(keep && steps.contains(&Step::Install));
        remains
            .elsewhere
            .extend(if done { store.remove_journal(&self.plan.id) } else { store.save_journal(&self.journal) }.err());
        remains
    }

    async fn destroy_created(&mut self, attempt: &Attempt) -> Result<()> {
        let provider = self.provider().await?;
        match &self.journal.record.instance {
            Some(instance) => {
                let destroyed = provider.destroy(instance).await;
                destroyed.map_err(|error| left(&format!("the new machine, whose id is {}", instance.id), error))
            }
            None => provider.abandon(self.plan.id.as_str(), attempt).await,
        }
    }

    /// From now on the machine is the record's, and no later undo destroys it.
    fn keep_instance(&mut self) -> Result<()> {
        self.context.store.save_record(&Record { minion: None, ..self.journal.record.clone() })?;
        self.journal.steps.retain(|step| !matches!(step, Step::Create { .. }));
        let instance = self.journal.record.instance.as_ref().map_or("", |instance| &instance.id);
        self.report
            .left
            .push(format!("the new machine, whose id is {instance}, until `provision -d {}`", self.plan.id));
        Ok(())
    }

    /// Works over the open connection, or over a new one if that has broken.
    async fn on_machine(&mut self, how: Settlement) -> Result<()> {
        if let Some(machine) = &mut self.machine {
            match machine.settle(&self.journal.run, how).await {
                Err(error) if [Code::ConnectionLost, Code::TimedOut].contains(&error.code) => self.machine = None,
                result => return result,
            }
        }
        let Some(target) = self.context.recorded_target(self.plan, &self.journal.record).await? else { return Ok(()) };
        let open = async |target: Target| Connection::open(&target, &self.context.credentials, &self.events).await;
        let connection = match (open(target.clone()).await, &self.plan.host) {
            // It may have moved. Its host key still tells it from any other.
            (Err(error), Some(new)) if is_gone(&error) && new.host != target.destination.host => {
                let destination = Destination {
                    host: new.host.clone(),
                    port: new.port.or(target.destination.port),
                    ..target.destination.clone()
                };
                open(Target { destination, ..target }).await.or(Err(error))?
            }
            (opened, _) => opened?,
        };
        self.machine
            .insert(Machine::new(connection, self.journal.record.proxy_id()))
            .settle(&self.journal.run, how)
            .await
    }
}

fn left(what: &str, error: Error) -> Error {
    Error { message: format!("{what}: {error}"), ..error }
}
