//! Completes a run that was proved, and takes up any that was cut short.

use super::underway::Underway;
use super::undo::{Remains, undo};
use super::{keys, leaving, over_salt, removal};
use crate::error::{Code, Error, Result};
use crate::lifecycle::policy::unsettled;
use crate::machine::{Facts, Settlement};
use crate::state::{Minion, Record, Step};

/// Settles the run in the journal, on which no process works. Only a recovery may call this for a removal.
pub async fn replay(run: &mut Underway<'_>) -> Result<Remains> {
    leaving::check_masters(run)?;
    if run.journal.record.master.is_some()
        && let Some(master) = run.cx.master_if_any().await
    {
        // One that is starting holds sign-ins back, and would file a key after we have cleared it. One that is down holds none.
        let _ = master.check_takes_jobs().await;
    }
    match run.journal.steps.first() {
        Some(Step::Remove(_)) => removal::resume(run).await?,
        Some(&Step::Uninstall { purge }) => removal::retry_uninstall(run, purge).await?,
        _ if unsettled::is_to_finish(&run.journal) => finish(run).await?,
        _ => {
            take_back_join(run)?;
            return Ok(undo(run, false).await);
        }
    }
    Ok(Remains::default())
}

/// What becomes of the record of a join whose machine never heard the end.
fn take_back_join(Underway { cx, journal, .. }: &Underway<'_>) -> Result<()> {
    let is_rerun = journal.deadline.is_some() && journal.record.kept_its_key();
    if !is_rerun && !journal.proved {
        return Ok(());
    }
    match cx.store.record(&journal.record.id)? {
        Some(mut record) if is_rerun => {
            record.joined.get_or_insert_default().undone_run.clone_from(&journal.record.join_run);
            cx.store.save_record(&record)
        }
        Some(record) if record == journal.record => match &journal.displaced {
            Some(former) => cx.store.save_record(former),
            None => cx.store.remove_record(&record.id),
        },
        _ => Ok(()),
    }
}

pub async fn finish(run: &mut Underway<'_>) -> Result<()> {
    if run.journal.former().is_some() {
        return Box::pin(finish_leaving(run)).await;
    } else if run.journal.is_over_salt() {
        return Box::pin(finish_over_salt(run)).await;
    }
    let (store, record) = (&run.cx.store, &run.journal.record);
    store.save_record(record)?;
    if record.minion.is_some() {
        store.remove_revoked(&record.id)?;
    }
    cut_off_old_key(run).await?;
    if run.has(&Step::Install) && run.settle_machine(Settlement::Commit).await? != Some(true) {
        // It has been committed before, or else somebody has undone it, or the machine has gone.
        let facts = match &run.machine {
            Some(machine) => Some(machine.probe().await?),
            None => None,
        };
        if !facts.as_ref().is_some_and(|facts| unsettled::has_kept(&run.journal, facts)) {
            return give_up(run, facts.as_ref()).await;
        }
    }
    run.forget()
}

/// The machine may have gone back meanwhile, so the record waits for its word.
async fn finish_over_salt(run: &mut Underway<'_>) -> Result<()> {
    cut_off_old_key(run).await?;
    if !over_salt::commit(run).await? {
        return undo_after_all(run).await;
    }
    // The old minion takes seconds to stop, and is denied if it signs in meanwhile.
    for (old, at) in run.journal.replaced_keys() {
        keys::dismiss_at(run, old, at).await?;
    }
    run.cx.store.save_record(&run.journal.record)?;
    run.forget()
}

/// Until the machine has committed, it may go back to where it was.
async fn finish_leaving(run: &mut Underway<'_>) -> Result<()> {
    let store = &run.cx.store;
    if store.record(&run.plan.id)?.as_ref() != Some(&run.journal.record) {
        let has_kept = if run.journal.is_over_salt() {
            over_salt::commit(run).await?
        } else {
            match (run.settle_machine(Settlement::Commit).await?, &run.machine) {
                (Some(false), Some(machine)) => unsettled::has_kept(&run.journal, &machine.probe().await?),
                (resumed, _) => resumed == Some(true),
            }
        };
        if !has_kept {
            return undo_after_all(run).await;
        }
        store.save_record(&run.journal.record)?;
    }
    store.remove_revoked(&run.plan.id)?;
    leaving::leave(run).await?;
    run.forget()
}

async fn cut_off_old_key(run: &Underway<'_>) -> Result<()> {
    for (_, at) in run.journal.replaced_keys() {
        run.cx.master().await?.link(at)?.rotate().await?;
    }
    Ok(())
}

/// Makes the master and the record agree with what the machine has now. It always fails, since the run has.
async fn give_up(run: &mut Underway<'_>, facts: Option<&Facts>) -> Result<()> {
    let held = facts.and_then(|facts| facts.identity.public_key.clone());
    let (mut record, mut steps) = (run.journal.record.clone(), run.journal.steps.clone());
    let had = |step: &Step| matches!(step, Step::Preseed { before, .. } if held.is_some() && before.accepted == held);
    let is_as_before = steps.iter().any(had) || !steps.iter().any(|step| matches!(step, Step::Preseed { .. }));
    // A machine that was proved may be in use, so it stays. A holder that was replaced stays revoked.
    steps.retain(|step| !matches!(step, Step::Create { .. } | Step::Install));
    for step in steps.iter_mut().filter(|_| !is_as_before) {
        match step {
            Step::Preseed { before, .. } => before.accepted = None,
            Step::Pillar { before, .. } => *before = None,
            _ => {}
        }
    }
    record.minion = record.minion.filter(|_| is_as_before).map(|minion| Minion {
        public_key: held.clone().filter(|_| steps.iter().any(had)).unwrap_or(minion.public_key),
        agent_version: facts.and_then(|facts| facts.installed.as_ref()?.version.clone()),
        ..minion
    });
    record.runs_master &= facts.is_some_and(|facts| facts.master.drop_in.is_some());
    match record {
        Record { minion: None, created: false, runs_master: false, .. } => run.cx.store.remove_record(&record.id)?,
        _ => run.cx.store.save_record(&record)?,
    }
    run.journal.steps = steps;
    undo_after_all(run).await
}

async fn undo_after_all(run: &mut Underway<'_>) -> Result<()> {
    run.journal.proved = false;
    run.save()?;
    undo(run, false).await.into_result()?;
    Err(Error::new(
        Code::NoAnswer,
        "the machine no longer has what the run had done, so that is undone at the master too",
    )
    .hint("run the command that was cut short again"))
}
