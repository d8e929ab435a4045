//! What is amiss on the machine itself.

use std::time::Duration;

use super::case::{Case, Finding};
use crate::lifecycle::policy::drift;
use crate::machine::{Examination, LoadedConfig};
use crate::model::Install;

/// In seconds. Less does no harm, unless the master is set to mind it.
const MOST_SKEW: u64 = 60;

pub fn findings(case: &Case<'_>, found: &Examination) -> Vec<Finding> {
    let mut all = [disks(found), agent(case, found), config(case, found)].concat();
    // One that answers has found a master, and another of its list may only stand by.
    let has_spare = !case.is_silent() && found.setup.masters.len() > 1;
    all.extend(found.config.iter().filter(|_| !has_spare).flat_map(|config| network(found, config)));
    all.extend(clock(case, found));
    all.extend(service(case, found));
    all
}

fn disks(found: &Examination) -> Vec<Finding> {
    let lacking = [("space", &found.without_space), ("inodes", &found.without_inodes)];
    let full = lacking.into_iter().flat_map(|(what, mounts)| mounts.iter().map(move |mount| (what, mount)));
    let hint = "free some there, as `df -h` and `df -i` show, and restart the minion";
    full.map(|(what, mount)| Finding::new("disk_full", format!("the disk at {mount} has no {what} left"), hint))
        .collect()
}

fn agent(case: &Case<'_>, found: &Examination) -> Vec<Finding> {
    if !found.has_salt && case.is_silent() && !found.is_running {
        return vec![Finding::new(
            "agent_missing",
            "the machine has no Salt",
            format!("run {}", case.enrolment(" --replace")),
        )];
    }
    let why = match found.damage.as_ref().map(|damage| &damage.files[..]) {
        None => return Vec::new(),
        Some([]) => "its Salt does not load".into(),
        Some([only]) => format!("{only:.200} in its agent is damaged or changed"),
        Some([first, others @ ..]) => {
            format!("{first:.200} and {} more in its agent are damaged or changed", others.len())
        }
    };
    let hint = match found.setup.install {
        Some(Install::Package) => "reinstall Salt with the package manager".into(),
        Some(Install::Pip) => "reinstall Salt with pip".into(),
        _ => format!("run {}", case.enrolment(" --reinstall")),
    };
    vec![Finding::new("agent_damaged", why, hint)]
}

fn config(case: &Case<'_>, found: &Examination) -> Vec<Finding> {
    let broken = |why: &String| {
        Finding::new("config_broken", format!("Salt can't read {why}"), "mend that line, and restart the minion")
    };
    let (setup, mut all) = (&found.setup, Vec::from_iter(found.broken_files.iter().map(broken)));
    let places = &setup.master_places;
    let moved = case.record().and_then(|record| drift::of_masters(record, setup));
    // With nothing on record, only two files that disagree show that a master was overridden.
    let is_unmarked = case.record().is_none_or(|record| record.config.is_none());
    let is_cut_off = found.config.as_ref().is_some_and(|config| !network(found, config).is_empty());
    let overruled = (is_unmarked && is_cut_off && !setup.overruled_masters.is_empty()).then(|| {
        format!("its masters are {} in place of {}", setup.masters.join(", "), setup.overruled_masters.join(", "))
    });
    if let Some((why, place)) = moved.or(overruled).zip(places.last()) {
        let accept = match case.record().is_some_and(|record| record.adopted.is_none()) {
            true => "move it into the profile as minion.master, and enrol the minion again",
            false => "`provision adopt` puts that on record",
        };
        let hint = format!("remove or correct that line, and restart the minion; if it is meant, {accept}");
        all.push(Finding::new("master_overridden", format!("{why}, by {place}"), hint));
    }
    if case.record().is_some_and(|record| drift::has_lost_config(record, setup)) {
        all.push(Finding::new("config_missing", "its config was deleted", format!("run {}", case.enrolment(""))));
    } else if let Some(other) = found.config.as_ref().map(|config| &config.id).filter(|id| *id != case.id) {
        let hint = "check that this is the right machine; if it is, set `id` in its config, and restart it";
        all.push(Finding::new("id_changed", format!("the machine's minion starts as `{other}`"), hint));
    }
    all
}

fn network(found: &Examination, config: &LoadedConfig) -> Vec<Finding> {
    let named = found.setup.master_places.last().map_or("Salt's default".into(), |place| format!("from {place}"));
    let open = "open that port in each firewall on the way, and check that the master listens there";
    let unresolved = config.unresolved.iter().map(|name| {
        let message = format!("the name of its master, `{name}` ({named}), does not resolve on the machine");
        Finding::new("master_unresolved", message, "add the name to DNS or to /etc/hosts there, or correct it")
    });
    let unheard = config.publish_blocked.iter().map(|why| {
        Finding::new("publish_port_blocked", format!("no job can reach it, since it can't connect to {why}"), open)
    });
    let mute = config.return_blocked.iter().map(|why| {
        Finding::new(
            "return_port_blocked",
            format!("it can't sign in or answer, since it can't connect to {why}"),
            open,
        )
    });
    unresolved.chain(unheard).chain(mute).collect()
}

fn clock(case: &Case<'_>, found: &Examination) -> Option<Finding> {
    let (time, ttl) = (found.time?, case.checkup.request_ttl);
    let (behind, ahead) = (case.looked_at.start().saturating_sub(time), time.saturating_sub(*case.looked_at.end()));
    let is_dropped = ttl > 0 && behind > ttl;
    let skew = humantime::format_duration(Duration::from_secs(behind.max(ahead)));
    let side = if behind > 0 { "behind" } else { "ahead of" };
    let result = if is_dropped { ", so request_server_ttl has the master drop what it sends" } else { "" };
    (is_dropped || behind.max(ahead) > MOST_SKEW).then(|| {
        let hint = "set the clocks, as with `timedatectl set-ntp true` on both machines";
        Finding::new("clock_skew", format!("its clock is {skew} {side} the master's{result}"), hint)
    })
}

fn service(case: &Case<'_>, found: &Examination) -> Option<Finding> {
    let setup = &found.setup;
    let name = setup.service.as_deref().unwrap_or("salt-minion");
    let enrol = case.enrolment("");
    Some(if setup.is_masked {
        let hint = format!("if it may run, run `systemctl unmask {name}; systemctl enable --now {name}` there");
        Finding::new("service_masked", "its service is masked", hint)
    } else if case.is_silent() && found.is_crashing {
        let hint = format!("mend any other finding first; `journalctl -u {name} -n 30` there shows its last words");
        Finding::new("service_crashing", "its service exits soon after each start", hint)
    } else if case.is_silent() && !found.is_running && found.has_salt {
        let hint = match setup.service {
            Some(_) => format!("run `service {name} start` there, or {enrol}"),
            None => format!("run {enrol}"),
        };
        Finding::new("service_stopped", "its minion is not running", hint)
    } else {
        let why = drift::of_service(case.record(), setup)?;
        let hint = format!("run `systemctl enable {name}` there, or {enrol}");
        Finding::new("service_disabled", format!("{why}, so it will be silent after a reboot"), hint)
    })
}
