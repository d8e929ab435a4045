//! What is particular to Hetzner, Proxmox and libvirt. The conformance suite has what they share.

use serde_json::json;

use crate::kit::cloud::{Cloud, Fake, ec2, hetzner, proxmox, virsh};
use crate::kit::*;

const MAKE: &str = "-p cloud ours --keep-on-failure";

/// Its runs end before any login.
pub fn admin_of(cloud: &Cloud, profile: &str) -> Admin {
    cloud.serve(&Admin::without_master(), &format!("deploy = false\n{profile}")).with_fault("fail:create")
}

pub fn client(admin: &Admin, words: &str) -> String {
    admin.sh(&format!(
        "{} -B {} {words}",
        cached("clients/bin/python3").display(),
        repository("tests/lab/bin/clients.py").display()
    ))
}

#[test]
#[ignore = "needs the lab"]
fn hetzner_takes_arm_and_networks_and_its_own_client_reads_the_fake() {
    let cloud = Cloud::new(&hetzner::KIND);
    let admin = admin_of(&cloud, "size = 'cax11'\ndatacenter = 'fsn1-dc14'\nnetworks = ['inner']\nlabels.team = 'web'");
    let run = |flags: &str| admin.run(&format!("{MAKE} {flags}"));
    run("--dry-run").is("planned").says("cax11 (arm), in fsn1, for 3.49 a month");
    run("--set size=cx22").fails(2, "settings").says("did you mean cx23");
    run("--set region=ash").fails(2, "settings").says("not offered in ash");
    run("--set labels.a=b:c").fails(2, "settings");
    admin.run("-p cloud under_score").fails(2, "bad_id");
    for quirk in ["sold_out", "start_server"] {
        cloud.state().world.quirk = quirk;
        run("").fails(75, "provider_unavailable");
        assert_eq!(cloud.leftovers(), [""; 0]);
    }

    cloud.state().world.quirk = "";
    run("").says("injected fault");
    let request = cloud.state().world.named("ours").data.clone();
    assert_eq!(json!([request["image"], request["networks"], request["labels"]["team"]]), json!(["12", [21], "web"]));
    cloud.state().world.named("ours").data["public_net"]["enable_ipv4"] = false.into();
    assert_eq!(admin.run("instances").exits(0).column("address"), json!(["fd77:1::1"]));
    cloud.state().world.named("ours").data["public_net"]["enable_ipv4"] = true.into();
    (0..22).for_each(|number| cloud.add(&format!("filler{number}")));
    assert_eq!(client(&admin, &format!("hetzner {}", cloud.url())), "uniqueness_error\noff 24 10.77.250.1");
}

#[test]
#[ignore = "needs the lab"]
fn proxmox_checks_the_certificate_and_the_template_and_proxmoxer_reads_the_fake() {
    let cloud = Cloud::new(&proxmox::QEMU);
    let admin = admin_of(&cloud, "node = ['one', 'two']");
    let run = |flags: &str| admin.run(&format!("{MAKE} {flags}"));
    let pin = admin.sh("openssl x509 -in server.pem -noout -fingerprint -sha256 | cut -d = -f 2");
    admin.sh("openssl req -x509 -nodes -newkey ed25519 -subj /CN=other -keyout other.key -out other.pem");
    run(&format!("--dry-run --set certificate={pin}")).is("planned").says("a clone of debian, on two");
    for trust in [format!("certificate={}", "ab".repeat(32)), "ca_file=other.pem".into()] {
        run(&format!("--set {trust}")).fails(1, "provider").says("is not trusted");
    }
    run("--set template=guarded").fails(2, "settings").says("is protected");
    run("--set node=three").fails(2, "settings").says("no node `three`");

    cloud.state().world.quirk = "agent_forbids";
    admin.run("-p cloud ours").fails(1, "provider").says("--accept-new-host-key");
    cloud.state().world.quirk = "race";
    run("").fails(75, "provider_unavailable").says("already exists");
    assert_eq!(cloud.leftovers(), ["winner"]);

    cloud.state().world.quirk = "";
    run("--set vmid=200 --set ip_address=10.77.250.1/16 --set gw=10.77.0.1").says("injected fault");
    let guest = cloud.state().world.named("ours").data.clone();
    assert_eq!(json!([guest["node"], guest["config"]["ipconfig0"]]), json!(["two", "ip=10.77.250.1/16,gw=10.77.0.1"]));
    admin.run("-p cloud second --set vmid=200").fails(2, "settings").says("vmid is taken");
    let port = admin.sh("sed -n 's/^port = //p' settings/providers/sky.toml");
    assert_eq!(client(&admin, &format!("proxmox {port} ca.pem")), "500 True\ndebian guarded ours winner");
}

