//! Whether a minion may take its key to another master or another id, and how its pillar differs there.

use indexmap::IndexMap;
use serde_json::Value;

use crate::error::{Code, Error, Result};
use crate::master::{Holdings, Link, Locations};
use crate::model::{MinionId, PublicPem};
use crate::state::{Known, Record};

const MOST_KEYS_SHOWN: usize = 30;

#[derive(Debug, Clone)]
pub enum Relocation {
    /// The command's masters are both of these.
    Move { from: Locations, to: Locations },
    /// To the plan's id. `pillar` says in words what that changes.
    Rename { from: MinionId, pillar: Vec<String> },
}

impl Relocation {
    /// Whether the plan's id, with this record, is where it is to go.
    pub fn is_done(&self, record: &Record) -> bool {
        record.minion.is_some()
            && match self {
                Self::Move { to, .. } => record.master == Some(to.to_string()),
                Self::Rename { from, .. } => record.former_id.as_ref() == Some(from),
            }
    }
}

/// The record of the minion that is to go. `own` is all that is known of the plan's id.
pub fn check_record(how: &Relocation, former: Known, own: &Known, masters: &Locations) -> Result<Record> {
    let refuse = |code, why: &str, hint: &str| Err(Error::new(code, why).hint(hint));
    let Some(record) = former.record.filter(|record| record.minion.is_some()) else {
        return refuse(Code::Usage, "there is no record of that minion", "`provision adopt` puts it on record");
    };
    match how {
        Relocation::Move { from, .. } => from.check_cover(record.master.as_ref())?,
        _ if former.journal.is_some() => {
            return refuse(
                Code::Busy,
                &format!("a run for {} is unfinished", record.id),
                "run `provision recover` first",
            );
        }
        _ if own.record.is_some() => {
            return refuse(Code::IdTaken, "this id is on record already", "choose another, or remove that one with -d");
        }
        _ if record.proxy || record.synced || record.runs_master => {
            let why = "a proxy minion, a master's machine, and a member of a group that `sync` follows go by their ids";
            return refuse(Code::Usage, why, "enrol it anew under the other id, and remove the old one with -d");
        }
        Relocation::Rename { .. } => masters.check_cover(record.master.as_ref())?,
    }
    Ok(record)
}

/// To revoke its key at the old masters must not lock it out of the new ones.
pub fn check_distinct(from: &[Link], to: &[Link]) -> Result<()> {
    let shares_keys =
        |old: &&Link| to.iter().flat_map(|new| &new.facts.key_store).any(|part| old.facts.key_store.contains(part));
    from.iter().find(shares_keys).map_or(Ok(()), |old| {
        Err(Error::new(
            Code::Usage,
            format!("--to is the master at {} under another name, or shares its keys", old.name),
        )
        .hint("to give its minions another address, converge them with --set minion.master=ADDRESS"))
    })
}

/// A master that was copied from the old one has the key already. Under another id, the same key is a clone's.
pub fn check_vacant(how: &Relocation, there: &Holdings, key: &PublicPem) -> Result<()> {
    let is_moving = matches!(how, Relocation::Move { .. });
    let why = match there.merged().rejected {
        Some(_) => "has rejected a key for this id",
        None if there.accepted().any(|held| held != key || !is_moving) => "has accepted another minion under this id",
        None => return Ok(()),
    };
    let (master, hint) =
        if is_moving { ("new master", "rename one of the two") } else { ("master", "choose another id") };
    Err(Error::new(Code::IdTaken, format!("the {master} {why}")).hint(format!("{hint}, or delete that key")))
}

/// It names keys, and shows no value.
pub fn pillar_differences(old: &IndexMap<String, Value>, new: &IndexMap<String, Value>) -> Vec<String> {
    let gone = old.keys().filter(|key| !new.contains_key(*key)).map(|key| format!("its pillar loses {key:.200}"));
    let others = new.iter().filter_map(|(key, value)| match old.get(key) {
        None => Some(format!("its pillar gains {key:.200}")),
        Some(former) => (former != value).then(|| format!("its pillar has another value for {key:.200}")),
    });
    let mut lines = Vec::from_iter(gone.chain(others));
    let unshown = lines.split_off(lines.len().min(MOST_KEYS_SHOWN)).len();
    lines.extend((unshown > 0).then(|| format!("its pillar differs in {unshown} more keys")));
    lines
}
