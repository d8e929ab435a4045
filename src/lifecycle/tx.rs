//! The one way in to an id: lock it, settle what was left, journal each change, and then commit or undo.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::context::{Context, Presence};
use super::policy::standing::is_gone;
use super::policy::unsettled::{self, Earlier, Intent};
use super::policy::without_values_of_options;
use super::report::Report;
use super::settle::{self, Remains, Underway};
use crate::config::Plan;
use crate::durable::Lock;
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::fault;
use crate::model::{MinionId, Outcome, Stage, random_token, seconds_since_1970};
use crate::provider::Provider;
use crate::state::{Deed, Journal, Known, Record, Snapshot, Step, UNFINISHED};

/// Why a flow ends early.
pub enum Stop {
    /// A dry run has come to its first change.
    Planned,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type Flow<T> = Result<T, Stop>;

pub struct Tx<'a> {
    pub cx: &'a Context,
    pub plan: &'a Plan,
    pub events: Events,
    /// As it was once the id was locked, and anything unfinished was settled.
    pub known: Known,
    pub report: Report,
    pub presence: Presence,
    run: Underway<'a>,
    /// Its name in the history.
    command: &'static str,
    /// The record as it was when the id was locked.
    began_as: Option<Record>,
    has_changed: bool,
    lock: Option<Lock>,
    has_settled: bool,
    needs_master: bool,
    is_proved: bool,
    began: Instant,
}

impl<'a> Tx<'a> {
    /// Nothing is locked until it is opened.
    pub fn new(cx: &'a Context, plan: &'a Plan, command: &'static str) -> Self {
        let (events, record) = (cx.events.about(&plan.id), Record::of(plan, Some(cx.masters.to_string())));
        let journal = Journal {
            run: random_token(),
            record,
            steps: Vec::new(),
            proved: false,
            deadline: None,
            goes_back_by: None,
            displaced: None,
        };
        Self {
            cx,
            plan,
            run: Underway::new(cx, plan, &events, journal),
            events,
            known: Known::default(),
            report: Report::new(&plan.id),
            presence: cx.turns.enter(),
            command,
            began_as: None,
            has_changed: false,
            lock: None,
            has_settled: false,
            needs_master: true,
            is_proved: false,
            began: Instant::now(),
        }
    }

    pub async fn open(&mut self, why: Intent<'_>) -> Result<()> {
        let lock = self.cx.store.lock(&self.plan.id, &self.events).await?;
        self.hold(lock, why).await
    }

    /// `false` if another run has the id.
    pub async fn try_open(&mut self, why: Intent<'_>) -> Result<bool> {
        let Some(lock) = self.cx.store.try_lock(&self.plan.id)? else { return Ok(false) };
        self.hold(lock, why).await.map(|()| true)
    }

