//! One test for each way in which a command has done harm, or reported what was not so.

use std::cell::Cell;

use serde_json::json;

use super::admin::{Admin, Break, MASTER, OTHER_MASTER};
use crate::error::{Class, Code};
use crate::model::{Keys, Outcome, PublicPem};
use crate::state::{Journal, Record, Step};

fn after(lines: &[&str]) -> Admin {
    let admin = Admin::new();
    lines.iter().for_each(|line| drop(admin.run(line).succeeds()));
    admin
}

fn created() -> Admin {
    after(&["-p web web-1"])
}

fn enrolled() -> Admin {
    after(&["-p saltify web-1 host=metal"])
}

fn synced() -> Admin {
    let admin = Admin::new();
    admin.world.get().launch("one", "web-1", None);
    admin.run("sync").succeeds();
    admin
}

fn exists(admin: &Admin, provider: &str, id: &str) -> bool {
    admin.world.get().servers.contains_key(&(provider.into(), id.into()))
}

fn keys(admin: &Admin, id: &str) -> Keys {
    admin.world.get().masters[MASTER].keys.get(id).cloned().unwrap_or_default()
}

fn set_keys(admin: &Admin, id: &str, keys: Keys) {
    admin.world.get().masters.get_mut(MASTER).unwrap().keys.insert(id.into(), keys);
}

fn key(text: &str) -> PublicPem {
    text.to_owned().into()
}

/// Kills `line` at the first step at which the journal of web-1 is as `is_due` wants it.
fn kill_when(admin: &Admin, line: &str, is_due: fn(&Journal) -> bool) {
    let store = admin.store();
    let is_due = move |_: &str| store.journal(&"web-1".parse().unwrap()).unwrap().as_ref().is_some_and(is_due);
    assert!(admin.run_until(line, Break::Kill, is_due).was_killed);
}

#[test]
fn only_recover_or_a_plain_d_finishes_an_interrupted_destroy() {
    for last in ["recover", "-d web-1", "-d web-1 --keep-machine"] {
        let admin = created();
        admin
            .run_until("-d web-1", Break::CtrlC, |step| step == "ask the provider")
            .fails(Code::Interrupted)
            .says("its removal, unfinished");
        for line in
            ["rekey web-1", "upgrade web-1", "-p web web-1", "-p web web-1 --replace", "-p web web-1 agent_only=true"]
        {
            admin.run(line).fails(Code::Busy).says("was to destroy the machine 1");
        }
        admin.run("sync").succeeds();
        admin.run("status").says("destroys the machine 1");
        admin.run("recover --dry-run").succeeds().says("DESTROY the machine 1 at one");
        assert!(exists(&admin, "one", "1") && admin.answers("web-1"));
        let ran = admin.run(last).succeeds();
        assert_eq!([exists(&admin, "one", "1"), ran.has_said("this one does not")], [last.contains("keep"); 2]);
        assert_eq!(keys(&admin, "web-1").accepted, None);
    }
}

#[test]
fn a_removal_does_no_more_than_it_listed() {
    let admin = created();
    let (store, record) = (admin.store(), admin.known("web-1").record.unwrap());
    store.save_record(&Record { created: false, ..record.clone() }).unwrap();
    let path = admin.path("state/machines/web-1.json");
    let change = move |_, step: &str| {
        if step == "confirm" {
            std::fs::write(
                &path,
                std::fs::read_to_string(&path).unwrap().replace("\"created\": false", "\"created\": true"),
            )
            .unwrap();
        }
        None
    };
    admin.run_with("-d web-1", change).fails(Code::Busy).says("would now revoke its key, and DESTROY");
    assert!(exists(&admin, "one", "1") && admin.answers("web-1"));
}

#[test]
fn recover_leaves_the_files_that_a_removal_was_to_leave() {
    let admin = enrolled();
    kill_when(&admin, "-d web-1 remove_config_on_destroy=false", |_| true);
    admin.run("recover").succeeds();
    assert!(keys(&admin, "web-1").accepted.is_none() && admin.world.get().hosts["metal"].disk.key.is_some());
}

