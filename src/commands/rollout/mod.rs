//! Work on many machines. Each runs on its own, and waits only for those that it requires.

mod job;
mod schedule;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::JoinSet;

pub use self::job::{Job, check_distinct, requirements};
use self::schedule::{Next, Schedule};
use crate::config::Role;
use crate::error::{Code, Error};
use crate::lifecycle::{self, Context, Report, Task};
use crate::model::Stage;

pub struct Rollout {
    pub jobs: Vec<Job>,
    /// Each pair is a job and one that it waits for, by their places in `jobs`.
    pub requirements: Vec<(usize, usize)>,
}

impl From<Vec<Job>> for Rollout {
    fn from(jobs: Vec<Job>) -> Self {
        Self { jobs, requirements: Vec::new() }
    }
}

#[derive(Clone, Copy)]
pub struct Pace {
    pub at_once: usize,
    /// No machine is started once this many have failed.
    pub max_failures: Option<usize>,
}

/// Gives each report to `finished` as its machine ends.
pub async fn run(context: &Arc<Context>, rollout: Rollout, pace: Pace, mut finished: impl FnMut(Report)) {
    let jobs = Arc::new(rollout.jobs);
    // The bridge takes a second to start, which the first SSH logins can share. A new master must come first.
    if !jobs.is_empty() && jobs.iter().filter_map(Job::plan).all(|plan| plan.role == Role::Minion) {
        let starting = context.clone();
        tokio::spawn(async move { starting.master().await.is_ok() });
    }

    let mut schedule = Schedule::new(jobs.len(), &rollout.requirements, pace.max_failures);
    let (mut machines, mut places) = (JoinSet::new(), HashMap::new());
    loop {
        while machines.len() < pace.at_once
            && let Some((index, next)) = schedule.next()
        {
            let skipped = match next {
                _ if context.cancel.is_cancelled() => {
                    Error::new(Code::Interrupted, "interrupted before it was started")
                }
                Next::Blocked(by) if matches!(jobs[index].work, Ok((_, Task::Remove(_)))) => {
                    Error::new(Code::Skipped, format!("{} requires it, and was not removed", jobs[by].id))
                }
                Next::Blocked(by) => Error::new(Code::Skipped, format!("it requires {}, which failed", jobs[by].id)),
                Next::Stopped => Error::new(Code::Skipped, "it was not started, since --max-failures was reached"),
                Next::Start => {
                    let (context, jobs) = (context.clone(), jobs.clone());
                    places.insert(machines.spawn(async move { carry_out(&context, &jobs[index]).await }).id(), index);
                    continue;
                }
            };
            schedule.skipped(index);
            finished(failure(&jobs[index], skipped.hint("the same command takes up what is left")));
        }
        let (index, report) = match machines.join_next_with_id().await {
            Some(Ok((task, report))) => (places[&task], report),
            Some(Err(panic)) => (places[&panic.id()], failure(&jobs[places[&panic.id()]], Error::panicked())),
            None => break,
        };
        schedule.ended(index, report.error.is_none());
        finished(report);
    }

    context.mention_pending_rotation().await;
}

async fn carry_out(context: &Context, job: &Job) -> Report {
    match &job.work {
        Ok((plan, task)) => lifecycle::run(context, plan, task).await,
        Err(error) => failure(job, error.clone()),
    }
}

fn failure(job: &Job, error: Error) -> Report {
    Report::new(&job.id).failed(error.during(Stage::Acquire))
}
