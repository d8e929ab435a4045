//! `provision sync`

use rustix::process::Signal;
use serde_json::json;

use crate::kit::ocean::{Boot, Fault, Ocean};
use crate::kit::*;

const PROFILE: &str = "id_pattern = 'web-[0-9]+'\nssh = { accept_new_host_key = true, known_hosts = [] }\n";

fn launch(ocean: &Ocean, name: &str, tag: &str) {
    ocean.add(name, Boot::Light);
    ocean.state().account.droplets.last_mut().unwrap().request["tags"] = json!([tag]);
}

fn terminate(ocean: &Ocean, names: &[&str]) {
    ocean.state().account.droplets.retain(|it| !names.iter().any(|name| it.request["name"] == *name));
}

fn accepted(master: &Master) -> String {
    sh(&format!("cd {}; echo $(ls)", master.path("etc/salt/pki/master/minions")))
}

#[test]
#[ignore = "needs the lab"]
fn full_a_watch_follows_a_pool_from_two_to_six_to_one() {
    let (master, ocean) = (Master::signing(VERSION, &[]), Ocean::new(Boot::Light));
    let admin = ocean.serve(&Admin::of(&master), &format!("{PROFILE}sync_pool = 'front'"));
    let reaches = |ids: &str| {
        let recorded = || admin.sh("echo $(ls state/machines state/journal 2>/dev/null | sed -n 's/.json$//p')");
        eventually(&format!("the master has {ids}"), || accepted(&master) == ids && recorded() == ids);
        for id in ids.split(' ') {
            assert_eq!(master.accepted(id), Some(ocean.with_host(id, Host::public_key)));
        }
    };
    ocean.add("web-99", Boot::Never);
    ["web-1", "web-2"].iter().for_each(|name| launch(&ocean, name, "pool"));
    let watch = admin.start("sync -p cloud --watch --interval 2s");
    reaches("web-1 web-2");
    ["web-3", "web-4", "web-5", "web-6"].iter().for_each(|name| launch(&ocean, name, "pool"));
    reaches("web-1 web-2 web-3 web-4 web-5 web-6");
    master.control("restart");
    terminate(&ocean, &["web-1", "web-2", "web-3", "web-5", "web-6"]);
    reaches("web-4");
    let outcomes =
        Vec::from_iter(watch.signal(Signal::TERM).exits(0).reports().into_iter().map(|mut it| it["outcome"].take()));
    assert_eq!(["enrolled", "destroyed"].map(|outcome| outcomes.iter().filter(|it| **it == outcome).count()), [6, 5]);
    assert_eq!(ocean.count("POST") + ocean.count("DELETE"), 0);
}

#[test]
#[ignore = "needs the lab"]
fn a_doubtful_listing_revokes_nobody() {
    let (master, ocean) = (Master::signing(VERSION, &[]), Ocean::new(Boot::Light));
    let admin = ocean.serve(&Admin::of(&master), "");
    admin.run("sync -p cloud").fails(2, "settings").says("id_pattern");
    ocean.serve(&admin, &format!("{PROFILE}sync_tag = 'front'"));
    ["web-1", "web-2", "web-3"].iter().for_each(|name| launch(&ocean, name, "front"));
    ocean.add("prod-db-1", Boot::Never);
    ocean.state().account.droplets.last_mut().unwrap().request["tags"] = json!(["front"]);

    let service = Service::of(&admin);
    let token = admin.run("token create -p cloud --name web-3").report();
    ocean.with_host("web-3", |host| host.run(token["command"].as_str().unwrap())).exits(0);
    drop(service);
    assert_eq!(admin.run("sync -p cloud --dry-run").is("planned").reports().len(), 2);
    assert_eq!(admin.run("sync -p cloud --revoke-only").exits(0).says("will be revoked when").stdout, "");
    assert_eq!(admin.run("sync -p cloud").is("enrolled").reports().len(), 2);
    admin.run("sync -p cloud").exits(0).says("nothing to enrol");

    ocean.state().account.droplets[0].request["tags"] = json!([]);
    admin.run("sync -p cloud").exits(0).says("web-1 is not listed, but is not revoked");
    terminate(&ocean, &["web-1", "web-2", "web-3"]);
    admin.run("sync -p cloud").fails(3, "empty_group");
    assert!(
        admin.run("audit --no-ping").exits(1).reports().iter().map(|it| &it["code"]).eq(["machine_gone"; 3].iter())
    );
    launch(&ocean, "web-1", "front");
    ocean.sabotage(|request| (request == "GET droplets").then_some(Fault::FailBefore));
    admin.run("sync -p cloud").fails(75, "provider_unavailable");
    assert_eq!(accepted(&master), "web-1 web-2 web-3");

    ocean.sabotage(|_| None);
    let elsewhere = format!("--set api_root=http://localhost:{}/v2", ocean.server.port);
    admin.run(&format!("sync -p cloud --revoke-only {elsewhere}")).exits(0).says("perhaps of another account");
    admin.run("sync -p cloud --max-removals 1").fails(75, "busy").says("2 more have gone");
    assert_eq!(master.accepted("web-1"), Some(ocean.with_host("web-1", Host::public_key)));
    terminate(&ocean, &["web-1"]);
    assert_eq!(admin.run("sync -p cloud --allow-empty").is("destroyed").reports().len(), 3);
    assert_eq!(accepted(&master), "");
}
