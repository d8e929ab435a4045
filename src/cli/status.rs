//! `provision status`

use std::time::Duration;

use super::args::Selection;
use super::setup;
use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::{self, Status};
use crate::config::{Entry, parse_duration};
use crate::error::{Class, Result};
use crate::lifecycle::Context;

/// Long enough for a minion to sign in again after a key rotation.
const PATIENCE: Duration = Duration::from_secs(15);

/// The ids that `-Q` is about, which a map may not spell as they are.
pub async fn names(context: &Context, selection: &Selection) -> Result<Vec<String>> {
    let id = |entry: &Entry| Ok(context.settings.resolve(entry, &context.overrides)?.into_outline()?.id.to_string());
    selection.entries(context).await?.iter().map(id).collect()
}

/// Succeeds only if every minion answers and none has drifted.
pub async fn run(context: &Context, names: &[String], timeout: Option<&str>, terminal: &Terminal) -> Result<Ending> {
    let patience = timeout.and_then(|text| parse_duration(text).ok()).unwrap_or(PATIENCE);
    let all = commands::status(context, setup::ids(names)?, patience).await?;
    if all.is_empty() {
        context.events.note(format!("the master at {} has no minions", context.masters));
        return Ok(None);
    }
    if terminal.json {
        all.iter().for_each(|status| terminal.print_json(status));
    } else {
        let header = ["ID", "PROVIDER", "ADDRESS", "KEY", "ANSWERS", "AGENT", "TRUST", "DRIFT"];
        terminal.print_table(&header, &Vec::from_iter(all.iter().map(row)));
    }
    Ok(all.iter().any(|status| !status.answering || !status.drift.is_empty()).then_some(Class::Failed))
}

fn row(status: &Status) -> Vec<String> {
    let cells = [
        Some(status.id.to_string()),
        status.provider.clone(),
        status.host.clone(),
        Some(status.key.into()),
        Some(if status.answering { "yes" } else { "no" }.into()),
        status.agent_version.as_ref().map(ToString::to_string),
        status.trust.map(|trust| trust.to_string()),
        Some(status.drift.join("; ")).filter(|drift| !drift.is_empty()),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into())).into()
}
