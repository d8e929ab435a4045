//! Gets the chosen agent to the machine.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use tokio::time::Instant;

use super::actions;
use crate::agent::{Agent, Encoding, Packing, Payload, release_url};
use crate::config::Transfer;
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::lifecycle::policy::agent::{NewAgent, source_of};
use crate::lifecycle::tx::Tx;
use crate::machine::{Facts, Machine};
use crate::state::Step;

const SLOW_UPLOAD: Duration = Duration::from_secs(20);

/// An agent, and the file to send.
type Upload = (Agent, PathBuf, Payload);

enum Delivery {
    Push(Upload),
    Pull(Agent, Url),
}

async fn verified(tx: &Tx<'_>, agent: &NewAgent, facts: &Facts) -> Result<Agent> {
    let agent = match agent {
        NewAgent::Cached(agent) => *agent.clone(),
        NewAgent::Release(version) => tx.cx.agents.release(&tx.plan.agent, version, facts.arch()?, &tx.events).await?,
        NewAgent::Packages(_) => {
            return Err(Error::new(Code::Settings, "a machine that joins can't be given packages")
                .hint("install them in its image, or remove agent.install"));
        }
    };
    facts.check_room_for_agent(agent.installed_bytes).map(|()| agent)
}

pub async fn whole(tx: &Tx<'_>, agent: Option<&NewAgent>, facts: &Facts) -> Result<Option<Upload>> {
    let Some(agent) = agent else { return Ok(None) };
    packed(tx, &verified(tx, agent, facts).await?, &Packing::whole(facts.encoding())).await.map(Some)
}

async fn packed(tx: &Tx<'_>, agent: &Agent, packing: &Packing) -> Result<Upload> {
    let (file, payload) = tx.cx.agents.payload(agent, packing, &tx.events).await?;
    Ok((agent.clone(), file, payload))
}

/// A delta, if the machine has another agent that the cache has too. It is tight if the admin asked that of the whole.
async fn smallest(tx: &Tx<'_>, agent: &Agent, facts: &Facts) -> Result<Upload> {
    let whole = Packing::whole(facts.encoding());
    if let Some(base) = source_of(facts, tx.cx.agents.list(&tx.events)?).filter(|base| base.sha256 != agent.sha256) {
        let copy = agent.payload(&whole);
        let tight = copy.is_some_and(|copy| copy.packing.tight);
        match packed(tx, agent, &Packing { base: Some(base.sha256), tight, ..whole }).await {
            Ok((.., delta)) if copy.is_some_and(|copy| copy.bytes < delta.bytes) => {}
            Ok(delta) => return Ok(delta),
            Err(error) => tx.events.debug(format!("the whole agent is sent: {error}")),
        }
    }
    packed(tx, agent, &whole).await
}

/// Opens the run on the machine, and gets any new agent there. The user's own actions are for the `first` time.
pub async fn deliver(
    tx: &mut Tx<'_>,
    machine: &Machine,
    facts: &Facts,
    agent: Option<&NewAgent>,
    first: bool,
) -> Result<()> {
    let delivery = match (tx.plan.agent.transfer, agent) {
        (_, None | Some(NewAgent::Packages(_))) => None,
        (Transfer::Pull, Some(agent)) => {
            let url = release_url(&tx.plan.agent.mirror, agent.version(), facts.arch()?);
            Some(Delivery::Pull(verified(tx, agent, facts).await?, url))
        }
        (Transfer::Push, Some(agent)) => {
            Some(Delivery::Push(smallest(tx, &verified(tx, agent, facts).await?, facts).await?))
        }
    };
    tx.will([Step::Install])?;
    machine.begin(&tx.run().journal.run, facts).await?;
    if first {
        actions::before(tx, machine).await?;
    }
    match delivery {
        Some(Delivery::Push(upload)) => tx.cx.turns.upload(Box::pin(push(tx, machine, upload))).await,
        Some(Delivery::Pull(agent, url)) => machine.pull(&agent, &url).await,
        None => Ok(()),
    }
}

async fn push(tx: &Tx<'_>, machine: &Machine, (agent, file, payload): Upload) -> Result<()> {
    let began = Instant::now();
    if !machine.push(&agent, &file, &payload, &tx.events).await? {
        tx.events.note("its agent's files are not as they were sent, so the new agent is sent whole");
        let (_, file, payload) = packed(tx, &agent, &Packing::whole(payload.packing.encoding)).await?;
        machine.push(&agent, &file, &payload, &tx.events).await?;
    } else if began.elapsed() > SLOW_UPLOAD && payload.packing == Packing::whole(Encoding::Zstd) {
        let command = format!("provision agent fetch {} --arch {} --tight", agent.version, agent.arch);
        tx.events.once(Event::Note, format!("the upload was slow; `{command}` makes later ones smaller"));
    }
    Ok(())
}
