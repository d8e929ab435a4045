//! One task for many machines. Each runs on its own, and waits only for those that it requires.

mod schedule;

use std::sync::Arc;

use tokio::task::JoinSet;

use self::schedule::{Next, Schedule};
use crate::config::{Plan, Role};
use crate::error::{Code, Error};
use crate::lifecycle::{self, Context, Errand, Goal, Report};
use crate::model::Stage;

#[derive(Debug, Clone)]
pub enum Task {
    Enrol(Goal),
    Remove,
    Recover,
    Visit(Errand),
}

pub struct Rollout {
    pub plans: Vec<Plan>,
    /// Each pair is a machine and one that it requires, by their places in `plans`.
    pub requirements: Vec<(usize, usize)>,
    pub at_once: usize,
    /// No machine is started once this many have failed.
    pub max_failures: Option<usize>,
}

impl Rollout {
    pub fn of(plans: Vec<Plan>, at_once: usize) -> Self {
        Self { plans, requirements: Vec::new(), at_once, max_failures: None }
    }
}

/// Gives each report to `finished` as its machine ends.
pub async fn run(context: &Arc<Context>, task: Task, rollout: Rollout, mut finished: impl FnMut(Report)) {
    let plans = Arc::new(rollout.plans);
    // The bridge takes a second to start, which the first SSH logins can share. A new master must come first.
    if !plans.is_empty() && plans.iter().all(|plan| plan.role == Role::Minion) {
        let starting = context.clone();
        tokio::spawn(async move { starting.master().await.is_ok() });
    }

    let mut schedule = Schedule::new(plans.len(), &rollout.requirements, rollout.max_failures);
    let mut machines = JoinSet::new();
    loop {
        while machines.len() < rollout.at_once
            && let Some((index, next)) = schedule.next()
        {
            let skipped = match next {
                _ if context.cancel.is_cancelled() => {
                    Error::new(Code::Interrupted, "interrupted before it was started")
                }
                Next::Blocked(by) if matches!(task, Task::Remove) => {
                    Error::new(Code::Skipped, format!("{} requires it, and was not removed", plans[by].id))
                }
                Next::Blocked(by) => Error::new(Code::Skipped, format!("it requires {}, which failed", plans[by].id)),
                Next::Stopped => Error::new(Code::Skipped, "it was not started, since --max-failures was reached"),
                Next::Start => {
                    let (context, plans, task) = (context.clone(), plans.clone(), task.clone());
                    machines.spawn(async move { (index, carry_out(&context, &plans[index], task).await) });
                    continue;
                }
            };
            schedule.skipped(index);
            let error = skipped.hint("the same command takes up what is left").during(Stage::Acquire);
            finished(Report { error: Some(error), ..Report::new(&plans[index].id) });
        }
        let Some(ended) = machines.join_next().await else { break };
        let (index, report) = ended.expect("a machine's run does not panic");
        schedule.ended(index, report.error.is_none());
        finished(report);
    }

    context.mention_pending_rotation().await;
}

async fn carry_out(context: &Context, plan: &Plan, task: Task) -> Report {
    match task {
        Task::Enrol(goal) => lifecycle::enrol(context, plan, goal).await,
        Task::Remove => lifecycle::remove(context, plan).await,
        Task::Recover => lifecycle::recover(context, plan).await,
        Task::Visit(errand) => lifecycle::visit(context, plan, errand).await,
    }
}
