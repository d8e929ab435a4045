//! Takes back a run that was not proved.

use super::underway::Underway;
use super::{keys, over_salt};
use crate::error::{Error, Result};
use crate::machine::Settlement;
use crate::model::Attempt;
use crate::state::{Record, Step};

/// What an undo could not do.
#[derive(Default)]
pub struct Remains {
    /// On the machine. The next run for this id there undoes these.
    pub machine: Option<Error>,
    /// At the master or the provider.
    pub elsewhere: Vec<Error>,
}

impl Remains {
    pub fn into_result(self) -> Result<()> {
        self.elsewhere.into_iter().next().or(self.machine).map_or(Ok(()), Err)
    }

    fn note<T>(&mut self, what: &str, done: Result<T>) -> Option<T> {
        done.map_err(|error| self.elsewhere.push(error.about(what))).ok()
    }
}

/// Goes through the steps in reverse, and on past errors. With `keep_files`, the machine stays as the run left it.
pub async fn undo(run: &mut Underway<'_>, keep_files: bool) -> Remains {
    let (mut remains, steps) = (Remains::default(), run.journal.steps.clone());
    let is_doomed = run.journal.has_half_made_machine();
    for step in steps.iter().rev() {
        match step {
            Step::Start if run.journal.is_over_salt() => Box::pin(over_salt::recall(run)).await,
            Step::Install if run.journal.is_over_salt() => remains.machine = Box::pin(over_salt::undo(run)).await.err(),
            Step::Start => {
                let halted = run.settle_machine(Settlement::Halt).await;
                let is_minions = matches!(halted, Ok(Some(true))) && run.journal.record.master.is_some();
                if let Some(machine) = run.machine.clone().filter(|_| is_minions) {
                    run.save_log(machine.read_log().await).await;
                }
                remains.machine = halted.err();
            }
            Step::Preseed { before, ours, at } => {
                let taken = keys::take_back(run, before, ours, at.as_deref()).await;
                let Some(is_ours) = remains.note("the new key, accepted on the master", taken) else { continue };
                // While another master is down, each new try must not make this one change its session key.
                // The pillar of an id that is another's by now is not ours to restore.
                let is_others_pillar =
                    |due: &Step| !is_ours && matches!(due, Step::Pillar { at: own, .. } if Some(own) == at.as_ref());
                run.journal.steps.retain(|due| due != step && !is_others_pillar(due));
                // Even if we never started the minion, a reboot may have.
                if !before.include(ours) {
                    run.journal.steps.push(Step::Dismiss { ours: ours.clone(), at: at.clone() });
                }
            }
            Step::Pillar { at, .. } => {
                remains.note("its new pillar, on the master", take_pillar(run, at).await);
            }
            Step::Install if is_doomed => remains.machine = None,
            Step::Install if keep_files => {}
            // A machine that could not be reached a moment ago is not waited for twice.
            Step::Install if remains.machine.is_some() && run.machine.is_none() => {}
            Step::Install => remains.machine = run.settle_machine(Settlement::Undo).await.err(),
            Step::Create { attempt } => remains.elsewhere.extend(destroy_created(run, attempt).await.err()),
            Step::Dismiss { .. } | Step::Leave { .. } | Step::Remove(_) | Step::Uninstall { .. } => {}
        }
    }
    if remains.machine.is_none() {
        remains.note("the new key, if it was offered again", keys::dismiss(run).await);
    }
    restore_pillar(run, &mut remains).await;
    let is_done = remains.machine.is_none() && remains.elsewhere.is_empty() && !(keep_files && run.has(&Step::Install));
    remains.elsewhere.extend(if is_done { run.forget() } else { run.save() }.err());
    remains
}

/// Only while no stranger's key has the id, since the stored pillar is then that one's.
async fn take_pillar(run: &Underway<'_>, at: &str) -> Result<()> {
    let (link, id) = (run.cx.master().await?.link(Some(at))?, &run.plan.id);
    let ours = run.journal.record.minion.as_ref().map(|minion| &minion.public_key);
    match link.keys(id).await?.accepted {
        Some(holder) if Some(&holder) != ours => Ok(()),
        _ => link.put_pillar(id, None).await,
    }
}

/// Neither holder of the id may read the other's pillar, so the former one comes back after the former key.
async fn restore_pillar(run: &mut Underway<'_>, remains: &mut Remains) {
    let steps = run.journal.steps.clone();
    let is_key_back = !steps.iter().any(|step| matches!(step, Step::Preseed { .. }));
    for step in steps.iter().rev().filter(|_| is_key_back) {
        let Step::Pillar { at, before } = step else { continue };
        let restored =
            async { run.cx.master().await?.link(Some(at))?.put_pillar(&run.plan.id, before.as_deref()).await };
        if remains.note("its former pillar is not restored", restored.await).is_some() {
            run.journal.steps.retain(|due| due != step);
        }
    }
}

async fn destroy_created(run: &mut Underway<'_>, attempt: &Attempt) -> Result<()> {
    let provider = run.provider().await?;
    match &run.journal.record.instance {
        Some(instance) => {
            let destroyed = provider.destroy(instance).await;
            destroyed.map_err(|error| error.about(format!("the new machine, whose id is {}", instance.id)))
        }
        None => provider.abandon(run.plan.id.as_str(), attempt).await,
    }
}

/// From now on the machine that the run made is the record's, and no undo destroys it.
pub fn keep_machine(run: &mut Underway<'_>) -> Result<()> {
    run.journal.steps.retain(|step| !matches!(step, Step::Create { .. }));
    run.cx.store.save_record(&Record { minion: None, ..run.journal.record.clone() })?;
    run.save()
}
