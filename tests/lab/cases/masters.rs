//! Masters as people have installed and set them up.

use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn no_master_a_stopped_one_and_too_little_privilege_each_have_their_message() {
    let scene = Scene::new(Master::up(VERSION, &[]), Host::ready(""));
    let enrolment = scene.enrolment("");
    scene.unharmed_by(|| {
            scene.admin.with("PATH", SYSTEM_PATH).run(&enrolment).fails(1, "no_master").says("no Salt master is installed");
            scene.enrol("--set master_python=/usr/bin/python3").fails(1, "no_master").says("Salt can't be loaded");

            let unprivileged = Admin::of(&scene.master);
            unprivileged.knows(&scene.host);
            let said = unprivileged.sh(&format!(
                "cp $PROVISION .; chown -R nobody .; setpriv --reuid=nobody --regid=nogroup --clear-groups ./provision {enrolment} --json || :"
            ));
            assert!(said.contains("master_privilege") && said.contains("sudo"), "{said}");

            scene.master.control("stop");
            scene.enrol("").fails(75, "master_stopped").says("systemctl start salt-master");
        });
}

#[test]
#[ignore = "needs the lab"]
fn full_a_master_that_is_not_root_can_read_the_key() {
    for version in [VERSIONS[0], VERSIONS[2]] {
        let scene = Scene::new(Master::signing(version, &["user: daemon"]), Host::bare());
        scene.admin.sh(&format!("umask 077; $PROVISION {}", scene.enrolment("")));
        assert_eq!(
            sh(&format!("stat -c %U {}/{}", scene.master.path("etc/salt/pki/master/minions"), scene.id())),
            "daemon"
        );
        scene.run("-d -y").is("destroyed");
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_interpreter_of_a_package_or_of_pip_is_found() {
    let scene = Scene::ready("");
    let python = scene.master.path("salt/bin/python3");
    let launchers = [
        format!("#!{python} -s\n"),
        format!("#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n"),
        "#!/usr/bin/env python3\n".into(),
    ];
    for (launcher, more_path) in
        launchers.iter().zip([String::new(), String::new(), format!(":{}", scene.master.path("salt/bin"))])
    {
        scene.admin.write_program("programs/salt-master", launcher);
        let path = format!("{}{more_path}:{SYSTEM_PATH}", scene.admin.path("programs"));
        scene.admin.with("PATH", &path).run(&scene.enrolment("--dry-run")).is("planned");
    }
    scene
        .admin
        .with("PATH", SYSTEM_PATH)
        .run(&scene.enrolment(&format!("--dry-run --set master_python={python}")))
        .is("planned");
}

#[test]
#[ignore = "needs the lab"]
fn a_master_on_every_address_and_other_ports_is_found_where_we_came_from() {
    let config =
        ["interface: 0.0.0.0", "publish_port: 14505", "ret_port: 14506", "key_cache: sched", "auto_accept: True"];
    let scene = Scene::new(Master::signing(VERSION, &config), Host::ready(""));
    scene.enrol("").is("enrolled").says("the master has auto_accept set");
    assert!(scene.host.sh("cat /etc/salt/minion.d/provision.conf").contains(&format!("master: \"{GATEWAY}\"")));
}
