//! `provision adopt`

use std::sync::Arc;

use super::args::{AdoptArgs, CommonArgs, MachineArgs};
use super::selection::{ending_for, nothing_named};
use super::status::PATIENCE;
use super::summary::{Ending, Summary};
use super::terminal::Terminal;
use super::{results, setup};
use crate::commands::{self, Among, choose};
use crate::error::Result;
use crate::lifecycle::Options;

pub async fn run(args: &AdoptArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let target = args.look.targets.target()?.ok_or_else(|| match &args.profile {
        Some(profile) => nothing_named()
            .hint(format!("add a NAME, a glob or --all; `provision -p {profile} adopt` enrols a machine named adopt")),
        None => nothing_named(),
    })?;
    let options = Options {
        dry_run: args.dry_run,
        replace: args.replace,
        tie: args.tie,
        instance: args.instance.clone(),
        ..Options::default()
    };
    let context = setup::context(common, &MachineArgs::default(), options, terminal)?;
    let chosen = choose(&context, &target, Among::Accepted, args.profile.as_deref()).await?;
    let mut summary = Summary::default();
    let finished = |report| results::show_among(&report, summary.add(&report), terminal);
    commands::adopt(&context, &chosen, args.profile.is_some(), args.look.timeout.unwrap_or(PATIENCE), finished).await?;
    if summary.count() > 1 {
        summary.show(terminal);
    }
    Ok(ending_for(&chosen, summary.ending(), terminal))
}
