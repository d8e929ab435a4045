//! `power` and `adopt --tie`, with real minions.

use std::net::UdpSocket;

use serde_json::json;

use crate::kit::cloud::{Cloud, Fake, hetzner};
use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn a_start_or_a_reboot_ends_with_an_answer_and_the_new_address_on_record() {
    let (master, cloud, id) = (Master::shared(), Cloud::new(&hetzner::KIND), &unique("made"));
    let admin = cloud.serve(&Admin::of(&master), "");
    let (run, boot) = (
        |line: &str| admin.run(&format!("{line} {id}")),
        || cloud.with_host(id, |host| host.sh("cat /proc/sys/kernel/random/boot_id")),
    );
    cloud.boot("");
    run("-p cloud").is("enrolled");
    let first = boot();
    run("power reboot").is("updated");
    assert!(boot() != first && master.answers(id));
    admin.run(&format!("power stop {id}*")).fails(2, "usage").says("add -y");
    run("power stop").is("updated");
    run("rekey").fails(75, "unreachable").says("provision power start");
    run("power start").is("updated").says("change its address on record");
    assert_eq!(admin.record(id)["login"]["host"], json!(cloud.state().world.named(id).address));
    master.hears(id);

    cloud.with_host(id, |host| host.sh("systemctl disable salt-minion"));
    run("power reboot --wait 1s --set answer_timeout=8s").fails(1, "no_answer");
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_of_salt_clouds_is_tied_on_the_providers_word() {
    let (master, cloud) = (Master::signing(VERSION, &[]), Cloud::new(&hetzner::KIND));
    let admin = cloud.serve(&Admin::of(&master), "id_pattern = 'web-[0-9]+'\nsync_label = 'role=web'");
    cloud.boot("");
    cloud.add("web-1");
    cloud.state().world.named("web-1").data["labels"] = json!({"role": "web"});
    cloud.with_host("web-1", |host| host.enrol_by_hand(&master, "web-1"));
    let adopt = |flags: &str| admin.run(&format!("adopt web-1 --timeout 2m {flags}"));
    adopt("--tie").fails(2, "usage");
    adopt("-p cloud --tie --instance 7").fails(2, "no_match");
    adopt("-p cloud --tie").is("adopted").says("tie it to the machine");
    adopt("-p cloud").is("unchanged");
    admin.run("rekey web-1").is("updated");
    assert_eq!(admin.run("instances").exits(0).column("id"), json!(["web-1"]));
    admin.run("power reboot web-1").is("updated");
    admin.run("-d web-1 --dry-run").is("planned").never_says("DESTROY");

    admin.run("sync -p cloud").exits(0).says("will be revoked when");
    cloud.remove("web-1");
    admin.run("sync -p cloud --allow-empty").is("destroyed");
    assert!(master.keys("web-1").is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn full_saltify_stops_through_salt_and_wakes_on_lan() {
    let (scene, sender) = (Scene::enrolled(), Host::up("--layer agent --init none", ""));
    let (Scene { host, admin, .. }, card) = (&scene, UdpSocket::bind("0.0.0.0:9").unwrap());
    admin.knows(&sender);
    admin.run(&format!("-p saltify {}", sender.name)).is("enrolled");
    scene.run("power start").is("unchanged");
    scene.run("power reboot").is("updated");
    scene.run("power stop --set answer_timeout=8s").is("updated").says("no way to start it again");
    eventually("it is off", || host.is_off());
    scene.run("power start --set answer_timeout=2s").fails(2, "settings").says("wake_on_lan_mac");

    let wake =
        format!("power start {} --set wake_on_lan_mac=52:54:00:12:34:56 --set wol_broadcast=10.77.255.255", scene.id());
    for way in
        ["--set answer_timeout=2s".into(), format!("--set answer_timeout=10s --set wol_sender_node={}", sender.name)]
    {
        let (running, mut packet) = (admin.start(&format!("{wake} {way}")), [0; 200]);
        card.set_read_timeout(Some(std::time::Duration::from_secs(180))).unwrap();
        let size = card.recv(&mut packet).unwrap();
        assert_eq!(packet[..size], [vec![0xff; 6], [0x52, 0x54, 0, 0x12, 0x34, 0x56].repeat(16)].concat());
        host.control("start");
        running.finish().is("updated");
        host.control("stop");
    }
}
