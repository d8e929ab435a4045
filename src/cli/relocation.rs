//! `provision move` and `rename`

use std::sync::Arc;

use super::args::{CommonArgs, MoveArgs, RenameArgs};
use super::confirmation::confirm;
use super::selection::ending_for;
use super::summary::Ending;
use super::terminal::Terminal;
use super::{rollout, setup};
use crate::commands::rollout::{Job, check_distinct};
use crate::commands::{Among, choose, enrol, renaming};
use crate::config::typed_id;
use crate::error::{Error, Result};
use crate::lifecycle::policy::relocation::Relocation;
use crate::lifecycle::{Options, Task};

pub async fn move_minions(args: &MoveArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let MoveArgs { to, aimed } = args;
    let options = Options { check: aimed.waves.check(), ..setup::options(&aimed.run) };
    let old = setup::context(common, &aimed.machine, options, terminal)?;
    let new = setup::context(
        &CommonArgs { master: to.clone(), ..common.clone() },
        &aimed.machine,
        Options::default(),
        terminal,
    )?;
    let both = Arc::new(old.beside(&new.masters)?);

    let chosen = choose(&old, &aimed.targets.required()?, Among::Accepted, None).await?;
    let task = Task::Relocate(Relocation::Move { from: old.masters.clone(), to: new.masters.clone() });
    let rollout = enrol::change(&old, &chosen, task).await?;
    if aimed.machine.host.is_some() {
        check_distinct(&rollout.jobs, &old)?;
    }
    if chosen.by_pattern && !aimed.run.dry_run {
        let lines =
            rollout.jobs.iter().filter_map(Job::plan).map(|plan| format!("{}: move it to {}", plan.id, new.masters));
        confirm(&old, lines.collect(), aimed.run.yes, "nothing was moved").await?;
    }
    let ending = rollout::run(&both, rollout, &aimed.run, aimed.waves.waves(), terminal).await.ending();
    Ok(ending_for(&chosen, ending, terminal))
}

pub async fn rename(args: &RenameArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let (old, new) = (typed_id(&args.old)?, typed_id(&args.new)?);
    let options = Options { check: args.check.words(), ..setup::options(&args.run) };
    let context = setup::context(common, &args.machine, options, terminal)?;
    let planning = context.cancel.run_until_cancelled(renaming(&context, &old, &new));
    let (job, lines) = planning.await.ok_or_else(Error::interrupted)??;
    if !args.run.dry_run {
        confirm(&context, lines, args.run.yes, "nothing was renamed").await?;
    }
    Ok(rollout::run(&context, vec![job].into(), &args.run, Default::default(), terminal).await.ending())
}
