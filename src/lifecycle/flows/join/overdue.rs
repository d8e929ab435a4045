//! Joins whose machine has given up, or gone silent.

use crate::config::Plan;
use crate::error::Result;
use crate::lifecycle::context::Context;
use crate::lifecycle::policy::unsettled::Intent;
use crate::lifecycle::settle;
use crate::lifecycle::tx::Tx;
use crate::model::Outcome;
use crate::state::Journal;

/// Gives a join until `deadline`, if it has less.
pub async fn extend(cx: &Context, plan: &Plan, deadline: u64) -> Result<()> {
    let mut tx = Tx::new(cx, plan, "join");
    tx.try_open(Intent::Resume).await?;
    let Some(left) = tx.known.journal.take().filter(|left| left.deadline.is_some()) else { return Ok(()) };
    tx.run().journal = Journal { deadline: left.deadline.max(Some(deadline)), ..left };
    tx.will([])
}

/// Revokes a join that `is_due`. `false` if it has ended meanwhile.
pub async fn reap(cx: &Context, plan: &Plan, is_due: impl Fn(&Journal) -> bool) -> Result<bool> {
    let mut tx = Tx::new(cx, plan, "join");
    tx.try_open(Intent::Resume).await?;
    let Some(left) = tx.known.journal.take().filter(is_due) else { return Ok(false) };
    tx.run().journal = left;
    withdraw(&mut tx).await.map(|()| true)
}

pub(super) async fn withdraw(tx: &mut Tx<'_>) -> Result<()> {
    settle::replay(tx.run()).await?.into_result()?;
    tx.add_to_history(tx.deed(Outcome::Failed, &["undo the join, which was not proved".into()]));
    Ok(())
}
