//! `provision audit`

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::Ending;
use super::args::some_time;
use super::terminal::Terminal;
use crate::commands::audit::{Finding, Severity, audit};
use crate::error::{Class, Result};
use crate::lifecycle::Context;

#[derive(Debug, Args)]
pub struct AuditArgs {
    /// Exit 1 only for findings of this severity or above
    #[arg(long, value_name = "SEVERITY", default_value = "low", value_parser = severity)]
    fail_on: Severity,
    /// How long a minion gets to answer
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = some_time)]
    timeout: Duration,
    /// Send the minions no job
    #[arg(long, conflicts_with = "timeout")]
    no_ping: bool,
}

fn severity(text: &str) -> Result<Severity, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "expected low, medium or high")
}

pub async fn run(args: &AuditArgs, context: &Context, terminal: &Terminal) -> Result<Ending> {
    let findings = audit(context, (!args.no_ping).then_some(args.timeout)).await?;
    for finding @ Finding { code, severity, place, message, hint } in &findings {
        if terminal.json {
            terminal.print_json(finding);
        } else {
            terminal.print(&format!("{}: {code}: {place}", json!(severity).as_str().unwrap_or_default()));
            terminal.print(&format!("  {message}"));
            terminal.print(&format!("  fix: {hint}"));
        }
    }
    context.events.note(match findings.len() {
        0 => "no findings".into(),
        1 => "1 finding".into(),
        count => format!("{count} findings"),
    });
    Ok(findings.iter().any(|finding| finding.severity >= args.fail_on).then_some(Class::Failed))
}
