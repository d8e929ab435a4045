//! A line that is run again, and one that may replace or take over.

use super::admin::{Admin, Break, MASTER};
use crate::error::Code;

#[test]
fn the_line_run_again_converges_and_keeps_the_key() {
    let admin = Admin::new();
    admin.run("join web-1 metal grains.role=web").succeeds();
    let key = admin.world.get().accepted(MASTER, "web-1").cloned();
    admin.run("join web-1 metal --again grains.role=web").succeeds().says("unchanged");
    admin.run("join web-1 metal --again grains.role=db").succeeds().says("updated");
    assert_eq!(admin.world.get().hosts["metal"].grain("role"), "db");
    admin.world.get().hosts.get_mut("metal").unwrap().disk.is_running = false;
    admin.run("join web-1 metal --again grains.role=db").succeeds().says("updated");
    assert_eq!(admin.world.get().obeying(MASTER, "web-1").len(), 1);

    admin.run("half-join web-1 metal --again grains.role=mail").fails(Code::Interrupted);
    admin.run("join web-1 metal --again grains.role=db").succeeds().says("unchanged");
    admin.run("half-join web-1 metal --again grains.role=mail").fails(Code::Interrupted);
    admin.wait_out_joins();
    admin.run("serve").succeeds().says("abandoned");
    admin.run("join web-1 metal --again grains.role=db").succeeds().says("unchanged");
    assert_eq!(admin.world.get().accepted(MASTER, "web-1"), key.as_ref());
}

#[test]
fn a_copy_of_the_machine_is_not_converged() {
    let admin = Admin::new();
    admin.run("join web-1 metal").succeeds();
    let mut copy = admin.world.get().hosts["metal"].disk.clone();
    copy.is_running = false;
    admin.world.get().hosts.get_mut("spare").unwrap().disk = copy.clone();
    admin.run("join web-1 spare --again grains.role=db").fails(Code::IdTaken).says("has a copy of its key");
    assert_eq!(admin.world.get().hosts["spare"].disk, copy);
}

#[test]
fn a_token_replaces_and_takes_over_only_if_it_says_so() {
    let admin = Admin::new();
    admin.run("join web-1 metal").succeeds();
    admin.run("join web-1 spare --takeover").fails(Code::IdTaken).says("--replace");
    admin.run("join web-1 spare --replace").succeeds();
    let successors = admin.world.get().hosts["spare"].disk.key.clone();
    assert_eq!(admin.world.get().accepted(MASTER, "web-1"), successors.as_ref());
    admin.run("join web-2 metal --replace").fails(Code::MachineTaken).says("--takeover");
    admin.run("join web-2 metal --takeover").succeeds();

    admin.run("-p web web-3").succeeds();
    admin.run("join web-3 metal --replace --takeover").fails(Code::IdTaken);
}

#[test]
fn a_token_that_expires_after_the_offer_changes_nothing() {
    let admin = Admin::new();
    admin.run("join web-1 metal").succeeds();
    let path = admin.path(&format!("state/join/tokens/{}.json", admin.known("web-1").record.unwrap().token.unwrap()));
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(&u64::MAX.to_string(), "1")).unwrap();
    admin.run("join web-1 metal --again pillar.role=db").fails(Code::TokenExpired);
    assert!(admin.world.get().masters[MASTER].pillar.is_empty());
}

#[test]
fn a_replacement_that_is_undone_after_its_proof_gives_the_record_back() {
    let admin = Admin::new();
    admin.run("join web-1 metal").succeeds();
    let former = admin.known("web-1").record;
    let (record, mut has_failed) = (admin.path("state/machines/web-1.json"), 0);
    let before = std::fs::read(&record).unwrap();
    let fail_once_saved = move |_, what: &str| {
        let is_due = what.contains("rotate") && std::fs::read(&record).unwrap() != before && has_failed < 3;
        has_failed += u32::from(is_due);
        is_due.then_some(Break::Fail)
    };
    admin.run_with("join web-1 spare --replace", fail_once_saved).fails(Code::ConnectionLost);
    assert_eq!(admin.known("web-1").record, former);
    assert_eq!(admin.world.get().accepted(MASTER, "web-1"), Some(&former.unwrap().minion.unwrap().public_key));
}
