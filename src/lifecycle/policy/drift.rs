//! How a minion differs from its record and its profile.

use serde_json::{Map, Value};

use crate::config::{masked, may_be_secret};
use crate::machine::{Setup, Sighting};
use crate::model::{Keys, Trust};
use crate::state::{Journal, Minion, Record};

const MOST_GRAINS: usize = 5;
/// A larger grain is not asked for, since all of a minion's answer has a limit.
const LARGEST_GRAIN: usize = 4096;

/// What came back under one id.
#[derive(Debug, Clone, Default)]
pub struct Presence {
    pub sighting: Sighting,
    /// Where a second machine that has answered says it is.
    pub twin: Option<String>,
    /// A line for each grain that contradicts its profile.
    pub wrong_grains: Vec<String>,
}

impl Presence {
    pub fn clones(&self) -> Option<String> {
        self.twin.as_ref().map(|twin| format!("two machines answer for it, at {} and {twin}", self.sighting.place()))
    }
}

/// `trust` is the master's.
pub fn drift(record: Option<&Record>, keys: &Keys, trust: Trust, presence: Option<&Presence>) -> Vec<String> {
    let minion = record.and_then(|record| record.minion.as_ref());
    let mut drift = minion.map_or(Vec::new(), |minion| of_key(minion, keys, trust));
    let own = minion.map(|minion| &minion.public_key).or(keys.accepted.as_ref());
    if own.is_some_and(|own| [&keys.pending, &keys.denied].into_iter().flatten().any(|key| key != own)) {
        drift.push("another key claims the id".into());
    }
    let Some(presence @ Presence { sighting, wrong_grains, .. }) = presence else { return drift };
    let versions = minion.and_then(|minion| minion.agent_version.as_ref()).zip(sighting.version());
    drift.extend(
        versions.filter(|(was, is)| was.upstream() != is.upstream()).map(|(was, _)| format!("the agent was {was}")),
    );
    drift.extend(presence.clones());
    // A proxy's job runs on its machine, and finds that machine's own minion there.
    if let Some(setup) = sighting.setup.as_ref().filter(|_| !sighting.is_proxy()) {
        let record = record.filter(|record| record.minion.is_some());
        drift.extend(record.and_then(|record| of_config(record, setup)).map(Into::into));
        drift.extend(record.and_then(|record| of_masters(record, setup)));
        drift.extend(of_service(record, setup).map(Into::into));
    }
    drift.extend(wrong_grains.iter().cloned());
    drift
}

fn of_key(recorded: &Minion, keys: &Keys, trust: Trust) -> Vec<String> {
    let mut drift = Vec::new();
    match &keys.accepted {
        None => drift.push("its key was removed".into()),
        Some(key) if *key != recorded.public_key => drift.push("its key was changed".into()),
        Some(_) => {}
    }
    if recorded.trust != trust {
        drift.push(if trust == Trust::Signed { "the master now signs" } else { "the master no longer signs" }.into());
    }
    drift
}

/// The files that the admin has added beside ours are theirs to change.
fn of_config(record: &Record, setup: &Setup) -> Option<&'static str> {
    let found = if record.adopted.is_some() { &setup.config } else { &setup.drop_in };
    match (&record.config, found) {
        _ if has_lost_config(record, setup) => Some("its config was deleted"),
        (Some(mark), Some(found)) if mark.sha256 != *found => Some("its config was changed"),
        _ => None,
    }
}

pub(super) fn has_lost_config(record: &Record, setup: &Setup) -> bool {
    if record.adopted.is_some() { record.config.is_some() && setup.config.is_none() } else { setup.drop_in.is_none() }
}

pub(super) fn of_masters(record: &Record, setup: &Setup) -> Option<String> {
    let (was, is) = (&record.config.as_ref()?.masters, &setup.masters);
    (!was.is_empty() && !is.is_empty() && was != is)
        .then(|| format!("its masters are {} in place of {}", is.join(", "), was.join(", ")))
}

/// One that was started by hand before we knew it has lost no service.
pub(super) fn of_service(record: Option<&Record>, setup: &Setup) -> Option<&'static str> {
    let had_one = record.is_some_and(|record| record.adopted.as_ref().is_none_or(|claims| claims.service.is_some()));
    match &setup.service {
        _ if setup.is_masked => Some("its service is masked"),
        Some(_) if !setup.is_enabled => Some("its service is disabled"),
        None if setup.has_init && had_one => Some("its service was removed"),
        _ => None,
    }
}

pub fn unfinished(left: &Journal) -> String {
    match left.doomed_machine() {
        Some(machine) => format!("a run is unfinished: a `-d` that destroys the machine {machine}"),
        None if left.removing().is_some() => "a run is unfinished: a `-d`".into(),
        None => "a run is unfinished".into(),
    }
}

/// Those of a profile's grains that can be compared with what a minion has. Only the master knows an `sdb://` value.
pub fn comparable(mut grains: Map<String, Value>) -> Map<String, Value> {
    grains.retain(|name, value| {
        let text = value.to_string();
        text.len() <= LARGEST_GRAIN && !text.contains("sdb://") && !may_be_secret(name) && masked(value) == *value
    });
    grains
}

/// `held` has the empty text for a grain that the minion lacks.
pub fn wrong_grains(wanted: &Map<String, Value>, held: &Value) -> Vec<String> {
    let wrong = wanted.iter().filter_map(|(name, value)| match held.get(name)? {
        found if includes(found, value) => None,
        found if found == "" => Some(format!("it lacks the grain {name}")),
        found => Some(format!("its grain {name} is {:.60}, not {:.60}", masked(found).to_string(), value.to_string())),
    });
    wrong.take(MOST_GRAINS).collect()
}

/// Salt merges a table with what the machine adds to it.
fn includes(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::Object(found), Value::Object(wanted)) => {
            wanted.iter().all(|(name, value)| found.get(name).is_some_and(|found| includes(found, value)))
        }
        _ => found == wanted,
    }
}
