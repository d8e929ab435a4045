//! `provision audit`

use serde_json::json;

use super::args::AuditArgs;
use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::audit::{Finding, audit};
use crate::error::{Class, Result};
use crate::lifecycle::Context;

pub async fn run(args: &AuditArgs, context: &Context, terminal: &Terminal) -> Result<Ending> {
    let mut findings = audit(context, (!args.no_ping).then_some(args.timeout)).await?;
    for unused in args.accept.iter().filter(|named| !findings.iter().any(|finding| named.covers(finding))) {
        context.events.note(format!("--accept {} names no finding", unused.text));
    }
    findings.iter_mut().for_each(|finding| finding.accepted = args.accept.iter().any(|named| named.covers(finding)));
    for finding @ Finding { code, severity, place, message, hint, accepted } in &findings {
        if terminal.json {
            terminal.print_json(finding);
        } else if *accepted {
            terminal.print(&format!("accepted: {code}: {place}"));
        } else {
            terminal.print(&format!("{}: {code}: {place}", json!(severity).as_str().unwrap_or_default()));
            terminal.print(&format!("  {message}"));
            terminal.print(&format!("  fix: {hint}"));
        }
    }
    findings.retain(|finding| !finding.accepted);
    context.events.note(match findings.len() {
        0 if !args.accept.is_empty() => "no findings but those that are accepted".into(),
        0 => "no findings".into(),
        1 => "1 finding".into(),
        count => format!("{count} findings"),
    });
    Ok(findings.iter().any(|finding| finding.severity >= args.fail_on).then_some(Class::Failed))
}
