//! How each machine's ending is shown.

use super::terminal::Terminal;
use crate::error::Code;
use crate::lifecycle::Report;
use crate::model::{Outcome, Stage};

pub fn show(report: &Report, terminal: &Terminal) {
    show_among(report, 0, terminal);
}

/// On a terminal, an error is spelt out for only the first few of the `alike` machines that have it.
pub fn show_among(report: &Report, alike: usize, terminal: &Terminal) {
    terminal.end_progress(Some(&report.id));
    if let Some(error) = report.error.as_ref().filter(|_| alike <= 3 || !report.left.is_empty() || !terminal.has_bars())
    {
        terminal.error(Some(&report.id), error, &report.left);
        report.saved_log.iter().for_each(|path| terminal.detail("log:", &path.to_string_lossy()));
    }
    if terminal.json {
        return terminal.print_json(report);
    }
    let Report { id, outcome, seconds, .. } = report;
    let failure = report.error.as_ref().filter(|error| error.stage != Some(Stage::Apply));
    let details = match (failure, &report.agent_version, report.trust) {
        (Some(error), ..) => {
            format!("{} ({})", error.stage.map_or(String::new(), |stage| format!(" at {stage}")), error.code.name())
        }
        _ if let Some(claims) = &report.claims => {
            let version = report.agent_version.as_ref().map(|version| format!("Salt {version}"));
            let (install, trust) = (claims.install.map(|it| it.to_string()), report.trust.map(|it| it.to_string()));
            format!(" ({})", Vec::from_iter([version, install, trust].into_iter().flatten()).join(", "))
        }
        _ if *outcome == Outcome::Planned => String::new(),
        (None, Some(version), Some(trust)) => format!(" in {seconds:.1} s (Salt {version}, {trust})"),
        (None, Some(version), None) => format!(" in {seconds:.1} s (Salt {version}, no minion)"),
        _ => format!(" in {seconds:.1} s"),
    };
    let states = match (&report.states, report.error.as_ref().filter(|_| failure.is_none())) {
        (Some(states), error) if states.has_run() && error.is_none_or(|error| error.code == Code::StatesFailed) => {
            format!("; {}", states.totals())
        }
        (_, error) => error.map_or(String::new(), |error| format!("; failed at apply ({})", error.code.name())),
    };
    terminal.print(&format!("{id}: {}{details}{states}", report.word()));
    if [Outcome::Planned, Outcome::Updated].contains(outcome) {
        report.changes.iter().for_each(|change| terminal.print(&format!("  - {change}")));
    }
    report.pillar.iter().for_each(|environment| terminal.print(&format!("  {}", super::pillar::summary(environment))));
}