#[test]
fn a_killed_run_is_settled_at_the_provider_that_it_used() {
    for (provider, line) in
        [("two", "-p web web-1"), ("saltify", "-p web web-1 host=metal"), ("one", "recover provider=two")]
    {
        let admin = Admin::new();
        kill_when(&admin, "-p web web-1", |left| left.record.created);
        admin.set_profile(provider, "web-1");
        admin.run(line).succeeds();
        assert!(!exists(&admin, "one", "1") && exists(&admin, "two", "1"), "{line}");
    }
}

#[test]
fn a_provider_with_another_driver_is_not_the_one_on_record() {
    let admin = created();
    admin.store().save_record(&Record { driver: "plugin".into(), ..admin.known("web-1").record.unwrap() }).unwrap();
    admin.run("-d web-1").fails(Code::Settings).says("restore that provider");
    assert!(exists(&admin, "one", "1") && admin.known("web-1").journal.is_none());
}

#[test]
fn only_a_certain_refusal_drops_the_journal_of_a_removal() {
    let admin = created();
    let protect = |on| admin.world.get().servers.values_mut().for_each(|server| server.is_protected = on);
    protect(true);
    admin.run("-d web-1").fails(Code::Provider);
    admin.run("rekey web-1").succeeds();
    protect(false);
    admin.run_until("-d web-1", Break::Fail, |step| step == "hear from the provider").fails(Code::ConnectionLost);
    admin.run_until("recover", Break::Fail, |step| step == "ask the provider").fails(Code::ConnectionLost);
    assert!(!exists(&admin, "one", "1") && keys(&admin, "web-1").accepted.is_some());
    admin.run("recover").succeeds();
    assert_eq!(keys(&admin, "web-1"), Keys::default());
}

#[test]
fn sync_does_not_enrol_what_the_admin_revoked() {
    let admin = synced();
    admin.run("-d web-1").succeeds();
    assert!(admin.run("sync").succeeds().says("revoked with -d").reports.is_empty());
    admin.run("-p web web-1").succeeds();
    assert!(admin.known("web-1").revoked.is_none());

    set_keys(&admin, "web-1", Keys::default());
    assert!(admin.run("sync").succeeds().says("its key was removed").reports.is_empty());
    let rejected = Keys { rejected: Some(key("bad")), ..Keys::default() };
    set_keys(&admin, "web-1", rejected.clone());
    for line in ["sync", "-d web-1", "sync", "-d web-1"] {
        admin.run(line).succeeds();
        assert_eq!(keys(&admin, "web-1"), rejected, "{line}");
    }
}

#[test]
fn a_revocation_is_of_one_machine_and_goes_with_it() {
    for line in ["sync", "recover"] {
        let admin = synced();
        admin.run("-d web-1").succeeds();
        admin.run(line).succeeds();
        assert!(admin.known("web-1").revoked.is_some());
        admin.world.get().terminate("one", "1");
        admin.run(line).succeeds();
        assert_eq!(admin.files(), [].into());
    }
    let admin = synced();
    admin.run("-d web-1").succeeds();
    admin.world.get().terminate("one", "1");
    admin.world.get().launch("one", "web-1", None);
    assert_eq!(admin.run("sync").succeeds().reports[0].outcome, Outcome::Enrolled);
}

#[test]
fn sync_sees_a_revocation_that_comes_after_its_listing() {
    let admin = synced();
    let world = admin.world.clone();
    let revoke = move |_, step: &str| {
        if step == "log in" {
            world.get().masters.get_mut(MASTER).unwrap().keys.clear();
        }
        None
    };
    admin.run_with("sync +a +b", revoke).fails(Code::IdTaken).says("its key was removed");
}

#[test]
fn a_machine_that_was_kept_is_destroyed_with_all_that_was_known_of_it() {
    let admin = created();
    let instance = admin.known("web-1").record.unwrap().instance;
    admin.run("-d web-1 --keep-machine").succeeds().says("--instance 1");
    kill_when(&admin, "-d -p web web-1 --instance=1", |_| true);
    assert_eq!(admin.known("web-1").journal.unwrap().record.instance, instance);
    admin.run("-d web-1").succeeds().says("DESTROY");
    assert_eq!((exists(&admin, "one", "1"), admin.files()), (false, [].into()));
}

