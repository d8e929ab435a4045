//! Whether this id may go to this machine, judged from what the master and the machine hold.

use super::asked::{Goal, Options};
use crate::error::{Code, Error, Result};
use crate::machine::{Facts, Identity};
use crate::master::{Facts as MasterFacts, Holdings};
use crate::model::{Keys, MinionId, PublicPem};
use crate::state::Record;

/// Who read the nonce back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Here,
    Elsewhere,
    Silent,
}

/// The machine has the files of the accepted key's minion. Files can be copied, so this proves nothing.
pub struct Claim {
    key: PublicPem,
    /// Whether it showed the host key on record, if the record is of this key.
    on_record: Option<bool>,
    /// It is the record's machine, in the record's place.
    pub is_familiar: bool,
    /// To ask who answers would only be to wait.
    pub is_mute: bool,
}

pub struct Standing {
    pub holdings: Holdings,
    /// The accepted key, if this machine is its holder as far as a job through the master can tell.
    pub own_key: Option<PublicPem>,
    pub answer: Answer,
}

/// `here` is the record that this run would write.
pub fn claim(
    here: &Record,
    recorded: Option<&Record>,
    facts: &Facts,
    holdings: &Holdings,
    master: &MasterFacts,
) -> Option<Claim> {
    let (keys, machine) = (holdings.merged(), &facts.identity);
    let has_files = machine.has_private_key && machine.public_key == keys.accepted && keys.rejected.is_none();
    let is_plausible = has_files && !holdings.disagree() && other_identity(&here.id, machine, &keys, master).is_none();
    let key = keys.accepted.filter(|_| is_plausible)?;
    let ours = recorded.and_then(|record| Some((record, record.minion.as_ref().filter(|it| it.public_key == key)?)));
    let is_familiar = ours.is_some_and(|(record, _)| record.is_machine_of(here));
    let is_locked_out = ours.is_some_and(|(_, minion)| minion.trust != master.trust());
    let shown = here.login.as_ref().and_then(|login| login.host_keys.machine.as_ref());
    let on_record = ours.and_then(|(record, _)| match record.claims().filter(|_| record.login.is_none()) {
        // With no record at all it would be let through, so its own claim can only count against it.
        Some(claims) => shown.filter(|_| !claims.host_keys.is_empty()).map(|key| claims.host_keys.contains(key)),
        None => Some(record.has_host_key_of(here)),
    });
    Some(Claim { key, on_record, is_familiar, is_mute: is_familiar && (is_locked_out || !facts.service.running) })
}

pub fn own_key(id: &MinionId, claim: Claim, answer: Answer, options: &Options) -> Result<Option<PublicPem>> {
    let refusal = match answer {
        Answer::Elsewhere => "another machine answers to this id; this one only has a copy of its key",
        Answer::Silent if claim.on_record == Some(false) => {
            "this id's key is on record for another machine; this one has a copy of it"
        }
        _ => return Ok(Some(claim.key)),
    };
    let hint = format!(
        "enrol the copy under another id with --takeover, then run `provision rekey {id}`; --replace would revoke the original"
    );
    if options.replace { Ok(None) } else { Err(Error::new(Code::IdTaken, refusal).hint(hint)) }
}

/// For a machine that does not hold the id's key.
pub fn check_newcomer(
    id: &MinionId,
    goal: Goal,
    options: &Options,
    machine: &Identity,
    keys: &Keys,
    master: &MasterFacts,
) -> Result<()> {
    if goal != Goal::Enrol {
        return Err(Error::new(Code::IdTaken, "the machine does not hold this id's accepted key")
            .hint("enrol it with -p PROFILE"));
    }
    check_id_is_free(keys, options)?;
    other_identity(id, machine, keys, master).filter(|_| !options.takeover).map_or(Ok(()), |other| {
        Err(Error::new(Code::MachineTaken, format!("the machine is already {other}"))
            .hint("check the address, or add --takeover to back up its keys and config and enrol it anew"))
    })
}

