//! `adopt`: one roll call for all, and then their records.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::targets::Chosen;
use crate::config::{Driver, Entry, Plan, Role};
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Context, Linger, Report, adopt as flow};
use crate::model::Instance;
use crate::provider::only;

/// `patience` is how long a minion gets to answer.
pub async fn adopt(
    context: &Context,
    chosen: &Chosen,
    has_profile_flag: bool,
    patience: Duration,
    mut finished: impl FnMut(Report),
) -> Result<()> {
    let (began, mut plans) = (Instant::now(), indexmap::IndexMap::new());
    let mut lists = HashMap::new();
    if context.options.instance.is_some() && chosen.entries.len() > 1 {
        return Err(
            Error::new(Code::Usage, "--instance is one machine, but several are named").hint("run once for each")
        );
    }
    for entry in &chosen.entries {
        let plan = context.settings.resolve(entry, &context.overrides)?.into_outline()?;
        if plan.role != Role::Minion {
            let message = format!("profile `{}`, which {} has, makes no minion", plan.profile, plan.id);
            return Err(Error::new(Code::Settings, message).hint("choose another profile, or leave that machine out"));
        }
        // A plain list of hosts gives each the built-in profile, which is no reason to drop another.
        let names_profile = has_profile_flag || entry.listing.is_some();
        let machine =
            if context.options.tie { Some(machine_of(context, entry, &plan, &mut lists).await?) } else { None };
        plans.insert(plan.id.to_string(), flow::Adoptee { plan, names_profile, machine });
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

/// By the provider's list alone, never by what the minion says. The inner error is this minion's own.
async fn machine_of(
    context: &Context,
    entry: &Entry,
    outline: &Plan,
    lists: &mut HashMap<String, Vec<Instance>>,
) -> Result<Result<Instance>> {
    if matches!(outline.driver, Driver::Saltify) {
        return Err(Error::new(Code::Usage, format!("{} has no provider to ask for its machine", outline.id))
            .hint("name its profile with -p, or its map with -m"));
    }
    let provider = context
        .provider(&context.plan(context.settings.resolve(entry, &context.overrides)?.for_removal()).await?)
        .await?;
    let place = format!("{} {}", outline.provider, provider.account().await?);
    if !lists.contains_key(&place) {
        lists.insert(place.clone(), provider.list().await?);
    }
    let (name, wanted) = (outline.id.as_str(), context.options.instance.as_ref());
    let is_it = |it: &&Instance| wanted.map_or(it.name.eq_ignore_ascii_case(name), |id| it.id == *id);
    let missing = || {
        Error::new(Code::NoMatch, format!("`{}` has no machine {}", outline.provider, wanted.map_or(name, |id| id)))
            .hint("`provision instances` lists them, and --instance ID names one")
    };
    Ok(only(name, lists[&place].iter().filter(is_it).cloned().collect()).and_then(|found| found.ok_or_else(missing)))
}
