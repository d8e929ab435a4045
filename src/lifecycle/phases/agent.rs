//! Chooses an agent from what is at hand.

use crate::config::AgentChoice;
use crate::error::Result;
use crate::event::Events;
use crate::lifecycle::context::Context;
use crate::lifecycle::policy::Goal;
use crate::lifecycle::policy::agent::{self as policy, NewAgent, Shelf};
use crate::lifecycle::policy::standing::Standing;
use crate::lifecycle::tx::Tx;
use crate::machine::{Damage, Facts, Machine};
use crate::model::{Install, Version};

pub async fn for_minion(tx: &Tx<'_>, facts: &Facts, goal: Goal, enrolled: bool) -> Result<Option<NewAgent>> {
    if !policy::is_open_for_minion(tx.plan, goal, facts, enrolled)? {
        return Ok(None);
    }
    let install = policy::install_for_minion(tx.plan, goal, facts, enrolled, tx.cx.overrides.sets("agent.install"));
    let agent = missing_as(tx, facts, Some(&tx.cx.master().await?.facts.version), install).await?;
    let is_asked_now =
        tx.cx.options.rollback || ["agent.version", "agent.file"].iter().any(|key| tx.cx.overrides.sets(key));
    let recorded = tx.known.record.as_ref().filter(|_| enrolled && !is_asked_now);
    if let Some(why) =
        agent.as_ref().zip(recorded).and_then(|(agent, record)| policy::reverts_upgrade(tx.plan, agent, facts, record))
    {
        tx.events.warn(why);
        return Ok(None);
    }
    agent.iter().try_for_each(|_| policy::check_minion_can_swap(tx.plan, facts)).map(|()| agent)
}

/// For a machine that gets no minion.
pub async fn missing(tx: &Tx<'_>, facts: &Facts, default: Option<&Version>) -> Result<Option<NewAgent>> {
    if tx.plan.agent.install == Some(Install::Package) {
        tx.events.warn("it gets a onedir, since agent.install is for minions");
    }
    missing_as(tx, facts, default, Install::Onedir).await
}

async fn missing_as(
    tx: &Tx<'_>,
    facts: &Facts,
    default: Option<&Version>,
    install: Install,
) -> Result<Option<NewAgent>> {
    let (settings, agents) = (&tx.plan.agent, &tx.cx.agents);
    let shelf = match &settings.choice {
        AgentChoice::File(path) => {
            Shelf::Given(Box::new(agents.local(path, &settings.sha256, true, &tx.events).await?))
        }
        _ => Shelf::Cache(agents.list(&tx.events)?),
    };
    policy::missing(settings, facts, default, shelf, install)
}

/// The agent that a minion is to get, if any, and the damage for which it gets that.
pub async fn or_repair(
    tx: &Tx<'_>,
    machine: &Machine,
    facts: &Facts,
    goal: Goal,
    standing: &Standing,
) -> Result<(Option<NewAgent>, Option<Damage>)> {
    let agent = or_again(tx, facts, for_minion(tx, facts, goal, standing.own_key.is_some()).await?)?;
    if agent.is_some() {
        return policy::check_minion_can_swap(tx.plan, facts).map(|()| (agent, None));
    } else if !policy::is_suspect(goal, facts, standing) {
        return Ok((None, None));
    }
    let damage = find_damage(tx.cx, machine, facts, &tx.events).await?;
    Ok((damage.as_ref().map(|_| same_again(tx, facts)).transpose()?, damage))
}

/// By the manifest of the agent that it was sent, if that is still in the cache.
pub async fn find_damage(cx: &Context, machine: &Machine, facts: &Facts, events: &Events) -> Result<Option<Damage>> {
    let mut manifest = Vec::new();
    if let Some(source) = policy::source_of(facts, cx.agents.list(events)?) {
        let unchecked = |error| events.warn(format!("its agent's files are not checked: {error}"));
        manifest = cx.agents.manifest(&source, events).await.map_err(unchecked).unwrap_or_default();
    }
    machine.find_damage(&manifest).await
}

/// With `--reinstall`, a machine that needs no other agent gets its own again.
pub fn or_again(tx: &Tx<'_>, facts: &Facts, agent: Option<NewAgent>) -> Result<Option<NewAgent>> {
    if agent.is_none() && tx.cx.options.reinstall { same_again(tx, facts).map(Some) } else { Ok(agent) }
}

fn same_again(tx: &Tx<'_>, facts: &Facts) -> Result<NewAgent> {
    let recorded = tx.known.record.as_ref().and_then(|record| record.minion.as_ref()?.agent_version.as_ref());
    policy::same_again(&tx.plan.agent, facts, tx.cx.agents.list(&tx.events)?, recorded)
}
