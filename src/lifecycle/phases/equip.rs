//! The phases of work that needs no master, and leaves any minion as it is.

use super::acquire::acquire;
use super::connect::{connect, keep_recorded_minion, probe};
use super::delivery::deliver;
use crate::error::Result;
use crate::lifecycle::policy::Goal;
use crate::lifecycle::policy::agent::NewAgent;
use crate::lifecycle::tx::{Flow, Tx};
use crate::machine::{Facts, Machine};
use crate::model::{Stage, Version};

pub async fn look(tx: &mut Tx<'_>) -> Flow<(Machine, Facts)> {
    let found = acquire(tx, Goal::Enrol).await?;
    let machine = connect(tx, &found, Goal::Enrol).await?;
    keep_recorded_minion(tx)?;
    let facts = probe(tx, &machine).await?;
    Ok((machine, facts))
}

/// Returns the version that the agent reports.
pub async fn deliver_and_try(
    tx: &mut Tx<'_>,
    machine: &Machine,
    facts: &Facts,
    new: Option<&NewAgent>,
    first: bool,
) -> Result<Option<Version>> {
    tx.enter(Stage::Push).await?;
    deliver(tx, machine, facts, new, first).await?;
    tx.enter(Stage::Preflight).await?;
    machine.preflight(&[], &tx.events).await
}
