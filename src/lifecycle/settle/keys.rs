//! Takes keys back from the masters.

use super::underway::Underway;
use crate::error::{Error, Result};
use crate::master::Link;
use crate::model::{Keys, MinionId, PublicPem, Stage};
use crate::state::Step;

/// Undoes a `Step::Preseed`. `false` if the id has gone to somebody else's key meanwhile.
pub(super) async fn take_back(run: &Underway<'_>, before: &Keys, ours: &PublicPem, at: Option<&str>) -> Result<bool> {
    let (link, id) = (run.cx.master().await?.link(at)?, &run.plan.id);
    let held = link.keys(id).await?;
    // The admin may have rejected the key meanwhile.
    let before = &Keys { rejected: before.rejected.clone().or(held.rejected), ..before.clone() };
    if !link.swap_keys(id, before, &[Some(ours), before.accepted.as_ref()]).await? {
        return Ok(held.accepted.is_none());
    } else if before.accepted.as_ref() == Some(ours) {
        return Ok(true);
    }
    let may_have_signed_in = run.has(&Step::Start);
    if may_have_signed_in {
        link.forget(id).await?;
        link.rotate().await?;
    }
    if may_have_signed_in || held.accepted.as_ref() == Some(ours) {
        link.announce_keys(id, before, true).await;
    }
    Ok(true)
}

/// Takes the journal's dismissing steps. Another machine's claim to the id stays.
pub(super) async fn dismiss(run: &Underway<'_>) -> Result<()> {
    for step in &run.journal.steps {
        if let Step::Dismiss { ours, at } = step {
            dismiss_at(run, ours, at.as_deref()).await?;
        }
    }
    Ok(())
}

/// Drops `offered` if it is pending or denied.
pub async fn dismiss_at(run: &Underway<'_>, offered: &PublicPem, at: Option<&str>) -> Result<()> {
    let (link, id) = (run.cx.master().await?.link(at)?, &run.plan.id);
    let mut keys = link.keys(id).await?;
    let dropped = [&mut keys.pending, &mut keys.denied].map(|key| key.take_if(|key| key == offered));
    if dropped.iter().any(Option::is_some) {
        link.swap_keys(id, &keys, &[keys.accepted.as_ref()]).await?;
    }
    Ok(())
}

/// Revokes whichever of `keys` each master has accepted. Returns why each that it missed was missed.
pub async fn revoke_keys(run: &mut Underway<'_>, keys: &[PublicPem]) -> Result<Vec<Error>> {
    run.announce(Stage::Revoke);
    let master = run.cx.master().await?;
    let mut missed = master.missed.clone();
    for link in &master.links {
        match revoke_at(run, &run.plan.id, link, keys).await {
            Err(error) if master.links.len() == 1 => return Err(error),
            revoked => missed.extend(revoked.err().map(|error| error.about(format!("{} was not reached", link.name)))),
        }
    }
    Ok(missed)
}

pub(super) async fn revoke_at(run: &Underway<'_>, id: &MinionId, link: &Link, keys: &[PublicPem]) -> Result<()> {
    let ours = Vec::from_iter(keys.iter().map(Some).chain([None]));
    if let Some(left) = link.clear_keys(id, &ours).await? {
        link.put_pillar(id, None).await?;
        link.forget(id).await?;
        link.announce_keys(id, &left, true).await;
    } else {
        run.events.warn("somebody has accepted another key for this id since; that one stays");
    }
    // Also if the key had gone already: deleting its file does not cut a minion off.
    link.rotate().await
}
