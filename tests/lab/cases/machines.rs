//! Machines as they are.

use crate::kit::*;

fn enrols_reboots_and_leaves(layer: &str, mark: &str) {
    let scene = Scene::new(Master::shared(), Host::up(&format!("--init sysvinit --layer agent --layer {layer}"), ""));
    scene.enrol("").is("enrolled").never_says("survive");
    scene.host.sh(&format!("grep -q {mark} /etc/init.d/salt-minion"));
    scene.host.control("stop");
    scene.host.control("start");
    eventually("it answers again", || scene.master.answers(scene.id()));
    scene.enrol("--set grains.role=web").is("updated");
    scene.run("-d -y").is("destroyed");
    assert_eq!(scene.host.sh("find /etc -name '*salt*'"), "");
    assert!(!scene.host.snapshot().contains("a minion runs"));
}

#[test]
#[ignore = "needs the lab"]
fn sysv_init() {
    enrols_reboots_and_leaves("sysv", "chkconfig");
}

#[test]
#[ignore = "needs the lab"]
fn openrc() {
    enrols_reboots_and_leaves("openrc", "openrc-run");
}

#[test]
#[ignore = "needs the lab"]
fn busybox_with_dropbear_and_no_init_system() {
    let host =
        Host::up("--init none --image busybox", "dropbearkey -t ed25519 -f /etc/dropbear/dropbear_ed25519_host_key");
    let scene = Scene { admin: Admin::of(&Master::shared()), master: Master::shared(), host };
    scene.admin.set("ssh.accept_new_host_key = true");
    scene.unharmed_by(|| drop(scene.admin.fail_after("prove", &scene.enrolment(""))));
    scene.enrol("").is("enrolled").says("will not survive a restart");
    scene.run("rekey").is("updated");
    scene.run("-d -y --purge").is("destroyed");
    assert!(scene.host.denies("[ -e /opt/saltstack ] || grep -qsa 'salt-minio[n]' /proc/[0-9]*/cmdline"));
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_that_can_not_take_the_agent_is_refused_before_the_upload() {
    let scene = Scene::bare();
    let refused = |cause: &str| {
        scene.unharmed_by(|| drop(scene.enrol("").fails(1, "unsupported_machine").says(cause).never_says("uploaded")))
    };
    for (options, cause) in [("size=20m", "MiB are free"), ("ro", "read-only"), ("noexec", "noexec")] {
        scene.host.sh(&format!("mount -t tmpfs -o {options} tmpfs /opt"));
        refused(cause);
        scene.host.sh("umount /opt");
    }
    scene.host.sh("touch /etc/alpine-release");
    refused("musl");
    scene.host.sh("printf '#!/bin/sh\\necho Darwin' >/usr/local/bin/uname; chmod +x /usr/local/bin/uname");
    refused("macOS");
    scene.host.sshd("ForceCommand echo \"'exec' is not recognized as an internal or external command\"");
    refused("Windows");
}

#[test]
#[ignore = "needs the lab"]
fn a_packaged_salt_is_used_and_its_files_left_alone_while_dpkg_is_locked() {
    let scene = Scene::ready(&format!(
        "{INSTALL_PACKAGE}; for tool in apt apt-get; do ln -s /bin/false /usr/local/bin/$tool; done"
    ));
    let Scene { host, .. } = &scene;
    let lock = std::fs::File::create(host.path("/var/lib/dpkg/lock-frontend")).unwrap();
    rustix::fs::fcntl_lock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    scene.enrol("--agent 3006.29").is("enrolled").says("comes from a package").never_says("uploaded");
    scene.run("upgrade").is("unchanged");
    assert!(host.denies("[ -e /etc/systemd/system/salt-minion.service ]"));
    scene.run("-d -y --purge").is("destroyed").says("Salt stays");
    assert_eq!(host.sh("dpkg --verify salt-minion"), "");
    assert_eq!(
        host.sh("cd /etc/salt; find . -mindepth 1 | sort | xargs"),
        "./minion ./minion.d ./pki ./pki/minion ./proxy.d"
    );
}

#[test]
#[ignore = "needs the lab"]
fn full_seven_hundred_megabytes_pass_a_noisy_tar_in_bounded_memory() {
    let noisy = r#"printf '#!/bin/sh\nyes noise | head -n 2000000 >&2; exec /bin/tar "$@"' >/usr/local/bin/tar; chmod +x /usr/local/bin/tar; rm /bin/gzip /bin/dpkg-deb"#;
    let scene = Scene::new(Master::shared(), Host::up("", noisy));
    let admin = scene.admin.with_empty_cache();
    admin.sh(&format!("mkdir salt; truncate -s 450M salt/ballast; cp {} big.tar; tar -rf big.tar salt/ballast; $PROVISION agent add big.tar; rm big.tar", cached("salt-3007.16/agent.tar").display()));
    let (mut running, mut peak) = (admin.start(&scene.enrolment("")), 0);
    while !running.has_ended() {
        peak = running.peak_mib().unwrap_or(peak);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    running.finish().is("enrolled").says("uploaded 7");
    admin.sh("rm -r cache");
    assert!((1..200).contains(&peak), "{peak} MiB");
}
