//! From names and files on the command line to entries.

use super::args::Selection;
use super::setup;
use crate::commands::absolute;
use crate::config::{Entry, Inventory};
use crate::error::Result;
use crate::lifecycle::Context;

impl Selection {
    pub fn inventory(&self) -> Result<Option<Inventory>> {
        Ok(match (&self.map, &self.roster, &self.hosts) {
            (Some(path), ..) => Some(Inventory::Map(absolute(path)?)),
            (_, Some(path), _) => Some(Inventory::Roster(absolute(path)?)),
            (.., path) => path.clone().map(Inventory::Hosts),
        })
    }

    pub async fn entries(&self, context: &Context) -> Result<Vec<Entry>> {
        let mut entries = match self.inventory()? {
            Some(inventory) => context.select(&inventory, &self.names).await?,
            None => setup::entries(&self.names, None)?,
        };
        if let Some(profile) = &self.profile {
            entries.iter_mut().for_each(|entry| entry.profile = Some(profile.clone()));
        }
        Ok(entries)
    }
}
