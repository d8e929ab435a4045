//! Plans `-p`, `-m`, `master install`, `rekey` and `upgrade`.

use super::rollout::{Job, Rollout, check_distinct, requirements};
use crate::config::{Entry, Remarks, Role};
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Context, Goal, Task};
use crate::model::MinionId;

/// `role` takes the place of each profile's own.
pub async fn enrolment(context: &Context, entries: &[Entry], role: Option<Role>) -> Result<Rollout> {
    let (mut jobs, mut remarks) = (Vec::new(), Remarks::beside(context.settings.library.mistakes()));
    for entry in entries {
        let resolved = context.settings.resolve(entry, &context.overrides)?;
        remarks.add(&resolved.remarks);
        let mut plan = context.plan(resolved).await?;
        plan.role = role.unwrap_or(plan.role);
        jobs.push(Job::of(plan, Task::Enrol(Goal::Enrol)));
    }
    check_distinct(&jobs, context)?;
    remarks.tell(&context.events);
    // One machine's run does this first of all, and reports it under its id.
    for plan in jobs.iter().filter_map(Job::plan).filter(|_| jobs.len() > 1) {
        let checked = context.check_secrets(plan).await.err().filter(|error| error.code == Code::Secret);
        checked.map_or(Ok(()), |error| Err(error.about(&plan.id)))?;
    }
    Ok(Rollout { requirements: requirements(entries, &jobs), jobs })
}

/// For minions that are on record.
pub async fn change(context: &Context, ids: &[MinionId], goal: Goal) -> Result<Rollout> {
    let mut jobs = Vec::new();
    for id in ids {
        let work = async {
            let record = context.store.record(id)?.filter(|record| record.minion.is_some()).ok_or_else(|| {
                Error::new(Code::Usage, format!("there is no record of a minion {id}"))
                    .hint(format!("`provision -p saltify {id}` enrols or adopts it"))
            })?;
            Ok((context.plan_for(&record).await?, Task::Enrol(goal)))
        };
        jobs.push(Job::unless_mistaken(id, work.await)?);
    }
    Ok(jobs.into())
}
