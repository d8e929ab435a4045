//! The systems that people run.

use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn debian_13_with_sudo_rs_and_uutils() {
    let prepare = "ln -s /usr/lib/cargo/bin/sudo /usr/lib/cargo/bin/coreutils/* /usr/local/bin
        echo admin:swordfish | chpasswd; echo 'admin ALL=(ALL) ALL' >/etc/sudoers.d/admin";
    let scene = Scene::new(Master::shared(), Host::up("--image trixie --layer rust", prepare));
    scene.host.sh("sudo --version 2>&1 | grep sudo-rs; readlink /usr/local/bin/sync | grep cargo");
    scene.admin.set("ssh.user = 'admin'\nssh.sudo_password = 'swordfish'");
    scene.unharmed_by(|| {
        scene.enrol("").is("enrolled");
        scene.host.has_whole_agent(VERSION);
        scene.unharmed_by(|| drop(scene.admin.fail_after("configure", &format!("rekey {}", scene.id()))));
        scene.run("-d -y --purge").is("destroyed");
    });
}

#[test]
#[ignore = "needs the lab"]
fn waiting_for_a_login_does_not_get_us_banned_by_openssh_10() {
    let scene = Scene::new(Master::shared(), Host::up("--image trixie --no-login", ""));
    scene.try_login("--wait 30s").fails(1, "login_failed").never_says("banned");
    assert!(scene.host.denies("grep 'drop connection' /var/log/sshd.log"));

    scene.host.sshd("PerSourcePenalties authfail:1m");
    scene.try_login("--wait 10s").fails(1, "login_failed").says("may have banned this address");
}

#[test]
#[ignore = "needs the lab"]
fn no_tar_but_a_python() {
    let scene = Scene::new(Master::shared(), Host::up("--layer python", "rm /usr/bin/tar /usr/bin/dd"));
    scene.enrol("").is("enrolled");
    scene.host.has_whole_agent(VERSION);
}

#[test]
#[ignore = "needs the lab"]
fn no_tar_and_no_python() {
    let scene = Scene::new(Master::shared(), Host::up("", "rm /usr/bin/tar"));
    scene.enrol("--set agent.transfer=pull").fails(1, "unsupported_machine").says("no `tar`");
    scene.enrol("").is("enrolled");
    let (sent, arrived) = (cached(&format!("salt-{VERSION}/salt")), scene.host.path("/opt/saltstack/salt"));
    sh(&format!("diff -r --no-dereference -x __pycache__ -x .provision-agent {} {arrived}", sent.display()));
}

#[test]
#[ignore = "needs the lab"]
fn salts_tcp_transport() {
    let scene = Scene::new(Master::signing(VERSION, &["transport: tcp"]), Host::ready(""));
    scene.enrol("").is("enrolled");
    assert_eq!(scene.master.job(scene.id(), &["--timeout=60", "config.option", "transport"]), "tcp");
    scene.run("-d -y").is("destroyed");
}

const QUEUED: &str = "find /var/cache/salt -name 'queued_*'";

#[test]
#[ignore = "needs the lab"]
fn a_starved_machine_answers_and_is_left_no_queue() {
    let scene = Scene::ready("");
    let Scene { master, host, admin } = &scene;
    let running = admin.with_fault("stop:start the minion #1");
    let mut running = running.start(&scene.enrolment("--set answer_timeout=15m --set minion.process_count_max=1"));
    assert!(running.stops());
    host.control("starve");
    running.resumed().finish().is("enrolled");
    assert_eq!(host.sh(QUEUED), "");
    master.hears(scene.id());
}

#[test]
#[ignore = "needs the lab"]
fn a_minion_that_is_busy_is_left_no_queue() {
    let scene = Scene::ready("");
    scene.enrol("--set minion.process_count_max=1").is("enrolled");
    output(&mut scene.master.command(&["salt", "--async", scene.id(), "cmd.run", "touch /run/busy; sleep 1h"]));
    eventually("it is busy", || scene.host.test("[ -e /run/busy ]"));
    scene.enrol("--dry-run --set minion.process_count_max=1").is("planned");
    assert_eq!(scene.host.sh(QUEUED), "");
}
