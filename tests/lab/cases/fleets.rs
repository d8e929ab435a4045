//! Maps and lists on real machines.

use crate::kit::*;

fn outcomes(ran: &Ran, outcome: &str) -> Vec<String> {
    let mut reports = ran.reports();
    reports.retain(|report| report["outcome"] == outcome);
    let mut ids = Vec::from_iter(reports.iter().map(|report| report["id"].as_str().unwrap().to_owned()));
    ids.sort();
    ids
}

#[test]
#[ignore = "needs the lab"]
fn full_ten_hosts_with_two_down_then_only_those_two_then_one_removed() {
    let master = Master::signing(VERSION, &[]);
    let admin = Admin::of(&master);
    let hosts =
        Vec::from_iter((0..10).map(|n| Host::up(if n < 2 { "--init none" } else { "--init none --layer agent" }, "")));
    hosts.iter().for_each(|host| admin.knows(host));
    admin.set("answer_timeout = '5m'\nlimits.uploads = 1");
    std::fs::write(master.path("etc/salt/cloud.providers"), "lab:\n  driver: saltify\n").unwrap();
    std::fs::write(master.path("etc/salt/cloud.profiles"), "metal:\n  provider: lab\n  grains: {site: lab}\n").unwrap();
    admin.write("map", &format!(
            "metal:\n{{% for address in {:?} %}}\n  - n{{{{ '%02d' % loop.index0 }}}}:\n      ssh_host: {{{{ address }}}}\n      grains: {{n: {{{{ loop.index0 }}}}}}\n{{% endfor %}}",
            Vec::from_iter(hosts.iter().map(|host| &host.address))
        ));
    let down = [&hosts[3], &hosts[7]];
    down.iter().for_each(|host| host.filter("tcp sport 22 drop"));

    let first = admin.run("-m map -P").exits(1).says("10 machines: ").says("2      unreachable");
    assert_eq!((first.reports().len(), outcomes(&first, "enrolled").len()), (10, 8), "{first}");
    assert_eq!(outcomes(&first, "failed"), ["n03", "n07"]);
    assert!(master.keys("n03").is_empty());
    assert_eq!(
        master.job("n05", &["grains.item", "n", "site", "salt-cloud:provider"]),
        serde_json::json!({"n": 5, "site": "lab", "salt-cloud:provider": "lab:saltify"})
    );

    let pids = || Vec::from_iter([0, 5, 9].map(|n| hosts[n].sh("cat /var/run/salt-minion.pid")));
    let before = pids();
    down.iter().for_each(|host| host.unfilter());
    let second = admin.run("-m map").exits(0);
    assert_eq!(
        (outcomes(&second, "enrolled"), outcomes(&second, "unchanged").len()),
        (vec!["n03".into(), "n07".into()], 8)
    );
    assert_eq!(pids(), before);
    assert_eq!(admin.run("-Q -m map").exits(0).reports().len(), 10);

    admin.run("-d -m map n04").fails(2, "usage").says("n04: revoke").never_says("n05");
    assert_eq!(outcomes(&admin.run("-d -y -m map n04").exits(0), "destroyed"), ["n04"]);
    assert_eq!((0..10).filter(|n| master.accepted(&format!("n{n:02}")).is_some()).count(), 9);
}

#[test]
#[ignore = "needs the lab"]
fn requires_and_max_failures_hold_machines_back() {
    let scene = Scene::ready("");
    let (id, admin) = (scene.id(), &scene.admin);
    let dead = |n| format!("  - dead{n}: {{ssh_host: '127.0.0.1:{n}'}}\n");
    admin.write("map", &format!("saltify:\n  - {id}: {{requires: [dead1]}}\n{}{}{}", dead(1), dead(2), dead(3)));
    let ran = admin
        .run("-m map -j 1 --max-failures 2")
        .exits(75)
        .says("requires dead1, which failed")
        .says("2 failed, 2 skipped");
    let codes = Vec::from_iter(ran.reports().iter().map(|report| report["error"]["code"].clone()));
    assert_eq!(codes, ["unreachable", "unreachable", "skipped", "skipped"]);
    assert_eq!(scene.host.logins(), 0);
    admin.run(&format!("-m map {id} --no-deploy")).is("unchanged");
    assert!(scene.host.logins() == 1 && scene.master.keys(id).is_empty());

    // These were never enrolled, so nobody goes there.
    admin.run("-d -y -m map dead2 dead3").is("unchanged");
    admin.run(&format!("-m map {id}")).is("enrolled");
    admin.write("map", &format!("saltify:\n  - {id}: {{keysize: stale}}"));
    admin.run("-d -y -m map").is("destroyed").says("going by the record alone");
}

#[test]
#[ignore = "needs the lab"]
fn five_hundred_machines_stay_readable_on_a_terminal() {
    let admin = Admin::without_master();
    admin.write("list", &String::from_iter((1..=500).map(|n| format!("web{n}=127.0.0.1:{n}\n"))));
    let ran = admin.run_on_terminal("--hosts list --no-deploy -j 500", &[]).exits(75).says("/500").says("and 496 more");
    assert_eq!(ran.stdout.matches("hint:").count(), 3);
}

#[test]
#[ignore = "needs the lab"]
fn a_strict_jump_host_is_not_flooded() {
    let (jump, host) = (
        Host::up("--init none", "echo 'MaxStartups 4' >/etc/ssh/sshd_config.d/10.conf"),
        Host::up("--init none", "echo 'MaxStartups 50' >/etc/ssh/sshd_config.d/10.conf"),
    );
    let admin = Admin::without_master();
    admin.knows(&jump);
    admin.write(".ssh/config", &format!("Host n*\n HostName {}", host.address));
    admin.knows(&host);
    let names = Vec::from_iter((0..20).map(|n| format!("n{n}"))).join(" ");
    admin
        .run(&format!("-p saltify {names} -F .ssh/config -J {} --no-deploy --set limits.jump_logins=2", jump.address))
        .is("unchanged");
    assert_eq!((jump.logins(), host.logins()), (20, 20));
}
