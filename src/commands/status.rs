//! What the master and each minion say now, beside what the records say.

use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;

use super::targets::{Among, Target, choose};
use crate::error::{Code, Error, Result};
use crate::lifecycle::policy::drift::{self, Presence};
use crate::lifecycle::{Context, Linger, RecordedMinions, WantedGrains};
use crate::master::{Holdings, Master};
use crate::model::{Install, Trust, Version, seconds_since_1970, shown_time};
use crate::state::Known;

#[derive(Debug, Serialize)]
pub struct Status {
    pub id: String,
    pub provider: Option<String>,
    /// Where provision logs in.
    pub host: Option<String>,
    /// `accepted`, `rejected`, `pending`, `denied` or `none`.
    pub key: &'static str,
    pub fingerprint: Option<String>,
    pub answering: bool,
    pub agent_version: Option<Version>,
    pub trust: Option<Trust>,
    pub drift: Vec<String>,
    pub recorded: bool,
    pub profile: Option<String>,
    pub install: Option<Install>,
    /// As the minion claims.
    pub addresses: Vec<IpAddr>,
    pub last_seen: Option<String>,
    #[serde(skip)]
    pub seen_at: Option<u64>,
    /// A key that was never let in is listed, but nothing is expected of it.
    #[serde(skip)]
    pub is_well: bool,
}

/// Of `target`, or of all that this master's records and journals name. `patience` is how long a minion gets to answer.
pub async fn status(context: &Context, target: Option<&Target>, patience: Duration) -> Result<Vec<Status>> {
    let master = context.master().await?;
    let (ids, is_named) = match target {
        None => (recorded_ids(context, master).await?, false),
        Some(target) => {
            let chosen = choose(context, target, Among::Known, None).await?;
            (chosen.all_ids(context)?, !chosen.by_pattern)
        }
    };
    let known = Vec::from_iter(ids.iter().map(|id| context.store.known_by_name(id)));
    for record in known.iter().flatten().filter_map(|known| known.record.as_ref()).filter(|_| is_named) {
        context.masters.check_cover(record.master.as_ref())?;
    }
    let holdings = master.holdings_of(&ids).await?;
    let accepted = ids.iter().zip(&holdings).filter(|(_, held)| held.accepted().next().is_some());
    let accepted = Vec::from_iter(accepted.map(|(id, _)| id.clone()));
    let census = context.census(&accepted, &wanted_grains(context, &known).await, patience, Linger::Briefly).await?;

    let silent = Vec::from_iter(ids.iter().filter(|id| !census.contains_key(*id)).cloned());
    let mut earlier = context.last_seen(&silent).await?.into_iter();
    let (keyed, now) = (master.all_ids().await?, seconds_since_1970());
    context.note_seen(&accepted, &census, |id| master.missed.is_empty() && !keyed.contains(id)).await;
    let row = |((id, known), holdings): ((String, Result<Known>), Holdings)| {
        let presence = census.get(&id);
        let seen_at = if presence.is_some() { Some(now) } else { earlier.next().flatten() };
        let status = status_of(context, master, id, known, &holdings, presence);
        let is_expected = is_named || status.recorded || status.key == "accepted";
        let is_well = status.drift.is_empty() && (status.answering || !is_expected);
        Status { seen_at, last_seen: seen_at.map(shown_time), is_well, ..status }
    };
    Ok(ids.into_iter().zip(known).zip(holdings).map(row).collect())
}

/// None only if the master has no minion either.
async fn recorded_ids(context: &Context, master: &Master) -> Result<Vec<String>> {
    let RecordedMinions { ids, other_masters } = context.recorded_minions().await?;
    let others = Vec::from_iter(other_masters).join("; ");
    let accepted = master.accepted_ids().await?;
    if ids.is_empty() {
        master.check_all_reached()?;
        let why = if others.is_empty() {
            format!("it has accepted {} keys", accepted.len())
        } else {
            format!("there are records of {others}")
        };
        if !accepted.is_empty() || !others.is_empty() {
            let message = format!(
                "nothing was checked: {} has no record of a minion of the master at {}, though {why}",
                context.store, context.masters
            );
            return Err(Error::new(Code::State, message).hint(
                "`provision status --all` shows them, and `provision adopt --all` puts them on record; if provision has enrolled them, run it as the same user, with the same --state, -c and --master",
            ));
        }
    } else if !others.is_empty() {
        context.events.note(format!("the minions of other masters are left out: {others}"));
    }
    let left_out = Vec::from_iter(master.all_ids().await?.into_iter().filter(|id| !ids.contains(id)));
    if !left_out.is_empty() {
        let minions = left_out.iter().filter(|id| accepted.contains(*id)).count();
        context.events.note(format!(
            "{} of the master's keys, {minions} of them accepted, are not on record and are left out; --all shows them",
            left_out.len()
        ));
    }
    Ok(ids.into_iter().collect())
}

/// A profile that can't be read any more has nothing to contradict.
async fn wanted_grains(context: &Context, known: &[Result<Known>]) -> WantedGrains {
    let mut wanted = WantedGrains::new();
    for record in known.iter().flatten().filter_map(|known| known.record.as_ref()) {
        match context.resolve_record(record, None, &context.overrides).await.and_then(|it| it.into_outline()) {
            Ok(plan) if plan.grains.is_empty() || record.minion.is_none() => {}
            Ok(plan) => drop(wanted.insert(record.id.to_string(), drift::comparable(plan.grains))),
            Err(error) => context.warn_of_record_alone(&error),
        }
    }
    wanted
}

fn status_of(
    context: &Context,
    master: &Master,
    id: String,
    known: Result<Known>,
    holdings: &Holdings,
    presence: Option<&Presence>,
) -> Status {
    let (Known { record, journal, .. }, damage) = match known {
        Ok(known) => (known, None),
        Err(error) => (Known::default(), Some(error.message)),
    };
    let (keys, sighting) = (holdings.merged(), presence.map(|presence| &presence.sighting));
    let mut drift = drift::drift(record.as_ref(), &keys, master.facts.trust(), presence);
    drift.extend(master.missed.iter().map(ToString::to_string));
    drift.extend(holdings.lacking().filter(|_| keys.accepted.is_some()).map(|name| format!("{name} lacks its key")));
    drift.extend(holdings.disagree().then(|| "the masters have different keys for it".into()));
    drift.extend(damage.into_iter().chain(journal.as_ref().map(drift::unfinished)));
    drift.extend(record.iter().filter_map(|it| Some(context.masters.check_cover(it.master.as_ref()).err()?.message)));

    let minion = record.as_ref().and_then(|record| record.minion.as_ref());
    let claims =
        sighting.map(|it| it.claims()).or(record.as_ref().and_then(|it| it.claims().cloned())).unwrap_or_default();
    Status {
        key: keys.state(),
        fingerprint: keys.accepted.as_ref().map(|key| key.fingerprint()),
        answering: presence.is_some(),
        agent_version: sighting.and_then(|it| it.version()).or(minion.and_then(|minion| minion.agent_version.clone())),
        trust: minion.map(|minion| minion.trust).or(sighting.and_then(|sighting| sighting.trust)),
        recorded: record.is_some(),
        provider: record.as_ref().map(|record| record.provider.clone()),
        profile: record.as_ref().map(|record| record.profile.clone()),
        host: record.and_then(|record| Some(record.login?.host)),
        install: claims.install,
        addresses: claims.addresses,
        last_seen: None,
        seen_at: None,
        is_well: false,
        id,
        drift,
    }
}
