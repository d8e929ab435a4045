//! Lets a rekey in waves go on where it stopped.

use std::collections::BTreeMap;

use super::rollout::Job;
use crate::error::Result;
use crate::lifecycle::Context;
use crate::model::{MinionId, seconds_since_1970, shown_time};
use crate::state::OldKey;

/// In seconds. A rollout that nobody has taken up for so long is given up.
const LIFETIME: u64 = 7 * 24 * 3600;

fn key_of(context: &Context, id: &MinionId) -> Option<String> {
    Some(context.store.record(id).ok()??.minion?.public_key.fingerprint())
}

/// The records alone say who is done, so a kill at any moment loses nothing.
fn has_new_key(context: &Context, id: &MinionId, old: &OldKey) -> bool {
    key_of(context, id).is_some_and(|key| key != old.fingerprint) && matches!(context.store.journal(id), Ok(None))
}

/// Takes out of `jobs` those that an unfinished rollout has rekeyed.
pub fn leave_out_done(context: &Context, jobs: &mut Vec<Job>) -> Result<()> {
    let (old_keys, now) = (context.store.rekeying(&context.masters.to_string())?, seconds_since_1970());
    let is_done =
        |id: &MinionId| old_keys.get(id).is_some_and(|old| old.since + LIFETIME > now && has_new_key(context, id, old));
    let done = Vec::from_iter(jobs.extract_if(.., |job| is_done(&job.id)).map(|job| job.id));
    if let Some(since) = done.iter().map(|id| old_keys[id].since).min() {
        context.events.warn(format!(
            "going on with the rekey of {}: {} have a new key since then, and are left out; --afresh rekeys those again",
            shown_time(since),
            done.len()
        ));
    }
    Ok(())
}

pub async fn begin(context: &Context, jobs: &[Job]) -> Result<()> {
    let old_key = |job: &Job| {
        Some((job.id.clone(), OldKey { fingerprint: key_of(context, &job.id)?, since: seconds_since_1970() }))
    };
    update(context, |old_keys| old_keys.extend(jobs.iter().filter_map(old_key))).await
}

/// For all the ids of a rollout that has succeeded.
pub async fn end(context: &Context, ids: impl IntoIterator<Item = MinionId>) -> Result<()> {
    let now = seconds_since_1970();
    update(context, |old_keys| {
        ids.into_iter().for_each(|id| drop(old_keys.remove(&id)));
        old_keys.retain(|_, old| old.since + LIFETIME > now);
    })
    .await
}

async fn update(context: &Context, change: impl FnOnce(&mut BTreeMap<MinionId, OldKey>)) -> Result<()> {
    if context.options.dry_run {
        Ok(())
    } else {
        context.store.update_rekeying(&context.masters.to_string(), change).await
    }
}
