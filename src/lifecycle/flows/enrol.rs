//! Makes a minion, or changes one: `-p`, `rekey`, `upgrade`, and each minion's part in `master sign`.

use crate::lifecycle::phases::acquire::acquire;
use crate::lifecycle::phases::connect::{connect, probe};
use crate::lifecycle::phases::install::{configure, preflight, push, start};
use crate::lifecycle::phases::preseed::preseed;
use crate::lifecycle::phases::prove::{check_health, prove, prove_device};
use crate::lifecycle::phases::survey::{announce, survey};
use crate::lifecycle::phases::{actions, over_salt};
use crate::lifecycle::policy::Goal;
use crate::lifecycle::policy::decide::decide;
use crate::lifecycle::tx::{Flow, Tx};
use crate::model::{Outcome, Stage};

pub async fn enrol(tx: &mut Tx<'_>, goal: Goal) -> Flow<Outcome> {
    let (machine, facts) = &match Box::pin(over_salt::reach(tx, goal)).await? {
        Some(reached) => reached,
        None => {
            let found = acquire(tx, goal).await?;
            let machine = connect(tx, &found, goal).await?;
            let facts = probe(tx, &machine).await?;
            (machine, facts)
        }
    };
    let seen = survey(tx, machine, facts, goal).await?;
    let work = &decide(tx.plan, goal, &tx.cx.options, seen)?;
    announce(tx, work, goal).await?;
    if work.changes.is_empty() {
        prove_device(tx, None).await?;
        return Ok(tx.has_proved(Outcome::Unchanged));
    }

    let new_key = push(tx, machine, facts, work).await?;
    preflight(tx, machine, work).await?;
    if machine.is_over_salt() {
        Box::pin(over_salt::restart(tx, machine, facts, work)).await?;
    } else {
        let key = configure(tx, machine, facts, work, new_key).await?;
        // The key is accepted late, when the agent is known to run and to reach the master.
        preseed(tx, work, &key).await?;
        let watch = start(tx, machine, facts).await?;
        prove(tx, machine, work, watch).await?;
    }
    if work.outcome == Outcome::Enrolled {
        actions::after(tx, machine).await?;
    }
    check_health(tx, machine).await?;
    tx.enter(Stage::Commit).await?;
    Ok(tx.has_proved(work.outcome))
}
