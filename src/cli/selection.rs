//! From names and files on the command line to entries, and what is said of their options.

use indexmap::IndexMap;

use super::args::Selection;
use super::setup;
use crate::config::{Entry, Inventory, Remark};
use crate::enrol::Context;
use crate::error::Result;
use crate::event::Events;

impl Selection {
    pub fn inventory(&self) -> Result<Option<Inventory>> {
        Ok(match (&self.map, &self.roster, &self.hosts) {
            (Some(path), ..) => Some(Inventory::Map(setup::absolute(path)?)),
            (_, Some(path), _) => Some(Inventory::Roster(setup::absolute(path)?)),
            (.., path) => path.clone().map(Inventory::Hosts),
        })
    }

    pub fn entries(&self, context: &Context) -> Result<Vec<Entry>> {
        let mut entries = match self.inventory()? {
            Some(inventory) => inventory.select(&self.names, &context.settings.config_dir)?,
            None => setup::ids(&self.names)?.into_iter().map(|id| Entry::new(id, None)).collect(),
        };
        if let Some(profile) = &self.profile {
            entries.iter_mut().for_each(|entry| entry.profile = Some(profile.clone()));
        }
        Ok(entries)
    }
}

/// Each option that is not carried out, once, however many machines have it.
#[derive(Default)]
pub struct Remarks(IndexMap<(String, Option<String>), Remark>);

impl Remarks {
    pub fn add(&mut self, remarks: &[Remark]) {
        for remark in remarks {
            self.0.entry((remark.option.clone(), remark.loss.clone())).or_insert_with(|| remark.clone());
        }
    }

    pub fn tell(self, events: &Events) {
        let mut needless = Vec::new();
        for Remark { option, origin, loss } in self.0.into_values() {
            match loss {
                Some(loss) => events.warn(format!("{origin}: `{option}` is not carried out: {loss}")),
                None => needless.push(option),
            }
        }
        if !needless.is_empty() {
            events.note(format!("these options are not needed, and have no effect: {}", needless.join(", ")));
        }
    }
}
