//! Whether this id may go to this machine, judged from what the master and the machine hold.

use super::context::Options;
use crate::config::{Plan, read_text};
use crate::error::{Code, Error, Result};
use crate::event::{Event, Events};
use crate::machine::Identity;
use crate::master::{Facts as MasterFacts, Master};
use crate::model::{Keys, MinionId, PublicPem};

/// A minion has one trust anchor and one set of ports, so several masters must agree on those.
pub fn check_masters(master: &Master, events: &Events) -> Result<()> {
    master.check_all_reached()?;
    let first = master.first();
    let reach = |facts: &MasterFacts| (facts.publish_port, facts.return_port, facts.transport.clone());
    for link in &master.links {
        check_master(&link.facts, events)?;
        let both = format!("the masters at {} and {}", first.name, link.name);
        if link.facts.trust_anchor() != first.facts.trust_anchor() {
            return Err(Error::new(Code::MasterNotTrusted, format!("{both} share no key by which a minion could know both"))
                .hint("have all sign, with copies of one master_sign.pem and .pub; or none, with copies of one master.pem and .pub"));
        } else if reach(&link.facts) != reach(&first.facts) {
            return Err(Error::new(Code::Settings, format!("{both} differ in their ports or transport"))
                .hint("give them the same publish_port, ret_port and transport"));
        }
    }
    Ok(())
}

/// Says which of several masters an error is about.
pub fn of_master(name: &str, error: Error) -> Error {
    Error { message: format!("{name} was not reached: {error}"), ..error }
}

fn check_master(master: &MasterFacts, events: &Events) -> Result<()> {
    if let Some(file) = &master.bad_signature {
        return Err(Error::new(Code::MasterNotTrusted, format!("the master's stored signature, {file}, does not verify, so every minion would refuse it"))
            .hint("make it again with `salt-key --gen-signature`, or turn master_use_pubkey_signature off, and restart the master"));
    }
    if !master.accepts_strangers.is_empty() {
        let options = master.accepts_strangers.join(" and ");
        events.once(
            Event::Warning,
            format!("the master has {options} set, so others can claim an id; provision does not need it"),
        );
    }
    Ok(())
}

pub fn check_signing_key(plan: &Plan, master: &MasterFacts, events: &Events) -> Result<()> {
    let Some(path) = &plan.signing_key_file else { return Ok(()) };
    match &master.signing_key {
        None => events.once(Event::Warning, "master_sign_pub_file is not used, since the master does not sign"),
        Some(key) if *key == PublicPem::from(read_text(path)?) => {}
        Some(_) => {
            return Err(Error::new(
                Code::MasterNotTrusted,
                format!("the master's signing key is not the one in {}", path.display()),
            )
            .hint("check that this is the right master, or remove master_sign_pub_file"));
        }
    }
    Ok(())
}

/// The accepted key, if the machine has the files of that very minion. Files can be copied, so this proves nothing.
pub fn claimed_key<'a>(
    id: &MinionId,
    machine: &Identity,
    keys: &'a Keys,
    master: &MasterFacts,
) -> Option<&'a PublicPem> {
    let claims = machine.has_private_key && machine.public_key == keys.accepted && keys.rejected.is_none();
    keys.accepted.as_ref().filter(|_| claims && other_identity(id, machine, keys, master).is_none())
}

/// What the machine is, if it is some other minion.
pub fn other_identity(id: &MinionId, machine: &Identity, keys: &Keys, master: &MasterFacts) -> Option<String> {
    let has_a_master = machine.signing_key.is_some() || machine.master_key.is_some();
    let trusts_ours = machine.master_key.as_ref() == Some(&master.public_key)
        || (machine.signing_key.is_some() && machine.signing_key == master.signing_key);
    let known_here =
        machine.public_key.is_some() && [&keys.accepted, &keys.pending, &keys.denied].contains(&&machine.public_key);
    // A package starts a minion that guesses an id and never reaches any master. That is no identity.
    let its_id = machine.configured_id.as_ref().or(machine.cached_id.as_ref().filter(|_| has_a_master));

    let waits_for_another = !has_a_master && machine.has_private_key && machine.foreign_master.is_some() && !known_here;
    if (has_a_master && !trusts_ours) || waits_for_another {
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

pub fn check_machine_is_free(other: Option<String>, options: &Options) -> Result<()> {
    match other {
        Some(other) if !options.takeover => {
            Err(Error::new(Code::MachineTaken, format!("the machine is already {other}"))
                .hint("check the address, or add --takeover to back up its keys and config and enrol it anew"))
        }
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
