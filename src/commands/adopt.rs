//! `adopt`: one roll call for all, and then their records.

use std::time::{Duration, Instant};

use super::targets::Chosen;
use crate::config::Role;
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Context, Linger, Report, adopt as flow};

/// `patience` is how long a minion gets to answer.
pub async fn adopt(
    context: &Context,
    chosen: &Chosen,
    has_profile_flag: bool,
    patience: Duration,
    mut finished: impl FnMut(Report),
) -> Result<()> {
    let (began, mut plans) = (Instant::now(), indexmap::IndexMap::new());
    for entry in &chosen.entries {
        let plan = context.settings.resolve(entry, &context.overrides)?.into_outline()?;
        if plan.role != Role::Minion {
            let message = format!("profile `{}`, which {} has, makes no minion", plan.profile, plan.id);
            return Err(Error::new(Code::Settings, message).hint("choose another profile, or leave that machine out"));
        }
        // A plain list of hosts gives each the built-in profile, which is no reason to drop another.
        let names_profile = has_profile_flag || entry.listing.is_some();
        plans.insert(plan.id.to_string(), (plan, names_profile));
    }
    let master = context.master().await?;
    master.check_all_reached()?;
    let accepted = master.accepted_ids().await?;
    let ids = Vec::from_iter(plans.keys().filter(|id| accepted.contains(*id)).cloned());
    let census = context.census(&ids, &Default::default(), patience, Linger::Briefly).await?;
    context.note_seen(&ids, &census, |_| false).await;
    for plans in Vec::from_iter(plans.into_values()).chunks(flow::MOST_AT_ONCE) {
        flow::adopt(context, plans, &census)
            .await?
            .into_iter()
            .for_each(|report| finished(report.lasted(began.elapsed())));
    }
    Ok(())
}
