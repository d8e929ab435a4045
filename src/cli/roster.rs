//! `provision roster`

use std::path::Path;

use super::setup::usage;
use super::terminal::Terminal;
use crate::commands::{ROSTER_HEADER, Roster};
use crate::durable;
use crate::error::Result;
use crate::lifecycle::Context;

pub async fn run(context: &Context, globs: &[glob::Pattern], file: Option<&Path>, terminal: &Terminal) -> Result<()> {
    let roster =
        Roster::of(context, |record| globs.is_empty() || globs.iter().any(|glob| glob.matches(record.id.as_str())))
            .await?;
    if roster.0.is_empty() {
        context.events.note("there is no record of such a machine");
    }
    match file {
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
