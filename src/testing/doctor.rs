//! What `doctor` makes of keys and records. The lab stages the causes that need a real machine.

use super::admin::{Admin, Break, MASTER};
use super::estate::{clone_host, enrolled, put_keys};
use super::fakes::World;
use crate::config::{Inventory, Listing};
use crate::model::Keys;

/// It must change nothing.
fn codes(admin: &Admin, name: &str) -> String {
    let before = (admin.world.get().clone(), admin.files());
    let verdict = admin.run(&format!("doctor {name}")).succeeds().rows.remove(0);
    assert!(before == (admin.world.get().clone(), admin.files()));
    let findings = verdict["findings"].as_array().unwrap();
    assert_eq!(verdict["healthy"], findings.is_empty());
    assert!(findings.iter().all(|finding| finding["hint"] != "" && finding["message"] != ""), "{verdict}");
    Vec::from_iter(findings.iter().map(|finding| finding["code"].as_str().unwrap())).join(" ")
}

fn keys(world: &mut World) -> &mut Keys {
    world.masters.get_mut(MASTER).unwrap().keys.get_mut("web-1").unwrap()
}

#[test]
fn each_cause_has_its_own_code() {
    type Change = fn(&mut World);
    let causes: [(Change, &str); 10] = [
        (|_| {}, ""),
        (|world| world.hosts.get_mut("metal").unwrap().disk.is_running = false, "service_stopped"),
        (|world| world.hosts.get_mut("metal").unwrap().disk.is_enabled = false, "service_disabled"),
        (|world| world.hosts.get_mut("metal").unwrap().disk.is_agent_damaged = true, "agent_damaged"),
        (|world| world.masters.get_mut(MASTER).unwrap().signs = false, "signing_mismatch"),
        (|world| keys(world).accepted = None, "key_missing"),
        (|world| keys(world).pending = keys(world).accepted.take(), "key_pending"),
        (|world| keys(world).rejected = keys(world).accepted.take(), "key_rejected"),
        (|world| keys(world).accepted = Some("another".to_owned().into()), "key_replaced"),
        (|world| keys(world).denied = Some("another".to_owned().into()), "key_denied"),
    ];
    let admin = enrolled();
    let start = admin.world.get().clone();
    for (change, expected) in causes {
        admin.world.get().clone_from(&start);
        change(&mut admin.world.get());
        assert_eq!(codes(&admin, "web-1"), expected);
    }
    admin.world.get().clone_from(&start);
    clone_host(&admin, "metal");
    assert_eq!(codes(&admin, "web-1"), "clone");
}

#[test]
fn a_machine_that_can_not_be_seen_is_not_called_healthy() {
    let admin = Admin::new();
    admin.run("-p web web-1").succeeds();
    let mut world = admin.world.get();
    let host = world.hosts.get_mut("one-1").unwrap();
    (host.disk.is_running, host.takes_logins) = (false, false);
    drop(world);
    assert_eq!(codes(&admin, "web-1"), "not_examined");
    admin.world.get().terminate("one", "1");
    assert_eq!(codes(&admin, "web-1"), "machine_gone");
}

#[test]
fn a_strangers_id_is_neither_called_on_nor_put_into_a_hint() {
    let admin = Admin::new();
    for id in ["metal", "$(reboot)"] {
        put_keys(&admin, id, Keys { pending: Some("key".to_owned().into()), ..Keys::default() });
    }
    let ran = admin.run_until("doctor *", Break::Kill, |step| step == "log in").succeeds();
    assert_eq!(ran.rows.len(), 2);
    assert!(ran.rows.iter().all(|row| !row["findings"].to_string().contains("reboot")), "{ran:?}");
}

#[test]
fn with_no_name_it_checks_the_master_and_our_own_files() {
    let admin = enrolled();
    assert_eq!(codes(&admin, ""), "");
    admin.run_until("rekey web-1", Break::Kill, |step| step == "start the minion");
    admin.write("state/machines/db-1.json", "{");
    admin.write("profiles/slip.toml", "[slip]\nprovider = 'saltify'\nssh.usr = 'a'");
    admin.world.get().masters.get_mut(MASTER).unwrap().is_up = false;
    assert_eq!(codes(&admin, ""), "settings record_damaged run_unfinished master_stopped");
}

#[test]
fn a_hint_keeps_to_the_machines_own_settings_and_never_makes_a_machine() {
    let admin = enrolled();
    let mut record = admin.known("db-1").record.unwrap();
    record.listing = Some(Listing { inventory: Inventory::Map("/srv/a b.map".into()), name: "db".parse().unwrap() });
    admin.lose_records();
    admin.store().save_record(&record).unwrap();
    admin.run("adopt -p web web-1").succeeds();
    admin.world.get().masters.get_mut(MASTER).unwrap().keys.clear();
    let hint = |id| admin.run(&format!("doctor {id}")).rows[0]["findings"][0]["hint"].take();
    assert_eq!(hint("db-1"), "run `provision -m '/srv/a b.map' db`");
    assert_eq!(hint("web-1"), "run `provision -p saltify web-1 --host ADDRESS`");
}
