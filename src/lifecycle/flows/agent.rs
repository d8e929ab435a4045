//! `--agent-only` and `--no-deploy`: the first phases of an enrolment, with no key and no master.

use crate::config::{AgentChoice, Role};
use crate::error::Result;
use crate::lifecycle::phases::agent;
use crate::lifecycle::phases::equip::{deliver_and_try, look};
use crate::lifecycle::policy::agent::NewAgent;
use crate::lifecycle::tx::{Flow, Tx};
use crate::machine::Facts;
use crate::model::{Outcome, Stage};

pub async fn install(tx: &mut Tx<'_>) -> Flow<Outcome> {
    let (machine, facts) = &look(tx).await?;
    let is_new_machine = !tx.report.changes.is_empty();
    if let Some(agent) = &wanted(tx, facts).await? {
        agent.check_fits(facts, tx.plan.agent.transfer)?;
        tx.propose([format!("{}, with no minion", agent.change(facts))])?;
        tx.report.agent_version = deliver_and_try(tx, machine, facts, Some(agent), true).await?;
        tx.enter(Stage::Configure).await?;
        machine.install_agent().await?;
    } else if !is_new_machine {
        return Ok(tx.has_proved(Outcome::Unchanged));
    }
    tx.enter(Stage::Commit).await?;
    Ok(tx.has_proved(Outcome::Updated))
}

async fn wanted(tx: &Tx<'_>, facts: &Facts) -> Result<Option<NewAgent>> {
    let by_default = tx.plan.agent.choice == AgentChoice::MastersVersion;
    if tx.plan.role == Role::Bare {
        return Ok(None);
    } else if facts.packaged || facts.service.defined || facts.master.service.defined {
        tx.events.note("its Salt is in use or comes from a package, so it stays as it is");
        return Ok(None);
    } else if by_default && facts.installed.as_ref().is_some_and(|salt| salt.is_onedir) {
        return agent::or_again(tx, facts, None);
    }
    // salt-ssh needs no master.
    let default = tx.cx.master_if_any().await.map(|master| &master.facts.version);
    agent::or_again(tx, facts, agent::missing(tx, facts, default).await?)
}
