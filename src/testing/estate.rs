//! Targets, `adopt` and `status`, on minions that provision has no record of.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Value, json};

use super::admin::{Admin, BREAKS, MASTER, Ran};
use crate::error::Code;
use crate::model::Keys;

/// `web-1` on `metal` and `db-1` on `spare`.
pub fn enrolled() -> Admin {
    let admin = Admin::new();
    admin.run("-p saltify web-1 host=metal grains.role=web").succeeds();
    admin.run("-p saltify db-1 host=spare grains.role=db").succeeds();
    admin
}

fn inherited() -> Admin {
    let admin = enrolled();
    admin.lose_records();
    admin
}

pub fn put_keys(admin: &Admin, id: &str, keys: Keys) {
    admin.world.get().masters.get_mut(MASTER).unwrap().keys.insert(id.into(), keys);
}

pub fn clone_host(admin: &Admin, original: &str) {
    let mut world = admin.world.get();
    world.add_host("copy");
    world.hosts.get_mut("copy").unwrap().disk = world.hosts[original].disk.clone();
}

fn outcomes(ran: &Ran) -> String {
    Vec::from_iter(ran.reports.iter().map(|report| format!("{} {}", report.id, report.outcome))).join(", ")
}

fn column(ran: &Ran, name: &str) -> Value {
    ran.rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn adopt_changes_no_machine_and_is_safe_to_repeat() {
    let admin = inherited();
    let world = admin.world.get().clone();
    assert_eq!(outcomes(&admin.run("adopt --all --dry-run")), "db-1 planned, web-1 planned");
    assert!(admin.files().is_empty());
    assert_eq!(outcomes(&admin.run("adopt --all")), "db-1 adopted, web-1 adopted");
    let files = admin.files();
    assert_eq!(outcomes(&admin.run("adopt *-1 web-1")), "db-1 unchanged, web-1 unchanged");
    assert!(admin.files() == files && *admin.world.get() == world);
    admin.run("status").succeeds();

    assert_eq!(outcomes(&admin.run("adopt -p web --all")), "db-1 refused, web-1 updated");
    assert_eq!(outcomes(&admin.run("adopt web-1")), "web-1 unchanged");
    assert_eq!(admin.known("web-1").record.unwrap().profile, "web");
}

#[test]
fn an_adoption_that_is_broken_off_is_completed_by_the_next() {
    let admin = inherited();
    let (steps, whole) = (admin.run("adopt --all").steps, admin.files());
    for (step, how) in (1..=steps).flat_map(|step| BREAKS.map(|how| (step, how))) {
        admin.lose_records();
        let ran = admin.run_broken("adopt --all", how, step);
        assert!(!ran.has_succeeded() || admin.files() == whole, "{step} {how:?}");
        admin.run("adopt --all").succeeds();
        assert_eq!(admin.files(), whole);
    }
}

#[test]
fn adopt_names_the_silent_and_the_cloned_and_leaves_our_own_records_alone() {
    let admin = inherited();
    admin.world.get().hosts.get_mut("spare").unwrap().disk.is_running = false;
    clone_host(&admin, "metal");
    admin.run("adopt db-1").fails(Code::NoAnswer).says("provision doctor db-1");
    admin.run("adopt web-1").fails(Code::IdTaken).says("two machines answer");
    admin.run("adopt nobody").fails(Code::NoMatch);
    assert!(admin.files().is_empty());

    let admin = enrolled();
    let files = admin.files();
    admin.run("adopt -p web web-1").succeeds().says("it keeps the profile saltify");
    assert_eq!(admin.files(), files);
}

#[test]
fn an_older_or_foreign_minion_is_listed_with_its_limit() {
    let admin = inherited();
    for (version, kernel, limit) in [
        ("2019.2.5", "Linux", "it runs Salt 2019.2.5, which is older than 3006"),
        ("3005.1", "Linux", "it runs Salt 3005.1"),
        ("3007.1", "Windows", "it runs Windows"),
        ("3007.1", "Linux", "it does not let cmd.run"),
    ] {
        let answer = json!({"test.version": version, "grains.item": {"kernel": kernel}, "cmd.run": "ERROR"});
        admin.world.get().hosts.get_mut("metal").unwrap().lie = Some(answer);
        admin.run("adopt web-1").succeeds().says(limit).says("not examine, rekey or upgrade");
        admin.run("status web-1").succeeds();
    }
}

#[test]
fn a_minion_that_claims_anothers_address_gains_nothing() {
    let admin = Admin::new();
    admin.run("-p saltify web-2 host=metal").succeeds();
    admin.lose_records();
    admin.run("-p web web-1").succeeds();
    let victim = admin.world.get().hosts["one-1"].clone();
    admin.world.get().add_host("10.9.9.9");
    let said = format!("@provision host_key {}\n@provision inspected", String::from(victim.host_key.clone()));
    let grains = json!({"kernel": "Linux", "host": "one-1", "ipv4": ["10.9.9.9"]});
    let lie = json!({"test.version": "3007.16", "grains.item": grains, "cmd.run": said});
    admin.world.get().hosts.get_mut("metal").unwrap().lie = Some(lie);
    // The provider even has a machine of its name.
    admin.world.get().launch("one", "web-2", None);

    admin.run("adopt -p web web-2").succeeds();
    let record = admin.known("web-2").record.unwrap();
    assert!(record.login.is_none() && record.instance.is_none() && !record.created);
    assert_eq!(record.adopted.unwrap().host_keys, [victim.host_key]);
    admin.world.get().hosts.get_mut("metal").unwrap().disk.is_running = false;
    admin.run("doctor web-2").says("web-2 does not answer");
    assert_eq!(admin.run("-d web-1").succeeds().listing, ["web-1: revoke its key, and DESTROY the machine 1 at one"]);
    assert_eq!(
        admin.run("-d web-2").succeeds().listing,
        ["web-2: revoke its key, and remove the minion from its machine, over Salt"]
    );
    assert!(admin.world.get().servers.contains_key(&("one".into(), "2".into())));
    admin.run("sync").says("it was revoked with -d");
}

#[test]
fn adopt_ties_no_minion_to_a_machine_that_we_made() {
    let admin = Admin::new();
    admin.run("-p saltify web-1 host=metal").succeeds();
    admin.lose_records();
    admin.run("-p web web-1 deploy=false").succeeds();
    admin.run("adopt web-1").fails(Code::IdTaken).says("a machine with no minion");
}

#[test]
fn a_silent_minion_that_was_adopted_can_be_mended_and_its_copy_can_not_take_its_place() {
    let admin = inherited();
    admin.run("adopt web-1").succeeds();
    admin.world.get().hosts.get_mut("metal").unwrap().disk.is_running = false;
    clone_host(&admin, "metal");
    admin.run("-p saltify web-1 host=copy").fails(Code::IdTaken);
    admin.run("-p saltify web-1 host=metal grains.role=web").succeeds();
    assert!(admin.known("web-1").record.unwrap().adopted.is_none());
    admin.run("status web-1").succeeds();
}

#[test]
fn status_says_what_it_leaves_out_and_all_shows_every_key() {
    let admin = inherited();
    admin.run("adopt web-1").succeeds();
    put_keys(&admin, "odd id,*", Keys { pending: Some("key".to_owned().into()), ..Keys::default() });
    assert_eq!(admin.run("status").succeeds().says("2 of the master's keys, 1 of them accepted").rows.len(), 1);
    let all = admin.run("status --all").succeeds();
    assert_eq!(column(&all, "id"), json!(["db-1", "web-1", "odd id,*"]));
    assert_eq!(column(&all, "key"), json!(["accepted", "accepted", "pending"]));
    assert_eq!(column(&all, "profile"), json!([null, "saltify", null]));
    assert_eq!(column(&all, "install"), json!(["onedir", "onedir", null]));

    admin.world.get().hosts.get_mut("spare").unwrap().disk.is_running = false;
    let later = admin.run("status --all").fails(Code::NoAnswer);
    assert!(later.rows[0]["last_seen"].is_string() && later.rows[2]["last_seen"].is_null(), "{later:?}");
}

#[test]
fn each_kind_of_drift_is_named() {
    type Change = fn(&Admin);
    fn edit(admin: &Admin, from: &str, to: &str) {
        let mut world = admin.world.get();
        let config = world.hosts.get_mut("metal").unwrap().disk.drop_in.as_mut().unwrap();
        *config = config.replace(from, to);
    }
    let changes: [(Change, &str); 5] = [
        (|admin| edit(admin, "id:", "log_level: all\nid:"), "its config was changed"),
        (
            |admin| edit(admin, r#""10.0.0.1""#, r#"["10.0.0.1", "evil"]"#),
            "its masters are 10.0.0.1, evil in place of 10.0.0.1",
        ),
        (|admin| admin.world.get().hosts.get_mut("metal").unwrap().disk.is_enabled = false, "its service is disabled"),
        (|admin| admin.write("provision.toml", "grains.role = 'db'"), "its grain role is"),
        (|admin| clone_host(admin, "metal"), "two machines answer for it"),
    ];
    for ((change, drift), is_adopted) in changes.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let admin = if is_adopted { inherited() } else { enrolled() };
        admin.run("adopt web-1").succeeds();
        admin.run("status web-1").succeeds();
        change(&admin);
        admin.run("status web-1").fails(Code::NoAnswer).says(drift);
    }
}

#[test]
fn a_rekey_does_not_bless_a_changed_config() {
    let admin = enrolled();
    admin.world.get().hosts.get_mut("metal").unwrap().disk.drop_in.as_mut().unwrap().push_str("log_level: all\n");
    admin.run("rekey web-1").succeeds();
    admin.run("status web-1").says("its config was changed");
    admin.run("-p saltify web-1 grains.role=web").succeeds();
    admin.run("status web-1").succeeds();
}

#[test]
fn every_command_takes_the_same_targets() {
    let admin = enrolled();
    for verb in ["status", "doctor", "adopt", "rekey", "upgrade", "-d"] {
        for target in ["web-*", "-G role:web"] {
            let ran = admin.run(&format!("{verb} {target} --dry-run")).succeeds();
            let ids =
                ran.reports.iter().map(|report| json!(report.id)).chain(ran.rows.iter().map(|row| row["id"].clone()));
            assert_eq!(Vec::from_iter(ids), ["web-1"], "{verb} {target}");
        }
        admin.run(&format!("{verb} web-* mail-*")).fails(Code::NoMatch).says("`mail-*`");
    }
    std::fs::remove_file(admin.path("state/machines/db-1.json")).unwrap();
    assert_eq!(outcomes(&admin.run("rekey --all")), "db-1 failed, web-1 updated");
    assert!(admin.run("rekey db-1 web-1").fails(Code::Usage).reports.is_empty());
}

#[test]
fn a_look_by_glob_takes_in_a_record_whose_key_has_gone() {
    let admin = enrolled();
    admin.world.get().masters.get_mut(MASTER).unwrap().keys.remove("web-1");
    admin.run("status web-*").fails(Code::NoAnswer).says("its key was removed");
    admin.run("-d web-*").fails(Code::NoMatch);
}

#[test]
fn a_large_estate_takes_a_few_jobs() {
    let admin = inherited();
    let mut world = admin.world.get();
    for id in (0..1200).map(|number| format!("n{number}")) {
        let mut host = world.hosts["metal"].clone();
        host.disk.drop_in = host.disk.drop_in.map(|config| config.replace("web-1", &id));
        host.disk.is_running = id != "n7";
        world.masters.get_mut(MASTER).unwrap().keys.insert(id.clone(), Keys::only(host.disk.key.as_ref().unwrap()));
        world.hosts.insert(id, host);
    }
    drop(world);
    for line in ["adopt --all", "status --all"] {
        let jobs = Rc::new(Cell::new(0));
        let count = jobs.clone();
        let ran = admin.run_with(line, move |_, what| {
            count.set(count.get() + usize::from(["call_roll", "publish"].contains(&what)));
            None
        });
        // Three batches, and four more tries for the one that is silent.
        assert_eq!((jobs.get(), ran.reports.len() + ran.rows.len()), (7, 1202), "{line}");
        assert!(ran.steps < 60, "{line}: {}", ran.steps);
    }
    assert_eq!(admin.files().len(), 1201);
}

#[test]
fn a_second_adoption_does_not_take_another_key_or_lose_the_set_up_unasked() {
    type Change = fn(&Admin);
    let changes: [Change; 2] = [
        |admin| {
            let key = crate::model::PublicPem::from("another".to_owned());
            put_keys(admin, "web-1", Keys::only(&key));
            admin.world.get().hosts.get_mut("metal").unwrap().disk.key = Some(key);
        },
        |admin| admin.world.get().hosts.get_mut("metal").unwrap().lie = Some(Value::Null),
    ];
    for change in changes {
        let admin = inherited();
        admin.run("adopt web-1").succeeds();
        let files = admin.files();
        change(&admin);
        for line in ["adopt web-1", "adopt -p web web-1"] {
            admin.run(line).fails(Code::IdTaken).says("--replace");
        }
        assert_eq!(admin.files(), files);
        assert_eq!(outcomes(&admin.run("adopt web-1 --replace")), "web-1 updated");
    }
}
