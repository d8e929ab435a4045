//! EC2, against our fake and against moto.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use super::clouds::{admin_of, client};
use crate::kit::cloud::{Cloud, Fake, SECRET, ec2};
use crate::kit::*;

/// It waits in its launch hook. Returns its minion's id.
pub fn scale_out(cloud: &Cloud) -> String {
    let world = &mut cloud.state().world;
    let place = ec2::launch(
        world,
        "web",
        json!({"Name": "web", ec2::GROUP_TAG: "web"}),
        "",
        &read(format!("{LAB}/home/.ssh/id_ed25519.pub")),
    );
    world.start(place);
    let machine = &mut world.machines[place];
    (machine.data["lifecycle"], machine.looks, machine.name) =
        ("Pending:Wait".into(), 9, format!("web-{}", machine.id));
    machine.name.clone()
}

pub fn lifecycle(cloud: &Cloud, id: &str) -> serde_json::Value {
    cloud.state().world.named(id).data["lifecycle"].clone()
}

/// With the example's profile.
pub fn group(master: &Master) -> (Cloud, Admin) {
    let cloud = Cloud::new(&ec2::KIND);
    let admin = cloud.serve(&Admin::of(master), "");
    let example = read(repository("examples/hooks/aws/profile.toml")).replace("\"aws\"", "'sky'");
    admin.write(
        "settings/profiles/example.toml",
        &example
            .replace("provision-launch", "up")
            .replace("provision-terminate", "down")
            .replace("\"private\"", "'public'"),
    );
    cloud.boot("--init none");
    (cloud, admin)
}

#[test]
#[ignore = "needs the lab"]
fn an_auto_scaling_group_goes_from_two_to_six_to_one() {
    let master = Master::signing(VERSION, &[]);
    let (cloud, admin) = group(&master);
    let reaches = |ids: &[String]| {
        let accepted = || sh(&format!("echo $(ls {})", master.path("etc/salt/pki/master/minions")));
        eventually("the keys follow", || {
            accepted() == ids.join(" ") && ids.iter().all(|id| lifecycle(&cloud, id) == "InService")
        });
        ids.iter().for_each(|id| assert_eq!(master.accepted(id), Some(cloud.with_host(id, Host::public_key))));
    };
    let mut ids = Vec::from_iter((0..2).map(|_| scale_out(&cloud)));
    let watch = admin.start("sync -p web --watch --interval 1s");
    reaches(&ids);
    ids.extend((0..4).map(|_| scale_out(&cloud)));
    reaches(&ids);
    ids[1..].iter().for_each(|id| cloud.state().world.named(id).data["lifecycle"] = "Terminating:Wait".into());
    reaches(&ids[..1]);
    watch.signal(Signal::TERM).exits(0).never_says("trusting");
    assert_eq!(cloud.leftovers(), ids[..1]);
}

#[test]
#[ignore = "needs the lab"]
fn a_member_is_held_back_while_its_console_or_its_states_say_otherwise() {
    let master = Master::signing(VERSION, &[]);
    let (cloud, admin) = group(&master);
    let id = &scale_out(&cloud);
    admin.run("sync -p web --set sync_group=other").fails(1, "provider").says("no Auto Scaling group other");
    cloud.state().world.named(id).data["false_key"] = read(format!("{LAB}/home/.ssh/id_ed25519.pub")).trim().into();
    admin.run("sync -p web").fails(3, "host_key_changed");
    cloud.state().world.named(id).data["false_key"].take();
    admin.run("sync -p web --dry-run").is("planned");
    admin.run("sync -p web --apply=late").exits(4);
    admin.run("sync -p web --set launch_hook=upp").exits(0).says("has no lifecycle hook `upp`");
    assert_eq!(lifecycle(&cloud, id), "Pending:Wait");
    sh(&format!("echo 'late: test.nop' >{}", master.path("srv/salt/late.sls")));
    eventually("the master serves the state", || admin.run("sync -p web --apply=late").status == Some(0));
    assert_eq!(lifecycle(&cloud, id), "InService");

    admin.run(&format!("-p web {id}")).is("unchanged");
    admin.run("-p web web-i-0123456789abcdef0").fails(2, "bad_id");
    cloud.remove(id);
    cloud.state().world.quirk = "other_account";
    admin.run("sync -p web --allow-empty").exits(0).says("perhaps of another account");
    assert!(master.accepted(id).is_some());
}

