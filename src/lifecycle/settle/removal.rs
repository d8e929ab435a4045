//! The parts of a `-d`. Each is safe to repeat, so they also finish one that was cut short.

use serde_json::Value;

use super::keys::revoke_keys;
use super::underway::Underway;
use crate::error::{Class, Code, Error, Result};
use crate::lifecycle::policy::Removal;
use crate::lifecycle::policy::standing::{self, is_gone};
use crate::machine::{Identity, Machine, Settlement};
use crate::model::{Keys, Stage};
use crate::ssh::Target;
use crate::state::{Record, Removing, Step};

/// What is done on a machine that stays.
#[derive(Clone, Copy)]
pub struct Visit {
    pub remove_files: bool,
    pub purge: bool,
    pub shut_down: bool,
}

pub(super) async fn resume(run: &mut Underway<'_>) -> Result<()> {
    let Some(removing) = run.journal.removing().cloned() else { return Ok(()) };
    destroy(run, &removing, false).await?;
    revoke(run, &removing).await?;
    if removing.by_order {
        run.events
            .warn("its machine may have missed the order to remove the minion; `-d` with --host takes that off it");
    }
    let wanted = removing.purge || (run.journal.record.master.is_some() && run.plan.actions.remove_config_on_destroy);
    let is_due = wanted && !removing.destroy && !removing.keep_files;
    let visited = if is_due { revisit(run, removing.purge).await } else { Ok(()) };
    close(run, &removing, visited).await.map(drop)
}

/// A master that goes with its machine is told nothing.
fn tells_master(run: &Underway<'_>, removing: &Removing) -> bool {
    let is_own = |target: &Target| target.destination.host == run.plan.id.as_str();
    let is_own_master = run.cx.masters.0.iter().all(|master| master.remote.as_ref().is_some_and(is_own));
    run.journal.record.master.is_some() && !(removing.destroy && is_own_master)
}

/// The machine goes first: if the provider refuses, it is still a working minion.
pub async fn destroy(run: &mut Underway<'_>, removing: &Removing, is_first_try: bool) -> Result<()> {
    if tells_master(run, removing) {
        run.fire("destroying", "destroying instance", Value::Null).await?;
    }
    let Some(instance) = run.journal.record.instance.clone().filter(|_| removing.destroy) else { return Ok(()) };
    run.announce(Stage::Remove);
    let provider = run.provider().await?;
    let Err(error) = provider.destroy(&instance).await else { return Ok(()) };
    // Unless it is certain that the machine stays, the journal is all that will have its key revoked.
    let is_refusal =
        is_first_try && error.class() != Class::Temporary && provider.has_gone(&instance).await.is_ok_and(|gone| !gone);
    if is_refusal { run.forget().and(Err(error)) } else { Err(error) }
}

pub async fn revoke(run: &mut Underway<'_>, removing: &Removing) -> Result<()> {
    let (store, record) = (&run.cx.store, &run.journal.record);
    if removing.destroy {
        store.remove_revoked(&record.id)?;
    } else if run.plan.member.is_none() && Removal::is_to_remember(run.plan, record) {
        store.save_revoked(record)?;
    }
    if !tells_master(run, removing) {
        return Ok(());
    }
    let missed = revoke_keys(run, &Vec::from_iter(removing.key.iter().chain(&removing.other_keys).cloned())).await?;
    let causes = Vec::from_iter(missed.iter().map(Error::to_string)).join("; ");
    missed.first().map_or(Ok(()), |first| {
        Err(Error::new(first.code, format!("its key is not revoked at every master: {causes}"))
            .hint("run this again when that master is back; if it has gone for good, add --no-revoke"))
    })
}