#[test]
fn the_takeover_of_a_copy_advises_rekey() {
    let admin = enrolled();
    let disk = admin.world.get().hosts["metal"].disk.clone();
    admin.world.get().hosts.get_mut("spare").unwrap().disk = disk;
    let ran = admin
        .run("-p saltify copy host=spare --takeover")
        .succeeds()
        .says("is a copy of web-1")
        .says("provision rekey web-1");
    assert!(!ran.has_said("provision -d"));
    admin.run("-p saltify renamed host=metal --takeover").succeeds().says("provision -d web-1 --keep-machine");
}

#[test]
fn a_takeover_leaves_only_the_masters_that_are_named() {
    let admin = after(&["-p saltify web-1 host=metal +a +b"]);
    let ran = admin.run("-p saltify web-1 +b --takeover").succeeds().says("stays accepted at the master at /fake/a");
    assert_eq!(ran.reports[0].outcome, Outcome::Updated);
    assert!(!admin.answers("web-1") && admin.world.get().obeying(OTHER_MASTER, "web-1").len() == 1);
}

#[test]
fn no_command_but_a_removal_or_a_replacement_ends_a_live_join() {
    let admin = Admin::new();
    admin.run("half-join web-1 metal");
    for line in [
        "-p saltify web-1",
        "-p saltify web-1 agent_only=true",
        "-p saltify web-1 deploy=false",
        "master-install web-1",
    ] {
        admin.run(&format!("{line} host=spare")).fails(Code::Busy).says("is joining with this id");
    }
    ["recover", "serve"].iter().for_each(|line| drop(admin.run(line).succeeds()));
    assert!(admin.answers("web-1"));
}

#[test]
fn a_join_is_revoked_when_its_time_is_up_but_not_for_the_time_that_we_were_away() {
    let admin = Admin::new();
    admin.run("half-join web-1 metal");
    admin.write("state/journal/damaged.json", "");
    admin.wait_out_joins();
    admin.run("serve --restart").succeeds();
    assert!(admin.answers("web-1"));
    admin.wait_out_joins();
    admin.run("serve").succeeds().says("did not prove itself");
    assert_eq!(keys(&admin, "web-1"), Keys::default());
    admin.run("join web-1 metal").succeeds();
}

#[test]
fn a_join_that_loses_the_key_stores_no_pillar() {
    let admin = Admin::new();
    let world = admin.world.clone();
    let overtake = move |_, step: &str| {
        let master = &mut *world.get();
        let master = master.masters.get_mut(MASTER).unwrap();
        if step == "swap_keys" && master.keys.is_empty() {
            assert_eq!(master.pillar.get("web-1"), None, "it was stored before the key was won");
            master.keys.insert("web-1".into(), Keys::only(&key("winner")));
            master.pillar.insert("web-1".into(), "the winner's".into());
        }
        None
    };
    admin.world.get().masters.get_mut(MASTER).unwrap().pillar.insert("web-1".into(), "stale".into());
    admin.run_with("join web-1 metal pillar.secret=x", overtake).fails(Code::IdTaken);
    assert_eq!(admin.world.get().masters[MASTER].pillar["web-1"], "the winner's");
}

#[test]
fn a_cluster_is_never_told_to_delete_a_key_that_was_replaced() {
    for in_cluster in [true, false] {
        let admin = enrolled();
        admin.world.get().masters.get_mut(MASTER).unwrap().in_cluster = in_cluster;
        admin.run_until("rekey web-1", Break::Fail, |step| step == "start the minion").fails(Code::ConnectionLost);
        let last = |admin: &Admin| admin.world.get().masters[MASTER].key_events.last().unwrap()["pub"].clone();
        assert_eq!(last(&admin), json!(keys(&admin, "web-1").accepted));
        admin.run("rekey web-1").succeeds();
        assert_eq!(last(&admin), json!(keys(&admin, "web-1").accepted));
        assert_eq!(admin.world.get().masters[MASTER].key_events.iter().all(|it| it["act"] == "accept"), in_cluster);
    }
}

#[test]
fn a_visit_under_another_name_leaves_a_proved_run_alone() {
    let admin = Admin::new();
    kill_when(&admin, "-p saltify web-1 host=metal", |left| left.proved);
    admin.run("-p saltify other host=metal deploy=false").fails(Code::Busy).says("provision recover web-1");
    admin.run("join other metal").fails(Code::Busy);
    let files = admin.files();
    admin.restore(&[].into());
    admin.run("-p saltify other host=metal deploy=false").fails(Code::MachineTaken);
    admin.restore(&files);
    admin.run("recover").succeeds();
    admin.run("status").succeeds();
}

