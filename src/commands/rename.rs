//! Plans `rename`.

use serde_json::json;

use super::rollout::Job;
use crate::error::{Code, Error, Result};
use crate::lifecycle::policy::relocation::{Relocation, pillar_differences};
use crate::lifecycle::{Context, Task, asker};
use crate::master::Asker;
use crate::model::MinionId;
use crate::state::Record;

/// The job, and what to tell the admin before it is begun. That is nothing if an earlier run has done it.
pub async fn renaming(context: &Context, old: &MinionId, new: &MinionId) -> Result<(Job, Vec<String>)> {
    let task = |pillar| Task::Relocate(Relocation::Rename { from: old.clone(), pillar });
    if old == new {
        return Err(Error::new(Code::Usage, "the two ids are the same").hint("give the old id, and then the new one"));
    }
    let Some(record) = context.store.record(old)?.filter(|record| record.minion.is_some()) else {
        let renamed = context.store.record(new)?.filter(|record| record.former_id.as_ref() == Some(old));
        let missing = Error::new(Code::Usage, format!("there is no record of a minion {old}"));
        let renamed = renamed.ok_or(missing.hint(format!("`provision adopt {old}` puts it on record")))?;
        return Ok((Job::of(context.plan_for(&renamed).await?, task(Vec::new())), Vec::new()));
    };
    let plan = context.plan_for(&Record { id: new.clone(), ..record.clone() }).await?;
    if let Some(listing) = &record.listing {
        context.events.warn(format!("give it its new id in {} too", listing.inventory.path().display()));
    }

    // Its stored pillar goes with it, so that is left out of both.
    let master = context.master().await?.first();
    let preview =
        async |minion| master.pillar_preview(&Asker { minion, ..asker(&plan) }, Some(old), Some(json!({})), true).await;
    let (before, after) = (preview(old).await?, preview(new).await?);
    let mut pillar = pillar_differences(&before.keys, &after.keys);
    pillar.extend(after.errors.iter().map(|error| format!("its pillar does not render: {error}")));
    let unchanged = pillar.is_empty().then(|| "its pillar stays the same".into());
    let lines = [format!("rename it to {new}")].into_iter().chain(pillar.clone()).chain(unchanged);
    Ok((Job::of(plan, task(pillar)), lines.map(|line| format!("{old}: {line}")).collect()))
}
