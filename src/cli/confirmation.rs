//! Asks before a command changes what it has listed.

use super::setup::usage;
use crate::error::{Code, Error, Result};
use crate::lifecycle::Context;

pub async fn confirm(context: &Context, lines: Vec<String>, yes: bool, declined: &str) -> Result<()> {
    match context.credentials.prompter() {
        _ if yes || lines.is_empty() => lines.into_iter().for_each(|line| context.events.note(line)),
        Some(prompter) if prompter.confirm(&format!("{}\nGo on?", lines.join("\n"))).await => {}
        Some(_) => {
            return Err(Error::new(
                if context.cancel.is_cancelled() { Code::Interrupted } else { Code::Usage },
                declined,
            ));
        }
        None => return Err(usage("there is no terminal on which to confirm this", "add -y").log(lines)),
    }
    Ok(())
}
