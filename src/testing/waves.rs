//! Changes to many minions: waves, health checks, going on after a stop, going back, and pruning.

use serde_json::json;

use super::admin::{Admin, Break, MASTER, OLD_VERSION, Ran};
use crate::error::Code;

/// `n1` to `nCOUNT`, each on the host of its name.
fn fleet(count: usize) -> Admin {
    let admin = Admin::new();
    for id in (1..=count).map(|number| format!("n{number}")) {
        admin.world.get().add_host(&id);
        admin.run(&format!("-p saltify {id} agent.version={OLD_VERSION}")).succeeds();
    }
    admin
}

/// Each machine's outcome by its first letter, with `-` for one that was skipped, and `=` for one that is unchanged.
fn letters(ran: &Ran) -> String {
    let letter = |report: &crate::lifecycle::Report| match (&report.error, report.word()) {
        (Some(error), _) if error.code == Code::Skipped => '-',
        (_, word) if word == "unchanged" => '=',
        (_, word) => word.chars().next().unwrap(),
    };
    let mut reports = Vec::from_iter(&ran.reports);
    reports.sort_by_key(|report| &report.id);
    reports.into_iter().map(letter).collect()
}

fn waves(ran: &Ran) -> Vec<&str> {
    ran.said.iter().filter_map(|said| said.split(';').next()?.strip_prefix("the ")?.strip_suffix(" changed")).collect()
}

fn version(admin: &Admin, id: &str) -> String {
    admin.world.get().hosts[id].disk.agent.clone().unwrap().0
}

fn set_logins(admin: &Admin, id: &str, takes_logins: bool) {
    admin.world.get().hosts.get_mut(id).unwrap().takes_logins = takes_logins;
}

#[test]
fn a_canary_comes_first_and_then_each_batch() {
    let admin = fleet(6);
    assert_eq!(letters(&admin.run("upgrade --all --canary=1 --batch=2 --pause=1h --dry-run")), "pppppp");
    let ran = admin.run("upgrade --all --canary=1 --batch=30% --pause=1h").succeeds();
    assert_eq!(waves(&ran), ["canary is done, with 1", "wave is done, with 2", "wave is done, with 2"]);
}

#[test]
fn a_failed_wave_stops_the_rest_and_a_rerun_has_a_true_canary() {
    let admin = fleet(6);
    set_logins(&admin, "n3", false);
    let ran =
        admin.run("upgrade --all --canary=1 --batch=2").says("n3 failed in the wave").says("goes on where it stopped");
    assert_eq!(letters(&ran), "uuf---");
    // Those that are done show nothing, so n3 is the canary now, which no --max-failures excuses.
    assert_eq!(letters(&admin.run("upgrade --all --canary=1 --max-failures=5").says("in the canary")), "==f---");
    assert_eq!(letters(&admin.run("upgrade --all --batch=2 --max-failures=2")), "==fuuu");
}

#[test]
fn a_failed_check_undoes_the_change_and_stops_at_the_canary() {
    let admin = fleet(3);
    let (world, files) = (admin.world.get().clone(), admin.files());
    for line in ["upgrade --all", "rekey --all", "-p saltify n1 n2 n3 grains.a=b"] {
        let ran = admin.run(&format!("{line} --canary=1 --check=test.false")).fails(Code::CheckFailed);
        assert_eq!(letters(&ran), "f--");
        assert!(admin.files() == files && admin.world.get().hosts == world.hosts && admin.answers("n1"));
    }
    assert_eq!(letters(&admin.run("upgrade --all --canary=1 --check=test.true")), "uuu");
}

#[test]
fn a_canary_that_dies_in_the_pause_stops_the_rest() {
    let admin = fleet(3);
    let world = admin.world.clone();
    let ran = admin.run_with("upgrade --all --canary=1 --pause=10m", move |_, step| {
        world.get().hosts.get_mut("n1").unwrap().disk.is_agent_damaged |= step == "call_roll";
        None
    });
    assert_eq!(letters(&ran.fails(Code::NoAnswer).says("n1 of the canary has fallen silent")), "uff");
    assert_eq!(version(&admin, "n2"), OLD_VERSION);
}

#[test]
fn a_rekey_that_is_killed_at_any_step_goes_on_where_it_was() {
    let admin = fleet(3);
    let (world, files, line) = (admin.world.get().clone(), admin.files(), "rekey --all --batch=1");
    let keys = || ["n1", "n2", "n3"].map(|id| admin.known(id).record.unwrap().minion.unwrap().public_key);
    let (old, steps) = (keys(), admin.run(line).succeeds().steps);
    for step in 1..steps {
        admin.world.get().clone_from(&world);
        admin.restore(&files);
        admin.run_broken(line, Break::Kill, step);
        let was_settled = ["n1", "n2", "n3"].map(|id| admin.known(id).journal.is_none());
        let between = keys();
        let ran = admin.run(line).succeeds();
        for (place, new) in keys().into_iter().enumerate() {
            let was_done = between[place] != old[place] && was_settled[place];
            assert!(new != old[place] && (!was_done || new == between[place]), "{step} {place} {ran:?}");
        }
    }
    assert_eq!(letters(&admin.run(line)), "uuu");
}

