//! A run that fails, is interrupted or is killed leaves things as they were.

use rustix::process::Signal;

use crate::kit::*;

const STAGES: [&str; 9] =
    ["acquire", "connect", "probe", "push", "preflight", "configure", "preseed", "start", "prove"];

#[test]
#[ignore = "needs the lab"]
fn a_failure_after_each_stage_is_undone() {
    let scene = Scene::bare();
    for stage in STAGES {
        scene.unharmed_by(|| drop(scene.admin.fail_after(stage, &scene.enrolment(""))));
    }
    scene.enrol("").is("enrolled");
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_replace_gives_the_id_back() {
    let scene = Scene::enrolled();
    let other = Host::ready("");
    let claim = scene.enrolment(&format!("--replace --host {} --accept-new-host-key", other.address));
    let before = other.snapshot();
    scene.unharmed_by(|| drop(scene.admin.fail_after("prove", &claim)));
    assert_eq!(other.snapshot(), before);
    scene.master.hears_again(scene.id());
}

#[test]
#[ignore = "needs the lab"]
fn ctrl_c_and_a_time_limit_are_undone() {
    let scene = Scene::bare();
    for (stage, signal) in [("push", Signal::INT), ("start", Signal::INT), ("preseed", Signal::TERM)] {
        let running = || scene.admin.hold_after(stage, &scene.enrolment(""));
        scene.unharmed_by(|| drop(running().signal(signal).fails(130, "interrupted")));
    }
    scene.unharmed_by(|| {
        drop(scene.admin.with_fault("hang:start").run(&scene.enrolment("--timeout 10s")).fails(75, "timed_out"))
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_killed_run_is_undone_by_recover_or_by_the_next_run() {
    let scene = Scene::ready("");
    let kill = || scene.admin.hold_after("prove", &scene.enrolment("")).signal(Signal::KILL);
    scene.unharmed_by(|| {
        kill();
        assert!(scene.master.accepted(scene.id()).is_some());
        scene.admin.run("recover").is("updated");
    });
    kill();
    scene.enrol("").is("enrolled").says("undoing an earlier run");
}

#[test]
#[ignore = "needs the lab"]
fn a_key_offered_by_a_minion_that_could_not_be_stopped_is_removed_with_it() {
    let scene = Scene::ready("");
    scene.admin.set("ssh.idle_timeout = '6s'");
    scene.unharmed_by(|| {
        let running = scene.admin.hold_after("prove", &scene.enrolment(""));
        scene.host.filter("tcp sport 22 drop");
        running.signal(Signal::INT).says("left:");
        scene.host.sh("systemctl kill --signal=KILL salt-minion; systemctl restart salt-minion");
        eventually("it asks again", || scene.master.keys(scene.id()).contains_key("minions_pre"));
        scene.host.unfilter();
        scene.admin.run("recover").is("updated");
    });
}

/// The machine does not notice the kill, and goes on with the call that it has.
#[test]
#[ignore = "needs the lab"]
fn a_killed_removal_does_not_go_on_beside_later_runs() {
    let scene = Scene::enrolled();
    let stall_once =
        "[ \\$1 != kill ] || ! mkdir /run/stalled 2>/dev/null || { echo \\$\\$ >/run/stalled/pid; exec sleep 600; }";
    scene.host.sh(&format!(
            r#"cd /usr/local/sbin; printf '%s\n' '#!/bin/sh' "{stall_once}" 'exec /bin/systemctl "$@"' >systemctl; chmod +x systemctl"#
        ));
    let removal = scene.admin.start(&format!("-d -y {}", scene.id()));
    eventually("the removal stalls", || scene.host.test("[ -s /run/stalled/pid ]"));
    removal.signal(Signal::KILL);

    scene.admin.run("recover").is("updated");
    assert!(scene.host.denies("[ -e /etc/salt/pki/minion ] || [ -e /etc/.provision-run ]"));
    scene.enrol("").is("enrolled");
    scene.host.test("kill $(cat /run/stalled/pid)");
    eventually("no call of ours runs", || scene.host.denies("grep -qsa 'read -r reques[t]' /proc/[0-9]*/cmdline"));
    assert_eq!(scene.master.accepted(scene.id()), Some(scene.host.public_key()));
}

#[test]
#[ignore = "needs the lab"]
fn either_port_blocked_fails_before_the_key_is_accepted() {
    let scene = Scene::ready("");
    for (port, action) in [(4505, "drop"), (4506, "reject")] {
        scene.host.filter(&format!("tcp dport {port} {action}"));
        scene.unharmed_by(|| {
            drop(scene.enrol("").fails(1, "master_unreachable").says(&format!("port {port}")).never_says("preseed"))
        });
        scene.host.unfilter();
    }
}

/// The minion signs in and fires its start event, but no job can reach it.
#[test]
#[ignore = "needs the lab"]
fn a_port_4505_that_carries_no_data_is_a_failure() {
    let scene = Scene::ready("");
    scene.host.filter("tcp dport 4505 tcp flags & psh == psh drop");
    scene.unharmed_by(|| {
        drop(
            scene
                .enrol("--set answer_timeout=12s --set minion.log_level_logfile=info")
                .fails(1, "no_answer")
                .says("  | "),
        )
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_minion_that_exits_at_once_is_a_failure_with_its_log() {
    let scene = Scene::ready("printf '#!/bin/sh\\necho no licence >&2; exit 0\\n' >/opt/saltstack/salt/salt-minion");
    scene.unharmed_by(|| drop(scene.enrol("").fails(1, "no_answer").says("| no licence")));
    let unit = "[Service]\nExecStart=sh -c 'sleep 1; /opt/saltstack/salt/salt-minion'\nRestart=always\n[Unit]\nStartLimitIntervalSec=0";
    std::fs::write(scene.host.path("/etc/systemd/system/salt-minion.service"), unit).unwrap();
    scene.enrol("").fails(1, "no_answer").says("stopped soon after it started").says("| no licence");
}

#[test]
#[ignore = "needs the lab"]
fn keep_on_failure_keeps_the_files_but_not_the_trust() {
    let scene = Scene::ready("");
    scene.unharmed_by(|| {
        scene.admin.fail_after("prove", &scene.enrolment("--keep-on-failure")).says("left:");
        assert!(
            scene.host.test("[ -e /etc/salt/minion.d/provision.conf ]") && scene.master.keys(scene.id()).is_empty()
        );
        scene.admin.run("recover").is("updated");
    });
}

#[test]
#[ignore = "needs the lab"]
fn two_runs_for_one_id_make_one_minion() {
    let scene = Scene::ready("");
    let runs = [scene.admin.start(&scene.enrolment("")), scene.admin.start(&scene.enrolment(""))];
    let mut outcomes = runs.map(|run| run.finish().exits(0).report()["outcome"].to_string());
    outcomes.sort();
    assert_eq!(outcomes, ["\"enrolled\"", "\"unchanged\""]);
}

#[test]
#[ignore = "needs the lab"]
fn a_run_from_another_state_folder_is_refused_while_one_is_at_work() {
    let scene = Scene::ready("");
    let first = scene.admin.hold_after("preflight", &scene.enrolment(""));
    Admin::of(&scene.master).run(&scene.enrolment("--accept-new-host-key")).fails(75, "busy");
    first.signal(Signal::INT).exits(130);
}
