//! Files that list machines: maps, salt-ssh rosters and plain lists.

mod entry;
mod hosts;
mod map;
mod order;
mod roster;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::entry::Entries;
pub(super) use self::entry::{Dialect, Layer};
pub use self::entry::{Entry, Inventory, Listing};
use crate::error::{Code, Error, Result, nearest};

impl Inventory {
    /// `config_dir` is Salt's, where a roster has its defaults.
    pub fn read(&self, config_dir: &Path) -> Result<Vec<Entry>> {
        let mut entries = Entries::of(self);
        match self {
            Self::Map(path) => map::read(path, &mut entries)?,
            Self::Roster(path) => roster::read(path, config_dir, &mut entries)?,
            Self::Hosts(path) => hosts::read(path, &mut entries)?,
        }
        order::check(&entries.by_name)?;
        Ok(entries.by_name.into_values().collect())
    }

    /// The entries that `names` pick, or all if there are none. In a roster, a name may be a glob.
    pub fn select(&self, names: &[String], config_dir: &Path) -> Result<Vec<Entry>> {
        let mut entries = self.read(config_dir)?;
        let fail = |message: String| Error::new(Code::Usage, format!("{} {message}", self.path().display()));
        if entries.is_empty() {
            return Err(fail("lists no machine".into()));
        }
        let mut picked = vec![names.is_empty(); entries.len()];
        for name in names {
            let glob = glob::Pattern::new(name).ok().filter(|_| matches!(self, Self::Roster(_)));
            let picks = |entry: &Entry| {
                glob.as_ref().map_or(entry.name.as_str() == name, |glob| glob.matches(entry.name.as_str()))
            };
            let found = Vec::from_iter((0..entries.len()).filter(|index| picks(&entries[*index])));
            if found.is_empty() {
                let meant = nearest(name, entries.iter().map(|entry| entry.name.as_str()));
                let hint = meant.map_or("`provision config show` lists its machines".into(), |meant| {
                    format!("did you mean `{meant}`?")
                });
                return Err(fail(format!("has no machine {name:?}")).hint(hint));
            }
            found.into_iter().for_each(|index| picked[index] = true);
        }
        let mut picked = picked.into_iter();
        entries.retain(|_| picked.next() == Some(true));
        Ok(entries)
    }
}
