//! What `master sign` and `master rotate` share: one at a time, written down first, and taken back on failure.

use std::sync::Arc;
use std::time::Duration;

use super::rollout::{self, Job, Pace};
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Context, Errand, Goal, Report, Task};
use crate::master::{Control, Master};
use crate::model::{MinionId, Outcome};
use crate::state::{ChangeKind, Deed, MasterChange};

pub(super) const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Change<'a> {
    pub context: &'a Arc<Context>,
    /// Go on although some minions will be locked out.
    pub force: bool,
    pub pace: Pace,
    /// Hears of each minion whose part has ended.
    pub finished: &'a dyn Fn(Report),
}

/// Takes back a change that was cut short. `false` if there is none.
pub async fn recover_master(change: &Change<'_>) -> Result<bool> {
    let store = &change.context.store;
    if store.master_change()?.is_none() || change.context.options.dry_run {
        return Ok(store.master_change()?.is_some());
    }
    let _lock = change.until_cancelled(store.lock_master_change(&change.context.events)).await?;
    let restarts = |left: &MasterChange| {
        !matches!(left.kind, ChangeKind::Sign { switched: false, .. } | ChangeKind::Signed { .. })
    };
    if let Some(left) = store.master_change()?.filter(restarts) {
        change.context.confirm_restart(left.master, "to take back a change that was cut short").await?;
    }
    let is_signed = store.master_change()?.is_some_and(|left| matches!(left.kind, ChangeKind::Signed { .. }));
    let (doing, result) = (if is_signed { "finish" } else { "take back" }, change.go_back().await);
    let outcome = if result.is_ok() { Outcome::Updated } else { Outcome::Failed };
    let deed = Deed::new("recover", outcome, [format!("{doing} the change to the master that was cut short")]);
    change.context.add_to_history(deed.at(&change.context.masters).with_error(result.as_ref().err()));
    result
}

