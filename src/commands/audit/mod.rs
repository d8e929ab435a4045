//! `audit`: what on a master lets a machine take another's id or pillar. It changes nothing.

mod catalogue;

use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};

pub use self::catalogue::{Acceptance, Finding, Severity};
use crate::error::Result;
use crate::lifecycle::Context;
use crate::master::Master;
use crate::model::MinionId;

/// The gravest first. With no `patience`, no minion is asked whether it is there.
pub async fn audit(context: &Context, patience: Option<Duration>) -> Result<Vec<Finding>> {
    let master = context.master().await?;
    master.check_all_reached()?;
    let (mut findings, mut accepted) = (Vec::new(), std::collections::BTreeSet::new());
    for (link, location) in master.links.iter().zip(&context.masters.0) {
        let machine = location.remote.as_ref().map_or(String::new(), |target| format!("{}:", target.destination.host));
        let seen = link.audit().await?.into_iter();
        findings.extend(
            seen.map(|(code, place, subject)| catalogue::finding(&code, format!("{machine}{place}"), &subject)),
        );
        accepted.extend(link.accepted_ids().await?.iter().filter_map(|id| id.parse::<MinionId>().ok()));
    }
    let absent = stream::iter(accepted).map(|id| absence(context, master, id, patience)).buffered(200);
    findings.extend(absent.try_collect::<Vec<_>>().await?.into_iter().flatten());
    // Salt merges top files in the order of a set, which changes from run to run.
    findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.place.clone()));
    Ok(findings)
}

async fn absence(
    context: &Context,
    master: &Master,
    id: MinionId,
    patience: Option<Duration>,
) -> Result<Option<Finding>> {
    if let Some(patience) = patience
        && master.ask(&id, &["test.true"], patience).await?.is_some()
    {
        return Ok(None);
    }
    let code = match has_gone(context, &id).await {
        Ok(true) => Some("machine_gone"),
        known => {
            known
                .err()
                .into_iter()
                .for_each(|error| context.events.about(&id).warn(format!("its provider was not asked: {error}")));
            patience.map(|_| "minion_silent")
        }
    };
    Ok(code.map(|code| catalogue::finding(code, id.to_string(), id.as_str())))
}

/// Only a provider can know.
async fn has_gone(context: &Context, id: &MinionId) -> Result<bool> {
    let record = context.store.record(id)?.filter(|record| record.driver != "saltify");
    let Some((record, Some(instance))) = record.as_ref().map(|record| (record, &record.instance)) else {
        return Ok(false);
    };
    let plan = context.plan(context.resolve_record(record, None, &context.overrides).await?.for_removal()).await?;
    context.provider_of(&plan, record, &context.events).await?.has_gone(instance).await
}
