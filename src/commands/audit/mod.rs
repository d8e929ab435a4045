//! `audit`: what on a master lets a machine take another's id or pillar. It changes nothing.

mod catalogue;

use std::time::Duration;

use futures_util::stream::{self, StreamExt};

pub use self::catalogue::{Acceptance, Finding, Severity};
use crate::error::Result;
use crate::lifecycle::{Census, Context, Linger};

/// The gravest first. With no `patience`, no minion is asked whether it is there.
pub async fn audit(context: &Context, patience: Option<Duration>) -> Result<Vec<Finding>> {
    let master = context.master().await?;
    master.check_all_reached()?;
    let mut findings = Vec::new();
    for (link, location) in master.links.iter().zip(&context.masters.0) {
        let machine = location.remote.as_ref().map_or(String::new(), |target| format!("{}:", target.destination.host));
        let seen = link.audit().await?.into_iter();
        findings.extend(
            seen.map(|(code, place, subject)| catalogue::finding(&code, format!("{machine}{place}"), &subject)),
        );
    }
    let (accepted, mut census) = (Vec::from_iter(master.accepted_ids().await?), Census::new());
    if let Some(patience) = patience {
        census = context.census(&accepted, &Default::default(), patience, Linger::ToBeSure).await?;
    }
    let cloned = census.iter().filter(|(_, presence)| presence.twin.is_some());
    findings.extend(cloned.map(|(id, _)| catalogue::finding("clone", id.clone(), id)));
    let silent = stream::iter(accepted.iter().filter(|id| !census.contains_key(*id)));
    let absent = silent.map(|id| absence(context, id, patience.is_some())).buffered(200);
    findings.extend(absent.collect::<Vec<_>>().await.into_iter().flatten());
    // Salt merges top files in the order of a set, which changes from run to run.
    findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.place.clone()));
    Ok(findings)
}

async fn absence(context: &Context, id: &str, was_asked: bool) -> Option<Finding> {
    let has_gone = has_gone(context, id).await.unwrap_or_else(|error| {
        context.events.warn(format!("{id}: its provider was not asked: {error}"));
        false
    });
    let code = if has_gone { Some("machine_gone") } else { was_asked.then_some("minion_silent") };
    code.map(|code| catalogue::finding(code, id.into(), id))
}

/// Only a provider can know.
async fn has_gone(context: &Context, id: &str) -> Result<bool> {
    let record = context.store.known_by_name(id)?.record.filter(|record| record.driver != "saltify");
    let Some((record, Some(instance))) = record.as_ref().map(|record| (record, &record.instance)) else {
        return Ok(false);
    };
    let plan = context.plan(context.resolve_record(record, None, &context.overrides).await?.for_removal()).await?;
    context.provider_of(&plan, record, &context.events).await?.has_gone(instance).await
}
