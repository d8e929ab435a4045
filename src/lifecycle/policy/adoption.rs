//! Whether a minion that answers may go on record, and with what.

use super::drift::Presence;
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::master::{Holdings, Locations};
use crate::model::{Instance, Trust};
use crate::state::{Claims, ConfigMark, Known, Minion, Record};

pub struct Candidate<'a> {
    pub plan: &'a Plan,
    /// With none, a record keeps the profile that it has.
    pub names_profile: bool,
    pub replace: bool,
    pub known: &'a Known,
    pub holdings: &'a Holdings,
    pub presence: Option<&'a Presence>,
}

/// The record that it is to have. `trust` is the master's.
pub fn record(candidate: &Candidate<'_>, masters: &Locations, trust: Trust) -> Result<Record> {
    let Candidate { plan, names_profile, replace, known, holdings, presence } = *candidate;
    let (id, keys) = (&plan.id, holdings.merged());
    let look = format!("`provision doctor {id}` says more");
    let refuse = |code, why: &str, hint: &str| Error::new(code, why).hint(hint);
    if known.journal.as_ref().is_some_and(|left| !left.is_only_uninstall()) {
        return Err(refuse(Code::Busy, "a run for this id is unfinished", &format!("run `provision recover {id}`")));
    }
    let key = keys.accepted.clone().filter(|_| keys.rejected.is_none()).ok_or_else(|| {
        let why = format!("the master has not accepted it: its key is {}", keys.state());
        refuse(Code::NoMatch, &why, &format!("`provision -p PROFILE {id}` enrols it over SSH"))
    })?;
    if holdings.disagree() {
        return Err(refuse(Code::IdTaken, "the masters have different keys for it", &look));
    }
    let presence = presence.ok_or_else(|| refuse(Code::NoAnswer, "it does not answer", &look))?;
    if let Some(why) = presence.clones() {
        return Err(refuse(Code::IdTaken, &why, &look));
    }
    let prove = format!("`provision -p PROFILE {id} --host ADDRESS` proves over SSH which machine it is");
    let mut record = match known.record.clone() {
        Some(old) if old.minion.is_none() => {
            // Its word alone must not tie it to a machine, which a later `-d` might destroy.
            return Err(refuse(Code::IdTaken, "this id is on record for a machine with no minion", &prove));
        }
        Some(old) => {
            masters.check_cover(old.master.as_ref())?;
            let is_only_adopted = old.adopted.is_some() && old.login.is_none();
            let has_its_key = old.minion.as_ref().is_some_and(|minion| minion.public_key == key);
            let loss = match has_its_key {
                false => Some("its accepted key is not the one on record"),
                true => (old.adopted.is_some() && old.config.is_some() && presence.sighting.setup.is_none())
                    .then_some("it does not show its set-up this time, so the record would lose that"),
            };
            match loss {
                Some(why) if !is_only_adopted => return Err(refuse(Code::IdTaken, why, &prove)),
                Some(why) if !replace => {
                    let hint = format!("if you know why, `provision adopt {id} --replace` takes it as it is now");
                    return Err(refuse(Code::IdTaken, why, &hint));
                }
                _ if old.adopted.is_none() => return Ok(old),
                _ if is_only_adopted && names_profile && old.has_provider_of(plan) => {
                    Record { instance: old.instance, synced: old.synced, ..Record::of(plan, None) }
                }
                _ if is_only_adopted && names_profile => Record::of(plan, None),
                _ => old,
            }
        }
        None => Record::of(plan, None),
    };
    if known.record.as_ref().is_none_or(|old| old.profile != record.profile) {
        plan.check_id_pattern()?;
    }
    let sighting = &presence.sighting;
    let setup = sighting.setup.as_ref().filter(|_| !sighting.is_proxy());
    record.master = Some(masters.to_string());
    record.minion =
        Some(Minion { public_key: key, trust: sighting.trust.unwrap_or(trust), agent_version: sighting.version() });
    record.adopted = Some(sighting.claims());
    record.config =
        setup.and_then(|setup| Some(ConfigMark { sha256: setup.config.clone()?, masters: setup.masters.clone() }));
    Ok(record)
}

/// Provision has not made `machine`, so no `-d` destroys it unasked. `holder` is another record that has it.
pub fn tie(record: &mut Record, plan: &Plan, machine: Instance, holder: Option<&Record>, replace: bool) -> Result<()> {
    let refuse = |why: String, hint: &str| Err(Error::new(Code::MachineTaken, why).hint(hint));
    match (record.instance_id(), holder) {
        _ if !record.has_provider_of(plan) => refuse(
            format!("it is on record with the provider {}", record.provider),
            &format!("`provision -p {} {}` takes it to this one, by SSH", plan.profile, plan.id),
        ),
        (Some(own), _) if *own == machine.id => Ok(()),
        (Some(own), _) if record.login.is_some() || !replace => refuse(
            format!("it is on record as the machine {own}"),
            "if it was only adopted, and has moved, add --replace",
        ),
        (_, Some(holder)) => {
            refuse(format!("the machine {} is on record as {}", machine.id, holder.id), "remove that one with -d first")
        }
        _ => {
            record.instance = Some(machine);
            Ok(())
        }
    }
}

/// What a second adoption changes in a record, in words.
pub fn differences(old: &Record, new: &Record) -> Vec<String> {
    let described = |record: &Record| {
        let (minion, claims) = (record.minion.as_ref(), record.adopted.clone().unwrap_or_default());
        let Claims { addresses, host_keys, machine_id, install, service, masters, obstacle } = claims;
        let listed = |items: Vec<String>| Some(items.join(", ")).filter(|text| !text.is_empty());
        [
            ("profile", Some(record.profile.clone())),
            ("provider", Some(record.provider.clone())),
            ("machine", record.instance_id().cloned()),
            ("master on record", record.master.clone()),
            ("key", minion.map(|minion| format!("{:.23}…", minion.public_key.fingerprint()))),
            ("version", minion.and_then(|minion| Some(minion.agent_version.as_ref()?.to_string()))),
            ("trust", minion.map(|minion| minion.trust.to_string())),
            ("addresses", listed(addresses.iter().map(ToString::to_string).collect())),
            ("host keys", listed(host_keys.iter().map(|key| key.fingerprint()).collect())),
            ("machine id", machine_id),
            ("install", install.map(|install| install.to_string())),
            ("service", service),
            ("masters", listed(masters)),
            ("limit", obstacle),
            ("config's digest", record.config.as_ref().map(|mark| format!("{:.12}", mark.sha256))),
        ]
    };
    let changed = described(old).into_iter().zip(described(new)).filter(|(was, is)| was != is);
    let shown = |value: Option<String>| value.unwrap_or_else(|| "none".into());
    changed.map(|((name, was), (_, is))| format!("change its {name} from {} to {}", shown(was), shown(is))).collect()
}
