//! Machines with a real kernel, which `tests/vms` runs.

use crate::kit::*;

fn slow(master: std::sync::Arc<Master>, host: Host) -> Scene {
    let scene = Scene::new(master, host);
    scene.admin.set("answer_timeout = '20m'\nssh.idle_timeout = '5m'\nwait = '5m'");
    scene
}

fn answers_after_a_boot(scene: &Scene) {
    scene.run("status --timeout 20m").exits(0);
}

/// QEMU's own disk is out of our sight, so the machine compares.
fn has_whole_agent(scene: &Scene) {
    let tarball = std::fs::File::open(cached(&format!("salt-{VERSION}/agent.tar"))).unwrap();
    let compared =
        scene.host.command("tar -df - -C /opt/saltstack 2>&1 | sed '/Mode differs/d'").stdin(tarball).output().unwrap();
    assert!(
        compared.status.success() && compared.stdout.is_empty(),
        "{:.999}",
        String::from_utf8_lossy(&compared.stdout)
    );
}

#[test]
#[ignore = "needs the lab's VMs"]
fn power_is_cut_after_an_enrolment_that_fapolicyd_stopped_at_first() {
    // The set that Red Hat's systems have.
    let rules = "mkdir -p /etc/fapolicyd/rules.d; cd /usr/share/fapolicyd/sample-rules
        cp 10-* 2[01]-* 30-* 4[012]-* 7[02]-* 9[05]-* /etc/fapolicyd/rules.d";
    let scene = slow(Master::shared(), Host::vm("", rules));
    let host = &scene.host;
    let await_fapolicyd = "cp /bin/true /usr/local/bin/stranger; echo >>/usr/local/bin/stranger
        while setpriv --reuid 1 stranger 2>/dev/null; do sleep 2; done";
    host.sh(&format!(
        "systemctl start fapolicyd || journalctl -u fapolicyd >&2; systemctl is-active fapolicyd; {await_fapolicyd}"
    ));
    let refused = scene.enrol("").fails(1, "agent_wont_run").says("fapolicyd stopped it");
    let hint = refused.report()["error"]["hint"].as_str().unwrap().to_owned();
    let [_, rule, place, command, ..] = Vec::from_iter(hint.split('\''))[..] else { panic!("{hint}") };
    host.sh(&format!("echo '{rule}' >{}; {command}", place.split([' ', ',']).nth(2).unwrap()));
    scene.enrol("").is("enrolled");

    ["cut", "start"].iter().for_each(|verb| host.control(verb));
    answers_after_a_boot(&scene);
    has_whole_agent(&scene);
    assert!(host.denies("[ -e /etc/.provision-run ]"));
}

#[test]
#[ignore = "needs the lab's VMs"]
fn selinux_enforcing_over_a_reboot_and_a_prefix_that_it_forbids() {
    let policy = r#"(type locked_t) (roletype object_r locked_t) (allow locked_t fs_t (filesystem (associate)))
        (allow unconfined_t locked_t (dir (all))) (allow unconfined_t locked_t (file (all))) (allow unconfined_t locked_t (lnk_file (all)))
        (allow unconfined_t locked_t (fifo_file (all)))
        (allow setfiles_t locked_t (dir (all))) (allow setfiles_t locked_t (file (all))) (allow setfiles_t locked_t (lnk_file (all)))
        (filecon "/locked(/.*)?" any (system_u object_r locked_t ((s0) (s0))))"#;
    let prepare = format!("mkdir /locked; echo '{policy}' >/root/locked.cil; semodule -n -i /root/locked.cil");
    let scene = slow(Master::shared(), Host::vm("--selinux", &prepare));
    let host = &scene.host;
    assert_eq!(host.sh("getenforce"), "Enforcing");
    scene.enrol("--set agent.prefix=/locked").fails(1, "no_answer").says("SELinux stopped it").says("locked_t");
    host.sh("semanage fcontext -a -e /opt /locked; restorecon -R /locked; : >/var/log/audit/audit.log");
    scene.enrol("--set agent.prefix=/locked").is("enrolled");

    let first_boot = host.sh("cat /proc/sys/kernel/random/boot_id");
    host.test("reboot");
    while !host.test(&format!("! grep {first_boot} /proc/sys/kernel/random/boot_id")) {
        std::thread::sleep(std::time::Duration::from_secs(10));
    }
    answers_after_a_boot(&scene);
    assert!(host.denies("grep -E 'denied.*(salt|python)' /var/log/audit/audit.log"));
}

