//! Files that list machines: maps, salt-ssh rosters and plain lists.

mod entry;
mod hosts;
mod map;
mod order;
mod roster;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::Path;

pub use self::entry::{Contents, Entry, Inventory, Listing};
pub(super) use self::entry::{Dialect, Layer};
use super::salt::Renderer;
use crate::error::{Code, Error, Result, nearest};

impl Inventory {
    /// `config_dir` is Salt's, where a roster has its defaults.
    pub fn read(&self, config_dir: &Path, salt: Renderer<'_>) -> Result<Contents> {
        let mut contents = Contents::of(self);
        match self {
            Self::Map(path) => map::read(path, salt, &mut contents)?,
            Self::Roster(path) => roster::read(path, config_dir, salt, &mut contents)?,
            Self::Hosts(path) => hosts::read(path, &mut contents)?,
        }
        Ok(contents)
    }

    /// The entries that `names` pick, or all if there are none; and the mistakes in the others.
    pub fn select(&self, contents: Contents, names: &[String]) -> Result<(Vec<Entry>, Vec<Error>)> {
        let Contents { by_name, mistakes, .. } = &contents;
        if by_name.is_empty() && mistakes.is_empty() {
            return Err(self.complaint("lists no machine"));
        }
        let mut picked = HashSet::new();
        for name in names {
            picked.extend(self.picked_by(name, &contents)?);
        }
        let is_asked = |name: &str| names.is_empty() || picked.contains(name);
        if let Some((_, error)) = mistakes.iter().find(|(name, _)| is_asked(name)) {
            return Err(error.clone());
        }
        order::check(&contents, &|entry| is_asked(entry.name.as_str()))?;
        let of_the_rest = if names.is_empty() { None } else { order::check(&contents, &|_| true).err() };
        let others = mistakes.values().cloned().chain(of_the_rest).collect();
        Ok((contents.by_name.into_values().filter(|entry| is_asked(entry.name.as_str())).collect(), others))
    }

    /// In a roster, a name may be a glob.
    fn picked_by(&self, name: &str, Contents { by_name, mistakes, .. }: &Contents) -> Result<Vec<String>> {
        let glob = glob::Pattern::new(name).ok().filter(|_| matches!(self, Self::Roster(_)));
        let picks = |listed: &str| glob.as_ref().map_or(listed == name, |glob| glob.matches(listed));
        let whole = by_name.values().filter(|entry| picks(entry.name.as_str()) || picks(entry.machine_name().as_str()));
        let found = whole.map(|entry| entry.name.to_string()).chain(mistakes.keys().filter(|it| picks(it)).cloned());
        Some(Vec::from_iter(found)).filter(|found| !found.is_empty()).ok_or_else(|| {
            let hint = match (mistakes.first(), nearest(name, by_name.keys().map(|listed| listed.as_str()))) {
                (Some((_, error)), _) => format!("this mistake may hide it: {error}"),
                (None, Some(meant)) => format!("did you mean `{meant}`?"),
                (None, None) => "`provision config show` lists its machines".into(),
            };
            self.complaint(&format!("has no machine {name:?}")).hint(hint)
        })
    }

    fn complaint(&self, why: &str) -> Error {
        Error::new(Code::Usage, format!("{} {why}", self.path().display()))
    }
}