    async fn hold(&mut self, lock: Lock, why: Intent<'_>) -> Result<()> {
        let Context { store, options, masters, .. } = self.cx;
        (self.lock, self.known) = (Some(lock), store.known(&self.plan.id)?);
        self.began_as.clone_from(&self.known.record);
        if store.master_change()?.is_some_and(|change| !options.changes_master && masters.cover(&change.master)) {
            return Err(Error::new(Code::Busy, "`master sign` or `master rotate` is at work, or was cut short")
                .hint("wait for it to end, or run `provision recover`"));
        }
        if matches!(why, Intent::Equip) {
            (self.needs_master, self.run.journal.record.master) = (false, None);
        }
        let Some(left) = self.known.journal.clone() else { return Ok(()) };
        let how = unsettled::on_open(why, &left, options, seconds_since_1970())?;
        if how == Earlier::Leave {
            return Ok(());
        }
        let (changes, settled) = (unsettled::recovery(&left), self.settle_earlier(left, how).await);
        (self.known, self.has_settled) = (store.known(&self.plan.id)?, true);
        let error =
            settled.as_ref().map_or_else(Some, |remains| remains.elsewhere.first().or(remains.machine.as_ref()));
        let outcome = if error.is_some() { Outcome::Failed } else { Outcome::Updated };
        self.add_to_history(Deed::new("recover", outcome, changes).with_error(error));
        self.began_as.clone_from(&self.known.record);
        match settled {
            // A machine that has gone must not make its id impossible to remove or to use.
            Err(error) if is_gone(&error) && matches!(why, Intent::Remove(_)) => self.events.warn(error.message),
            Err(error) if is_gone(&error) && options.replace => {
                self.events.warn(format!("giving that run up: {error}"));
                self.run.forget()?;
            }
            Err(error) if is_gone(&error) => {
                return Err(error.hint(
                    "if the machine has moved, give its address with --host; if it has gone, use --replace or -d",
                ));
            }
            // It could not be finished, but is undone.
            Err(error) if self.known.journal.is_none() => self.events.warn(error.message),
            Err(error) => return Err(error),
            Ok(Remains { machine, elsewhere }) => {
                machine.iter().for_each(|error| {
                    self.events.warn(format!("its changes to the machine are not undone yet: {error}"))
                });
                elsewhere.into_iter().next().map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    async fn settle_earlier(&self, left: Journal, how: Earlier) -> Result<Remains> {
        let doing = if unsettled::is_to_finish(&left) { "finishing" } else { "undoing" };
        self.events.note(format!("{doing} an earlier run that was cut short"));
        let plan = match left.record.profile == self.plan.profile && left.record.has_provider_of(self.plan) {
            true => self.plan.clone(),
            false => self.cx.plan_to_settle(&left.record, None).await?,
        };
        let mut earlier = Underway::new(self.cx, &plan, &self.events, left);
        if how == Earlier::SettleKeepingMachine {
            settle::keep_machine(&mut earlier)?;
        }
        let settled = settle::replay(&mut earlier).await;
        earlier.close().await;
        settled
    }

    pub fn has_settled_a_run(&self) -> bool {
        self.has_settled
    }

    pub fn needs_master(&self) -> bool {
        self.needs_master
    }

    pub fn answers_as(&self) -> &MinionId {
        &self.run.answers_as
    }

    /// What becomes the record if the run succeeds.
    pub fn record(&self) -> &Record {
        &self.run.journal.record
    }

    pub fn record_mut(&mut self) -> &mut Record {
        &mut self.run.journal.record
    }

    /// For what `settle` shares with the flows.
    pub fn run(&mut self) -> &mut Underway<'a> {
        &mut self.run
    }

    pub async fn provider(&mut self) -> Result<Arc<dyn Provider>> {
        self.run.provider().await
    }

    pub async fn enter(&mut self, stage: Stage) -> Result<()> {
        fault::after(self.run.stage, &self.events).await?;
        self.run.announce(stage);
        Ok(())
    }

    /// Says what is about to be done. A dry run gets no further.
    pub fn propose(&mut self, changes: impl IntoIterator<Item = String>) -> Flow<()> {
        self.report.changes.extend(changes);
        if self.cx.options.dry_run { Err(Stop::Planned) } else { Ok(()) }
    }

    /// Must return before the changes are made.
    pub fn will(&mut self, steps: impl IntoIterator<Item = Step>) -> Result<()> {
        assert!(self.lock.is_some() && !self.cx.options.dry_run, "only a real run that has the id changes anything");
        let is_first = self.run.journal.steps.is_empty();
        self.run.journal.steps.extend(steps);
        self.run.save()?;
        if is_first {
            self.has_begun();
        }
        Ok(())
    }

    /// For changes that have a journal already. A run that is killed from here on is in the history as unfinished.
    pub fn has_begun(&mut self) {
        self.has_changed = true;
        self.add_to_history(self.deed(UNFINISHED, &self.report.changes));
    }

    pub fn deed(&self, outcome: impl ToString, changes: &[String]) -> Deed {
        let mut deed = Deed::new(self.command, outcome, changes.iter().map(|line| without_values_of_options(line)));
        deed.run.clone_from(&self.run.journal.run);
        deed.about(&self.plan.id).at(&self.cx.masters)
    }

    /// Adds what the record was, and what it is now.
    pub fn add_to_history(&self, deed: Deed) {
        let Context { store, masters, .. } = self.cx;
        let [from, to] = [&self.began_as, &store.record(&self.plan.id).unwrap_or_default()];
        let deed = deed.between(from.as_ref().map(Snapshot::from), to.as_ref().map(Snapshot::from));
        store.history().add(&[deed.about(&self.plan.id).at(masters)], &self.events);
    }

    /// The record is true now, so the run is to be committed.
    pub fn has_proved(&mut self, outcome: Outcome) -> Outcome {
        self.is_proved = true;
        outcome
    }

    /// Commits a flow that has proved its work, and undoes one that has failed.
    pub async fn end(&mut self, ended: Flow<Outcome>) -> Result<Outcome> {
        match ended {
            Err(Stop::Planned) => Ok(Outcome::Planned),
            Err(Stop::Failed(error)) => Err(self.undo(error).await),
            Ok(outcome) if self.is_proved && !self.cx.options.dry_run => self.commit(outcome).await.map(|()| outcome),
            Ok(outcome) => Ok(outcome),
        }
    }

    async fn commit(&mut self, outcome: Outcome) -> Result<()> {
        if self.run.journal.steps.is_empty() {
            if self.known.record.as_ref() != Some(self.record()) {
                self.cx.store.save_record(self.record())?;
                self.has_changed |= self.known.record.as_ref().map(Snapshot::from) != Some(self.record().into());
            }
            let is_back = self.known.revoked.is_some() && self.record().minion.is_some();
            return if is_back { self.cx.store.remove_revoked(&self.plan.id) } else { Ok(()) };
        }
        self.run.journal.proved = true;
        if let Err(error) = self.run.save() {
            self.run.journal.proved = false;
            return Err(self.undo(error).await);
        }
        match settle::finish(&mut self.run).await {
            Err(error) if self.run.journal.proved => {
                self.report.left.push("the enrolled minion, until the next run or `provision recover` finishes".into());
                return Err(error
                    .about("the minion answered, but the run is not finished")
                    .hint("run `provision recover`"));
            }
            finished => finished?,
        }
        if outcome == Outcome::Enrolled && self.needs_master {
            let (id, host) = (&self.plan.id, self.report.host.clone().unwrap_or_default());
            self.run.fire("deploy_script", &format!("{id} has been deployed at {host}"), json!({"host": host})).await?;
            self.run.fire("created", "created instance", Value::Null).await?;
        }
        Ok(())
    }

    /// Returns the error that made it necessary.
    async fn undo(&mut self, error: Error) -> Error {
        let (error, run, left) = (error.during(self.run.stage), &mut self.run, &mut self.report.left);
        let is_written =
            self.cx.store.journal(&self.plan.id).is_ok_and(|it| it.is_some_and(|it| it.run == run.journal.run));
        if run.journal.proved {
            // A removal is never undone.
            let pending = format!("its removal, unfinished; `provision recover {}` finishes it", self.plan.id);
            left.extend(is_written.then_some(pending));
            return error;
        } else if run.journal.steps.is_empty() {
            if let Some(machine) = &run.machine {
                // It holds nothing of worth, and the next run removes it otherwise.
                let _ = machine.remove_nonce().await;
            }
            left.extend(is_written.then(|| run.forget().err()).flatten().map(|error| error.message));
            return error;
        }
        run.announce(Stage::Undo);
        // A watchdog would not keep it.
        let keep = self.cx.options.keep_on_failure && !run.journal.is_over_salt();
        if let Some(machine) =
            run.journal.record.instance_id().cloned().filter(|_| keep && run.journal.has_half_made_machine())
        {
            left.push(format!("the new machine, whose id is {machine}, until `provision -d {}`", self.plan.id));
            left.extend(settle::keep_machine(run).err().map(|error| error.message));
        }
        if keep && run.has(&Step::Install) {
            left.push("the minion's files on the machine, until the next run or `provision recover`".into());
        }
        let Remains { machine, elsewhere } = settle::undo(run, keep).await;
        self.report.saved_log = run.saved_log.take();
        let on_machine = machine.map(|error| error.about("changes on the machine, which may include a private key"));
        left.extend(
            elsewhere.into_iter().chain(on_machine).map(|error| format!("{error}; `provision recover` tries again")),
        );
        error
    }

    pub async fn close(mut self, result: Result<Outcome>) -> Report {
        self.run.close().await;
        let changes = self.report.changes.clone();
        let report = std::mem::replace(&mut self.report, Report::new(&self.plan.id)).lasted(self.began.elapsed());
        let report = match result {
            Ok(outcome) => Report { outcome, ..report },
            Err(error) => report.failed(error.during(self.run.stage)),
        };
        if self.has_changed {
            self.add_to_history(self.deed(report.word(), &changes).with_error(report.error.as_ref()));
        }
        Report { warnings: self.events.take_warnings(), ..report }
    }
}
