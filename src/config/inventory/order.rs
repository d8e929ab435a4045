//! Checks that `requires` can be met.

use super::entry::{Contents, Entry};
use crate::config::node::Origin;
use crate::error::{Error, Result};

/// Only the requirements of those that are `asked` for count.
pub fn check(Contents { by_name: entries, mistakes, .. }: &Contents, asked: &dyn Fn(&Entry) -> bool) -> Result<()> {
    let (mut dependants, mut awaited) = (vec![Vec::new(); entries.len()], vec![0; entries.len()]);
    for (index, entry) in entries.values().enumerate().filter(|(_, entry)| asked(entry)) {
        for required in entry.requires.iter().filter(|required| !mistakes.contains_key(required.as_str())) {
            let missing = || error(entry, &format!("requires {required}, which is not in the map"));
            dependants[entries.get_index_of(required).ok_or_else(missing)?].push(index);
            awaited[index] += 1;
        }
    }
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
