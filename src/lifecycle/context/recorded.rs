//! Which ids the state folder has for this master.

use std::collections::BTreeSet;

use super::shared::Context;
use crate::error::Result;

pub struct RecordedMinions {
    /// With those whose files are damaged, and those whose first run is unfinished.
    pub ids: BTreeSet<String>,
    /// The names of the masters that other records are of.
    pub other_masters: BTreeSet<String>,
}

impl Context {
    pub async fn recorded_minions(&self) -> Result<RecordedMinions> {
        let (records, journals) = (self.store.records()?, self.store.journals()?);
        let damaged = records.damaged.into_iter().chain(journals.damaged).map(|(id, _)| id.to_string());
        let unfinished = journals.whole.into_iter().filter(|left| !left.is_only_uninstall()).map(|left| left.record);
        let of_a_master = records.whole.into_iter().chain(unfinished).filter(|record| record.master.is_some());
        let (own, others): (Vec<_>, Vec<_>) = of_a_master.partition(|record| self.owns(record));
        let mut found = RecordedMinions {
            ids: own.iter().map(|record| record.id.to_string()).chain(damaged).collect(),
            other_masters: BTreeSet::new(),
        };
        let ids = Vec::from_iter(others.iter().map(|record| record.id.to_string()));
        for (record, holdings) in others.into_iter().zip(self.master().await?.holdings_of(&ids).await?) {
            // If this master has its key, the record may only spell the master's name in another way.
            if record.minion.is_some_and(|minion| holdings.merged().accepted == Some(minion.public_key)) {
                found.ids.insert(record.id.to_string());
            } else {
                found.other_masters.extend(record.master);
            }
        }
        Ok(found)
    }
}
