//! `master sign`: moves a pinned fleet to signing. A signing master locks out minions that do not verify.

use super::master_change::Change;
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Errand, Goal, Task};
use crate::model::{MinionId, Outcome, Trust};
use crate::state::{ChangeKind, Record, Scan};

pub async fn sign(change: &Change<'_>) -> Result<Outcome> {
    change.attempt("master sign", forward(change)).await
}

async fn forward(change: &Change<'_>) -> Result<Outcome> {
    let context = change.context;
    let master = change.until_cancelled(context.master()).await?;
    if master.facts.trust() == Trust::Signed {
        return catch_up(change).await;
    }
    if master.facts.own_pki_dir.is_none() || master.facts.stores_signature {
        return Err(Error::new(
            Code::Master,
            "the master is in a cluster, keeps its keys outside files, or is set to use a stored signature",
        )
        .hint("turn signing on by hand; this command then switches the minions"));
    }
    let control = change.control().await?;
    control.check_can_restart().await?;
    control.check_can_configure().await?;
    if !context.options.dry_run {
        // Keeps other runs from enrolling a pinned minion meanwhile.
        change.will(ChangeKind::Sign { minions: Vec::new(), switched: false })?;
    }
    let accepted = master.first().accepted_ids().await?;
    let minions = survey(change, accepted.clone()).await?;
    if context.options.dry_run {
        context.events.note(format!("would restart the master with signing on, and switch {} minions", minions.len()));
        return Ok(Outcome::Planned);
    }

    context.confirm_restart(&context.masters, &format!("with signing on, and then {} minions", minions.len())).await?;
    change.will(ChangeKind::Sign { minions: minions.clone(), switched: false })?;
    let key = master.first().provide_signing_key().await?;
    let mut staged = change.each(context, Task::Visit(Errand::StageSigningKey(key.clone())), &minions).await?;
    staged.retain(|report| report.error.is_some());
    change.conclude(staged, "could not be given the signing key")?;
    if let Some(late) = master.first().accepted_ids().await?.iter().find(|id| !accepted.contains(id)) {
        return Err(Error::new(Code::Busy, format!("{late} was accepted meanwhile")).hint("run this again"));
    }

    change.will(ChangeKind::Sign { minions: minions.clone(), switched: true })?;
    control.set_signing(true).await?;
    let signing = change.restart(&control, false).await?;
    if signing.master().await?.facts.signing_key != Some(key) {
        return Err(Error::new(Code::Master, "the master does not sign with the staged key")
            .hint("look for master_sign_pubkey in the files that its config includes"));
    }
    let switched = change.in_waves(&signing, Task::Enrol(Goal::Trust), &minions).await?;
    // Those that did switch are about to be switched back, so they are not reported as done.
    let any_failed = switched.iter().any(|report| report.error.is_some());
    change.conclude(
        switched.into_iter().filter(|report| report.error.is_some() == any_failed).collect(),
        "could not be switched",
    )?;
    change.will(ChangeKind::Signed { minions: minions.clone() })?;
    change.stop_followers(&signing, &minions).await.map(|()| Outcome::Updated)
}

/// The accepted minions on which we can become root.
async fn survey(change: &Change<'_>, accepted: Vec<String>) -> Result<Vec<MinionId>> {
    let (context, mut known, mut locked_out) = (change.context, Vec::new(), Vec::new());
    for id in accepted {
        match id.parse().map_or(Ok(None), |id| context.store.record(&id)) {
            Ok(Some(record)) if context.owns(&record) && record.minion.is_some() => known.push(record.id),
            Ok(_) => locked_out.push(format!("{id}: there is no record of it; `provision adopt {id}` puts it there")),
            Err(error) => locked_out.push(format!("{id}: {error}")),
        }
    }
    let mut reached = Vec::new();
    for report in change.each(change.context, Task::Visit(Errand::Look), &known).await? {
        match report.error {
            Some(error) if error.code == Code::Interrupted => return Err(error),
            Some(error) => locked_out.push(format!("{}: {error}", report.id)),
            None => reached.push(report.id),
        }
    }
    locked_out.sort();
    change.allow_locking_out(locked_out).map(|()| reached)
}

/// Switches those that were left behind when the master began to sign.
async fn catch_up(change: &Change<'_>) -> Result<Outcome> {
    let Scan { whole, damaged } = change.context.store.records()?;
    let is_pinned = |record: &Record| record.minion.as_ref().is_some_and(|minion| minion.trust == Trust::Pinned);
    let pinned = whole.into_iter().filter(|record| change.context.owns(record) && is_pinned(record));
    let behind = Vec::from_iter(pinned.map(|record| record.id).chain(damaged.into_iter().map(|(id, _)| id)));
    if behind.is_empty() {
        return Ok(Outcome::Unchanged);
    }
    change
        .conclude(change.in_waves(change.context, Task::Enrol(Goal::Trust), &behind).await?, "could not be switched")?;
    Ok(if change.context.options.dry_run { Outcome::Planned } else { Outcome::Updated })
}
