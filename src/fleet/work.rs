//! One task for many machines. Each runs on its own, and none holds up another.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::config::Plan;
use crate::enrol::{self, Context, Errand, Goal, Report};
use crate::event::Event;

#[derive(Debug, Clone)]
pub enum Task {
    Enrol(Goal),
    Remove,
    Recover,
    Visit(Errand),
}

/// Gives each report to `finished` as its machine ends.
pub async fn run(
    context: &Arc<Context>,
    task: Task,
    plans: Vec<Plan>,
    at_once: usize,
    mut finished: impl FnMut(Report),
) {
    // The bridge takes a second to start, which the first SSH logins can share.
    if plans.iter().any(|plan| !plan.make_master) {
        let starting = context.clone();
        tokio::spawn(async move { starting.master().await.is_ok() });
    }

    let slots = Arc::new(Semaphore::new(at_once));
    let mut machines = JoinSet::new();
    for plan in plans {
        let (context, slots, task) = (context.clone(), slots.clone(), task.clone());
        machines.spawn(async move {
            let _slot = slots.acquire().await;
            match task {
                Task::Enrol(goal) => enrol::enrol(&context, &plan, goal).await,
                Task::Remove => enrol::remove(&context, &plan).await,
                Task::Recover => enrol::recover(&context, &plan).await,
                Task::Visit(errand) => enrol::visit(&context, &plan, errand).await,
            }
        });
    }
    while let Some(report) = machines.join_next().await {
        finished(report.expect("a machine's run does not panic"));
    }

    if let Some(Ok(master)) = context.master.get()
        && master.rotation_pending().await
    {
        let wait = master.facts.rotation_interval;
        context.events.once(Event::Note, format!("the master rotates its session key within {wait} s; until then a revoked minion that is still connected can run jobs"));
    }
}
