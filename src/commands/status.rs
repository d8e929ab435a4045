//! What the master and each minion say now, beside what the records say.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde::Serialize;

use crate::error::{Code, Error, Result};
use crate::lifecycle::Context;
use crate::master::Master;
use crate::model::{Keys, MinionId, Trust, Version};
use crate::state::{Journal, Known, Minion};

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

/// Of `named`, or of all that this master's records and journals name. `patience` is how long a minion gets to answer.
pub async fn status(context: &Context, named: Vec<MinionId>, patience: Duration) -> Result<Vec<Status>> {
    let master = context.master().await?;
    for record in named.iter().filter_map(|id| context.store.record(id).ok()?) {
        context.masters.check_cover(record.master.as_ref())?;
    }
    let ids = if named.is_empty() { all_ids(context, master).await? } else { named };
    stream::iter(ids).map(|id| status_of(context, master, id, patience)).buffered(AT_ONCE).try_collect().await
}

/// None only if the master has no minion either.
async fn all_ids(context: &Context, master: &Master) -> Result<Vec<MinionId>> {
    let (records, journals) = (context.store.records()?, context.store.journals()?);
    let mut ids = BTreeSet::from_iter(records.damaged.into_iter().chain(journals.damaged).map(|(id, _)| id));
    let unfinished = journals.whole.into_iter().filter(|left| !left.is_only_uninstall()).map(|left| left.record);
    let mut others = BTreeSet::new();
    for record in records.whole.into_iter().chain(unfinished) {
        let Some(name) = &record.master else { continue };
        let key = record.minion.as_ref().map(|minion| &minion.public_key);
        // If this master has its key, the record may only spell the master's name in another way.
        if context.owns(&record) || (key.is_some() && master.keys(&record.id).await?.accepted.as_ref() == key) {
            ids.insert(record.id);
        } else {
            others.insert(name.clone());
        }
    }
    let others = Vec::from_iter(others).join("; ");
    if ids.is_empty() {
        master.check_all_reached()?;
        let accepted = master.first().accepted_ids().await?.len();
        let why = if others.is_empty() {
            format!("it has accepted {accepted} keys")
        } else {
            format!("there are records of {others}")
        };
        if accepted > 0 || !others.is_empty() {
            let message = format!(
                "nothing was checked: {} has no record of a minion of the master at {}, though {why}",
                context.store, context.masters
            );
            return Err(Error::new(Code::State, message).hint(
                "run this as the user who enrolled them, with the same --state, -c and --master; or name the minions",
            ));
        }
    } else if !others.is_empty() {
        context.events.note(format!("the minions of other masters are left out: {others}"));
    }
    Ok(ids.into_iter().collect())
}

async fn status_of(context: &Context, master: &Master, id: MinionId, patience: Duration) -> Result<Status> {
    let (Known { record, journal, .. }, damage) = match context.store.known(&id) {
        Ok(known) => (known, None),
        Err(error) => (Known::default(), Some(error.message)),
    };
    let holdings = master.holdings(&id).await?;
    let keys = holdings.merged();
    let answer = if keys.accepted.is_some() { master.ask(&id, &["test.version"], patience).await? } else { None };
    let version: Option<Version> = answer.as_ref().and_then(|version| version.as_str()?.parse().ok());

    let minion = record.as_ref().and_then(|record| record.minion.as_ref());
    let mut drift = minion.map_or(Vec::new(), |minion| drift(minion, &keys, master.facts.trust(), version.as_ref()));
    drift.extend(master.missed.iter().map(ToString::to_string));
    drift.extend(holdings.lacking().filter(|_| keys.accepted.is_some()).map(|name| format!("{name} lacks its key")));
    drift.extend(holdings.disagree().then(|| "the masters have different keys for it".into()));
    drift.extend(damage.into_iter().chain(journal.as_ref().map(unfinished)));
    drift.extend(record.iter().filter_map(|it| Some(context.masters.check_cover(it.master.as_ref()).err()?.message)));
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

fn unfinished(left: &Journal) -> String {
    match left.doomed_machine() {
        Some(machine) => format!("a run is unfinished: a `-d` that destroys the machine {machine}"),
        None if left.removing().is_some() => "a run is unfinished: a `-d`".into(),
        None => "a run is unfinished".into(),
    }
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
