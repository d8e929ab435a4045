//! Plans `-d`.

use super::rollout::{Job, Rollout, requirements};
use crate::config::{Entry, Plan};
use crate::error::Result;
use crate::lifecycle::{Context, Task, preview_removal};

/// A machine goes before those that it requires.
pub async fn removal(context: &Context, entries: &[Entry]) -> Result<Rollout> {
    let mut jobs = Vec::new();
    for entry in entries {
        let work = async { previewed(context, context.plan_removal(entry).await?).await };
        jobs.push(Job::unless_mistaken(&entry.name, work.await)?);
    }
    let reversed = requirements(entries, &jobs).into_iter().map(|(machine, required)| (required, machine));
    Ok(Rollout { requirements: reversed.collect(), jobs })
}

pub async fn previewed(context: &Context, plan: Plan) -> Result<(Plan, Task)> {
    preview_removal(context, &plan).await.map(|removal| (plan, Task::Remove(removal)))
}

/// A line for each machine, which is the most that will be done to it.
pub fn listing(rollout: &Rollout) -> Vec<String> {
    let line = |job: &Job| match &job.work {
        Ok((_, Task::Remove(removal))) => Some(format!("{}: {}", job.id, removal.steps().join(", and "))),
        _ => None,
    };
    rollout.jobs.iter().filter_map(line).collect()
}
