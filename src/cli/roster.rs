//! `provision roster`

use std::collections::HashSet;
use std::path::Path;

use super::args::RosterArgs;
use super::setup::usage;
use super::terminal::Terminal;
use crate::commands::{Among, ROSTER_HEADER, Roster, choose};
use crate::durable;
use crate::error::{Code, Error, Result};
use crate::lifecycle::Context;

pub async fn run(context: &Context, args: &RosterArgs, terminal: &Terminal) -> Result<()> {
    let mut wanted = None;
    if let Some(target) = args.targets.target()? {
        wanted = Some(HashSet::<_>::from_iter(
            choose(context, &target, Among::Records, None).await?.by_id(context)?.into_keys(),
        ));
    }
    let roster = Roster::of(context, |record| wanted.as_ref().is_none_or(|ids| ids.contains(&record.id))).await?;
    // An address that a minion has only claimed must not be sent salt-ssh's passwords and pillar.
    let hint = "a roster has only the machines that provision has logged in to, as `provision -p PROFILE NAME` does";
    match wanted.map(|ids| ids.len()) {
        Some(_) if roster.0.is_empty() => {
            return Err(Error::new(Code::NoMatch, "no login is on record for that").hint(hint));
        }
        Some(count) if count > roster.0.len() => {
            context.events.warn(format!("{} are left out: {hint}", count - roster.0.len()))
        }
        None if roster.0.is_empty() => context.events.note("there is no record of such a machine"),
        _ => {}
    }
    match &args.write {
        Some(file) => write(&crate::commands::absolute(file)?, &roster),
        None if terminal.json => {
            for (id, mut target) in roster.0 {
                target["id"] = id.into();
                terminal.print_json(&target);
            }
            Ok(())
        }
        None => {
            // It is ASCII, with all else escaped.
            terminal.print_own(&roster.text());
            Ok(())
        }
    }
}

/// Salt's packages ship a roster of comments. One with machines in it is somebody's work.
fn write(file: &Path, roster: &Roster) -> Result<()> {
    if file.exists() {
        let is_free = |text: String| {
            text.starts_with(ROSTER_HEADER)
                || text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'))
        };
        if !file.is_file() || !is_free(crate::config::read_text(file)?) {
            return Err(usage(
                format!("{} is not a roster that provision wrote", file.display()),
                "move it away, or name another file",
            ));
        }
    }
    durable::write(&file.canonicalize().unwrap_or_else(|_| file.to_owned()), roster.text().as_bytes())
}
