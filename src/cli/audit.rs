//! `provision audit`

use serde_json::json;

use super::args::AuditArgs;
use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::audit::{Finding, audit};
use crate::error::{Class, Result};
use crate::lifecycle::Context;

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
