//! `provision sync`

use std::sync::Arc;

use super::args::{CommonArgs, SyncArgs};
use super::summary::{Ending, Summary};
use super::terminal::Terminal;
use super::{results, setup};
use crate::commands::Follower;
use crate::commands::rollout::Pace;
use crate::error::Result;
use crate::lifecycle::Options;

pub async fn run(args: &SyncArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let options =
        Options { dry_run: args.dry_run, keep_machine: true, check: args.waves.check(), ..Options::default() };
    let context = setup::context(common, &args.machine.with(&args.states), options, terminal)?;
    let mut follower = Follower {
        profile: args.profile.clone(),
        most_removals: args.max_removals,
        allow_empty: args.allow_empty,
        revoke_only: args.revoke_only,
        pace: Pace { waves: args.waves.waves(), ..Pace::of(args.jobs.get().into()) },
        setbacks: Default::default(),
    };
    follower.check(&context).await?;
    loop {
        let mut summary = Summary::default();
        let finished = |report| results::show_among(&report, summary.add(&report), terminal);
        let passed = follower.pass(&Arc::new(context.renewed()), finished).await;
        terminal.end_all_progress();
        if !args.watch {
            passed?;
            if summary.count() == 0 {
                context.events.note("there is nothing to enrol or revoke");
                return Ok(None);
            }
            return Ok(summary.ending());
        }
        if let (Err(error), false) = (passed, context.cancel.is_cancelled()) {
            terminal.failure(&error);
        }
        // Being told to stop is how a watch ends.
        if context.cancel.run_until_cancelled(tokio::time::sleep(args.interval)).await.is_none() {
            return Ok(None);
        }
    }
}