#[test]
#[ignore = "needs the lab"]
fn libvirt_uploads_an_image_once_and_the_fake_speaks_as_virsh() {
    let cloud = Cloud::new(&virsh::KIND);
    let admin = admin_of(&cloud, "");
    virsh::speaks_as_virsh(|words, file| {
        let file = if file.is_empty() { String::new() } else { admin.write("given", file) };
        Ran::of(admin.program("sh").args(["-c", &format!("./virsh -q -c qemu:///system {words} {file}")]))
    });
    let run = |flags: &str| admin.run(&format!("{MAKE} {flags}"));
    run("--set image=debian.img").fails(2, "settings").says("did you mean debian.qcow2");
    run("--set network=lan").fails(2, "settings").says("no active network");
    run("--set url=qemu+ssh://a/system?no_verify=1").fails(2, "settings");
    run("--set url=qemu:///session").fails(2, "settings").says("set `bridge`");

    admin.write("own.qcow2", "an image");
    for name in ["one", "two"] {
        admin
            .run(&format!("-p cloud {name} --set image_file=own.qcow2 --set kernel_args=<a>&'"))
            .says("injected fault");
    }
    assert_eq!(
        cloud.state().requests.iter().filter(|request| *request == "vol-upload").count(),
        3,
        "a base and two seeds"
    );
    assert!(cloud.leftovers().iter().all(|name| name.contains("provision-base-")));
}

#[test]
#[ignore = "needs the lab"]
fn proxmox_knows_a_guest_whose_notes_were_replaced_or_whose_node_is_down() {
    let cloud = Cloud::new(&proxmox::QEMU);
    let admin = admin_of(&cloud, "");
    admin.run(&format!("{MAKE} --set node=two")).says("injected fault");
    cloud.state().world.quirk = "two";
    admin.run("-p cloud another").says("node two is down").says("injected fault");
    admin.run("-d -y ours").fails(75, "provider_unavailable");
    cloud.state().world.quirk = "";
    cloud.state().world.named("ours").data["config"]["description"] = "Mine now".into();
    admin.run("-d -y ours").is("destroyed");
    assert_eq!(cloud.leftovers(), [""; 0]);
}

#[test]
#[ignore = "needs the lab"]
fn sync_follows_a_tag_or_a_label() {
    for (kind, setting, place, tagged) in [
        (&ec2::KIND, "sync_tag = 'role=web'", "tags", json!({"Name": "web-1", "role": "web"})),
        (&hetzner::KIND, "sync_label = 'role=web'", "labels", json!({"role": "web"})),
        (&proxmox::QEMU, "sync_tag = 'web'", "tags", json!("a;web")),
    ] {
        let cloud = Cloud::new(kind);
        let admin = cloud.serve(&Admin::of(&Master::shared()), &format!("id_pattern = 'web-.*'\n{setting}"));
        let admin = admin.with_fault("fail:acquire");
        ["web-1", "web-2"].iter().for_each(|name| cloud.add(name));
        cloud.state().world.named("web-1").data[place] = tagged;
        let ran = admin.run("sync -p cloud --accept-new-host-key").says("injected fault");
        assert_eq!(ran.column("id"), json!(["web-1"]), "{setting}");
    }
}
