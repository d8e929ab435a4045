//! Plans `-p`, `-m`, `master install`, `rekey`, `upgrade`, `rollback`, `move` and `power`.

use super::rollout::{Job, Rollout, check_distinct, requirements};
use super::targets::{Chosen, entry_for};
use crate::config::{AgentChoice, Entry, Remarks, Role};
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Context, Goal, Task};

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

/// For minions that are on record. One that is not is the admin's mistake, unless a pattern has chosen it.
pub async fn change(context: &Context, chosen: &Chosen, task: Task) -> Result<Rollout> {
    let (mut jobs, mut without_former) = (Vec::new(), 0);
    for (id, entry) in &chosen.by_id(context)? {
        let record = context
            .store
            .record(id)
            .transpose()
            .filter(|it| it.as_ref().map_or(true, |it| it.minion.is_some() || matches!(task, Task::Power(_))));
        let Some(record) = record else {
            let error = Error::new(Code::Usage, format!("there is no record of a minion {id}"))
                .hint(format!("`provision adopt {id}` puts it on record, and `provision -p saltify {id}` enrols it"));
            jobs.push(if chosen.by_pattern { Job { id: id.clone(), work: Err(error) } } else { Err(error)? });
            continue;
        };
        let former = record.as_ref().ok().and_then(|record| Some(record.agent_change.as_ref()?.from.clone()));
        if context.options.rollback && record.is_ok() && former.is_none() {
            if !chosen.by_pattern {
                return Err(Error::new(Code::Usage, format!("no earlier version of Salt is on record for {id}"))
                    .hint(format!("`provision upgrade {id} --agent VERSION` goes to any version")));
            }
            without_former += 1;
            continue;
        }
        let work = async {
            let record = record?;
            let resolved = context.resolve_record(&record, entry_for(&record, entry), &context.overrides).await?;
            let mut plan = context.plan(resolved).await?;
            if let Some(version) = former.filter(|_| context.options.rollback) {
                plan.agent.choice = AgentChoice::Version(version);
            }
            Ok((plan, task.clone()))
        };
        jobs.push(Job::unless_mistaken(id, work.await)?);
    }
    if without_former > 0 {
        context
            .events
            .note(format!("{without_former} of them have no earlier version on record, and stay as they are"));
    }
    Ok(jobs.into())
}
