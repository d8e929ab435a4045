//! Groups whose user-data holds no secret.

use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::ec2::{group, lifecycle, scale_out};
use super::joins::leaves_it_alone;
use crate::kit::cloud::{Cloud, Fake, ec2};
use crate::kit::*;

const STATE: &str = "/root/ready: {file.managed: [contents: '{{ pillar.signed.zone }}']}";

/// Its states are chosen by the pillar that the proof has become.
fn master_with_a_top_file() -> std::sync::Arc<Master> {
    let master = Master::signing(VERSION, &[]);
    Admin::of(&master).run("master setup-pillar --no-restart").exits(0);
    ["stop", "start"].iter().for_each(|verb| master.control(verb));
    master.write_state("web", STATE);
    master.write_state("top", "base: {'I@signed:zone:eu-*': [web]}");
    master
}

fn document(id: &str, age: u64) -> Value {
    let started = humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_secs(age)).to_string();
    json!({"accountId": "111111111111", "region": "eu-west-1", "availabilityZone": "eu-west-1a", "instanceId": &id[4..], "pendingTime": started})
}

/// The fake answers nobody while one of its hosts is borrowed, so the host is taken out.
fn boot(cloud: &Cloud) -> (String, Host) {
    let id = scale_out(cloud);
    let host = cloud.state().world.named(&id).host.take().unwrap();
    (id, host)
}

#[test]
#[ignore = "needs the lab"]
fn an_aws_group_scales_out_applies_its_states_and_scales_in() {
    let master = master_with_a_top_file();
    let (cloud, admin) = group(&master);
    let platform = Platform::of(&admin);
    let rule = format!(
        "kind = 'aws'\nrequire.accountId = '111111111111'\nmetadata = '{}'\ncertificate = '{}'",
        platform.url(),
        admin.path("platform.pem")
    );
    admin.append(
        "settings/profiles/example.toml",
        &format!("apply = true\n[web.identity]\n{rule}\npillar.signed.zone = '{{availabilityZone}}'"),
    );
    let service = Service::of(&admin);
    let (line, watch) = (service.line("web"), admin.start("sync -p web --revoke-only --watch --interval 1s"));
    let [(one, first), (two, second)] = [boot(&cloud), boot(&cloud)];

    let with = |name: &str, value: &str| {
        let mut changed = document(&two, 0);
        changed[name] = value.into();
        changed
    };
    let refuses = |shown: Value, why: &str| {
        platform.vouch_for(&second, shown);
        leaves_it_alone(&second, &line).exits(3).says(why);
    };
    refuses(document(&one, 0), "does not come from an address of the instance");
    refuses(with("accountId", "222222222222"), "does not allow the accountId");
    refuses(with("region", "us-east-1"), "another region");
    refuses(document(&two, 1000), "was started over 15m ago");
    cloud.state().world.named(&two).is_on = false;
    refuses(document(&two, 0), "is stopped");
    cloud.state().world.named(&two).is_on = true;
    cloud.state().world.named(&two).data["tags"][ec2::GROUP_TAG] = "db".into();
    refuses(document(&two, 0), "not in the rule's group");
    cloud.state().world.named(&two).data["tags"][ec2::GROUP_TAG] = "web".into();
    assert_eq!(service.decisions("refused").len(), 6);

    platform.vouch_for(&first, document(&one, 0));
    first.run(&line).exits(0).says(&format!("{one}: enrolled")).says("1 changed");
    assert_eq!((first.sh("cat /root/ready"), master.accepted(&one)), ("eu-west-1a".into(), Some(first.public_key())));
    refuses(document(&one, 0), "has joined before");

    // Its launch hook waits for its states.
    platform.vouch_for(&second, document(&two, 0));
    second.sh("mkdir /root/ready");
    second.run(&line).exits(4).says("1 of 1 states failed");
    admin.run("sync -p web --revoke-only").exits(0);
    assert_eq!([lifecycle(&cloud, &one), lifecycle(&cloud, &two)], ["InService", "Pending:Wait"]);
    second.sh("rmdir /root/ready");
    platform.vouch_for(&second, document(&two, 9000));
    second.run(&line).exits(0).says("unchanged").says("1 changed");
    eventually("it is in service", || lifecycle(&cloud, &two) == "InService");

    cloud.state().world.named(&two).data["lifecycle"] = "Terminating:Wait".into();
    eventually("it is revoked", || master.accepted(&two).is_none() && admin.record(&two).is_null());
    watch.signal(Signal::TERM).exits(0);
    assert!(master.answers(&one) && cloud.leftovers() == [one]);
}

