//! Each thing that can happen to an id, as a row of phases.

pub mod adopt;
mod agent;
mod apply;
mod enrol;
mod examine;
pub mod join;
mod master;
pub mod member;
mod power;
mod recover;
mod relocate;
mod remove;
mod visit;

pub use self::apply::apply;
pub use self::examine::examine;
pub use self::remove::preview as preview_removal;
pub use self::visit::Errand;
use super::context::Context;
use super::phases::{actions, pillar};
use super::policy::relocation::Relocation;
use super::policy::unsettled::Intent;
use super::policy::{Goal, Options, Removal};
use super::report::Report;
use super::tx::Tx;
use crate::config::{Plan, Role};
use crate::model::{Outcome, Power};

#[derive(Debug, Clone)]
pub enum Task {
    Enrol(Goal),
    Visit(Errand),
    Relocate(Relocation),
    Power(Power),
    /// With what was listed, which is the most that it may do.
    Remove(Removal),
    Recover,
}

impl Task {
    /// Its name in the history.
    fn command(&self, plan: &Plan, options: &Options) -> &'static str {
        match self {
            Self::Enrol(Goal::Enrol) if plan.role == Role::Master => "master install",
            Self::Enrol(Goal::Enrol) | Self::Remove(_) | Self::Recover if plan.member.is_some() => "sync",
            Self::Enrol(Goal::Enrol) => "enrol",
            Self::Enrol(Goal::Rekey) => "rekey",
            Self::Enrol(Goal::Upgrade) if options.rollback => "rollback",
            Self::Enrol(Goal::Upgrade) => "upgrade",
            Self::Enrol(Goal::Trust) | Self::Visit(_) => "master sign",
            Self::Relocate(Relocation::Rename { .. }) => "rename",
            Self::Relocate(Relocation::Move { .. }) | Self::Enrol(Goal::Relocate) => "move",
            Self::Remove(Removal { only_key: Some(_), .. }) => "prune",
            Self::Remove(_) => "remove",
            Self::Power(_) => "power",
            Self::Recover => "recover",
        }
    }
}

/// Ends with the task done and proved, or with a report of why not and of what is left.
pub async fn run(cx: &Context, plan: &Plan, task: &Task) -> Report {
    let is_enrolment = matches!(task, Task::Enrol(Goal::Enrol));
    let role = if is_enrolment { plan.role } else { Role::Minion };
    let why = match task {
        Task::Enrol(_) if role != Role::Minion => Intent::Equip,
        Task::Enrol(_) | Task::Visit(_) | Task::Relocate(_) => Intent::Minion,
        Task::Remove(listed) => Intent::Remove(listed),
        Task::Power(_) | Task::Recover => Intent::Resume,
    };
    let mut tx = Tx::new(cx, plan, task.command(plan, &cx.options));
    let flow = async {
        tx.open(why).await?;
        match (task, role) {
            (Task::Enrol(goal), Role::Minion) => enrol::enrol(&mut tx, *goal).await,
            (Task::Enrol(_), Role::Master) => master::install(&mut tx).await,
            (Task::Enrol(_), Role::Agent | Role::Bare) => agent::install(&mut tx).await,
            (Task::Visit(errand), _) => visit::visit(&mut tx, errand).await,
            (Task::Relocate(how), _) => Box::pin(relocate::relocate(&mut tx, how)).await,
            (Task::Power(action), _) => Box::pin(power::power(&mut tx, *action)).await,
            (Task::Remove(listed), _) => remove::remove(&mut tx, listed).await,
            (Task::Recover, _) => recover::recover(&mut tx).await,
        }
    };
    let ended = cx.interruptible(plan, flow).await;
    let mut result = tx.end(ended).await;
    match (role, &result) {
        (Role::Minion, Ok(_)) if is_enrolment && cx.options.dry_run => {
            result = pillar::summarise(&mut tx).await.and(result)
        }
        (_, Ok(Outcome::Enrolled)) | (Role::Agent | Role::Bare, Ok(Outcome::Updated)) => actions::last(&mut tx).await,
        _ => {}
    }
    if let Task::Remove(listed) = task {
        tx.report.keeps_machine = listed.destroy.is_none() && listed.half_made.is_none();
    }
    let report = tx.close(result).await;
    if is_enrolment && role == Role::Minion { apply(cx, plan, report).await } else { report }
}
