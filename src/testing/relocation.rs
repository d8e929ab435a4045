//! `move` and `rename`, by SSH and over Salt.

use super::admin::{Admin, BREAKS, Break, MASTER, OTHER_MASTER};
use crate::error::Code;
use crate::model::{Keys, Outcome};

/// Each command, with the master and the id at which it ends.
const RELOCATIONS: [(&str, &str, &str); 2] =
    [("move web-1", OTHER_MASTER, "web-1"), ("rename web-1 db-1", MASTER, "db-1")];

fn enrolled(via: &str) -> Admin {
    let admin = Admin::new();
    admin.run("-p saltify web-1 host=metal grains.role=web pillar.secret=hush").succeeds();
    if via == "salt" {
        admin.lose_records();
        admin.run("adopt web-1").succeeds();
        admin.world.get().hosts.get_mut("metal").unwrap().takes_logins = false;
    }
    admin
}

/// The one place that has its key, its pillar and its record, and at which it answers.
#[track_caller]
fn place(admin: &Admin, what: &str) -> (String, String) {
    let (world, store) = (admin.world.get().clone(), admin.store());
    let held =
        world.masters.iter().flat_map(|(name, master)| master.keys.keys().map(move |id| (name.clone(), id.clone())));
    let stored = world.masters.iter().flat_map(|(name, it)| it.pillar.keys().map(move |id| (name.clone(), id.clone())));
    let recorded = store.records().unwrap().whole.into_iter().map(|it| (it.master.unwrap(), it.id.to_string()));
    let (held, host) = (Vec::from_iter(held), &world.hosts["metal"]);
    assert_eq!([&Vec::from_iter(stored), &Vec::from_iter(recorded)], [&held; 2], "{what}");
    assert_eq!((held.len(), world.obeying(&held[0].0, &held[0].1).len()), (1, 1), "{what}");
    assert!(host.run.is_none() && host.guarded.is_none() && store.journals().unwrap().whole.is_empty(), "{what}");
    held[0].clone()
}

#[test]
fn it_keeps_its_key_and_its_grains_and_a_second_run_changes_nothing() {
    for (via, (line, master, id)) in ["ssh", "salt"].into_iter().flat_map(|via| RELOCATIONS.map(|it| (via, it))) {
        let admin = enrolled(via);
        let before = admin.world.get().hosts["metal"].disk.clone();
        assert_eq!(admin.run(&format!("{line} --dry-run")).succeeds().reports[0].outcome, Outcome::Planned);
        assert_eq!(place(&admin, line), (MASTER.into(), "web-1".into()));
        for outcome in [Outcome::Updated, Outcome::Unchanged] {
            assert_eq!(admin.run(line).succeeds().reports[0].outcome, outcome);
            assert_eq!(place(&admin, line), (master.into(), id.into()));
        }
        let after = admin.world.get().hosts["metal"].disk.clone();
        assert_eq!((after.key, after.grains, after.agent), (before.key, before.grains, before.agent));
    }
}

#[test]
fn wherever_it_is_broken_it_ends_in_one_place() {
    for (via, (line, master, id)) in ["ssh", "salt"].into_iter().flat_map(|via| RELOCATIONS.map(|it| (via, it))) {
        let steps = enrolled(via).run(line).succeeds().steps;
        for (step, how) in (1..=steps).flat_map(|step| BREAKS.map(|how| (step, how))) {
            let (admin, what) = (enrolled(via), format!("{line} by {via}, {how:?} at {step}"));
            let ran = admin.run_broken(line, how, step);
            if via == "salt" {
                let mut world = admin.world.get();
                world.wait_out_watchdogs();
                assert!(world.obeying(MASTER, "web-1").len() + world.obeying(master, id).len() == 1, "{what}");
            }
            let recover = if master == MASTER { "recover" } else { "recover +a +b" };
            admin.run(recover);
            admin.run(recover).succeeds();
            let ended = place(&admin, &what);
            assert!(ended == (master.into(), id.into()) || !ran.has_succeeded(), "{what}");
        }
    }
}

#[test]
fn a_failed_check_takes_it_back() {
    for (via, (line, ..)) in ["ssh", "salt"].into_iter().flat_map(|via| RELOCATIONS.map(|it| (via, it))) {
        let admin = enrolled(via);
        admin.run(&format!("{line} --check=test.false")).fails(Code::CheckFailed);
        assert_eq!(place(&admin, line), (MASTER.into(), "web-1".into()));
    }
}

#[test]
fn it_takes_no_other_minions_place() {
    for (line, master, id) in RELOCATIONS {
        let (admin, other) = (enrolled("ssh"), Some("another".to_owned().into()));
        for keys in [Keys { accepted: other.clone(), ..Keys::default() }, Keys { rejected: other, ..Keys::default() }] {
            admin.world.get().masters.get_mut(master).unwrap().keys.insert(id.into(), keys);
            let before = admin.world.get().clone();
            admin.run(line).fails(Code::IdTaken);
            assert_eq!(*admin.world.get(), before);
        }
    }
}

#[test]
fn the_same_master_under_another_name_is_refused() {
    let admin = enrolled("ssh");
    let same = admin.world.get().masters[MASTER].clone();
    admin.world.get().masters.insert(OTHER_MASTER.into(), same);
    admin.run("move web-1").fails(Code::Usage).says("under another name");
}

#[test]
fn an_unfinished_move_asks_for_both_masters() {
    let admin = enrolled("ssh");
    admin.run_until("move web-1", Break::Kill, |step| step == "start the minion");
    admin.run("rekey web-1").fails(Code::Busy).says("run that move again");
    admin.run("move web-1").succeeds();
    assert_eq!(place(&admin, "").0, OTHER_MASTER);
}

#[test]
fn a_rename_shows_the_pillars_keys_and_heeds_the_pattern() {
    let admin = enrolled("ssh");
    admin.run("rename web-1 db-1 id_pattern=web-[0-9]+").fails(Code::IdOutsidePattern);
    admin.run("rename web-2 db-1").fails(Code::Usage);
    admin.run("rename web-1 db-1").succeeds().says("its pillar has another value for id");
}
