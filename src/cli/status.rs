//! `provision status`

use std::collections::BTreeMap;
use std::time::Duration;

use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::{self, Status, Target};
use crate::error::{Class, Result};
use crate::lifecycle::Context;
use crate::model::seconds_since_1970;

/// Long enough for a minion to sign in again after a key rotation.
pub const PATIENCE: Duration = Duration::from_secs(15);

const HEADER: [&str; 11] =
    ["ID", "PROVIDER", "ADDRESS", "KEY", "ANSWERS", "AGENT", "TRUST", "PROFILE", "INSTALL", "SEEN", "DRIFT"];

/// Succeeds only if every minion answers and none has drifted.
pub async fn run(
    context: &Context,
    target: Option<Target>,
    timeout: Option<Duration>,
    terminal: &Terminal,
) -> Result<Ending> {
    let all = commands::status(context, target.as_ref(), timeout.unwrap_or(PATIENCE)).await?;
    if all.is_empty() {
        context.events.note(format!("the master at {} has no minions", context.masters));
        return Ok(None);
    }
    if terminal.json {
        all.iter().for_each(|status| terminal.print_json(status));
    } else {
        terminal.print_table(&HEADER, &Vec::from_iter(all.iter().map(row)));
    }
    if all.len() > 1 {
        summary(&all).into_iter().for_each(|line| context.events.note(line));
    }
    if let Some(silent) = all.iter().find(|status| !status.answering && !status.is_well) {
        let name = if silent.id.parse::<crate::model::MinionId>().is_ok() { &silent.id } else { "NAME" };
        context.events.note(format!("`provision doctor {name}` says why a minion is silent"));
    }
    Ok(all.iter().any(|status| !status.is_well).then_some(Class::Failed))
}

fn row(status: &Status) -> Vec<String> {
    let cells = [
        Some(status.id.clone()),
        status.provider.clone(),
        status.host.clone().or(status.addresses.first().map(|claimed| format!("{claimed}?"))),
        Some(status.key.into()),
        Some(if status.answering { "yes" } else { "no" }.into()),
        status.agent_version.as_ref().map(ToString::to_string),
        status.trust.map(|trust| trust.to_string()),
        status.profile.clone(),
        status.install.map(|install| install.to_string()),
        status.seen_at.map(|time| if status.answering { "now".into() } else { age(time) }),
        Some(status.drift.join("; ")).filter(|drift| !drift.is_empty()),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into())).into()
}

/// In its largest unit, as one word.
fn age(time: u64) -> String {
    let seconds = seconds_since_1970().saturating_sub(time);
    let (unit, name) =
        [(86400, "d"), (3600, "h"), (60, "m")].into_iter().find(|(unit, _)| seconds >= *unit).unwrap_or((1, "s"));
    format!("{}{name}", seconds / unit)
}

fn summary(all: &[Status]) -> [String; 3] {
    let minions = || all.iter().filter(|status| status.key == "accepted");
    let count = |holds: fn(&Status) -> bool| minions().filter(|status| holds(status)).count();
    let tally = |of: fn(&Status) -> Option<String>| {
        let mut counts = BTreeMap::<_, usize>::new();
        minions().for_each(|status| *counts.entry(of(status).unwrap_or_else(|| "unknown".into())).or_default() += 1);
        Vec::from_iter(counts.iter().map(|(value, count)| format!("{value} ({count})"))).join(", ")
    };
    [
        format!(
            "of {} ids, {} are accepted; of those, {} are silent, {} have drifted and {} are not on record",
            all.len(),
            minions().count(),
            count(|status| !status.answering),
            count(|status| !status.drift.is_empty()),
            count(|status| !status.recorded)
        ),
        format!("by version: {}", tally(|status| status.agent_version.as_ref().map(ToString::to_string))),
        format!("by trust: {}", tally(|status| status.trust.map(|trust| trust.to_string()))),
    ]
}
