//! `master install`, `master sign` and `master rotate`.

use rustix::process::Signal;

use crate::kit::*;

/// A master of its own with one minion, and an admin who can restart it.
fn fleet(version: &str, config: &[&str]) -> Scene {
    let mut scene =
        Scene::new(Master::up(version, config), Host::up(if version == VERSION { "--layer agent" } else { "" }, ""));
    scene.admin = scene.admin.in_the_lab();
    scene.enrol("--set grains.role=web").is("enrolled");
    scene.admin.set(&format!(
        "master_restart = '{} restart {}'",
        repository("tests/lab/bin/master").display(),
        scene.master.name
    ));
    scene
}

fn master_key(scene: &Scene) -> String {
    read(scene.master.path("etc/salt/pki/master/master.pub"))
}

fn signs_then_rotates(version: &str) {
    let scene = fleet(version, &[]);
    let Scene { master, host, admin } = &scene;
    admin.run("master rotate").fails(3, "would_lock_out").says("master sign");
    admin
        .run_on_terminal("master sign", &[("[y/N] ", "n")])
        .exits(2)
        .says("This restarts the master")
        .says("nothing was changed");
    admin.run("master sign").is("updated");
    for command in ["master rotate", "master setup-pillar"] {
        admin.run_on_terminal(command, &[("[y/N] ", "")]).exits(2).says("This restarts the master");
    }
    assert_eq!(master.job(scene.id(), &["config.get", "always_verify_signature"]), true);
    assert_eq!(master.job(scene.id(), &["grains.get", "role"]), "web");
    admin.run("master sign").is("unchanged");

    let (old_key, logins) = (master_key(&scene), host.logins());
    admin.run("master rotate").is("updated").says("1 minions followed");
    assert_ne!(master_key(&scene), old_key);
    assert_eq!(host.sh("cat /etc/salt/pki/minion/minion_master.pub").trim(), master_key(&scene).trim());
    assert_eq!(host.logins(), logins);
    assert_eq!(sh(&format!("find {} -name '*.provision-*'", master.path("etc"))), "");
    assert_eq!(admin.run("status").exits(0).report()["trust"], "signed");
}

#[test]
#[ignore = "needs the lab"]
fn full_signs_then_rotates_on_3006() {
    signs_then_rotates(VERSIONS[0]);
}

#[test]
#[ignore = "needs the lab"]
fn signs_then_rotates_on_3007() {
    signs_then_rotates(VERSIONS[1]);
}

#[test]
#[ignore = "needs the lab"]
fn full_signs_then_rotates_on_3008() {
    signs_then_rotates(VERSIONS[2]);
}

