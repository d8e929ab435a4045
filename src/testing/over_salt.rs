//! Changes through the minion itself. `every_step.rs` breaks them too.

use super::admin::{Admin, Break, MASTER, OLD_VERSION};
use super::estate::clone_host;
use crate::error::Code;

/// `web-1` on `metal`, which takes no login.
fn adopted() -> Admin {
    let admin = Admin::new();
    admin.run("-p saltify web-1 host=metal").succeeds();
    admin.lose_records();
    admin.run("adopt web-1").succeeds();
    admin.world.get().hosts.get_mut("metal").unwrap().takes_logins = false;
    admin
}

#[test]
fn a_machine_answers_again_by_itself_wherever_provision_is_killed() {
    for line in ["rekey web-1", &format!("upgrade web-1 agent.version={OLD_VERSION}"), "-p saltify web-1 grains.a=1"] {
        let steps = adopted().run(line).succeeds().steps;
        for step in 1..=steps {
            let admin = adopted();
            admin.run_broken(line, Break::Kill, step);
            admin.world.get().wait_out_watchdogs();
            assert!(admin.answers("web-1"), "{line}, killed at {step}");

            admin.run("recover");
            admin.run("recover").succeeds();
            let (world, record) = (admin.world.get().clone(), admin.known("web-1").record.unwrap());
            let (host, minion) = (&world.hosts["metal"], record.minion.unwrap());
            assert_eq!([world.accepted(MASTER, "web-1"), host.disk.key.as_ref()], [Some(&minion.public_key); 2]);
            assert_eq!(minion.agent_version.unwrap().to_string(), host.disk.agent.as_ref().unwrap().0);
            assert!(host.spare_keys.is_empty() && host.guarded.is_none(), "{line}, killed at {step}");
        }
    }
}

#[test]
fn a_change_that_the_machine_has_taken_back_is_no_success() {
    let admin = adopted();
    let (world, record) = (admin.world.clone(), admin.known("web-1").record);
    let ran = admin.run_with("-p saltify web-1 grains.a=1", move |_, step| {
        if step == "confirm the change" {
            world.get().wait_out_watchdogs();
        }
        None
    });
    ran.fails(Code::NoAnswer).says("no longer has");
    assert_eq!(admin.known("web-1").record, record);
}

#[test]
fn the_way_is_the_records_unless_it_is_named() {
    let admin = adopted();
    admin.run("rekey web-1 via=ssh host=metal").fails(Code::Unreachable);
    admin.run("rekey web-1 host=metal").fails(Code::Unreachable);
    admin.run("-p saltify new host=spare via=salt").fails(Code::Usage).says("not on record");
    admin.run("-p saltify db-1 host=spare").succeeds();
    let login = admin.known("db-1").record.unwrap().login;
    admin.world.get().hosts.get_mut("spare").unwrap().takes_logins = false;
    admin.run("rekey db-1").fails(Code::Unreachable);
    admin.run("rekey db-1 via=salt").succeeds();
    assert_eq!(admin.known("db-1").record.unwrap().login, login);

    clone_host(&admin, "metal");
    admin.run("rekey web-1").fails(Code::IdTaken);
}

#[test]
fn a_removal_that_is_recovered_says_that_the_order_may_be_missing() {
    let admin = adopted();
    admin.run_until("-d web-1", Break::Kill, |step| step == "order the removal");
    admin.run("recover").succeeds().says("may have missed the order");
}

#[test]
fn a_removal_revokes_whether_or_not_the_machine_takes_the_order() {
    for is_running in [true, false] {
        let admin = adopted();
        admin.world.get().hosts.get_mut("metal").unwrap().disk.is_running = is_running;
        let ran = admin.run("-d web-1").succeeds();
        assert_eq!(ran.listing, ["web-1: revoke its key, and remove the minion from its machine, over Salt"]);
        assert_eq!(ran.reports[0].changes.len(), 1 + usize::from(is_running));
        let world = admin.world.get().clone();
        assert_eq!((world.accepted(MASTER, "web-1"), world.hosts["metal"].disk.key.is_none()), (None, is_running));
    }
}
