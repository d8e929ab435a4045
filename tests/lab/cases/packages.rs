//! Salt's packages, with real dpkg, apt, rpm and dnf.

use rustix::process::Signal;

use super::over_salt::is_settled;
use crate::kit::*;

const OLD: &str = VERSIONS[0];
/// Its packages install, but hold no Salt.
const HOLLOW: &str = "3007.99";

#[track_caller]
fn unharmed(scene: &Scene, kind: Kind, act: impl FnOnce()) {
    let files = "cat /etc/passwd /etc/apt/preferences.d/* /etc/yum.repos.d/* /etc/dnf/plugins/*.list; ls -d /var/lib/provision*";
    let more = || (kind.installed(&scene.host), scene.host.sh(&format!("set +e; {files}; :")));
    let before = more();
    scene.unharmed_by(act);
    assert_eq!(more(), before);
}

#[track_caller]
fn runs(scene: &Scene, kind: Kind, version: &str, is_packaged: bool) {
    scene.master.hears_again(scene.id());
    assert_eq!(scene.master.job(scene.id(), &["test.version"]), version);
    let installed = kind.installed(&scene.host);
    let packages = Vec::from_iter(installed.lines().filter(|line| line.starts_with("salt")));
    assert_eq!(packages.len(), if is_packaged { 2 } else { 0 }, "{installed}");
    assert!(packages.iter().all(|package| package.contains(version)), "{installed}");
    assert_eq!(
        scene
            .host
            .sh("find /etc /opt /usr/bin /var/lib -maxdepth 4 -name '*.provision-[on]*' -o -name 'provision-[hp]*'"),
        ""
    );
    assert_eq!(scene.host.sh("systemctl is-enabled salt-minion"), "enabled");
}

/// The package manager's lock, until it is dropped.
fn lock(host: &Host, kind: Kind) -> std::fs::File {
    let path = host.path(kind.either("/var/lib/dpkg/lock-frontend", "/var/lib/rpm/.rpm.lock"));
    let file = std::fs::File::create(path).unwrap();
    rustix::fs::fcntl_lock(&file, rustix::fs::FlockOperation::LockExclusive).unwrap();
    file
}

fn enrols_from_a_repository(kind: Kind) {
    let (scene, repository) = (Scene::new(Master::shared(), kind.host("", "")), Repository::up());
    let flags = format!("--set agent.install=package {}", repository.flags());
    unharmed(&scene, kind, || {
        scene.enrol(&format!("{flags} --dry-run")).is("planned").says("from packages").says("add the repository");
        scene.enrol(&format!("{flags} --set agent.repository_key={}", "A".repeat(40))).fails(3, "bad_digest");
        let stranger = format!("{flags} --set agent.repository_key={}", cached("packages/stranger.asc").display());
        scene.enrol(&stranger).fails(1, "agent").says(kind.either("NO_PUBKEY", "GPG check FAILED"));
        scene.enrol(&format!("{flags} --agent {HOLLOW}")).fails(1, "agent_wont_run");
    });
    let lock = lock(&scene.host, kind);
    unharmed(&scene, kind, || drop(scene.enrol(&format!("{flags} --set agent.lock_timeout=1s")).fails(75, "busy")));

    let running = scene.admin.start(&scene.enrolment(&flags));
    eventually("it waits for the lock", || scene.host.test("ls /var/lib/provision-packages/*/salt-minion*"));
    std::thread::sleep(std::time::Duration::from_secs(5));
    drop(lock);
    running.finish().is("enrolled");
    runs(&scene, kind, VERSION, true);
    assert_eq!(scene.host.sh("journalctl -u salt-minion | grep -c Started"), "1", "it never ran without its keys");
    assert!(
        scene.host.denies(kind.either("apt-get -s upgrade | grep -q ^Inst", "! dnf -q check-update")),
        "it is pinned"
    );
    scene.enrol(&flags).is("unchanged");
}

#[test]
#[ignore = "needs the lab"]
fn apt_enrols_from_a_repository() {
    enrols_from_a_repository(Kind::Deb);
}

#[test]
#[ignore = "needs the lab"]
fn dnf_enrols_from_a_repository() {
    enrols_from_a_repository(Kind::Rpm);
}

/// A minion that somebody else installed from the repository, and that only Salt reaches.
pub fn adopted(admin: &Admin, master: &Master, host: &Host, id: &str, installing: &str) {
    host.sh(installing);
    host.configure_by_hand(master, id, "/etc/salt");
    host.sh("systemctl enable --now salt-minion; systemctl stop ssh");
    master.hears_again(id);
    admin.run(&format!("adopt {id} --timeout 2m")).is("adopted");
}

