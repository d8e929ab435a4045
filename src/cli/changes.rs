//! `provision rekey`, `upgrade` and `rollback`

use std::sync::Arc;

use super::args::{Aimed, CommonArgs, MachineArgs};
use super::confirmation::confirm;
use super::selection::ending_for;
use super::summary::Ending;
use super::terminal::Terminal;
use super::{rollout, setup};
use crate::commands::rollout::{Job, check_distinct};
use crate::commands::{Among, choose, enrol, rekeying};
use crate::config::{AgentChoice, Plan};
use crate::error::Result;
use crate::lifecycle::{Goal, Options, Task};

#[derive(Clone, Copy, PartialEq)]
pub enum Change<'a> {
    Rekey { afresh: bool },
    Upgrade { reinstall: bool, install: Option<&'a str> },
    Rollback,
}

pub async fn run(change: Change<'_>, aimed: &Aimed, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let Aimed { run, targets, waves, machine } = aimed;
    if change == Change::Rollback && machine.agent.is_some() {
        return Err(setup::usage(
            "rollback takes no --agent",
            "`provision upgrade --agent VERSION` goes to any version",
        ));
    }
    let (reinstall, install) = match change {
        Change::Upgrade { reinstall, install } => (reinstall, install.map(Into::into)),
        _ => (false, None),
    };
    let options =
        Options { reinstall, rollback: change == Change::Rollback, check: waves.check(), ..setup::options(run) };
    let context = setup::context(common, &MachineArgs { install, ..machine.clone() }, options, terminal)?;
    let chosen = choose(&context, &targets.required()?, Among::Accepted, None).await?;
    let goal = if matches!(change, Change::Rekey { .. }) { Goal::Rekey } else { Goal::Upgrade };
    let mut rollout = enrol::change(&context, &chosen, Task::Enrol(goal)).await?;
    if machine.host.is_some() {
        check_distinct(&rollout.jobs, &context)?;
    }
    let is_resumable = goal == Goal::Rekey && waves.waves().are_asked();
    let ids = Vec::from_iter(rollout.jobs.iter().map(|job| job.id.clone()));
    if is_resumable && change != (Change::Rekey { afresh: true }) {
        rekeying::leave_out_done(&context, &mut rollout.jobs)?;
    }
    if chosen.by_pattern && !run.dry_run {
        let lines =
            rollout.jobs.iter().filter_map(Job::plan).map(|plan| format!("{}: {}", plan.id, described(change, plan)));
        confirm(&context, lines.collect(), run.yes, "nothing was changed").await?;
    }
    if is_resumable {
        rekeying::begin(&context, &rollout.jobs).await?;
    }
    let ending = rollout::run(&context, rollout, run, waves.waves(), terminal).await.ending();
    if is_resumable && ending.is_none() {
        rekeying::end(&context, ids).await?;
    }
    Ok(ending_for(&chosen, ending, terminal))
}

fn described(change: Change<'_>, plan: &Plan) -> String {
    match (change, &plan.agent.choice) {
        (Change::Rekey { .. }, _) => "give it a new key".into(),
        (Change::Rollback, AgentChoice::Version(version)) => format!("take it back to Salt {version}"),
        (Change::Upgrade { install: Some(install), .. }, _) => {
            format!("give it Salt as a {install}, if it has another")
        }
        (_, AgentChoice::Version(version)) => format!("swap its agent for Salt {version}, if it has another"),
        _ => "swap its agent, if it has another".into(),
    }
}