/// Goes to the machine on record, whatever the flags of this later command say. To shut it down so long after, and
/// by a command that did not list it, would be a nasty surprise.
async fn revisit(run: &mut Underway<'_>, purge: bool) -> Result<()> {
    let Some(target) = run.cx.recorded_target(run.plan, &run.journal.record).await? else { return Ok(()) };
    uninstall(run, &target, Visit { remove_files: true, purge, shut_down: false }).await
}

pub async fn uninstall(run: &mut Underway<'_>, target: &Target, visit: Visit) -> Result<()> {
    run.announce(Stage::Connect);
    run.await_turn(target).await?;
    let (machine, _) = run.log_in(target).await?;
    // The machine may still be at work on the call of a removal that was killed.
    machine.settle(&run.journal.run, Settlement::Undo).await?;
    run.announce(Stage::Probe);
    let facts = run.probe(&machine).await?;
    run.announce(Stage::Remove);
    match &run.journal.record.master {
        None if facts.service.defined => Err(Error::new(Code::MachineTaken, "it now runs a minion")),
        None => machine.remove_agent(&run.journal.run, &run.events).await,
        Some(_) => remove_minion(run, &machine, &facts.identity, visit).await,
    }
}

async fn remove_minion(run: &Underway<'_>, machine: &Machine, identity: &Identity, visit: Visit) -> Result<()> {
    let (master, id) = (run.cx.master().await?, &run.plan.id);
    let ours = Keys { accepted: run.journal.record.minion.clone().map(|minion| minion.public_key), ..Keys::default() };
    let accepted_since = master.keys(id).await?.accepted.filter(|key| identity.public_key.as_ref() == Some(key));
    let other = standing::other_identity(id, identity, &ours, &master.facts);
    if let Some(other) = other.or(accepted_since.map(|_| "enrolled again".into())) {
        return Err(Error::new(Code::MachineTaken, format!("it is now {other}")));
    }
    if visit.remove_files {
        machine.remove_minion(&run.journal.run, visit.purge, &run.events).await?;
    }
    if visit.shut_down {
        machine.shut_down().await?;
    }
    // It may have asked to be let in again before it was stopped.
    for link in &master.links {
        link.clear_keys(id, &[None]).await?;
    }
    Ok(())
}

/// Drops the record. `false` if the machine was not `visited` after all.
pub async fn close(run: &mut Underway<'_>, removing: &Removing, visited: Result<()>) -> Result<bool> {
    let (store, record) = (&run.cx.store, run.journal.record.clone());
    let missed = match visited {
        Err(error) if !is_gone(&error) => {
            if error.class() != Class::Temporary {
                run.forget()?;
            }
            return Err(error.about("its key is revoked, but the minion is still on the machine"));
        }
        visited => visited.err(),
    };
    let try_again = missed.as_ref().is_some_and(|error| error.code == Code::Unreachable);
    if let Some(error) = &missed {
        let remedy = if try_again { "; if it comes back, `provision recover` takes the minion off it" } else { "" };
        run.events.warn(format!("its key is revoked, but the machine was left as it is: {error}{remedy}"));
    }
    if record.runs_master && !removing.destroy && record.master.is_some() {
        store.save_record(&Record { master: None, minion: None, ..record })?;
    } else {
        store.remove_record(&record.id)?;
    }
    if try_again && !removing.keep_files {
        run.journal.steps = vec![Step::Uninstall { purge: removing.purge }];
        run.save()?;
    } else {
        run.forget()?;
    }
    if tells_master(run, removing) {
        run.fire("destroyed", "destroyed instance", Value::Null).await?;
    }
    Ok(missed.is_none())
}

/// The last try: a machine that is still silent is taken to have gone for good.
pub(super) async fn retry_uninstall(run: &mut Underway<'_>, purge: bool) -> Result<()> {
    match revisit(run, purge).await {
        Err(error) if error.class() == Class::Temporary && !is_gone(&error) => return Err(error),
        Err(error) => run.events.warn(format!("the revoked minion stays on its machine: {error}")),
        Ok(()) => {}
    }
    run.forget()
}
