//! `provision power`

use std::sync::Arc;

use super::args::{CommonArgs, MachineArgs, PowerArgs};
use super::confirmation::confirm;
use super::selection::ending_for;
use super::summary::Ending;
use super::terminal::Terminal;
use super::{rollout, setup};
use crate::commands::rollout::Job;
use crate::commands::{Among, choose, enrol};
use crate::error::Result;
use crate::lifecycle::Task;
use crate::model::Power;

pub async fn run(args: &PowerArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let PowerArgs { action, wait, run, targets, waves } = args;
    let context = setup::context(
        common,
        &MachineArgs { wait: wait.clone(), ..MachineArgs::default() },
        setup::options(run),
        terminal,
    )?;
    let chosen = choose(&context, &targets.required()?, Among::Accepted, None).await?;
    let rollout = enrol::change(&context, &chosen, Task::Power(*action)).await?;
    if (chosen.by_pattern || targets.names.is_empty()) && *action != Power::Start && !run.dry_run {
        let lines = rollout.jobs.iter().filter_map(Job::plan).map(|plan| format!("{}: {action} its machine", plan.id));
        confirm(&context, lines.collect(), run.yes, "nothing was changed").await?;
    }
    let ending = rollout::run(&context, rollout, run, waves.waves(), terminal).await.ending();
    Ok(ending_for(&chosen, ending, terminal))
}
