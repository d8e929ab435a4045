//! What the master and each minion say now, beside what the records say.

use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde::Serialize;

use crate::error::Result;
use crate::lifecycle::Context;
use crate::model::{Keys, MinionId, Trust, Version};
use crate::state::Minion;

const AT_ONCE: usize = 200;

#[derive(Debug, Serialize)]
pub struct Status {
    pub id: MinionId,
    pub provider: Option<String>,
    pub host: Option<String>,
    /// `accepted`, `rejected`, `pending`, `denied` or `none`.
    pub key: &'static str,
    pub fingerprint: Option<String>,
    pub answering: bool,
    pub agent_version: Option<Version>,
    pub trust: Option<Trust>,
    pub drift: Vec<String>,
}

/// `patience` is how long a minion gets to answer.
pub async fn status(context: &Context, ids: Vec<MinionId>, patience: Duration) -> Result<Vec<Status>> {
    stream::iter(ids).map(|id| status_of(context, id, patience)).buffered(AT_ONCE).try_collect().await
}

async fn status_of(context: &Context, id: MinionId, patience: Duration) -> Result<Status> {
    let (master, record) = (context.master().await?, context.store.record(&id)?);
    context.check_master(record.as_ref().and_then(|record| record.master.as_ref()))?;
    let holdings = master.holdings(&id).await?;
    let keys = holdings.merged();
    let answer = if keys.accepted.is_some() { master.ask(&id, &["test.version"], patience).await? } else { None };
    let version: Option<Version> = answer.as_ref().and_then(|version| version.as_str()?.parse().ok());

    let minion = record.as_ref().and_then(|record| record.minion.as_ref());
    let mut drift = minion.map_or(Vec::new(), |minion| drift(minion, &keys, master.facts.trust(), version.as_ref()));
    drift.extend(master.missed.iter().map(ToString::to_string));
    drift.extend(holdings.lacking().filter(|_| keys.accepted.is_some()).map(|name| format!("{name} lacks its key")));
    drift.extend(holdings.disagree().then(|| "the masters have different keys for it".into()));
    if context.store.journal(&id)?.is_some() {
        drift.push("a run is unfinished".into());
    }
    let states = [
        ("rejected", &keys.rejected),
        ("accepted", &keys.accepted),
        ("pending", &keys.pending),
        ("denied", &keys.denied),
    ];
    Ok(Status {
        key: states.iter().find(|(_, key)| key.is_some()).map_or("none", |(state, _)| state),
        fingerprint: keys.accepted.as_ref().map(|key| key.fingerprint()),
        answering: answer.is_some(),
        agent_version: version.or(minion.and_then(|minion| minion.agent_version.clone())),
        trust: minion.map(|minion| minion.trust),
        provider: record.as_ref().map(|record| record.provider.clone()),
        host: record.and_then(|record| Some(record.login?.host)),
        id,
        drift,
    })
}

fn drift(recorded: &Minion, keys: &Keys, trust: Trust, version: Option<&Version>) -> Vec<String> {
    let mut drift = Vec::new();
    match &keys.accepted {
        None => drift.push("its key was removed".into()),
        Some(key) if *key != recorded.public_key => drift.push("its key was changed".into()),
        Some(_) => {}
    }
    if [&keys.pending, &keys.denied].into_iter().flatten().any(|key| *key != recorded.public_key) {
        drift.push("another key claims the id".into());
    }
    if recorded.trust != trust {
        drift.push(if trust == Trust::Signed { "the master now signs" } else { "the master no longer signs" }.into());
    }
    if let Some((was, _)) =
        recorded.agent_version.as_ref().zip(version).filter(|(was, is)| was.upstream() != is.upstream())
    {
        drift.push(format!("the agent was {was}"));
    }
    drift
}