#[test]
fn recover_does_not_finish_what_the_machine_has_undone() {
    for (history, line) in [(&[][..], "-p saltify web-1 host=metal"), (&["-p saltify web-1 host=metal"], "rekey web-1")]
    {
        let admin = after(history);
        let (keys_before, files) = (keys(&admin, "web-1"), admin.files());
        kill_when(&admin, line, |left| left.proved);
        let run = admin.known("web-1").journal.unwrap().run;
        admin.world.get().execute("metal", 0, &format!("undo_run {run}"));
        admin.run("recover").fails(Code::NoAnswer).says("no longer has");
        assert_eq!((keys(&admin, "web-1"), admin.files()), (keys_before, files));
    }
}

#[test]
fn status_does_not_succeed_having_checked_nothing() {
    let admin = Admin::new();
    admin.run("status").succeeds();
    admin.run("status +absent").fails(Code::MasterStopped);
    kill_when(&admin, "-p saltify web-1 host=metal", |left| left.steps.contains(&Step::Start));
    admin.run("status").fails(Code::NoAnswer).says("web-1: a run is unfinished");

    let admin = enrolled();
    admin.run("status +b").fails(Code::State).says("there are records of /fake/a");
    let same = admin.world.get().masters[MASTER].clone();
    admin.world.get().masters.insert("/fake/link-to-a".into(), same);
    admin.run("status +link-to-a").fails(Code::NoAnswer).says("its record is of the master at /fake/a");
    admin.restore(&[].into());
    admin.run("status").fails(Code::State).says("nothing was checked");
}

#[test]
fn a_failed_inline_script_is_in_the_report() {
    let ran = Admin::new().run("-p saltify web-1 host=metal inline_script=[\"false\"]").succeeds();
    assert!(
        json!(ran.reports[0])["warnings"][0].as_str().unwrap().contains("inline_script (--set) ended with status 1")
    );
}

#[test]
fn a_damaged_file_stands_in_the_way_of_its_own_id_alone() {
    for kind in ["machines", "journal", "revoked"] {
        let admin = created();
        admin.write(&format!("state/{kind}/web-2.json"), "");
        admin.world.get().launch("one", "web-2", None);
        admin.world.get().launch("one", "web-3", None);
        let outcomes = |line| {
            Vec::from_iter(admin.run(line).reports.iter().map(|it| format!("{} {}", it.id, it.outcome))).join(", ")
        };
        assert_eq!(outcomes("sync"), "web-2 failed, web-3 enrolled");
        admin.run("status").says("web-1: ").says("web-3: ");
        admin.run("status web-1").succeeds();
        kill_when(&admin, "rekey web-1", |_| true);
        assert!(outcomes("recover").starts_with("web-1 updated"));
        assert_eq!(outcomes("-d web-2 web-1"), "web-2 failed, web-1 destroyed");
    }
}

#[test]
fn a_record_that_was_edited_or_copied_does_no_harm() {
    let admin = created();
    std::fs::copy(admin.path("state/machines/web-1.json"), admin.path("state/machines/web-2.json")).unwrap();
    admin.run("-d web-2").fails(Code::State).says("it is about web-1");

    let admin = enrolled();
    admin
        .store()
        .save_record(&Record { created: true, instance: None, ..admin.known("web-1").record.unwrap() })
        .unwrap();
    kill_when(&admin, "-d web-1", |_| true);
    let path = admin.path("state/journal/web-1.json");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("\"destroy\": false", "\"destroy\": true"))
        .unwrap();
    admin.run("recover").succeeds();
    assert_eq!(keys(&admin, "web-1").accepted, None);
}

#[test]
fn a_panic_fails_one_machine() {
    for panics in [1, 2] {
        let (admin, left) = (Admin::new(), Cell::new(panics));
        let ran = admin.run_with("-p web web-1 web-2", move |_, step| {
            // The second comes in the undo.
            if left.get() > 0 && (step == "start the minion" || step == "stop what was started") {
                left.set(left.get() - 1);
                panic!("as planned");
            }
            None
        });
        assert_eq!(ran.fails(Code::Internal).reports[1].outcome, Outcome::Enrolled);
        assert_eq!(admin.known("web-1").journal.is_some(), panics == 2);
    }
}

