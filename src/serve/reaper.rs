//! Revokes the joins that never prove themselves.

use super::desk::Desk;
use super::log::Entry;
use crate::error::Result;
use crate::lifecycle::{Context, join};
use crate::model::seconds_since_1970;
use crate::state::Journal;

/// Lets a machine that is still asking hear why it failed.
const GRACE_SECONDS: u64 = 8;
const SECONDS_AFTER_RESTART: u64 = 90;

fn joins(context: &Context) -> Result<Vec<Journal>> {
    let mut all = context.store.journals()?.passing_over(&context.events);
    all.retain(|left| left.deadline.is_some());
    Ok(all)
}

/// The time for which we were away is not the machines' fault.
pub async fn extend_deadlines(context: &Context) -> Result<()> {
    for Journal { record, .. } in joins(context)? {
        let plan = context.plan_to_settle(&record, None).await;
        let extended = async { join::extend(context, &plan?, seconds_since_1970() + SECONDS_AFTER_RESTART).await };
        extended.await.unwrap_or_else(|error| context.events.about(&record.id).warn(error.message));
    }
    Ok(())
}

pub async fn reap(desk: &Desk) -> Result<()> {
    let joins = joins(&desk.current.base)?;
    desk.metrics.joins.set(joins.len() as i64);
    // A crowd shares one token, whose file grows with it.
    let mut revoked = std::collections::BTreeSet::from_iter(joins.iter().filter_map(|left| left.record.token.clone()));
    revoked.retain(|token| desk.ledger.get(token).is_ok_and(|terms| terms.revoked));
    let is_due = |left: &Journal| {
        left.deadline.is_some()
            && (!left.is_joining(seconds_since_1970() - GRACE_SECONDS)
                || left.record.token.iter().any(|token| revoked.contains(token)))
    };
    let mut outcome = Ok(());
    for Journal { record, .. } in joins.into_iter().filter(is_due) {
        let reaped = async {
            let (context, _) = desk.current.context()?;
            if !join::reap(&context, &context.plan_to_settle(&record, None).await?, is_due).await? {
                return Ok(());
            }
            desk.audit.announce(&Entry {
                decision: if record.kept_its_key() { "abandoned" } else { "revoked" },
                token: record.token.clone(),
                id: Some(record.id.clone()),
                fingerprint: record.minion.as_ref().map(|minion| minion.public_key.fingerprint()),
                message: Some("it did not prove itself".into()),
                ..Entry::default()
            })
        };
        outcome = outcome.and(reaped.await.map_err(|error| error.about(&record.id)));
    }
    outcome.inspect_err(|_| desk.current.distrust())
}