fn upgrades_over_salt(kind: Kind) {
    let (scene, repository) = (Scene::new(Master::shared(), kind.host("", "")), Repository::up());
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    adopted(admin, master, host, id, &repository.install_by_hand(kind));
    let config = host.sh("cat /etc/salt/minion");
    unharmed(&scene, kind, || {
        scene.run("upgrade --agent 3007.1").fails(1, "agent").says("from its repositories");
        scene.run(&format!("upgrade --agent {HOLLOW}")).exits(1);
        is_settled(master, host, id);
    });
    runs(&scene, kind, OLD, true);

    scene.run("upgrade").is("updated").says("move the pin in");
    runs(&scene, kind, VERSION, true);
    let pins = host.sh(kind.either(
        "cat /etc/apt/preferences.d/*; apt-mark showhold",
        "grep -h -e ^salt -e ^enabled /etc/dnf/plugins/versionlock.list /etc/yum.repos.d/*",
    ));
    let deb = "# Ours\nPackage: salt-*\nPin: version 3007.*\nPin-Priority: 1001\nsalt-minion";
    assert_eq!(pins, kind.either(deb, "salt-0:3007.16-*\nsalt-minion-0:3007.16-*\nenabled=0\nenabled=1"));
    assert!(kind == Kind::Deb || host.test("dnf -q check-update"));
    assert_eq!(host.sh("cat /etc/salt/minion"), config);
    scene.run("upgrade").is("unchanged");
    scene.run("rollback").is("updated");
    runs(&scene, kind, OLD, true);
    is_settled(master, host, id);
}

#[test]
#[ignore = "needs the lab"]
fn full_apt_upgrades_over_salt_and_goes_back() {
    upgrades_over_salt(Kind::Deb);
}

#[test]
#[ignore = "needs the lab"]
fn full_dnf_upgrades_over_salt_and_goes_back() {
    upgrades_over_salt(Kind::Rpm);
}

/// The machine has no repository, so the packages are sent.
fn converts_both_ways(kind: Kind) {
    let stale = "echo '#!/bin/sh' >/usr/local/bin/salt-call; mkdir /etc/salt; echo 'log_level: info' >/etc/salt/minion";
    let scene = Scene::new(Master::shared(), kind.host("--layer agent", stale));
    let (Scene { master, host, .. }, id) = (&scene, scene.id());
    scene.admin.set(&format!(
        "agent.packages = '{}'\nextension_wheels = '{}'",
        kind.pool(),
        cached("wheels/vault").display()
    ));
    scene.enrol("--set grains.role=web --set extensions=saltext-vault").is("enrolled");
    let kept = || {
        (
            host.public_key(),
            host.sh("cat /etc/salt/minion; ls -d /opt/saltstack/salt/extras-*/*"),
            master.job(id, &["grains.get", "role"]),
        )
    };
    let before = kept();

    unharmed(&scene, kind, || drop(scene.run("upgrade --install package").fails(1, "agent").says("depend on")));
    let needed = kind.either("dpkg -i /needed", "rpm -i /needed");
    sh(&format!("cp {}/{}* {}", kind.pool(), kind.either("dctrl-tools", "pciutils"), host.path("/needed")));
    host.sh(needed);
    for (install, is_packaged) in [("package", true), ("onedir", false)] {
        let line = format!("upgrade --install {install}");
        unharmed(&scene, kind, || drop(scene.run(&format!("{line} --check test.false")).fails(1, "check_failed")));
        runs(&scene, kind, VERSION, !is_packaged);
        scene.run(&line).is("updated").says("/usr/local/bin/salt-call is not provision's");
        runs(&scene, kind, VERSION, is_packaged);
        assert_eq!(kept(), before);
        scene.run(&line).is("unchanged");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_onedir_becomes_debs_and_a_onedir_again() {
    converts_both_ways(Kind::Deb);
}

#[test]
#[ignore = "needs the lab"]
fn full_a_onedir_becomes_rpms_and_a_onedir_again() {
    converts_both_ways(Kind::Rpm);
}

#[test]
#[ignore = "needs the lab"]
fn full_a_power_cut_in_the_package_manager_is_undone_with_provision_dead() {
    for kind in [Kind::Deb, Kind::Rpm] {
        let (scene, repository) = (Scene::new(Master::shared(), kind.host("--disk", "")), Repository::up());
        let (Scene { master, host, admin }, id) = (&scene, scene.id());
        adopted(admin, master, host, id, &format!("{}; sync", repository.install_by_hand(kind)));
        host.sh("sync");
        let running = admin.start(&format!("upgrade {id}"));
        eventually("it unpacks", || host.test("[ -d /opt/saltstack/salt/lib/python3.10/site-packages ]"));
        running.signal(Signal::KILL);
        host.sh("sync");
        ["cut", "start"].iter().for_each(|verb| host.control(verb));
        eventually("it has gone back", || host.test("[ ! -e /etc/.provision-run ]"));
        runs(&scene, kind, OLD, true);
        host.sh(kind.either("dpkg --audit; dpkg --verify salt-common", "rpm -V salt"));
        admin.run("recover").exits(0);
        is_settled(master, host, id);
    }
}
