//! The real Vagrant, with the lab's provider.

use crate::kit::vagrant::{PROJECT, Project};
use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn the_shipped_environment_comes_up_answering_and_goes_down_revoked() {
    let project = Project::empty(&Admin::without_master());
    project.admin.sh(&format!("cp -r {} '{PROJECT}'", repository("vagrant").display()));
    project.admin.write(&format!("{PROJECT}/provision.toml"), NO_MIRROR);
    project
        .admin
        .sh(&format!("sed -i '/^box:/d; /https:/d; s/^salt_version:/& \"{VERSION}\"/' '{PROJECT}/settings.yml'"));
    let on_master = |line: &str| project.vagrant(&["ssh", "master", "-c", line]);

    let motd = |machine| project.vagrant(&["ssh", machine, "-c", "cat /etc/motd"]);
    assert_eq!(project.vagrant(&["up"]).matches("states: 1 changed").count(), 2);
    assert!(motd("minion2").contains("This machine is managed by Salt"));
    project.admin.write(&format!("{PROJECT}/pillar/motd.sls"), "motd: edited");
    project.vagrant(&["provision", "minion1"]);
    assert!(motd("minion1").contains("edited"));
    project.vagrant(&["destroy", "-f", "minion2"]);
    let keys = on_master("sudo salt-key -L");
    assert!(keys.contains("minion1") && !keys.contains("minion2"), "{keys}");

    assert!(project.vagrant(&["destroy", "-f"]).contains("minion1: removed"));
    assert_eq!(project.admin.sh(&format!("ls '{PROJECT}/.vagrant/provision/machines'")), "");
}

#[test]
#[ignore = "needs the lab"]
fn full_two_machines_at_once_find_the_master_and_one_may_be_called_db() {
    let master = Master::signing(VERSION, &["interface: 0.0.0.0", "publish_port: 24505", "ret_port: 24506"]);
    let project = Project::of(&Admin::of(&master), &["web", "db"]);
    let admin = &project.admin;
    admin.run("-p cloud web db").is("enrolled");
    assert_eq!(master.job("db", &["config.option", "master"]), GATEWAY);
    let [web, db] = ["web", "db"].map(|id| admin.record(id)["login"].take());
    assert!(web["host"] == "127.0.0.1" && web["port"] != db["port"] && web["host_keys"] != db["host_keys"]);

    // A name that starts another machine's id must never reach that machine.
    let prefix = &project.id("web").unwrap()[..3];
    admin.run(&format!("-d -y -p cloud {prefix} --instance 1")).exits(2);
    admin.run(&format!("-p cloud {prefix}")).fails(3, "ambiguous");
    admin.run("-p cloud absent").fails(2, "settings");
    admin.run("-d -y db").is("destroyed");
    assert!(project.id("db").is_none() && project.id("web").is_some());
}