#[test]
#[ignore = "needs the lab"]
fn an_oidc_group_scales_out_applies_its_states_and_scales_in() {
    let master = master_with_a_top_file();
    let admin = Admin::of(&master);
    let platform = Platform::of(&admin);
    let rule = "kind = 'oidc'\nrequire.project = 'shop'\nonce_per = 'instance'\nid = 'web-{instance}'\nfetch = 'sh /root/get-jwt'";
    let claims = "grains.zone = '{zone}'\npillar.signed.zone = '{zone}'";
    admin.write(
        "settings/profiles/web.toml",
        &format!(
            "[web]\nprovider = 'saltify'\napply = true\nleave_at_shutdown = true\n[web.identity]\n{rule}\n{claims}\n{}",
            platform.as_issuer()
        ),
    );
    let mut service = Service::of(&admin);
    let line = service.line("web");
    let fetch = format!("echo 'curl -sSf {}/token?audience=$1 | tee /root/jwt' >/root/get-jwt", platform.url());
    let (first, second) = (Host::ready(&fetch), Host::ready(&fetch));
    let signed = |instance: u32| json!({"project": "shop", "instance": instance, "zone": "eu-a"});

    leaves_it_alone(&second, &format!("trap 'rm /root/jwt' EXIT; {line}")).exits(3).says("no proof of its identity");
    platform.vouch_for(&first, signed(1));
    first.run(&line).exits(0).says("web-1: enrolled").says("1 changed");
    assert_eq!(first.sh("cat /root/ready; salt-call --local --out=txt grains.get zone"), "eu-a\nlocal: eu-a");
    let claimed = admin.record("web-1")["joined"]["claims"].take();
    assert_eq!((&claimed["addresses"][0], &claimed["host_keys"]), (&json!(first.address), &json!([first.host_key()])));

    second.sh(&format!("mv /root/get-jwt /root/own; echo 'echo {}' >/root/get-jwt", first.sh("cat /root/jwt")));
    leaves_it_alone(&second, &line).exits(3).says("another audience");
    second.sh("mv /root/own /root/get-jwt; touch /root/jwt");
    service.stop(Signal::KILL);
    service.start();
    platform.vouch_for(&second, signed(1));
    leaves_it_alone(&second, &line).exits(3).says("has joined before, as web-1");
    assert!(
        service.decisions("refused").iter().any(|entry| entry["code"] == "proof_spent" && entry["instance"] == "1")
    );
    platform.vouch_for(&second, signed(2));
    second.run(&line).exits(0).says("web-2: enrolled");

    let copy = second.cloned();
    copy.run("sh /etc/salt/provision-leave").exits(3).says("of which this one is a copy");
    copy.sh(&format!("echo {} >/etc/machine-id", second.sh("cat /etc/machine-id")));
    copy.run("sh /etc/salt/provision-leave").exits(3).says("another machine answers");
    copy.sh("printf web-1 >/etc/salt/minion_id");
    copy.run("sh /etc/salt/provision-leave").exits(3).says("does not hold the key");
    drop(copy);

    first.reboot("systemctl reboot");
    second.test("systemctl poweroff");
    eventually("it is off", || second.is_off());
    assert!(master.accepted("web-2").is_none() && admin.record("web-2").is_null());
    eventually("no key of it is left", || master.keys("web-2").is_empty());
    assert_eq!(service.decisions("left").len(), 1);
    master.hears("web-1");
    second.control("start");
    assert!(second.denies("[ -e /etc/salt/pki/minion/minion.pem ] || systemctl -q is-active salt-minion"));
    assert!(!admin.sh("grep -r '' state").contains(first.sh("cat /root/jwt").rsplit('.').next().unwrap()));
}

#[test]
#[ignore = "needs the lab"]
fn full_on_compute_engine_a_name_goes_to_its_successor() {
    let master = Master::signing(VERSION, &[]);
    let admin = Admin::of(&master);
    let platform = Platform::of(&admin);
    let rule =
        format!("kind = 'gce'\nrequire.project_id = 'shop'\nmetadata = '{}'\n{}", platform.url(), platform.as_issuer());
    admin.write("settings/profiles/web.toml", &format!("[web]\nprovider = 'saltify'\n[web.identity]\n{rule}"));
    let service = Service::of(&admin);
    // The former is still up, and answers to the id for as long as it can.
    let hosts = [Host::bare(), Host::ready("")];
    for (made, host) in hosts.iter().enumerate() {
        let signed = json!({"project_id": "shop", "zone": "a", "instance_name": "db-0", "instance_id": host.name, "instance_creation_timestamp": made});
        platform.vouch_for(host, signed);
        host.run(&service.line("web")).exits(0).says("db-0: enrolled");
        assert_eq!(master.accepted("db-0"), Some(host.public_key()));
    }
    hosts[0].run(&service.line("web")).exits(3).says("has joined before");
}