#[test]
#[ignore = "needs the lab"]
fn full_sign_names_those_it_would_lock_out_and_needs_force() {
    let scene = fleet(VERSION, &[]);
    let Scene { master, admin, .. } = &scene;
    let down = Host::ready("");
    admin.run(&format!("-p saltify {} --accept-new-host-key", down.name)).is("enrolled");
    down.filter("tcp sport 22 drop");
    std::fs::write(master.path("etc/salt/pki/master/minions/stranger"), master_key(&scene)).unwrap();
    scene.unharmed_by(|| {
        admin
            .run("master sign")
            .fails(3, "would_lock_out")
            .says("stranger: there is no record")
            .says(&format!("{}: can't reach", down.name));
        Admin::of(master).run("master sign").fails(1, "master").says("master_restart");
    });
    admin.run("master sign --force").is("updated").says("locking out");
    master.hears(scene.id());
    admin.run(&format!("status {} --timeout 1s", down.name)).exits(1).says("the master now signs");
    down.unfilter();
    // The old minion's refusal must not be taken for that of a new one that is slow to start.
    down.sh(r#"cd /etc/systemd/system; mkdir salt-minion.service.d
            printf '[Service]\nExecStart=\nExecStart=/bin/sh -c "sleep 5; exec /opt/saltstack/salt/salt-minion"\n' >salt-minion.service.d/slow.conf
            echo 'ExecStopPost=/bin/sh -c "echo public key did not authenticate; sleep 1"' >>salt-minion.service.d/slow.conf
            systemctl daemon-reload"#);
    admin.run("master sign").is("updated");
    master.hears(&down.name);
}

#[test]
#[ignore = "needs the lab"]
fn full_sign_goes_back_after_a_failure_or_a_kill() {
    let scene = fleet(VERSION, &[]);
    let Scene { master, admin, .. } = &scene;
    scene.unharmed_by(|| drop(admin.fail_after("prove", "master sign")));
    master.hears_again(scene.id());
    scene.unharmed_by(|| {
        admin.hold_after("prove", "master sign").signal(Signal::KILL);
        scene.enrol("").fails(75, "busy");
        admin.run("recover").is("updated");
    });
    assert_eq!(admin.run("status").exits(0).report()["trust"], "pinned");
}

#[test]
#[ignore = "needs the lab"]
fn rotate_spares_a_master_finger_and_goes_back_if_the_restart_fails() {
    let scene = fleet(VERSION, &["master_sign_pubkey: True"]);
    let Scene { master, admin, .. } = &scene;
    let old_key = master_key(&scene);
    let fails_once = admin.write_program("restart", &format!("#!/bin/sh\n! mkdir {} 2>/dev/null", admin.path("tried")));
    admin.run(&format!("master rotate --set master_restart={fails_once}")).fails(1, "master").says("taken back");
    assert_eq!(master_key(&scene), old_key);

    let finger = master.job(scene.id(), &["key.finger_master"]);
    scene.enrol(&format!("--set minion.master_finger={finger}")).is("updated");
    admin.run("master rotate").fails(3, "would_lock_out").says("master_finger");
}

#[test]
#[ignore = "needs the lab"]
fn an_installed_master_signs_and_takes_minions() {
    let (machine, minion, admin) =
        (Host::bare(), Host::ready(""), Admin::without_master().with("SALT_CONFIG_DIR", "/etc/salt"));
    admin.knows(&minion);
    let install = format!(
        "master install boss --host admin@{} --host-key {} --set master_config.worker_threads=3",
        machine.address,
        machine.pin()
    );
    let before = machine.snapshot();
    admin.fail_after("prove", &format!("{install} --agent {VERSION}"));
    assert_eq!(machine.snapshot(), before);

    assert_eq!(admin.run(&format!("{install} --agent {VERSION}")).is("enrolled").report()["trust"], "signed");
    admin.run(&install).is("unchanged");
    let asked = admin.run_on_terminal(&install.replace("threads=3", "threads=4"), &[("[y/N] ", "n")]);
    asked.exits(2).says("change master_config.worker_threads from 3 to 4");
    admin.run(&format!("-p saltify {} --master ssh://boss", minion.name)).is("enrolled").says("\"signed\"");
    assert!(machine.sh("salt '*' test.ping --out=txt").contains(&format!("{}: True", minion.name)));
    admin.run("master rotate --master ssh://boss").is("updated");

    machine.sh("rm /etc/salt/master.d/provision.conf");
    admin.run(&install).fails(3, "machine_taken");
}

/// One minion has provision's config, and the other only somebody else's.
fn signs_over_salt(version: &str) {
    let (scene, other) = (fleet(version, &[]), Host::ready(""));
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    let pki = master.path("etc/salt/pki/master");
    sh(&format!("touch {pki}/master_sign.pub"));
    other.configure_by_hand(master, "other", "/etc/salt");
    sh(&format!("rm {pki}/master_sign.pub"));
    other.sh(r"sed -i /^verify/d /etc/salt/minion; rm /etc/salt/pki/minion/master_sign.pub
        printf '[Service]\nExecStart=/opt/saltstack/salt/salt-minion\n' >/etc/systemd/system/salt-minion.service
        printf '[Install]\nWantedBy=multi-user.target\n' >>/etc/systemd/system/salt-minion.service; systemctl enable --now salt-minion");
    master.hears_again("other");
    // As a rename leaves it.
    other.sh("mkdir -p /etc/salt/minion.d; echo 'id: other' >/etc/salt/minion.d/provision.conf");
    admin.run("adopt other --timeout 2m").is("adopted");
    let hosts = [(host, id), (&other, "other")];
    hosts.iter().for_each(|(host, _)| drop(host.sh("systemctl stop ssh")));
    admin.set("via = 'salt'\nanswer_timeout = '3m'");
    let verify = |wanted: bool| {
        for (_, id) in hosts {
            eventually("it has followed", || master.job(id, &["config.get", "verify_master_pubkey_sign"]) == wanted);
        }
    };

    let config = master.path("etc/salt/master.d");
    let running = admin.start("master sign");
    eventually("the master is to sign", || sh(&format!("grep -r master_sign_pubkey {config} || :")).contains(": "));
    eventually("one has followed", || host.test("grep -q 'signature: true' /etc/salt/minion.d/provision.conf"));
    running.signal(Signal::KILL);
    verify(true);
    admin.run("recover").exits(0);
    verify(false);

    if version != VERSION {
        admin.run("master sign --check test.false").exits(1).says("check_failed");
        verify(false);
    }
    admin.run("master sign").is("updated");
    verify(true);
    for (host, id) in hosts {
        // The job that dismisses a watchdog may be lost in the restarts. It then stays for `confirm_timeout`.
        host.sh("for _ in $(seq 300); do [ -e /run/provision-watchdog ] || break; sleep 1; done");
        super::over_salt::is_settled(master, host, id);
    }
    admin.run("status --all --timeout 1m").exits(0);
}

#[test]
#[ignore = "needs the lab"]
fn full_minions_follow_a_signing_master_with_no_ssh() {
    signs_over_salt(VERSION);
}

#[test]
#[ignore = "needs the lab"]
fn full_minions_of_3006_follow_a_signing_master() {
    signs_over_salt(VERSIONS[0]);
}

#[test]
#[ignore = "needs the lab"]
fn full_minions_of_3008_follow_a_signing_master() {
    signs_over_salt(VERSIONS[2]);
}
