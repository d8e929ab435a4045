//! Asks many minions at once who and where they are.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use indexmap::IndexSet;
use serde_json::{Map, Value};

use super::shared::Context;
use crate::error::Result;
use crate::lifecycle::policy::drift::{Presence, wrong_grains};
use crate::machine::Sighting;
use crate::master::Roll;
use crate::model::seconds_since_1970;
use crate::state::Seen;

/// By id; a silent minion is not in it.
pub type Census = HashMap<String, Presence>;

/// By id, the grains that its profile gives it.
pub type WantedGrains = HashMap<String, Map<String, Value>>;

/// How long after the last minion a clone gets to answer too.
#[derive(Clone, Copy)]
pub enum Linger {
    Briefly,
    ToBeSure,
}

impl Context {
    pub async fn census(
        &self,
        ids: &[String],
        grains: &WantedGrains,
        patience: Duration,
        linger: Linger,
    ) -> Result<Census> {
        let names = IndexSet::<_>::from_iter(grains.values().flat_map(Map::keys).map(String::as_str));
        let linger = Duration::from_secs(if matches!(linger, Linger::Briefly) { 1 } else { 3 });
        let (roll, mut census) = (
            Roll { ids, functions: &Sighting::job(names), patience, pause: Duration::from_secs(2), linger },
            Census::new(),
        );
        let heard = |id: &str, answer: Option<Map<String, Value>>| {
            let answer = answer.unwrap_or_default();
            let sighting = Sighting::read(&answer);
            match census.entry(id.to_owned()) {
                Entry::Occupied(mut first) if sighting.is_from_elsewhere_than(&first.get().sighting) => {
                    first.get_mut().twin = Some(sighting.place());
                }
                Entry::Occupied(_) => {}
                Entry::Vacant(place) => {
                    let both = grains.get(id).zip(answer.get("grains.item"));
                    let wrong_grains = both.map_or(Vec::new(), |(wanted, held)| wrong_grains(wanted, held));
                    place.insert(Presence { sighting, twin: None, wrong_grains });
                }
            }
        };
        self.master().await?.call_roll(roll, heard).await.map(|()| census)
    }

    /// Notes who of the `asked` has answered now, and forgets any id that `has_gone`. Nothing fails for want of that.
    pub async fn note_seen(&self, asked: &[String], census: &Census, has_gone: impl Fn(&str) -> bool) {
        let now = seconds_since_1970();
        let update = |Seen { answered, silent_since, .. }: &mut Seen| {
            answered.retain(|id, _| !has_gone(id));
            answered.extend(census.keys().map(|id| (id.clone(), now)));
            silent_since.retain(|id, _| !has_gone(id) && !census.contains_key(id));
            for id in asked.iter().filter(|id| !census.contains_key(*id)) {
                silent_since.entry(id.clone()).or_insert(now);
            }
        };
        if !asked.is_empty()
            && !self.options.dry_run
            && let Err(error) = self.store.update_seen(&self.masters.to_string(), update).await
        {
            self.events.warn(format!("it is not noted who has answered: {error}"));
        }
    }

    /// For each, the latest time at which it is known to have worked, in seconds since 1970.
    pub async fn last_seen(&self, ids: &[String]) -> Result<Vec<Option<u64>>> {
        let noted = self.store.seen(&self.masters.to_string()).unwrap_or_default().answered;
        let cached = self.master().await?.cached_at(ids).await?;
        Ok(ids.iter().zip(cached).map(|(id, cached)| cached.max(noted.get(id).copied())).collect())
    }
}
