//! One machine's life: enrolment as a row of stages, its undo, and its removal.

mod acquire;
mod actions;
mod agent;
mod by_token;
mod connect;
mod context;
mod decide;
mod fault;
mod goal;
mod install;
mod install_master;
mod keys;
mod looked_up;
mod pillar;
mod planning;
mod prove;
mod remove;
mod report;
mod run;
mod settle;
mod standing;
mod target;
mod turns;
mod visit;
mod without_minion;

pub use self::by_token::{Progress, Request, Voucher, advance, overdue_join, reap};
pub use self::context::{Context, Options};
pub use self::goal::Goal;
pub use self::pillar::asker;
pub use self::remove::{describe_removal, remove};
pub use self::report::Report;
use self::run::Run;
pub use self::settle::recover;
pub use self::target::recorded_login;
pub use self::turns::Turns;
pub use self::visit::{Errand, visit};
use crate::config::{Plan, Role};
use crate::error::Result;
use crate::model::{Outcome, Stage};

/// Ends with a minion that has answered through the master, or with everything as it was.
pub async fn enrol(context: &Context, plan: &Plan, goal: Goal) -> Report {
    let mut run = Run::new(context, plan);
    let role = if goal == Goal::Enrol { plan.role } else { Role::Minion };
    let work = async {
        match role {
            Role::Master => install_master::stages(&mut run).await,
            Role::Agent | Role::Bare => without_minion::stages(&mut run).await,
            Role::Minion => stages(&mut run, goal).await,
        }
    };
    let result = match context.interruptible(plan, work).await {
        Ok(Outcome::Planned) => Ok(Outcome::Planned),
        Ok(outcome) => run.commit(outcome).await,
        Err(error) => Err(run.undo(error).await),
    };
    if context.options.dry_run && result.is_ok() && (role, goal) == (Role::Minion, Goal::Enrol) {
        run.summarise_pillar().await;
    }
    if matches!((role, &result), (_, Ok(Outcome::Enrolled)) | (Role::Agent | Role::Bare, Ok(Outcome::Updated))) {
        run.act_last().await;
    }
    run.finish(result).await
}

async fn stages(run: &mut Run<'_>, goal: Goal) -> Result<Outcome> {
    run.plan.check_id_pattern()?;
    run.claim_id().await?;
    run.check_not_joining()?;
    run.settle_earlier_run().await?;
    let Some(target) = run.acquire(goal).await? else { return Ok(Outcome::Planned) };
    run.connect(&target).await?;
    let facts = run.probe().await?;

    // Every refusal comes before the first change.
    let Some(work) = run.decide(&facts, goal).await? else {
        return run.prove_device().await.map(|()| Outcome::Unchanged);
    };
    if run.context.options.dry_run {
        return Ok(Outcome::Planned);
    }

    let key = run.push_and_mint(&facts, &work).await?;
    run.preflight(&work).await?;
    let key = run.configure(&facts, &work, key).await?;
    // The key is accepted late, when the agent is known to run and to reach the master.
    run.preseed(&work, key).await?;
    let watch = run.start(&facts).await?;
    run.prove(&work, watch).await?;
    if work.outcome == Outcome::Enrolled {
        run.act_after().await?;
    }
    run.enter(Stage::Commit).await?;
    Ok(work.outcome)
}
