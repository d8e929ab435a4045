//! provision as an autoscaler's hook, and the examples of that.

use serde_json::json;

use crate::kit::*;

/// The example's profile, and `provision` on the PATH.
fn hooked(master: &Master) -> Admin {
    let admin = Admin::of(master);
    admin.write("settings/profiles/hook.toml", &read(repository("examples/hooks/profile.toml")));
    admin.sh("mkdir bin; ln -s $PROVISION bin/");
    admin.with("PATH", &format!("{}:{}", admin.path("bin"), admin.sh("echo $PATH")))
}

#[test]
#[ignore = "needs the lab"]
fn full_fifty_events_at_once_and_an_address_that_is_used_again() {
    let (master, hosts) = (Master::shared(), [(); 5].map(|()| Host::up("--layer agent --init none", "")));
    let admin = hooked(&master);
    let event =
        |id: &str, host: &Host| format!("-p autoscaled {id} --host {} --wait 5m --accept-new-host-key", host.address);
    let id = |host: &Host| format!("web-{}", host.name);
    hosts[0].control("stop");
    let runs = Vec::from_iter(hosts.iter().cycle().take(50).map(|host| admin.start(&event(&id(host), host))));
    hosts[0].control("start");
    let reports = Vec::from_iter(runs.into_iter().map(|run| run.finish().exits(0).report()));
    for host in &hosts {
        let count = |outcome| reports.iter().filter(|it| it["id"] == id(host) && it["outcome"] == outcome).count();
        assert_eq!((count("enrolled"), count("unchanged")), (1, 9));
        assert_eq!(master.accepted(&id(host)), Some(host.public_key()));
    }

    let (host, last, next) = (&hosts[0], id(&hosts[0]), unique("web-next"));
    admin.knows(host);
    host.control("wipe");
    admin.run(&format!("{} --replace", event(&last, host))).fails(3, "host_key_changed");
    admin.run(&event(&next, host)).is("enrolled");
    admin.run(&format!("-d -y {last} --set remove_config_on_destroy=true")).is("destroyed").says("left as it is");
    master.hears(&next);
    host.control("stop");
    admin.run(&format!("-d -y {next}")).is("destroyed");
    admin.run(&format!("-d -y {next}")).is("unchanged");
    assert!(master.keys(&last).is_empty() && master.keys(&next).is_empty());
    assert_eq!(admin.sh("ls state/journal"), "");
}

#[test]
#[ignore = "needs the lab"]
fn the_opentofu_example() {
    let (master, host) = (Master::shared(), Host::ready(""));
    let (admin, id) = (hooked(&master), format!("web-{}", host.name));
    admin.write("main.tf", &read(repository("examples/hooks/opentofu/main.tf")));
    let tofu = |words: &str| {
        let values = json!({"id": id, "host": host.address, "instance": "1", "host_key": host.pin()});
        admin.write("terraform.tfvars.json", &values.to_string());
        admin.sh(&format!("{} {words} -no-color", cached("conda/bin/tofu").display()))
    };
    tofu("init");
    tofu("apply -auto-approve");
    master.hears(&id);
    host.control("wipe");
    admin.sh(&format!("{} taint terraform_data.minion", cached("conda/bin/tofu").display()));
    tofu("apply -auto-approve");
    assert_eq!(master.accepted(&id), Some(host.public_key()));
    tofu("destroy -auto-approve");
    assert_eq!(master.accepted(&id), None);
}

#[test]
#[ignore = "needs the lab"]
fn the_reactor_example_heeds_only_signed_events() {
    let example = repository("examples/hooks/reactor");
    let reactor = format!("reactor: [autoscale/machine: [{}/provision.sls]]", example.display());
    let (master, host) = (Master::signing(VERSION, &[&reactor]), Host::ready(""));
    let (admin, id) = (hooked(&master), format!("web-{}", host.name));
    let settings = admin.sh("env | grep -e ^PROVISION -e ^HOME -e ^PATH | sed 's/^/export /'");
    let program = admin
        .write_program("wrapper", &format!("#!/bin/sh\n{settings}\necho \"$*\" >>$HOME/calls\nexec $PROVISION \"$@\""));
    sh(&format!("ln -s {program} {}", master.path("bin/provision")));
    let key = master.path("etc/salt/autoscale.key");
    admin.sh(&format!("openssl rand -hex 32 >{key}; openssl rand -hex 32 >guess"));
    let fire = |key: &str, words: String| {
        let data = admin.sh(&format!("{}/announce.py {key} {words}", example.display()));
        output(&mut master.command(&["salt-run", "event.send", "autoscale/machine", &data]));
    };

    fire("guess", format!("launch web-forged {} {}", host.address, host.pin()));
    eventually("the forgery is refused", || read(master.path("console")).contains("is not signed with"));
    fire(&key, format!("launch {id} {} {}", host.address, host.pin()));
    eventually("it is on record", || !admin.record(&id).is_null());
    master.hears(&id);
    fire(&key, format!("terminate {id}"));
    eventually("it is forgotten", || admin.record(&id).is_null());
    assert_eq!((master.accepted(&id), read(admin.path("calls")).lines().count()), (None, 2));
}
