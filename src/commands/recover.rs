//! Plans `recover`, and tidies the state folder.

use super::rollout::{Job, Rollout};
use crate::error::Result;
use crate::lifecycle::{Context, Task, member};
use crate::model::MinionId;
use crate::state::{Record, Scan};

/// For those of `ids` that have an unfinished run; with none named, for all. No id stands in the way of another.
pub async fn recovery(context: &Context, ids: &[MinionId]) -> Result<Rollout> {
    let Scan { whole, damaged } = context.store.journals()?;
    let (is_meant, mut jobs) = (|id: &MinionId| ids.is_empty() || ids.contains(id), Vec::new());
    for record in whole.iter().map(|left| &left.record).filter(|record| is_meant(&record.id)) {
        let work = context.plan_to_settle(record, None).await.map(|plan| (plan, Task::Recover));
        jobs.push(Job { id: record.id.clone(), work });
    }
    jobs.extend(damaged.into_iter().filter(|(id, _)| is_meant(id)).map(|(id, error)| Job { id, work: Err(error) }));
    Ok(jobs.into())
}

pub async fn tidy(context: &Context) -> Result<()> {
    forget_revoked(context, |_| true).await?;
    context.store.tidy_locks()
}

/// Forgets the revocations among `may_have_gone` whose provider is certain that the machine has.
pub(super) async fn forget_revoked(context: &Context, may_have_gone: impl Fn(&Record) -> bool) -> Result<()> {
    let revoked = context.store.all_revoked()?.passing_over(&context.events);
    // One that we created may have left a DNS record or a key, which only `-d --instance` removes.
    for record in revoked.iter().filter(|record| !record.created && may_have_gone(record) && !context.options.dry_run) {
        let forgotten = async {
            let plan = context.plan_to_settle(record, None).await?;
            let provider = context.provider_of(&plan, record, &context.events).await?;
            let has_gone = match &record.instance {
                Some(instance) => provider.has_gone(instance).await?,
                None => provider.find(record.id.as_str()).await?.is_none(),
            };
            if has_gone { member::forget_revoked(context, &plan, record).await } else { Ok(()) }
        };
        if let Some(Err(error)) = context.cancel.run_until_cancelled(forgotten).await {
            context.events.debug(format!("{} stays revoked: {error}", record.id));
        }
    }
    Ok(())
}
