//! `provision history`

use super::args::HistoryArgs;
use super::terminal::Terminal;
use crate::error::Result;
use crate::lifecycle::Context;
use crate::state::{Deed, Snapshot};

pub fn run(args: &HistoryArgs, context: &Context, terminal: &Terminal) -> Result<()> {
    let is_named = |id: &str| args.names.iter().any(|name| name.matches(id));
    let wanted = |deed: &Deed| args.names.is_empty() || deed.id.as_ref().is_some_and(|id| is_named(id.as_str()));
    let deeds = context.store.history().read(wanted, &context.events)?;
    if deeds.is_empty() {
        context.events.note(format!("{} has no history of that", context.store));
    }
    for deed in &deeds[args.last.map_or(0, |last| deeds.len().saturating_sub(last.get()))..] {
        if terminal.json {
            terminal.print_json(deed);
        } else {
            lines(deed).iter().for_each(|line| terminal.print(line));
        }
    }
    Ok(())
}

fn lines(deed: &Deed) -> Vec<String> {
    let Deed { time, user, command, outcome, .. } = deed;
    let about = deed.id.as_ref().map_or(String::new(), |id| format!(" {id}"));
    let mut lines = vec![format!("{time:.19}Z  {user}  {command}{about}: {outcome}")];
    lines.extend(deed.changes.iter().map(|change| format!("  - {change}")));
    lines.extend(deed.error.iter().map(|error| format!("  {}: {}", error.code, error.message)));
    if deed.from != deed.to && deed.outcome != crate::state::UNFINISHED {
        lines.extend([("from", &deed.from), ("to", &deed.to)].map(|(side, it)| format!("  {side}: {}", described(it))));
    }
    lines
}

fn described(snapshot: &Option<Snapshot>) -> String {
    let Some(Snapshot { profile, host, instance, fingerprint, agent_version, trust }) = snapshot else {
        return "no record".into();
    };
    let parts = [
        Some(format!("profile {profile}")),
        host.as_ref().map(|host| format!("at {host}")),
        instance.as_ref().map(|instance| format!("machine {instance}")),
        agent_version.as_ref().map(|version| format!("Salt {version}")),
        trust.map(|trust| trust.to_string()),
        fingerprint.as_ref().map(|fingerprint| format!("key {fingerprint:.23}…")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