#[test]
fn a_narrower_pattern_guards_only_what_is_new() {
    let admin = created();
    admin.set_profile("one", "db-.*");
    for line in ["rekey web-1", "upgrade web-1", "retrust web-1", "-p web web-1 grains.a=1"] {
        admin.run(line).succeeds();
    }
    admin.run("-p web web-2").fails(Code::IdOutsidePattern);
    admin.world.get().terminate("one", "1");
    admin.run("-p web web-1 --replace").fails(Code::IdOutsidePattern);
    admin.world.get().launch("one", "web-1", None);
    admin.run("-p web web-1 --replace").fails(Code::IdOutsidePattern);
}

#[test]
fn a_master_that_is_restarting_is_worth_another_try() {
    for step in ["try the agent", "start the minion"] {
        let admin = Admin::new();
        let world = admin.world.clone();
        let ran = admin.run_with("-p saltify web-1 host=metal", move |_, now| {
            world.get().masters.get_mut(MASTER).unwrap().is_up &= now != step;
            None
        });
        assert_eq!(ran.first_error().unwrap().class(), Class::Temporary, "{ran:?}");
        assert_eq!(admin.run("-d web-1").first_error().unwrap().class(), Class::Temporary);
    }
    let admin = Admin::new();
    let world = admin.world.clone();
    let briefly = move |_, step: &str| {
        let is_due = step == "try the agent" && world.get().masters[OTHER_MASTER].is_up;
        world.get().masters.get_mut(OTHER_MASTER).unwrap().is_up &= !is_due;
        world.get().masters.get_mut(MASTER).unwrap().is_up = !is_due;
        None
    };
    admin.run_with("-p saltify web-1 host=metal", briefly).succeeds();
}

#[test]
fn config_that_could_not_be_read_back_is_refused() {
    let (admin, big) = (Admin::new(), "x".repeat(1_100_000));
    admin.write("profiles/big.toml", &format!("[big]\nprovider = 'saltify'\nminion.x = '{big}'"));
    admin.run("-p big web-1 host=metal").fails(Code::Settings).says("over the limit");
}

#[test]
fn removing_many_reads_the_other_records_once() {
    let admin = after(&["-p web web-1 web-2"]);
    let path = admin.path("state/machines/late.json");
    let damage = move |_, step: &str| {
        if step == "remove a file" {
            std::fs::write(&path, "").unwrap();
        }
        None
    };
    assert!(!admin.run_with("-d web-1 web-2", damage).succeeds().has_said("late"));
}

#[test]
fn no_lock_file_is_left() {
    let admin = after(&["-p web web-1", "-d web-1"]);
    let locks = || {
        glob::glob(admin.path("state/locks/**/*").to_str().unwrap())
            .unwrap()
            .flatten()
            .filter(|it| it.is_file())
            .count()
    };
    assert_eq!(locks(), 0);
    ["web-9", ".machines/0a"].iter().for_each(|name| admin.write(&format!("state/locks/{name}"), ""));
    admin.run("recover").succeeds();
    assert_eq!(locks(), 0);
}

#[test]
fn adding_an_agent_mends_the_cache() {
    use crate::agent::Encoding;

    let admin = Admin::new();
    let cx = admin.opening("").unwrap().open(std::sync::Arc::new(super::admin::Said::default())).unwrap();
    let (tarball, events) = (admin.path("3007.16"), &cx.events);
    let add = async || {
        cx.agents
            .renewed()
            .sound(async |agents| agents.local(&tarball, &[], false, events).await, events)
            .await
            .unwrap()
    };
    let gzip = crate::agent::Packing::whole(Encoding::Gzip);
    let packed = async || cx.agents.renewed().payload(&add().await, &gzip, events).await.unwrap();
    super::admin::block_on(async {
        for name in ["agent.tar", "agent.tar.gz", "agent.json"] {
            let (file, _) = packed().await;
            std::fs::write(file.with_file_name(name), "damaged").unwrap();
            let (file, payload) = packed().await;
            assert_eq!(std::fs::metadata(&file).unwrap().len(), payload.bytes);
            assert_ne!(std::fs::read(file.with_file_name(name)).unwrap(), b"damaged");
        }
    });
}

