//! Each cause of silence, staged on a real minion, and named by `doctor`.

use crate::kit::*;

const KILL: &str = "systemctl kill --signal=KILL salt-minion || :; systemctl stop salt-minion; systemctl reset-failed";

fn restart_after(scene: &Scene, lines: &str) {
    scene.host.sh(&format!("{KILL}\n{lines}\nsystemctl start salt-minion"));
}

fn codes(ran: &Ran) -> Vec<String> {
    ran.report()["findings"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap().to_owned()).collect()
}

/// Some faults also have the minion exit, sooner or later.
#[track_caller]
fn finds(scene: &Scene, expected: &str) -> Ran {
    let ran = scene.run("doctor --timeout 1s").exits(1);
    let is_side_effect = |code: &String| code == "service_crashing" || code == "service_stopped";
    let found = Vec::from_iter(codes(&ran).into_iter().filter(|code| expected.contains(code) || !is_side_effect(code)));
    assert_eq!(found.join(" "), expected, "{ran}");
    ran
}

#[test]
#[ignore = "needs the lab"]
fn names_what_is_wrong_with_the_service_and_its_files() {
    let scene = Scene::enrolled();
    let host = &scene.host;
    scene.unharmed_by(|| drop(scene.run("doctor --timeout 2m").exits(0)));

    // It still answers, but would not come up again.
    host.sh(r"printf 'a: 1\nb: !hunter2\n' >/etc/salt/minion.d/typo.conf");
    let ran = scene.run("doctor --timeout 2m").exits(1).says("/etc/salt/minion.d/typo.conf:2").never_says("hunter2");
    assert_eq!((codes(&ran), host.logins()), (vec!["config_broken".into()], 1));
    restart_after(&scene, r"printf 'a: 1\nb: 2\n\tc: 3\n' >/etc/salt/minion.d/typo.conf");
    finds(&scene, "config_broken").says("/etc/salt/minion.d/typo.conf:3");

    restart_after(&scene, "echo 'user: nobody-here' >/etc/salt/minion.d/typo.conf");
    eventually("it has exited", || host.sh("systemctl show --value -p SubState salt-minion") == "auto-restart");
    host.sh("mkdir -p /etc/systemd/system/salt-minion.service.d; cd /etc/systemd/system/salt-minion.service.d
        printf '[Service]\nRestartSec=100ms' >soon.conf; systemctl daemon-reload");
    eventually("it is seen to loop", || codes(&scene.run("doctor --timeout 1s")) == ["service_crashing"]);

    host.sh(&format!(
        "{KILL}; rm -r /etc/salt/minion.d/typo.conf /etc/systemd/system/salt-minion.service.d; systemctl daemon-reload"
    ));
    scene.unharmed_by(|| drop(finds(&scene, "service_stopped").says("service salt-minion start")));
    host.sh("mv /etc/systemd/system/salt-minion.service /lib/systemd/system/; systemctl mask salt-minion");
    finds(&scene, "service_masked").says("systemctl unmask salt-minion");
    host.sh("systemctl unmask salt-minion; systemctl reenable salt-minion");

    restart_after(&scene, "mount -t tmpfs -o size=4m tmpfs /var/cache/salt; cat /dev/zero >/var/cache/salt/all || :");
    finds(&scene, "disk_full").says("/var/cache/salt has no space");
    restart_after(
        &scene,
        "umount -l /var/cache/salt; rm -r /opt/saltstack/salt/lib/python3*/site-packages/msgpack /opt/saltstack/salt/lib/python3*/site-packages/salt/crypt.py",
    );
    finds(&scene, "agent_damaged").says("--reinstall");

    host.control("stop");
    sh(&format!("ip -n {} link set eth0 down", host.name));
    finds(&scene, "machine_off");
}

#[test]
#[ignore = "needs the lab"]
fn full_names_what_is_in_the_way_to_the_master_and_a_clone() {
    let scene = Scene::enrolled();
    let Scene { host, admin, .. } = &scene;
    let clone = host.cloned();
    eventually("status sees the clone", || scene.run("status").stdout.contains("two machines answer for it"));
    eventually("doctor sees it", || codes(&scene.run("doctor")) == ["clone"]);
    drop(clone);

    host.filter("tcp dport 4505 drop");
    restart_after(&scene, "");
    finds(&scene, "publish_port_blocked").says("port 4505");
    host.unfilter();
    host.filter("tcp dport 4506 reject");
    restart_after(&scene, "");
    finds(&scene, "return_port_blocked").says("port 4506");
    host.unfilter();

    restart_after(&scene, r"printf '# ours\nmaster: old.invalid\n' >/etc/salt/minion.d/site.conf");
    finds(&scene, "master_overridden master_unresolved").says("by /etc/salt/minion.d/site.conf:2");
    admin.set("minion.master = 'salt'");
    host.sh(&format!("rm /etc/salt/minion.d/site.conf; echo '{} salt' >>/etc/hosts", scene.master.address));
    scene.enrol("").is("updated");
    restart_after(&scene, "sed -i '$d' /etc/hosts");
    finds(&scene, "master_unresolved").says("`salt`");
}

#[test]
#[ignore = "needs the lab"]
fn full_names_what_is_wrong_with_keys_trust_and_time() {
    let scene =
        Scene::new(Master::up(VERSION, &["request_server_ttl: 300"]), Host::up("--layer agent --layer extras", ""));
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    scene.enrol("").is("enrolled");
    let clone = host.cloned();
    eventually("audit sees the clone", || admin.run("audit").stdout.contains(r#""code":"clone""#));
    drop(clone);

    // Its minion and its logins alone: sshd's own sandbox does not allow what that library does.
    let fake_clock = format!("LD_PRELOAD={} FAKETIME=-2h", host.sh("echo /usr/lib/*/faketime/libfaketime.so.1"));
    host.sshd(&format!("SetEnv {fake_clock}"));
    restart_after(&scene, &format!("systemctl set-environment {fake_clock}"));
    eventually("the master drops its requests", || read(master.path("var/log/salt/master")).contains("expired ttl"));
    finds(&scene, "clock_skew").says("behind the master's, so request_server_ttl");
    host.sh("systemctl unset-environment LD_PRELOAD FAKETIME");
    host.sshd("");

    let pki = master.path("etc/salt/pki/master");
    let signs_in = |lines: &str, folder: &str| {
        host.sh(KILL);
        sh(&format!("cd {pki}; rm -f minions*/{id}; {lines}"));
        host.sh("systemctl start salt-minion");
        eventually(&format!("its key is in {folder}"), || master.keys(id).contains_key(folder));
    };
    signs_in("", "minions_pre");
    finds(&scene, "key_pending").says(&format!("salt-key -a {id}"));
    output(&mut master.command(&["salt-key", "-y", "-r", id]));
    finds(&scene, "key_rejected");
    signs_in(&format!("cp master.pub minions/{id}"), "minions_denied");
    finds(&scene, "key_denied key_replaced");
    host.sh(KILL);
    sh(&format!("cd {pki}; mv minions_denied/{id} minions/"));

    master.control("stop");
    admin.run("doctor").exits(1).says("master_stopped");
    sh(&format!("rm {pki}/master.pem {pki}/master.pub"));
    master.control("start");
    host.sh("systemctl start salt-minion");
    let mend = |found: Ran| {
        let hint = found.report()["findings"][0]["hint"].as_str().unwrap().to_owned();
        admin.run(hint.split('`').nth(1).unwrap().trim_start_matches("provision ")).exits(0);
        scene.run("doctor --timeout 2m").exits(0);
    };
    mend(finds(&scene, "master_key_changed"));
    std::fs::write(master.path("etc/salt/master.d/sign.conf"), "master_sign_pubkey: True").unwrap();
    master.control("restart");
    mend(finds(&scene, "signing_mismatch"));
}