#[test]
#[ignore = "needs the lab's VMs"]
fn arm64() {
    let scene = slow(Master::signing(VERSIONS[2], &[]), Host::vm("--arm64", ""));
    scene.admin.run(&format!("agent add {}", cached("salt-arm64/agent.tar").display())).exits(0);
    scene.enrol("").is("enrolled");
    assert_eq!(scene.master.job(scene.id(), &["--timeout=600", "grains.get", "cpuarch"]), "aarch64");
    scene.run("-d -y --purge").is("destroyed");
}

#[test]
#[ignore = "needs the lab's VMs"]
fn vagrant_with_libvirt_brings_the_shipped_environment_up_and_down() {
    let hypervisor = Host::up("--init none --layer hypervisor", "");
    let vagrant = |line: &str| hypervisor.sh(&format!("cd /root/project; . /root/environment; vagrant {line} 2>&1"));
    output(script("libvirt").args([&hypervisor.name, PROVISION, VERSION]));

    let said = vagrant("up");
    assert_eq!(said.matches("states: 1 changed").count(), 2, "{said}");
    assert!(vagrant("ssh minion2 -c 'cat /etc/motd'").contains("This machine is managed by Salt"));
    hypervisor.sh("echo 'motd: edited' >/root/project/pillar/motd.sls");
    assert!(vagrant("provision minion1").contains("states: 1 changed"));
    vagrant("destroy -f minion2");
    let keys = vagrant("ssh master -c 'sudo salt-key -L'");
    assert!(keys.contains("minion1") && !keys.contains("minion2"), "{keys}");
    assert!(vagrant("destroy -f").contains("minion1: removed"));
    assert_eq!(hypervisor.sh("ls /root/project/.vagrant/provision/machines; virsh list --all --name"), "");
}

#[test]
#[ignore = "needs the lab's VMs"]
fn libvirt_takes_a_cloud_image_to_a_ping_and_back() {
    let (master, hypervisor) = (Master::shared(), Host::up("--init none --layer hypervisor", ""));
    let admin = Admin::of(&master).in_the_lab();
    admin.knows(&hypervisor);
    let image = output(script("libvirt").args([&hypervisor.name, "--cloud"]));
    // The lab's own machine has no virsh, so the hypervisor's is run, with any file copied to it.
    let wrapper = format!(
        r#"#!/bin/sh -e
        for word; do [ "$last" != --file ] || cp --parents --sparse=always "$word" {root}; last=$word; done
        exec {host} exec {name} virsh "$@""#,
        root = hypervisor.path("/"),
        host = repository("tests/lab/bin/host").display(),
        name = hypervisor.name,
    );
    let virsh = admin.write_program("virsh", &wrapper);
    let run_virsh =
        |words: &str| Ran::of(admin.program("sh").args(["-c", &format!("{virsh} -q -c qemu:///system {words}")]));
    cloud::virsh::speaks_as_virsh(|words, file| {
        run_virsh(&format!("{words} {}", if file.is_empty() { String::new() } else { admin.write("given", file) }))
    });

    let provider = format!(
        "[sky]\ndriver = 'libvirt'\nvirsh = '{virsh}'\nurl = 'qemu+ssh://root@{}/system'\nimage_file = '{image}'\ncores = 1
        kernel = '/root/kernel'\ninitrd = '/root/initrd'\nkernel_args = 'root=/dev/vda console=ttyS0 quiet mitigations=off'
        wait_for_ip_timeout = '20m'\nwait = '20m'\nanswer_timeout = '20m'\nssh.idle_timeout = '10m'\nminion.master = '{}'
        [local]\nextends = 'sky'\nurl = 'qemu:///system'",
        hypervisor.address, master.address
    );
    admin.write("settings/providers/sky.toml", &provider);
    admin.write("settings/profiles/cloud.toml", "[cloud]\nprovider = 'sky'");
    for list in ["sizes", "locations"] {
        assert!(!admin.run(&format!("--list-{list} local")).exits(0).reports().is_empty());
    }
    println!("{}", admin.run("-p cloud guest -v").is("enrolled").never_says("trusting"));
    assert_eq!(master.job("guest", &["--timeout=600", "grains.get", "host"]), "guest");
    assert_eq!(admin.run("instances sky").exits(0).column("standing"), serde_json::json!(["tracked"]));
    admin.run("power stop guest").is("updated");
    admin.run("-d -y guest").is("destroyed");
    assert_eq!(run_virsh("list --all --name").exits(0).stdout.trim(), "");
    assert!(run_virsh("vol-list default").exits(0).stdout.trim().lines().all(|line| line.contains("provision-base-")));
}