impl Change<'_> {
    /// Runs `forward`, which calls [`Self::will`] before it changes anything.
    pub(super) async fn attempt(
        &self,
        command: &str,
        forward: impl Future<Output = Result<Outcome>>,
    ) -> Result<Outcome> {
        let Context { store, events, options, .. } = &**self.context;
        self.context.only_master().await?;
        let _lock = self.until_cancelled(store.lock_master_change(events)).await?;
        if store.master_change()?.is_some() {
            return Err(Error::new(Code::Busy, "an earlier change to the master was cut short")
                .hint("run `provision recover` first"));
        }
        let before = self.described().await;
        let error = match forward.await {
            Err(error) if !options.dry_run => error,
            Ok(Outcome::Updated) => {
                let renewed = Change { context: &Arc::new(self.context.renewed()), ..*self };
                let change = format!("change the master from {before} to {}", renewed.described().await);
                self.context.add_to_history(Deed::new(command, Outcome::Updated, [change]).at(&self.context.masters));
                return Ok(Outcome::Updated);
            }
            result => return result,
        };
        let error = match self.go_back().await {
            Ok(false) => return Err(error),
            Ok(true) => Error { message: format!("{error}; the change was taken back"), ..error },
            Err(worse) => Error { message: format!("{error}; and taking the change back failed: {worse}"), ..worse },
        };
        self.context
            .add_to_history(Deed::new(command, Outcome::Failed, []).at(&self.context.masters).with_error(Some(&error)));
        Err(error)
    }

    async fn described(&self) -> String {
        match self.until_cancelled(self.context.master()).await {
            Ok(Master { facts, .. }) => {
                format!("{}, with the key {:.23}…", facts.trust(), facts.public_key.fingerprint())
            }
            Err(_) => "a state that is not known".into(),
        }
    }

    pub(super) async fn until_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.context.cancel.run_until_cancelled(work).await;
        result.ok_or_else(Error::interrupted)?
    }

    pub(super) fn will(&self, kind: ChangeKind) -> Result<()> {
        self.context.store.set_master_change(Some(&MasterChange { master: self.context.masters.to_string(), kind }))
    }

    pub(super) async fn control(&self) -> Result<Control<'_>> {
        let Context { settings, overrides, credentials, events, .. } = &**self.context;
        let (location, restart) = (self.context.only_master().await?, settings.master_restart(overrides)?);
        Ok(Control { location, restart, credentials, events })
    }

    /// The context in which to work with the master once it is back.
    pub(super) async fn restart(&self, control: &Control<'_>, undoing: bool) -> Result<Arc<Context>> {
        control.restart().await?;
        let master = self.context.await_master(&control.location, START_TIMEOUT).await?;
        Ok(Arc::new(self.context.with_master(master, undoing)))
    }

    pub(super) async fn each(&self, context: &Arc<Context>, task: Task, ids: &[MinionId]) -> Result<Vec<Report>> {
        Change { pace: Pace::of(self.pace.at_once), ..*self }.in_waves(context, task, ids).await
    }

    pub(super) async fn in_waves(&self, context: &Arc<Context>, task: Task, ids: &[MinionId]) -> Result<Vec<Report>> {
        let (mut jobs, mut reports) = (Vec::new(), Vec::new());
        for id in ids {
            let Some(record) = context.store.record(id).transpose() else { continue };
            let work = async { Ok((context.plan_for(&record?).await?, task.clone())) };
            jobs.push(Job { id: id.clone(), work: work.await });
        }
        rollout::run(context, jobs.into(), self.pace, |report| reports.push(report)).await;
        Ok(reports)
    }

    /// Ends a `master sign` that has switched them all.
    pub(super) async fn stop_followers(&self, context: &Arc<Context>, minions: &[MinionId]) -> Result<()> {
        let reports = self.each(context, Task::Visit(Errand::StopFollowing), minions).await?;
        let missed = Vec::from_iter(reports.iter().filter_map(|report| Some((&report.id, report.error.as_ref()?))));
        if missed.iter().any(|(_, error)| error.code == Code::Interrupted) {
            context
                .events
                .warn("the master signs, but machines still follow it by themselves; run `provision recover`");
            return Ok(());
        }
        for (id, error) in missed {
            context
                .events
                .warn(format!("{id} is switched, but its unit provision-follower stays until you disable it: {error}"));
        }
        context.store.set_master_change(None)
    }

    /// Shows the reports, and fails if any of them did.
    pub(super) fn conclude(&self, reports: Vec<Report>, what: &str) -> Result<()> {
        let failed: Vec<&Report> = reports.iter().filter(|report| report.error.is_some()).collect();
        let names = Vec::from_iter(failed.iter().map(|report| report.id.as_str())).join(", ");
        let code = failed.iter().find_map(|report| report.error.as_ref()).map(|error| error.code);
        reports.into_iter().for_each(self.finished);
        code.map_or(Ok(()), |code| {
            Err(Error::new(code, format!("{names} {what}")).hint("mend that, then run this again"))
        })
    }

    /// `locked_out` has a line for each minion, with the reason.
    pub(super) fn allow_locking_out(&self, locked_out: Vec<String>) -> Result<()> {
        if !locked_out.is_empty() && !self.force {
            return Err(Error::new(Code::WouldLockOut, "this would lock out these minions:")
                .hint("mend or remove them, or add --force to go on without them")
                .log(locked_out));
        }
        locked_out.into_iter().for_each(|line| self.context.events.warn(format!("locking out {line}")));
        Ok(())
    }

    async fn go_back(&self) -> Result<bool> {
        let Context { store, events, .. } = &**self.context;
        let Some(MasterChange { master, kind }) = store.master_change()? else { return Ok(false) };
        self.context.masters.check_cover(Some(&master))?;
        if kind == (ChangeKind::Sign { minions: Vec::new(), switched: false }) {
            return store.set_master_change(None).map(|()| false);
        }
        if let ChangeKind::Signed { minions } = &kind {
            return self.stop_followers(self.context, minions).await.map(|()| true);
        }
        events.note("taking back the change to the master");
        let control = self.control().await?;
        let mut reports = Vec::new();
        match kind {
            ChangeKind::Signed { .. } => unreachable!("that is finished, and never taken back"),
            ChangeKind::Rotate { pki_dir } => {
                control.restore_old_key(&pki_dir).await?;
                self.restart(&control, true).await?;
            }
            ChangeKind::Sign { minions, switched } => {
                let context = if switched {
                    control.set_signing(false).await?;
                    let context = self.restart(&control, true).await?;
                    reports = self.each(&context, Task::Enrol(Goal::Trust), &minions).await?;
                    context
                } else {
                    let master = self.context.master_at(&control.location).await?;
                    Arc::new(self.context.with_master(master, true))
                };
                // A staged key that stays does no harm.
                self.each(&context, Task::Visit(Errand::UnstageSigningKey), &minions).await?;
            }
        }
        // A machine that has died must not hold up all other work for ever.
        store.set_master_change(None)?;
        reports.retain(|report| report.error.is_some());
        self.conclude(reports, "could not be checked, though the master is as it was").map_err(|error| {
            error.hint("`provision status` shows who answers; `provision -p PROFILE NAME` mends one that does not")
        })?;
        Ok(true)
    }
}
