//! The agent once it is on a machine: its place, its tools, damage to it, and its removal.

use crate::kit::*;

const SALT: &str = "/opt/saltstack/salt/lib/python3.10/site-packages/salt";

#[test]
#[ignore = "needs the lab"]
fn a_damaged_agent_is_sent_again_and_a_patch_in_it_is_kept_aside() {
    let scene = Scene::bare();
    let host = &scene.host;
    scene.enrol("").is("enrolled");
    host.sh("systemctl kill -s KILL salt-minion; systemctl stop salt-minion; truncate -s 4096 -c /opt/saltstack/salt/lib/libssl.so.3");
    host.sh(&format!("echo '# mine' >>{SALT}/modules/pkg_resource.py; echo '# new' >{SALT}/modules/mine_too.py"));
    scene.run("doctor --timeout 1s").exits(1).says("lib/libssl.so.3 and 1 more in its agent are damaged");
    scene.enrol("--dry-run").is("planned").says("again, since lib/libssl.so.3 and 1 more are damaged or changed");
    scene.enrol("").is("updated").says("are kept in /opt/saltstack/salt-edits-");
    host.has_whole_agent(VERSION);
    assert_eq!(host.sh("find /opt/saltstack/salt-edits-* -type f | sort | xargs tail -qn 1"), "# new\n# mine");

    // As a power cut left the agents of the first release.
    host.sh("systemctl kill -s KILL salt-minion; find /opt/saltstack/salt -type f -exec truncate -s 0 {} +");
    eventually("it has restarted in vain", || host.test("systemctl show -p NRestarts salt-minion | grep '=[2-9]'"));
    scene.enrol("").is("updated").says("since the one there does not load").never_says("are kept");
    host.has_whole_agent(VERSION);
}

#[test]
#[ignore = "needs the lab"]
fn full_bytecode_that_is_cut_short_is_damage_and_reinstall_needs_none() {
    let scene = Scene::bare();
    scene.enrol("").is("enrolled");
    scene.host.sh(&format!("systemctl stop salt-minion; truncate -s 99 {SALT}/modules/__pycache__/test.*.pyc"));
    scene.run("upgrade").is("updated").says("does not load");
    scene.run("upgrade").is("unchanged");
    scene.host.sh(&format!("rm {SALT}/modules/apache.py"));
    scene.run("upgrade --reinstall").is("updated").says("uploaded");
    scene.host.has_whole_agent(VERSION);
}

#[test]
#[ignore = "needs the lab"]
fn an_extension_leaves_the_agents_own_packages_alone() {
    let scene = Scene::ready("");
    let flags = format!("--set extensions=jinja2<3.1.5 --set extension_wheels={}", cached("wheels/jinja").display());
    scene.unharmed_by(|| drop(scene.admin.fail_after("preflight", &scene.enrolment(&flags))));
    scene.host.has_whole_agent(VERSION);
    scene.enrol(&flags).is("enrolled");
    scene.host.has_whole_agent(VERSION);
    assert!(scene.host.sh("salt-pip show jinja2").contains("Version: 3.1.4"));
    scene.enrol(&format!("{flags} --set extensions=absent")).fails(1, "extension").says("the agent has Python 3.10");
}

#[test]
#[ignore = "needs the lab"]
fn a_minion_with_a_user_of_its_own_logs_on_after_a_rotation_and_a_purge_leaves_nothing() {
    let scene = Scene::new(Master::shared(), Host::up("--layer extras", "useradd -r -m salt"));
    let host = &scene.host;
    scene.unharmed_by(|| {
        scene.enrol("--set minion.user=salt --set minion.log_level_logfile=info").is("enrolled");
        assert!(scene.master.job(scene.id(), &["--timeout=60", "cmd.run", "id -un"]) == "salt");
        host.sh("logrotate --force /etc/logrotate.conf; [ -s /var/log/salt/minion.1.gz ]");
        scene.master.hears(scene.id());
        host.sh("grep -q test.ping /var/log/salt/minion");
        scene.run("-d -y --purge").is("destroyed");
        host.sh("rm -rf /home/salt/.local");
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_user_that_is_missing_is_named_and_the_admins_log_rule_stands_alone() {
    let scene =
        Scene::ready("echo '/var/log/salt/* {\n}' >/etc/logrotate.d/mine; mkdir -m 750 /var/log/salt; useradd -r salt");
    scene.unharmed_by(|| drop(scene.enrol("--set minion.user=sal").fails(1, "machine").says("no such user")));
    scene.admin.fail_after("configure", &scene.enrolment("--set minion.user=salt"));
    assert_eq!(scene.host.sh("stat -c %a /var/log/salt"), "750");
    let unwritable = scene.enrol("--set minion.user=salt --set minion.log_file=/root/log").fails(1, "no_answer");
    unwritable.says("exits at once").says("| No permissions to access");
    scene.enrol("--set minion.user=salt").is("enrolled");
    assert!(scene.host.denies("ls /etc/logrotate.d | grep provision"));
}

#[test]
#[ignore = "needs the lab"]
fn a_prefix_serves_a_machine_whose_opt_and_usr_are_read_only() {
    let scene = Scene::new(Master::shared(), Host::up("", "mkdir -p /data/salt/bin; touch /data/salt/bin/python3"));
    scene.host.sh("for folder in /opt /usr; do mount -o bind,ro $folder $folder; done");
    scene.unharmed_by(|| {
        scene.enrol("").fails(1, "unsupported_machine").says("agent.prefix");
        scene
            .enrol("--set agent.prefix=/data")
            .fails(1, "unsupported_machine")
            .says("/data/salt exists, and is no agent");
        scene.enrol("--set agent.prefix=/var/tmp/x").fails(1, "unsupported_machine").says("others than root");
        scene.enrol("--set agent.prefix=/var/opt").is("enrolled").says("/usr is read-only");
        scene.host.sh("systemctl cat salt-minion | grep -x ExecStart=/var/opt/salt/salt-minion");
        // The machine remembers the place.
        scene.enrol("").is("unchanged");
        scene.enrol("--set agent.prefix=/var/other").is("unchanged").says("its agent stays in /var/opt/salt");
        scene.run("-d -y --purge").is("destroyed");
    });
    assert!(scene.host.denies("[ -e /var/opt/salt ]"));
}
