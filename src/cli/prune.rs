//! `provision prune`

use std::sync::Arc;

use super::args::{CommonArgs, MachineArgs, PruneArgs};
use super::confirmation::confirm;
use super::status::PATIENCE;
use super::summary::Ending;
use super::terminal::Terminal;
use super::{rollout, setup};
use crate::commands::{Among, Gone, Pruning, Target, choose};
use crate::error::{Error, Result};
use crate::lifecycle::Options;

pub async fn run(args: &PruneArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let options = Options { keep_machine: true, ..setup::options(&args.run) };
    let context = setup::context(common, &MachineArgs::default(), options, terminal)?;
    let pruning = Pruning {
        silent_for: args.silent_for,
        patience: args.look.timeout.unwrap_or(PATIENCE),
        most_removals: args.max_removals,
        allow_empty: args.allow_empty,
    };
    let planning = async {
        let chosen =
            choose(&context, &args.look.targets.target()?.unwrap_or(Target::All), Among::Accepted, None).await?;
        chosen.left_out().for_each(|error| context.events.warn(error.message));
        let (gone, held_back) = pruning.survey(&context, &chosen).await?;
        if gone.is_empty() && held_back.is_none() {
            context.events.note("there is nobody to revoke");
        }
        confirm(
            &context,
            gone.iter().map(Gone::line).collect(),
            args.run.yes || args.run.dry_run,
            "nothing was revoked",
        )
        .await?;
        Result::<_>::Ok((pruning.removals(&context, gone).await?, held_back))
    };
    let (jobs, held_back) = context.cancel.run_until_cancelled(planning).await.ok_or_else(Error::interrupted)??;
    let ending = rollout::run(&context, jobs.into(), &args.run, args.waves.waves(), terminal).await.ending();
    held_back.iter().for_each(|error| terminal.failure(error));
    Ok(ending.or(held_back.map(|error| error.class())))
}