#[test]
#[ignore = "needs the lab"]
fn mistakes_come_first_and_the_chain_finds_a_credential() {
    let cloud = Cloud::new(&ec2::KIND);
    let admin = admin_of(&cloud, "");
    let run = |admin: &Admin, flags: &str| admin.run(&format!("-p cloud web-1 {flags}"));
    run(&admin, "--set image=debian-13-*").fails(2, "settings").says("image_owner");
    run(&admin, "--set image=ssm:/none").fails(1, "provider").says("ParameterNotFound");
    run(&admin, "--set size=t4g.micro").fails(2, "settings").says("can't run an image for x86_64");
    cloud.state().world.quirk = "sold_out";
    run(&admin, "").fails(75, "provider_unavailable").says("another zone");
    assert_eq!(cloud.leftovers(), [""; 0]);

    admin.sh("sed -i '/access_key/d; /^region/d' settings/providers/sky.toml");
    run(&admin, "--dry-run").fails(1, "provider").says("no usable credential");
    let variables =
        admin.with("AWS_ACCESS_KEY_ID", "A").with("AWS_SECRET_ACCESS_KEY", SECRET).with("AWS_REGION", "ap-south-1");
    run(&variables, "--dry-run").is("planned").says("in ap-south-1");
    run(&variables, "--dry-run --set aws_profile=none").fails(1, "provider");
    let session = variables.with("AWS_SECRET_ACCESS_KEY", "wrong").with("AWS_SESSION_TOKEN", "CANARY");
    run(&session, "--dry-run").fails(1, "provider").never_says("CANARY");
    let key = json!({"Version": 1, "AccessKeyId": "A", "SecretAccessKey": SECRET});
    let helper = admin.write_program("helper", &format!("#!/bin/sh\necho '{key}'"));
    admin.write(
        ".aws/config",
        &format!("[default]\nregion = sa-east-1\n[profile helped]\ncredential_process = {helper}"),
    );
    admin.write(".aws/credentials", &format!("[default]\naws_access_key_id = A\naws_secret_access_key = {SECRET}"));
    run(&admin, "--dry-run").is("planned").says("in sa-east-1");
    run(&admin, "--dry-run --set aws_profile=helped").is("planned");
}

struct Moto(std::process::Child);

impl Drop for Moto {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// moto invents addresses, so no run gets as far as a login.
#[test]
#[ignore = "needs the lab"]
fn moto_takes_our_signatures_and_our_requests() {
    let admin = Admin::without_master()
        .with("AWS_EC2_METADATA_DISABLED", "true")
        .with("CLOUD_SECRET", "")
        .with_fault("fail:create");
    let (port, url) = ("4566", "http://127.0.0.1:4566");
    let mut server = admin.program(cached("clients/bin/moto_server").to_str().unwrap());
    let _moto =
        Moto(server.args(["-H", "127.0.0.1", "-p", port]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually("moto listens", || std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
    let account = client(&admin, &format!("aws {url}"));
    let [id, secret, owner, image] = Vec::from_iter(account.splitn(4, ' '))[..] else { panic!("{account}") };
    let admin = admin.with("AWS_ACCESS_KEY_ID", id).with("AWS_SECRET_ACCESS_KEY", secret);
    let profile = "deploy = false\nimage = 'ssm:/lab/image'\nsubnet = 'inner'\nsecurity_groups = ['ssh']\niam_profile = 'web'\nspot = true
        public_ip = true\ndisk_size = 20\ntags.team = 'red'\nwait_for_ip_interval = '100ms'
        block_device_mappings = [{ DeviceName = '/dev/sdf', Ebs.VolumeSize = 5 }]";
    admin.write(
        "settings/providers/aws.toml",
        &format!("[aws]\ndriver = 'ec2'\nregion = 'eu-west-1'\napi_root = '{url}'"),
    );
    admin.write(
        "settings/profiles/web.toml",
        &format!(
            "[web]\nprovider = 'aws'\n{profile}\n[named]\nextends = 'web'\nimage = '{image}'\nimage_owner = '{owner}'"
        ),
    );

    admin.with("AWS_SECRET_ACCESS_KEY", "wrong").run("-p web web-1").fails(1, "provider").says("check the credential");
    admin
        .run("-p named web-1 --dry-run --set role_arn=arn:aws:iam::123456789012:role/boss")
        .is("planned")
        .says("a spot instance");
    admin.run("-p web web-1 --keep-on-failure").says("injected fault");
    assert_eq!(client(&admin, &format!("aws_instances {url}")), "running web-1 red spot required ssh\n1 keys");
    for list in ["sizes", "locations", "images -p named"] {
        assert!(!admin.run(&format!("--list-{list}")).exits(0).reports().is_empty());
    }
    admin.run("power stop web-1").is("updated");
    assert_eq!(admin.run("instances").exits(0).column("status"), json!(["stopped"]));
    admin.run("-d -y web-1").is("destroyed");
    let left = client(&admin, &format!("aws_instances {url}"));
    assert!(left.starts_with("terminated web-1") && left.ends_with("0 keys"), "{left}");
}
