//! Makes a minion, or changes one: `-p`, `rekey`, `upgrade`, and each minion's part in `master sign`.

use crate::error::Result;
use crate::lifecycle::phases::acquire::acquire;
use crate::lifecycle::phases::connect::{connect, probe};
use crate::lifecycle::phases::install::{configure, preflight, push, start};
use crate::lifecycle::phases::preseed::preseed;
use crate::lifecycle::phases::prove::{check_health, prove, prove_device};
use crate::lifecycle::phases::survey::{announce, survey};
use crate::lifecycle::phases::{actions, over_salt};
use crate::lifecycle::policy::Goal;
use crate::lifecycle::policy::decide::{Work, decide};
use crate::lifecycle::tx::{Flow, Tx};
use crate::machine::{Facts, Machine};
use crate::model::{Outcome, Stage};

pub async fn enrol(tx: &mut Tx<'_>, goal: Goal) -> Flow<Outcome> {
    let (machine, facts) = &reach(tx, goal).await?;
    let seen = survey(tx, machine, facts, goal).await?;
    let master = &seen.master.facts;
    let work = &decide(tx.plan, goal, &tx.cx.options, seen)?;
    announce(tx, work, goal, master).await?;
    if work.changes.is_empty() {
        prove_device(tx, None).await?;
        // Over Salt, the machine has followed the master by itself.
        let was = tx.known.record.as_ref().and_then(|record| Some(record.minion.as_ref()?.trust));
        let has_followed = goal == Goal::Trust && was != Some(master.trust());
        if has_followed {
            check_health(tx, machine).await?;
        }
        return Ok(tx.has_proved(if has_followed { Outcome::Updated } else { Outcome::Unchanged }));
    }

    carry_out(tx, machine, facts, work).await?;
    if work.outcome == Outcome::Enrolled {
        actions::after(tx, machine).await?;
    }
    check_health(tx, machine).await?;
    tx.enter(Stage::Commit).await?;
    Ok(tx.has_proved(work.outcome))
}

/// Over Salt, or else by SSH.
pub(super) async fn reach(tx: &mut Tx<'_>, goal: Goal) -> Flow<(Machine, Facts)> {
    if let Some(reached) = Box::pin(over_salt::reach(tx, goal)).await? {
        return Ok(reached);
    }
    let found = acquire(tx, goal).await?;
    let machine = connect(tx, &found, goal).await?;
    let facts = probe(tx, &machine).await?;
    Ok((machine, facts))
}

/// Ends when the changed minion has answered.
pub(super) async fn carry_out(tx: &mut Tx<'_>, machine: &Machine, facts: &Facts, work: &Work) -> Result<()> {
    let new_key = push(tx, machine, facts, work).await?;
    preflight(tx, machine, work).await?;
    if machine.is_over_salt() {
        return Box::pin(over_salt::restart(tx, machine, facts, work)).await;
    }
    let key = configure(tx, machine, facts, work, new_key.await).await?;
    // The key is accepted late, when the agent is known to run and to reach the master.
    preseed(tx, work, &key).await?;
    let watch = start(tx, machine, facts).await?;
    prove(tx, machine, work, watch).await
}