#[test]
fn a_second_removal_that_fails_early_leaves_the_first_ones_journal() {
    let admin = created();
    admin.run_until("-d web-1", Break::Kill, |step| step == "hear from the provider");
    admin.world.get().masters.get_mut(MASTER).unwrap().is_up = false;
    for line in ["-d web-1 --dry-run", "-d web-1", "-d web-1 --instance=7"] {
        assert!(!admin.run(line).has_succeeded() && admin.known("web-1").journal.is_some(), "{line}");
    }
}

#[test]
fn no_hint_about_a_removal_that_spares_the_machine_would_destroy_it() {
    let admin = created();
    let interrupted = admin.run_until("-d web-1 --keep-machine", Break::CtrlC, |step| step == "swap_keys");
    for ran in [interrupted, admin.run("rekey web-1")] {
        assert!(!ran.says("provision recover web-1").has_said("provision -d"));
    }
}

#[test]
fn sync_leaves_the_machine_of_a_killed_run_to_recover() {
    let admin = Admin::new();
    kill_when(&admin, "-p web web-1", |left| left.record.created);
    admin.run("sync").fails(Code::Busy).says("provision recover web-1");
    assert!(exists(&admin, "one", "1"));
}

#[test]
fn a_machine_that_was_kept_is_not_destroyed_under_its_next_id() {
    let admin = after(&["-p web web-1", "-p saltify db host=one-1 --takeover", "-d web-1 --keep-machine"]);
    admin.run("-d -p web web-1 --instance=1").fails(Code::MachineTaken).says("is now on record as db");
}

#[test]
fn what_was_known_of_a_kept_machine_outlasts_its_return() {
    let admin = created();
    let instance = admin.known("web-1").record.unwrap().instance;
    admin.write("profiles/web.toml", "[web]\nprovider = 'one'");
    ["-d web-1 --keep-machine", "-p web web-1", "-d web-1"].iter().for_each(|line| drop(admin.run(line).succeeds()));
    kill_when(&admin, "-d -p web web-1 --instance=1", |_| true);
    assert_eq!(admin.known("web-1").journal.unwrap().record.instance, instance);
}

#[test]
fn a_secret_that_a_stopped_master_has_is_worth_another_try() {
    let admin = Admin::new();
    admin.world.get().masters.get_mut(MASTER).unwrap().is_up = false;
    admin.run("-p saltify web-1 host=metal ssh.password=sdb://vault/root").fails(Code::MasterStopped);
}

#[test]
fn a_takeover_changes_the_masters_address_only_to_drop_a_master() {
    let admin = Admin::new();
    let own = json!([admin.world.get().masters[MASTER].address]);
    admin.run(&format!("-p saltify web-1 host=metal minion.master={own}")).succeeds();
    admin.run("-p saltify web-1 --takeover --dry-run").succeeds().says("outcome: Unchanged");

    let both = r#"minion.master=["a","b"]"#;
    let admin = Admin::new();
    admin.run("-p saltify web-1 host=metal +a +b").succeeds();
    admin.run(&format!("-p saltify web-1 +b --takeover {both}")).fails(Code::Settings).says("still lists 2");
}

#[test]
fn a_damaged_agent_is_sent_again_in_the_version_that_it_had() {
    for mend in ["-p saltify web-1", "upgrade web-1 agent.version=3006"] {
        let admin = after(&["-p saltify web-1 host=metal agent.version=3006.29"]);
        admin.world.get().hosts.get_mut("metal").unwrap().disk.is_agent_damaged = true;
        admin.run(&format!("{mend} --dry-run")).succeeds().says("Salt 3006.29 again, since bin/python3 is damaged");
        assert!(!admin.answers("web-1"));
        admin.run(mend).succeeds();
        assert!(admin.answers("web-1"));
        assert_eq!(admin.run(mend).succeeds().reports[0].outcome, Outcome::Unchanged);
        admin.run(&format!("{mend} --reinstall")).succeeds().says("install Salt 3006.29 again");
    }
}

#[test]
fn a_minion_that_was_only_stopped_is_sent_no_agent() {
    let admin = enrolled();
    admin.world.get().hosts.get_mut("metal").unwrap().disk.is_running = false;
    assert_eq!(admin.run("-p saltify web-1").succeeds().reports[0].changes, ["start the minion"]);
}