#[test]
fn rollback_goes_back_once_and_leaves_the_others() {
    let admin = fleet(2);
    admin.run("rollback n1").fails(Code::Usage).says("no earlier version");
    admin.run("upgrade n1").succeeds();
    admin.run("rekey n1").succeeds();
    assert_eq!(letters(&admin.run("rollback --all").succeeds().says("1 of them have no earlier version")), "u");
    assert_eq!(letters(&admin.run("rollback n1").succeeds()), "=");
    assert_eq!(version(&admin, "n1"), OLD_VERSION);
}

#[test]
fn a_version_in_old_settings_does_not_revert_an_upgrade() {
    let admin = fleet(2);
    admin.write("provision.toml", "keygen = 'target'\nagent.mirror = 'http://127.0.0.1:1'\nagent.version = '3006'");
    admin.run("upgrade n1 agent.version=3007.16").succeeds();
    for line in ["-p saltify n1", "upgrade n1", "-p saltify n1 grains.a=b"] {
        admin.run(line).succeeds().says("its settings ask for Salt 3006.29");
        assert_eq!(version(&admin, "n1"), "3007.16");
    }
    admin.run(&format!("-p saltify n1 agent.version={OLD_VERSION}")).succeeds();
    assert_eq!(version(&admin, "n1"), OLD_VERSION);

    // What an enrolment has done by its settings, other settings may undo.
    admin.run("-p saltify n2 agent.version=3007.16").succeeds();
    admin.run("-p saltify n2").succeeds();
    assert_eq!(version(&admin, "n2"), OLD_VERSION);
}

#[test]
fn reimaged_machines_get_new_keys_and_the_others_keep_theirs() {
    let admin = fleet(2);
    let wiped = admin.world.get().hosts["spare"].clone();
    admin.world.get().hosts.insert("n1".into(), wiped);
    admin.run("-p saltify n1 --replace").fails(Code::HostKeyChanged);
    assert_eq!(letters(&admin.run("-p saltify n1 n2 --reimaged").succeeds()), "e=");
    admin.run("status").succeeds();
}

fn stop(admin: &Admin, id: &str) {
    admin.world.get().hosts.get_mut(id).unwrap().disk.is_running = false;
}

/// As if it had been that many days ago that each silent minion was first missed.
fn age_notes(admin: &Admin, days: u64) {
    let earlier = |seen: &mut crate::state::Seen| seen.silent_since.values_mut().for_each(|time| *time -= days * 86400);
    super::admin::block_on(admin.store().update_seen(MASTER, earlier)).unwrap();
}

#[test]
fn prune_counts_from_when_a_minion_was_first_missed_and_destroys_nothing() {
    let admin = fleet(3);
    admin.run("-p web web-1").succeeds();
    admin.run("status").succeeds();
    ["n1", "one-1"].iter().for_each(|id| stop(&admin, id));
    assert_eq!(letters(&admin.run("prune").succeeds().says("2 more are silent")), "");
    age_notes(&admin, 31);
    stop(&admin, "n2");
    let hosts = admin.world.get().hosts.clone();
    assert_eq!(letters(&admin.run("prune --dry-run").succeeds()), "pp");
    assert_eq!(letters(&admin.run("prune --max-removals=1").fails(Code::Busy)), "r");
    assert_eq!(letters(&admin.run("prune").succeeds().says("is not destroyed")), "r");
    let accepted = Vec::from_iter(admin.world.get().masters[MASTER].keys.keys().cloned());
    assert_eq!((json!(accepted), &admin.world.get().hosts), (json!(["n2", "n3"]), &hosts));
}

#[test]
fn prune_spares_all_if_none_answers_and_any_that_is_back_or_has_a_new_key() {
    let admin = fleet(3);
    admin.run("status").succeeds();
    ["n1", "n2", "n3"].iter().for_each(|id| stop(&admin, id));
    admin.run("status");
    age_notes(&admin, 31);
    admin.run("prune").fails(Code::EmptyGroup);
    let world = admin.world.clone();
    let ran = admin.run_with("prune --allow-empty", move |_, step| {
        if step == "confirm the list" {
            let mut world = world.get();
            world.hosts.get_mut("n1").unwrap().disk.is_running = true;
            world.masters.get_mut(MASTER).unwrap().keys.get_mut("n2").unwrap().accepted = Some("new".to_owned().into());
        }
        None
    });
    assert_eq!(letters(&ran.says("has just answered")), "fr");
    assert!(["n1", "n2"].iter().all(|id| admin.world.get().accepted(MASTER, id).is_some()));
}
