//! Work on many machines. Each runs on its own, and waits only for those that it requires, and for its wave.

mod job;
mod schedule;
mod waves;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

pub use self::job::{Job, check_distinct, requirements};
use self::schedule::{Next, Schedule};
pub use self::waves::{Batch, Waves};
use self::waves::{Ended, Wave};
use crate::config::Role;
use crate::error::{Code, Error};
use crate::lifecycle::{self, Context, Linger, Report, Task};
use crate::model::Power;
use crate::model::{Outcome, Stage};

/// Long enough for a minion to sign in again after the key rotation that a rekey asks for.
const TIME_TO_ANSWER: Duration = Duration::from_secs(60);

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
    pub waves: Waves,
}

impl Pace {
    pub fn of(at_once: usize) -> Self {
        Self { at_once, max_failures: None, waves: Waves::default() }
    }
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
    let waves = if context.options.dry_run { Waves::default() } else { pace.waves };
    let (mut wave, mut lapse) = (Wave::first(waves, jobs.len(), pace.max_failures.is_some()), None);
    let (mut machines, mut places) = (JoinSet::new(), HashMap::new());
    loop {
        while machines.len() < pace.at_once
            && (wave.has_room() || lapse.is_some())
            && let Some((index, next)) = schedule.next()
        {
            let skip = |why: String| Error::new(Code::Skipped, why).hint("the same command takes up what is left");
            let skipped = match (next, &lapse, wave.stopped_by) {
                _ if context.cancel.is_cancelled() => {
                    Error { code: Code::Interrupted, ..skip("interrupted before it was started".into()) }
                }
                (Next::Blocked(by), ..) if matches!(jobs[index].work, Ok((_, Task::Remove(_)))) => {
                    skip(format!("{} requires it, and was not removed", jobs[by].id))
                }
                (Next::Blocked(by), ..) => skip(format!("it requires {}, which failed", jobs[by].id)),
                (Next::Stopped, ..) => skip("it was not started, since --max-failures was reached".into()),
                (_, Some(error), _) => Error::clone(error),
                (.., Some(by)) => skip(format!(
                    "it was not started, since {} failed in the {}",
                    jobs[by].id,
                    wave.name()
                ))
                .hint(
                    "mend that machine, or leave it out of the target; the same command then goes on where it stopped",
                ),
                (Next::Start, ..) => {
                    let (context, jobs) = (context.clone(), jobs.clone());
                    places.insert(machines.spawn(async move { carry_out(&context, &jobs[index]).await }).id(), index);
                    wave.started();
                    continue;
                }
            };
            schedule.skipped(index);
            finished(failure(&jobs[index], skipped));
        }
        let (index, report) = match machines.join_next_with_id().await {
            Some(Ok((task, report))) => (places[&task], report),
            Some(Err(panic)) => (places[&panic.id()], failure(&jobs[places[&panic.id()]], Error::panicked())),
            None if schedule.is_done() => break,
            None => {
                if !schedule.is_stopped() {
                    lapse = between_waves(context, &jobs, &wave, waves.pause).await.err();
                }
                wave.open_next();
                continue;
            }
        };
        schedule.ended(index, report.error.is_none());
        wave.ended(index, ending(&jobs[index], &report));
        finished(report);
    }

    context.mention_pending_rotation().await;
}

fn ending(job: &Job, report: &Report) -> Ended {
    let has_applied = report.states.as_ref().is_some_and(|states| states.changed > 0);
    match report.outcome {
        // It was never tried, and would stop each later run at the same place.
        _ if job.work.is_err() => Ended::Untouched,
        _ if report.error.is_some() => Ended::Failed,
        Outcome::Unchanged if !has_applied => Ended::Untouched,
        _ => Ended::Changed,
    }
}

/// The error is for each machine that is left, if one of this wave has not lasted out the pause.
async fn between_waves(context: &Context, jobs: &[Job], wave: &Wave, pause: Duration) -> Result<(), Error> {
    let (name, count) = (wave.name(), wave.changed.len());
    if pause.is_zero() {
        context.events.note(format!("the {name} is done, with {count} changed"));
        return Ok(());
    }
    context
        .events
        .note(format!("the {name} is done, with {count} changed; pausing for {}", humantime::format_duration(pause)));
    let minions = wave.changed.iter().filter_map(|index| match &jobs[*index].work {
        Ok((plan, Task::Enrol(_) | Task::Relocate(_) | Task::Power(Power::Start | Power::Reboot)))
            if plan.role == Role::Minion =>
        {
            Some(plan.id.to_string())
        }
        _ => None,
    });
    let minions = Vec::from_iter(minions);
    let lasted = async {
        tokio::time::sleep(pause).await;
        if minions.is_empty() {
            return Ok(());
        }
        let census = context.census(&minions, &Default::default(), TIME_TO_ANSWER, Linger::Briefly).await?;
        minions.iter().find(|id| !census.contains_key(*id)).map_or(Ok(()), |id| {
            Err(Error::new(Code::NoAnswer, format!("it was not started, since {id} of the {name} has fallen silent"))
                .hint(format!("`provision doctor {id}` says why; the same command then goes on where it stopped")))
        })
    };
    context.cancel.run_until_cancelled(lasted).await.unwrap_or(Ok(()))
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
