//! `recover`: settles the run that was killed while it worked on an id.

use crate::lifecycle::policy::unsettled;
use crate::lifecycle::settle::{self, Underway};
use crate::lifecycle::tx::{Flow, Tx};
use crate::model::{Outcome, seconds_since_1970};

pub async fn recover(tx: &mut Tx<'_>) -> Flow<Outcome> {
    let Some(left) = tx.known.journal.clone() else { return Ok(Outcome::Unchanged) };
    if left.is_joining(seconds_since_1970()) {
        tx.events.note("it is joining, and still has time");
        return Ok(Outcome::Unchanged);
    }
    // `sync` has named the machine that it means, and destroys none.
    if tx.plan.member.is_some() && (left.doomed_machine().is_some() || left.has_half_made_machine()) {
        return Ok(Outcome::Unchanged);
    }
    tx.propose(unsettled::recovery(&left))?;
    tx.has_begun();
    tx.report.host = left.record.login.as_ref().map(|login| login.host.clone());
    let mut earlier = Underway::new(tx.cx, tx.plan, &tx.events, left);
    let settled = settle::replay(&mut earlier).await;
    earlier.close().await;
    settled.and_then(settle::Remains::into_result).map_err(|error| error.during(earlier.stage))?;
    Ok(Outcome::Updated)
}
