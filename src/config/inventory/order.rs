//! Checks that `requires` can be met.

use indexmap::IndexMap;

use super::entry::Entry;
use crate::config::node::Origin;
use crate::error::{Error, Result};
use crate::model::MinionId;

pub fn check(entries: &IndexMap<MinionId, Entry>) -> Result<()> {
    let mut dependants = vec![Vec::new(); entries.len()];
    for (index, entry) in entries.values().enumerate() {
        for required in &entry.requires {
            let missing = || error(entry, &format!("requires {required}, which is not in the map"));
            dependants[entries.get_index_of(required).ok_or_else(missing)?].push(index);
        }
    }
    let mut awaited = Vec::from_iter(entries.values().map(|entry| entry.requires.len()));
    let mut ready = Vec::from_iter((0..entries.len()).filter(|index| awaited[*index] == 0));
    while let Some(done) = ready.pop() {
        for &index in &dependants[done] {
            awaited[index] -= 1;
            ready.extend((awaited[index] == 0).then_some(index));
        }
    }
    match awaited.iter().position(|count| *count > 0) {
        Some(stuck) => Err(error(&entries[stuck], "can never start, since `requires` goes in a circle")),
        None => Ok(()),
    }
}

fn error(entry: &Entry, why: &str) -> Error {
    entry.origin.as_ref().unwrap_or(&Origin::BuiltIn).error(format!("{} {why}", entry.name)).hint("correct `requires`")
}
