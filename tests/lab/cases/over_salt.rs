//! Changes through the minion itself, with sshd stopped.

use rustix::process::Signal;
use serde_json::json;

use crate::kit::*;

const LEFT_BY_A_WATCHDOG: &str = "ls -d /run/provision* /etc/.provision* /etc/systemd/system/provision* \
    /etc/systemd/system/*/provision* /var/cache/salt/minion/provision* 2>/dev/null || :";

/// On a master of its own, since a rekey has that rotate its key.
pub fn cut_off(master: &std::sync::Arc<Master>, host: Host, flags: &str) -> Scene {
    let scene = Scene::new(master.clone(), host);
    scene.enrol(flags).is("enrolled");
    scene.host.sh("systemctl disable --now ssh");
    scene.admin.sh("rm -r state");
    scene.run("adopt --timeout 2m").is("adopted");
    scene
}

#[track_caller]
pub fn is_settled(master: &Master, host: &Host, id: &str) {
    eventually("its watchdog has left", || host.denies("[ -e /run/provision-watchdog ]"));
    assert_eq!(host.sh(LEFT_BY_A_WATCHDOG), "");
    assert_eq!(master.keys(id).into_values().collect::<Vec<_>>(), [host.public_key()]);
    master.hears_again(id);
}

fn changes_a_mixed_estate(version: &str) {
    let master = Master::signing(version, &[]);
    let (package, joined, service) = (Host::ready(INSTALL_PACKAGE), Host::ready(""), Service::of(&Admin::of(&master)));
    let (admin, ids) = (&service.admin, ["a-package", "b-joined"]);
    package.configure_by_hand(&master, ids[0], "/etc/salt");
    package.sh("systemctl enable --now salt-minion; systemctl stop ssh");
    joined.run(&service.token(&format!("--name {}", ids[1])).line).exits(0);
    joined.sh("systemctl stop ssh");
    master.hears_again(ids[0]);
    admin.run("adopt a-package --timeout 2m").is("adopted");
    let hosts = [&package, &joined];

    let before = hosts.map(|host| (host.snapshot(), host.minion_pid()));
    admin.run("rekey --all --dry-run").is("planned");
    hosts.into_iter().zip(ids).for_each(|(host, id)| is_settled(&master, host, id));
    assert_eq!(hosts.map(|host| (host.snapshot(), host.minion_pid())), before);

    let old_pid = package.sh("cat /run/salt-minion.pid");
    let (old, events) = (hosts.map(Host::public_key), master.listen());
    output(&mut master.command(&[
        "salt",
        "--async",
        ids[0],
        "cmd.run",
        "sleep 8; cat /run/salt-minion.pid >/seen-pid",
    ]));
    admin.run("rekey --all -y --canary 1 --check test.true").is("updated").says("the canary is done");
    assert_eq!(package.sh("cat /seen-pid"), old_pid, "the restart waits for a job");
    for ((host, id), old) in hosts.into_iter().zip(ids).zip(old) {
        assert_ne!(host.public_key(), old);
        assert_eq!(admin.record(id)["minion"]["public_key"].as_str().unwrap().trim(), host.public_key());
        is_settled(&master, host, id);
    }

    let converge = "-p saltify b-joined --set grains.role=web --set minion.hidden=MARKER";
    admin.run(converge).is("updated");
    assert_eq!(master.job(ids[1], &["grains.get", "role"]), "web");
    admin.run(converge).is("unchanged");
    assert!(joined.test("grep -q MARKER /etc/salt/minion.d/provision.conf"));
    let on_the_bus = json!(events.so_far()).to_string();
    assert!(on_the_bus.contains("@provision sealed") && !on_the_bus.contains("MARKER"));
    assert!(!on_the_bus.contains("PRIVATE KEY"));

    let removed = admin.run("-d -y --all").is("destroyed").says("has stopped its minion");
    for (host, id) in hosts.into_iter().zip(ids) {
        eventually("its watchdog has left", || host.sh(LEFT_BY_A_WATCHDOG).is_empty());
        assert!(host.denies("[ -e /etc/salt/pki/minion/minion.pem ]"), "{id} has its key: {removed}");
        assert_eq!(master.keys(id), Default::default(), "{id}: {removed}");
        assert_eq!((host.sh("systemctl is-active salt-minion || :"), host.logins()), ("inactive".into(), 0));
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_package_and_a_joined_machine_are_rekeyed_converged_and_removed() {
    changes_a_mixed_estate(VERSION);
}

#[test]
#[ignore = "needs the lab"]
fn full_the_same_under_the_newest_master() {
    changes_a_mixed_estate(VERSIONS[2]);
}

/// The setting for a master that is held up between passing a machine's last word on and replying to it.
/// Each of its workers loads the grain modules.
fn slow_to_reply() -> String {
    let folder = format!("{LAB}/tmp/{}", unique("grains"));
    sh(&format!("mkdir {folder}; cp {} {folder}", repository("tests/lab/bin/slow_to_reply.py").display()));
    format!("grains_dirs: [{folder}]")
}

fn removes_a_minion_that_is_slow_to_stop(version: &str) {
    let master = Master::signing(version, &["loop_interval: 1", &slow_to_reply()]);
    let scene = cut_off(&master, Host::bare(), &format!("--agent {version}"));
    sh(&format!("cd {}; cp master.pub minions/bystander", master.path("etc/salt/pki/master")));
    scene
        .host
        .sh(r#"printf '#!/bin/sh\n[ $1 != kill ] || sleep 8\nexec /bin/systemctl "$@"\n' >/usr/local/sbin/systemctl
        chmod +x /usr/local/sbin/systemctl"#);

    let ran = scene.run("-d -y").is("destroyed");
    // A minion signs in again when it can't read a job, whoever that is for.
    master.await_rotation();
    output(&mut master.command(&["salt", "--async", "bystander", "test.ping"]));
    eventually("its watchdog has left", || scene.host.sh(LEFT_BY_A_WATCHDOG).is_empty());
    assert_eq!(master.keys(scene.id()), Default::default());
    assert!(read(master.path("console")).contains("the reply was held up"));
    ran.says("has stopped its minion");
}

#[test]
#[ignore = "needs the lab"]
fn a_minion_that_is_slow_to_stop_does_not_offer_its_revoked_key_again() {
    removes_a_minion_that_is_slow_to_stop(VERSION);
}

#[test]
#[ignore = "needs the lab"]
fn full_nor_does_one_of_3006_or_3008() {
    [VERSIONS[0], VERSIONS[2]].into_iter().for_each(removes_a_minion_that_is_slow_to_stop);
}

#[test]
#[ignore = "needs the lab"]
fn an_agent_that_is_silent_stops_at_the_canary_which_comes_back() {
    let master = Master::signing(VERSION, &[]);
    let scene = cut_off(&master, Host::bare(), "--agent 3006.29");
    let (admin, id, other) = (&scene.admin, scene.id(), Host::ready(""));
    other.enrol_by_hand(&master, "other");
    admin.run("adopt other --timeout 2m").is("adopted");
    admin.sh(&format!(
        "mkdir salt; printf '#!/bin/sh\\necho it is mute; exec sleep 999' >salt/salt-minion; chmod +x salt/salt-minion
            tar -cf mute.tar -C {} --exclude salt/salt-minion salt; tar -rf mute.tar salt/salt-minion",
        cached("salt-3007.16").display()
    ));
    let mute = format!("upgrade {id} other --canary 1 --agent mute.tar --set confirm_timeout=45s");
    scene.unharmed_by(|| {
        let ran = admin.with_empty_cache().run(&mute).exits(1);
        assert_eq!(
            Vec::from_iter(ran.reports().iter().map(|it| it["error"]["code"].clone())),
            ["no_answer", "skipped"]
        );
        assert!(read(admin.path(&format!("state/logs/{id}.log"))).contains("it is mute"), "{ran}");
        is_settled(&master, &scene.host, id);
    });
    admin.sh("rm -r mute.tar cache");

    scene.run("upgrade").is("updated");
    assert_eq!(master.job(id, &["test.version"]), VERSION);
    scene.host.has_whole_agent(VERSION);
    scene.run("rollback").is("updated");
    assert_eq!(master.job(id, &["test.version"]), VERSIONS[0]);
    is_settled(&master, &scene.host, id);
    assert_eq!(sh(&format!("ls -A {}", master.path("srv/salt"))), "");
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_goes_back_and_follows_the_masters_key_with_provision_dead() {
    let scene = cut_off(&Master::signing(VERSION, &[]), Host::ready(""), "");
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    let has_gone_back = || host.test("[ -s /etc/.provision-watchdog/undone ] && [ ! -e /etc/.provision-run ]");

    scene.unharmed_by(|| {
        admin
            .hold_after("prove", &scene.enrolment("--set grains.role=new --set confirm_timeout=1h"))
            .signal(Signal::KILL);
        assert_eq!(master.job(id, &["grains.get", "role"]), "new");
        host.sh("systemctl enable ssh");
        host.reboot("systemctl reboot");
        host.sh("systemctl disable --now ssh");
        eventually("it has gone back", has_gone_back);
        master.hears_again(id);
        assert_eq!(master.job(id, &["grains.get", "role"]), "");
        admin.run("recover").exits(0);
        is_settled(master, host, id);
    });

    // Neither a service that is not enabled, nor another process's connection to the master, may mislead the watchdog.
    host.sh(&format!(
        "systemctl disable salt-minion; systemd-run bash -c 'while :; do sleep 5 3<>/dev/tcp/{}/4505; done'",
        master.address
    ));
    let old = host.public_key();
    admin.hold_after("prove", &format!("rekey {id} --set confirm_timeout=30s")).signal(Signal::KILL);
    let new = master.accepted(id).unwrap();
    assert_ne!(new, old);
    eventually("it has gone back", has_gone_back);
    eventually("it has found the key that lets it in", || host.public_key() == new);
    master.hears_again(id);
    assert!(host.test("sh -c '. /run/provision-watchdog/library; hears_master'"), "it would go on swapping");
    let crashed = host.sh("cat /run/provision-watchdog/pid");
    host.sh(&format!("systemctl daemon-reload; kill -KILL {crashed}"));
    eventually("the watchdog is back", || host.sh("cat /run/provision-watchdog/pid") != crashed);
    admin.run("recover").exits(0);
    assert_eq!(host.public_key(), old);
    is_settled(master, host, id);
}

#[test]
#[ignore = "needs the lab"]
fn full_a_clone_or_a_minion_that_is_not_root_is_refused_before_any_change() {
    let scene = cut_off(&Master::shared(), Host::ready(""), "");
    let clone = scene.host.cloned();
    eventually("it answers too", || scene.run("status").stdout.contains("two machines answer for it"));
    let key = scene.host.public_key();
    scene.run("rekey").fails(3, "id_taken").says("two machines");
    assert_eq!([scene.host.public_key(), clone.public_key()], [key.clone(), key]);
    drop(clone);

    scene.host.sh("useradd -r salt; chown -R salt /etc/salt /var/cache/salt /var/log/salt /run/salt
        echo 'user: salt' >/etc/salt/minion.d/user.conf; systemctl restart salt-minion");
    scene.master.hears_again(scene.id());
    scene.run("rekey").fails(1, "unsupported_machine").says("does not run as root");
}
