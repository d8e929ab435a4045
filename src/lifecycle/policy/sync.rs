//! What `sync` does about each machine of a group.

use std::collections::{HashMap, HashSet};

use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::master::Locations;
use crate::model::{Instance, MinionId};
use crate::state::{Journal, Known, Record};

pub type Members = HashMap<MinionId, Instance>;

/// Those whose names are ids of this profile and theirs alone, and the names that several have.
/// One that has joined by identity goes by the id in its record, which is among `ours`.
pub fn members(group: &Plan, listed: Vec<Instance>, ours: &[Record]) -> (Members, HashSet<MinionId>) {
    let vouched = ours.iter().filter(|record| record.vouched().is_some());
    let joined_as = HashMap::<_, _>::from_iter(vouched.filter_map(|record| Some((record.instance_id()?, &record.id))));
    let (mut members, mut doubled) = (Members::new(), HashSet::new());
    for instance in listed {
        let id = instance.name.parse().ok().filter(|id| group.id_pattern.iter().all(|pattern| pattern.matches(id)));
        let id = joined_as.get(&instance.id).map(|id| MinionId::clone(id)).or(id);
        doubled.extend(id.and_then(|id| members.insert(MinionId::clone(&id), instance).map(|_| id)));
    }
    members.retain(|id, _| !doubled.contains(id));
    (members, doubled)
}

/// Whether `member` is to be enrolled. `masters` says of each master, by name, whether it has accepted the id.
/// The error is for one that the admin has shut out.
pub fn is_due(member: &Instance, known: &Known, masters: &[(&str, bool)]) -> Result<bool> {
    let is_this_machine = |record: &&Record| record.instance_id().is_none_or(|own| *own == member.id);
    let shut_out = |record: &Record, why| {
        Err(Error::new(Code::IdTaken, format!("{why}, so `sync` does not enrol it again"))
            .hint(format!("`provision -p {} {}` does", record.profile, record.id)))
    };
    if let Some(record) = known.revoked.as_ref().filter(is_this_machine) {
        return shut_out(record, "it was revoked with -d");
    }
    let Some(record) = known.record.as_ref().filter(|it| it.minion.is_some()).filter(is_this_machine) else {
        return Ok(true);
    };
    let has_had_it = |name| record.master.iter().flat_map(|all| Locations::names_in(all)).any(|own| own == name);
    if masters.iter().any(|(name, accepts)| !accepts && has_had_it(*name)) {
        return shut_out(record, "its key was removed from the master");
    }
    Ok(masters.iter().any(|(_, accepts)| !accepts))
}

/// A pass that was killed may have left a key for a machine that has gone since. An admin's `-d` is not ours to
/// finish, and our own is taken up anew for as long as there is a record.
pub fn is_to_recover(profile: &str, left: &Journal, has_record: bool) -> bool {
    left.record.synced
        && left.deadline.is_none()
        && left.record.profile == profile
        && left.removing().is_none_or(|removing| !removing.destroy && !has_record)
}

/// Takes out of `gone` those that this pass may not revoke, and says why.
pub fn hold_back(members: &Members, gone: &mut Vec<Record>, most: usize, allow_empty: bool) -> Option<Error> {
    let count = gone.len();
    if members.is_empty() && count > 0 && !allow_empty {
        gone.clear();
        let message = format!("the group is listed as empty, so nobody is revoked; {count} on record would be");
        return Some(Error::new(Code::EmptyGroup, message).hint("if it is meant to be empty, add --allow-empty"));
    }
    gone.truncate(most);
    (count > gone.len()).then(|| {
        Error::new(Code::Busy, format!("{} more have gone, and wait for the next pass", count - gone.len()))
            .hint("run this again, or raise --max-removals")
    })
}

/// Whether `record` is to take up `member`: to tie a minion that joined by token to it, to follow one that `adopt` has
/// tied, or to keep its notes current.
pub fn is_to_track(group: &Plan, record: &Record, member: &Instance, revoke_only: bool) -> bool {
    match &record.instance {
        _ if record.profile != group.profile || !record.has_provider_of(group) || record.created => false,
        Some(own) if own.id != member.id => false,
        Some(own) if record.synced => own != member,
        Some(_) => record.login.is_none(),
        None => revoke_only && record.token.is_some(),
    }
}
