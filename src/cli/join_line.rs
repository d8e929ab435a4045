//! `provision join-line`

use serde_json::json;

use super::args::{CommonArgs, JoinLineArgs};
use super::setup::usage;
use super::terminal::Terminal;
use crate::config::{Entry, Overrides};
use crate::error::Result;
use crate::lifecycle::Context;
use crate::model::MinionId;
use crate::serve::{self, ServiceKeys, proof};

pub async fn run(args: &JoinLineArgs, common: &CommonArgs, context: &Context, terminal: &Terminal) -> Result<()> {
    if !common.set.is_empty() {
        return Err(usage("a line carries no settings", "put them in the profile"));
    }
    let entry = Entry::new(MinionId::sample(), Some(&args.profile));
    let plan = context.settings.resolve(&entry, &Overrides::default())?.into_outline()?;
    plan.check_can_join()?;
    let Some(rule) = &plan.identity else {
        let message = format!("the profile `{}` has no `identity` table", args.profile);
        return Err(usage(message, "add one, or make a token with `provision token create`"));
    };
    proof::check_files(&rule.platform)?;
    let url = &args.url;
    let pin = ServiceKeys::open(&context.store).await?.pin();
    let command = serve::line_by_identity(&args.profile, url, &pin, args.line.takeover);
    let user_data = serve::user_data(&command);
    if terminal.json {
        terminal.print_json(&json!({"profile": args.profile, "url": url, "command": command, "user_data": user_data}));
    } else {
        context.events.note(format!("the machine runs this as root; `provision serve` must answer at {url}"));
        terminal.print_own(if args.line.cloud_init { &user_data } else { &command });
    }
    Ok(())
}
