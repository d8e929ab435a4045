//! `move` and `rename`, and a whole estate that is changed with sshd stopped.

use rustix::process::Signal;

use super::over_salt::{cut_off, is_settled};
use super::packages::adopted;
use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn full_a_mixed_estate_is_upgraded_in_waves_rekeyed_and_moved_with_no_ssh() {
    let (old, new, repository) = (Master::signing(VERSION, &[]), Master::up(VERSION, &[]), Repository::up());
    let service = Service::of(&Admin::of(&old));
    let (admin, ids, hosts) =
        (&service.admin, ["joined", "onedir", "package"], [(); 3].map(|()| Kind::Deb.host("", "")));
    hosts[0].run(&service.token(&format!("--name joined --set agent.version={}", VERSIONS[0])).line).exits(0);
    admin.knows(&hosts[1]);
    admin
        .run(&format!("-p saltify onedir --host {} --agent {} --set grains.role=web", hosts[1].name, VERSIONS[0]))
        .is("enrolled");
    adopted(admin, &old, &hosts[2], ids[2], &repository.install_by_hand(Kind::Deb));
    hosts.iter().for_each(|host| drop(host.sh("systemctl stop ssh")));

    let waves = "--all -y --via salt --canary 1 --batch 2 --check test.true";
    admin.run(&format!("upgrade {waves}")).is("updated").says("the canary is done");
    let first_keys = hosts.each_ref().map(Host::public_key);
    admin.run("rekey --all -y --via salt").is("updated");
    let keys = hosts.each_ref().map(Host::public_key);
    admin.run(&format!("move {waves} --to {}", new.path("etc/salt"))).is("updated");

    for (place, (host, id)) in hosts.iter().zip(ids).enumerate() {
        is_settled(&new, host, id);
        assert!(host.public_key() == keys[place] && keys[place] != first_keys[place] && old.keys(id).is_empty());
        assert_eq!(new.job(id, &["test.version"]), VERSION);
    }
    assert_eq!(new.job("onedir", &["grains.get", "role"]), "web");
    assert!(Kind::Deb.installed(&hosts[2]).contains("salt-minion 3007.16 hold ok installed"));
    admin.run(&format!("status --all --timeout 1m --master {}", new.path("etc/salt"))).exits(0);
}

#[test]
#[ignore = "needs the lab"]
fn full_a_move_that_fails_or_is_killed_falls_back() {
    let (scene, new) = (cut_off(&Master::shared(), Host::ready(""), ""), Master::signing(VERSION, &[]));
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    let moving = format!("move {id} --to {}", new.path("etc/salt"));
    let alias = admin.path("alias");
    sh(&format!("ln -s {} {alias}", master.path("etc/salt")));
    admin.run(&format!("move {id} --to {alias}")).fails(2, "usage").says("under another name");
    let accepted = new.path("etc/salt/pki/master/minions");
    sh(&format!("mv {accepted} {accepted}.own; ln -s {} {accepted}", master.path("etc/salt/pki/master/minions")));
    admin.run(&moving).fails(2, "usage").says("shares its keys");
    sh(&format!("rm {accepted}; mv {accepted}.own {accepted}"));

    scene.unharmed_by(|| {
        admin.run(&format!("{moving} --check test.false")).fails(1, "check_failed");
        is_settled(master, host, id);
        admin.hold_after("prove", &format!("{moving} --set confirm_timeout=30s")).signal(Signal::KILL);
        new.hears(id);
        master.hears_again(id);
        admin.run("recover").fails(75, "busy").says("a --master for each");
        admin.run(&format!("recover --master {} --master {}", master.path("etc/salt"), new.path("etc/salt"))).exits(0);
        is_settled(master, host, id);
    });
    assert!(new.keys(id).is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_minion_with_config_of_its_own_is_moved_by_ssh_and_stays_there() {
    let (scene, new) = (Scene::ready(""), Master::signing(VERSION, &[]));
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    host.enrol_by_hand(master, id);
    let finger = master.job(id, &["key.finger_master"]);
    host.sh(&format!(
        "echo 'master_finger: {finger}' >>/etc/salt/minion; echo 'master: {}' >/etc/salt/minion.d/z.conf",
        master.address
    ));
    scene.run("adopt --timeout 2m").is("adopted");
    let moving = format!("move {id} --via ssh --to {}", new.path("etc/salt"));
    scene.unharmed_by(|| drop(admin.run(&moving).fails(3, "machine_taken").says("sets master")));
    master.hears_again(id);
    admin.run(&moving.replace("ssh", "salt")).fails(3, "machine_taken").says("sets master");
    is_settled(master, host, id);

    let own = host.sh("rm /etc/salt/minion.d/z.conf; cat /etc/salt/minion");
    master.hears_again(id);
    admin.run(&moving).is("updated");
    admin.run(&moving).is("unchanged");
    assert_eq!((host.sh("cat /etc/salt/minion"), master.keys(id).len()), (own, 0));
    scene.enrol(&format!("--set grains.role=web --master {}", new.path("etc/salt"))).is("updated");
}

#[test]
#[ignore = "needs the lab"]
fn a_rename_shows_the_pillar_first_and_keeps_the_rest() {
    let scene = cut_off(&Master::signing(VERSION, &[]), Host::ready(""), "--set grains.role=web");
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    for (name, text) in [
        ("top", "base: {'*': [all], 'host*': [old], 'db-*': [db], 'G@role:web': [web]}"),
        ("all", "name: {{ grains.id }}\nsame: 1"),
        ("old", "former: HUSH"),
        ("db", "password: HUSH"),
        ("web", "by_grain: 1"),
    ] {
        std::fs::write(master.path(&format!("srv/pillar/{name}.sls")), text).unwrap();
    }
    let (key, renaming) = (host.public_key(), format!("rename {id} db-1"));
    let asked = admin.run(&renaming).fails(2, "usage").never_says("HUSH").never_says("by_grain").never_says("same");
    asked.says("loses former").says("gains password").says("another value for name");
    scene.unharmed_by(|| {
        admin.run(&format!("{renaming} -y --check test.false")).fails(1, "check_failed");
        is_settled(master, host, id);
    });
    assert!(master.keys("db-1").is_empty());

    admin.run(&format!("{renaming} -y")).is("updated");
    is_settled(master, host, "db-1");
    assert_eq!((host.public_key(), master.job("db-1", &["grains.get", "role"])), (key, "web".into()));
    assert!(master.keys(id).is_empty() && admin.record(id).is_null());
    admin.run(&renaming).is("unchanged");

    host.sh("systemctl start ssh");
    admin.run(&format!("rename db-1 db-2 -y --host {id}")).is("updated");
    assert_eq!(admin.run("status --all --timeout 1m").exits(0).column("id"), serde_json::json!(["db-2"]));
}
