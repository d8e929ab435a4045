//! Settles the machine's side of a run over Salt, where its watchdog may have been first.

use std::time::Duration;

use super::underway::Underway;
use crate::error::{Code, Error, Result};
use crate::lifecycle::policy::unsettled;
use crate::machine::Machine;
use crate::model::{PublicPem, seconds_since_1970};
use crate::state::Step;

/// A machine that misses the recall comes back by itself, only later.
const TIME_TO_RECALL: Duration = Duration::from_secs(15);

/// Whether the journal has the master swap the id's key.
fn swaps_key(run: &Underway<'_>) -> bool {
    !run.journal.replaced_keys().is_empty()
}

/// The key that the master accepts now, if that is the machine's old or its new one.
async fn accepted_key(run: &Underway<'_>) -> Result<PublicPem> {
    let (id, stored) = (&run.answers_as, run.cx.store.record(&run.answers_as)?);
    let mut ours = stored.iter().chain([&run.journal.record]).filter_map(|record| record.minion.as_ref());
    let accepted = run.cx.master().await?.keys(id).await?.accepted;
    accepted.filter(|key| ours.any(|minion| minion.public_key == *key)).ok_or_else(|| {
        Error::new(Code::MachineTaken, "the master no longer accepts its key, so it can't be reached over Salt")
            .hint(format!("it goes back by itself; `provision -d {}` forgets it", run.plan.id))
    })
}

/// Waits out a watchdog that has yet to act.
async fn reach(run: &mut Underway<'_>) -> Result<Machine> {
    let (key, left) = (accepted_key(run).await?, run.journal.goes_back_by.unwrap_or_default());
    let left = Duration::from_secs(left.saturating_sub(seconds_since_1970()));
    run.reach_over_salt(&key, left + run.plan.answer_timeout).await
}

/// A minion that is being renamed may have kept its new id, or have gone back.
async fn reach_under_either_id(run: &mut Underway<'_>) -> Result<Machine> {
    let Some(former) = run.journal.former().map(|(id, _)| id.clone()).filter(|id| *id != run.plan.id) else {
        return reach(run).await;
    };
    for id in [run.plan.id.clone(), former] {
        run.answers_as = id;
        if let Ok(key) = accepted_key(run).await
            && run.reach_over_salt(&key, TIME_TO_RECALL * 2).await?.answers().await
        {
            return reach(run).await;
        }
    }
    Err(Error::new(Code::Unreachable, "its minion answers under neither id").hint("try again when the machine is back"))
}

/// The machine is told while the master still accepts its new key, or its key in the new place.
pub(super) async fn recall(run: &mut Underway<'_>) {
    let is_cut_off = swaps_key(run) || run.journal.former().is_some();
    let new = run.journal.record.minion.as_ref().map(|minion| minion.public_key.clone()).filter(|_| is_cut_off);
    run.answers_as = run.plan.id.clone();
    let Some(key) = accepted_key(run).await.ok().filter(|key| Some(key) == new.as_ref()) else { return };
    let recalled = async { run.reach_over_salt(&key, TIME_TO_RECALL).await?.recall(&run.journal.run.clone()).await };
    if let Err(error) = recalled.await {
        run.events.debug(format!("it was not recalled: {error}"));
    }
}

pub(super) async fn undo(run: &mut Underway<'_>) -> Result<()> {
    if swaps_key(run) {
        // To dismiss the watchdog would take from the machine the very key that the master is yet to go back to.
        return Err(Error::new(Code::Busy, "it keeps both keys until the master has its old one again"));
    } else if run.has(&Step::Start) {
        run.events.note("waiting for the machine to come back as it was");
    }
    if let Some((id, _)) = run.journal.former() {
        run.answers_as = id.clone();
    }
    let dismissed = reach(run).await?.dismiss_watchdog(&run.journal.run, false).await?;
    run.save_log(Ok(dismissed.log)).await;
    Ok(())
}

/// Whether the machine has kept the change.
pub(super) async fn commit(run: &mut Underway<'_>) -> Result<bool> {
    let machine = match run.machine.clone() {
        Some(machine) => machine,
        None => reach_under_either_id(run).await?,
    };
    let dismissed = machine.dismiss_watchdog(&run.journal.run, true).await?;
    if dismissed.resumed && !dismissed.is_undone {
        return Ok(true);
    } else if !swaps_key(run) {
        return Ok(!dismissed.is_undone && unsettled::has_kept(&run.journal, &machine.probe().await?));
    }
    // One that has gone back from a rekey has followed the master to the new key, which was the whole change.
    let new = run.journal.record.minion.as_ref().map(|minion| &minion.public_key);
    if Some(&accepted_key(run).await?) != new {
        return Ok(false);
    }
    machine.dismiss_watchdog(&run.journal.run, false).await.map(|_| true)
}