pub fn trusts(machine: &Identity, master: &MasterFacts) -> bool {
    machine.master_key.as_ref() == Some(&master.public_key)
        || (machine.signing_key.is_some() && machine.signing_key == master.signing_key)
}

/// What the machine is, if it is some other minion.
pub fn other_identity(id: &MinionId, machine: &Identity, keys: &Keys, master: &MasterFacts) -> Option<String> {
    let has_a_master = machine.signing_key.is_some() || machine.master_key.is_some();
    let known_here =
        machine.public_key.is_some() && [&keys.accepted, &keys.pending, &keys.denied].contains(&&machine.public_key);
    // A package starts a minion that guesses an id and never reaches any master. That is no identity.
    let its_id = machine.configured_id.as_ref().or(machine.cached_id.as_ref().filter(|_| has_a_master));

    let waits_for_another = !has_a_master && machine.has_private_key && machine.foreign_master.is_some() && !known_here;
    if (has_a_master && !trusts(machine, master)) || waits_for_another {
        let address = machine.foreign_master.as_ref().filter(|address| !address.is_empty());
        let address = address.map_or(String::new(), |address| format!(" ({address})"));
        return Some(format!(
            "the minion `{}` of another master{address}",
            its_id.or(machine.cached_id.as_ref()).map_or("?", String::as_str)
        ));
    }
    its_id.filter(|its_id| *its_id != id.as_str()).map(|its_id| format!("the minion `{its_id}`"))
}

/// Whether the machine that we knew is no longer at its address.
pub fn is_gone(error: &Error) -> bool {
    [Code::Unreachable, Code::HostKeyChanged, Code::MachineTaken].contains(&error.code)
}

pub fn id_taken(why: &str) -> Error {
    Error::new(Code::IdTaken, why)
        .hint("choose another id, or add --replace to revoke the old key and give the id to this machine")
}

pub fn check_id_is_free(keys: &Keys, options: &Options) -> Result<()> {
    match keys {
        _ if options.replace => Ok(()),
        Keys { rejected: Some(_), .. } => Err(id_taken("the master has rejected a key for this id")),
        Keys { accepted: Some(_), .. } => Err(id_taken("the master has accepted another key for this id")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn key(name: &str) -> Option<PublicPem> {
        Some(name.to_owned().into())
    }

    fn other(machine: Identity, keys: Keys) -> Option<String> {
        let master = json!({
            "version": "3007.16", "public_key": "master", "signing_key": "signer", "interface": "0.0.0.0", "publish_port": 4505,
            "return_port": 4506, "transport": "zeromq", "rotates": true, "rotation_interval": 60, "accepts_strangers": [],
        });
        other_identity(&"web".parse().unwrap(), &machine, &keys, &serde_json::from_value(master).unwrap())
    }

    fn keyed() -> Identity {
        Identity {
            public_key: key("own"),
            has_private_key: true,
            cached_id: Some("web.lan".into()),
            ..Identity::default()
        }
    }

    #[test]
    fn a_package_that_never_found_a_master_is_no_identity() {
        assert_eq!(other(keyed(), Keys::default()), None);
    }

    #[test]
    fn a_minion_that_waits_is_taken_unless_it_waits_here() {
        let waiting = || Identity { foreign_master: Some("salt.old".into()), ..keyed() };
        assert_eq!(other(waiting(), Keys::default()).unwrap(), "the minion `web.lan` of another master (salt.old)");
        assert_eq!(other(waiting(), Keys { pending: key("own"), ..Keys::default() }), None);
    }

    #[test]
    fn the_signing_key_identifies_a_master_whose_own_key_has_changed() {
        let rotated = Identity { master_key: key("older"), signing_key: key("signer"), ..keyed() };
        assert_eq!(other(rotated.clone(), Keys::default()).unwrap(), "the minion `web.lan`");
        assert_eq!(other(Identity { configured_id: Some("web".into()), ..rotated }, Keys::default()), None);
    }
}
