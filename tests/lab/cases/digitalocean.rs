//! DigitalOcean, against the fake.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::json;

use crate::kit::ocean::{Boot, Fault, Ocean, SPEC, TOKEN, VPC};
use crate::kit::*;

fn account(boot: Boot, profile: &str) -> (Ocean, Admin, String) {
    let ocean = Ocean::new(boot);
    let admin = ocean.serve(&Admin::of(&Master::shared()), profile);
    (ocean, admin, unique("droplet"))
}

#[test]
#[ignore = "needs the lab"]
fn real_cloud_init_takes_our_host_key_which_is_then_replaced() {
    let (ocean, admin, name) = account(Boot::CloudInit, "user_data_file = 'own'");
    admin.write("settings/own", "#cloud-config\r\nwrite_files: [{path: /etc/greeting, content: héllo}]\r\n");
    let ran = admin
        .run(&format!("-p cloud {name} -vvv"))
        .is("enrolled")
        .never_says("trusting")
        .never_says(TOKEN)
        .never_says("PRIVATE KEY");
    let user_data = ocean.state().account.droplets[0].request["user_data"].to_string();
    ocean.with_host(&name, |host| {
        assert_eq!(host.sh("cat /etc/greeting"), "héllo");
        assert_eq!(admin.record(&name)["login"]["host_keys"], json!({"machine": host.host_key()}));
        assert!(!user_data.contains(&host.host_key()), "the host key from the user-data is still in use");
        // Whole headers, since a key's base64 may spell any short word.
        assert_eq!(user_data.matches("-----BEGIN ").count(), 1);
        assert!(user_data.contains("-----BEGIN OPENSSH PRIVATE KEY") && user_data.contains("ssh-ed25519"));
        ran.says(&host.pin());
    });
    assert_eq!(
        admin.sh("stat -c %a state/login-keys state/login-keys/*; grep -rl -e MARKER -e PRIVATE state/machines || :"),
        "700\n600"
    );
    admin.run(&format!("rekey {name}")).is("updated");
    admin.run(&format!("-d -y {name}")).is("destroyed");
    ocean.assert_empty(&admin);
}

#[test]
#[ignore = "needs the lab"]
fn salt_clouds_option_names_reach_the_request_and_only_our_dns_record_goes() {
    let profile = "location = 'Amsterdam 3'\nimage = 'Debian 46 x64'\nvpc_name = 'inner'\nssh_interface = 'private'\ntags = 'web, a:b'
            backups_enabled = true\nipv6 = true\nmonitoring = true\nssh_key_names = 'nobody,laptop'\nssh_key_file = '~/.ssh/id_ed25519'
            create_dns_record = true\ndns_domain = 'example.com'";
    let (ocean, admin, name) = account(Boot::Light, profile);
    ocean.add("bystander", Boot::Never);
    let theirs = [
        json!({"id": 1, "type": "A", "name": name, "data": "192.0.2.1"}),
        json!({"id": 2, "type": "TXT", "name": name, "data": "x"}),
    ];
    ocean.state().account.records.extend(theirs.clone());
    ocean.fail_once("POST domains", Fault::DropReply);
    admin.run(&format!("-p cloud {name}")).is("enrolled").says("has another address");

    let request = ocean.state().account.droplets[1].request.clone();
    let expected = json!({"region": "ams3", "image": "debian-13-x64", "vpc_uuid": VPC, "backups": true, "ipv6": true, "monitoring": true, "ssh_keys": [46, 1001]});
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&request[field], value, "{field}"));
    assert_eq!(request["tags"].as_array().unwrap()[..2], ["web", "a:b"]);
    assert_eq!(ocean.state().account.records.len(), 3);
    admin.run(&format!("-d -y {name}")).is("destroyed");
    assert_eq!(ocean.state().account.records, theirs);
    assert_eq!(ocean.ids("bystander").len(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn mistakes_are_caught_before_anything_is_created() {
    let (ocean, admin, name) = account(Boot::Never, "");
    let enrol = |flags: &str| admin.run(&format!("-p cloud {name} {flags}"));
    enrol("--dry-run --set region=ams3").is("planned").says("$6.00 a month");
    enrol("--set size=s-1vcpu-1g").fails(2, "settings").says("did you mean s-1vcpu-1gb");
    enrol("--set image=debian-13").fails(2, "settings").says("did you mean debian-13-x64");
    enrol("--set image=debian-12-x64").fails(2, "settings").says("set `image` to debian-13-x64");
    enrol("--set region=nyc1").fails(2, "settings").says("not offered in nyc1");
    enrol("--set dns_domain=example.org").fails(1, "provider");
    enrol("--set token=sdb://vault/token").fails(2, "secret").says("`token`");
    enrol("--set token=wrong").fails(1, "provider").says("check `token`");
    admin.run("-p cloud under_score").fails(2, "bad_id");
    assert_eq!(ocean.count("POST"), 0);
}

#[test]
#[ignore = "needs the lab"]
fn the_lists_follow_every_page_and_go_through_a_proxy() {
    let (ocean, admin, _) = account(Boot::Never, "");
    assert_eq!(admin.run("--list-images").exits(0).reports().len(), 46);
    assert!(admin.sh("$PROVISION --list-locations ocean").contains("ams3  Amsterdam 3"));
    let proxy = Proxy::to(ocean.server.port);
    admin
        .with("HTTP_PROXY", &proxy.url)
        .run("--list-sizes -p cloud --set api_root=http://127.0.0.2:1/v2")
        .exits(0)
        .says("s-1vcpu-1gb");
    assert!(proxy.connections() > 0);
}

#[test]
#[ignore = "needs the lab"]
fn a_lost_reply_or_a_5xx_still_makes_exactly_one() {
    let (ocean, admin, name) = account(Boot::Light, "");
    for fault in [Fault::DropReply, Fault::FailAfter, Fault::FailBefore, Fault::Throttle] {
        ocean.fail_once("POST droplets", fault);
        admin.fail_after("connect", &format!("-p cloud {name} --keep-on-failure"));
        assert_eq!(ocean.ids(&name).len(), 1);
        admin.run(&format!("-d -y {name}")).is("destroyed");
        ocean.assert_empty(&admin);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_create_ctrl_c_and_sigkill_leave_none() {
    let (ocean, admin, name) = account(Boot::Fails, "");
    let enrol = format!("-p cloud {name}");
    admin.run(&enrol).fails(75, "provider_unavailable").says("failed to create");
    ocean.assert_empty(&admin);

    ocean.sabotage(|request| (request == "POST droplets").then_some(Fault::FailBefore));
    admin.run(&format!("{enrol} --set lost_reply_timeout=1s")).exits(75).says("perhaps a droplet with the tag");
    admin.run("recover").is("updated");
    ocean.assert_empty(&admin);
    ocean.sabotage(|_| None);

    ocean.state().account.boot = Boot::Never;
    admin.run(&format!("{enrol} --set wait_for_ip_timeout=2s")).fails(75, "timed_out");
    ocean.assert_empty(&admin);
    for signal in [Signal::INT, Signal::KILL] {
        ocean.fail_once("POST droplets", Fault::Stall);
        let running = admin.start(&enrol);
        eventually("the request has arrived", || !ocean.ids(&name).is_empty());
        if running.signal(signal).status != Some(130) {
            admin.run("recover").is("updated");
        }
        ocean.assert_empty(&admin);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_droplet_that_can_not_be_destroyed_is_named_and_nothing_is_revoked() {
    let (ocean, admin, name) = account(Boot::Light, "");
    let refuse_deletes =
        || ocean.sabotage(|request| request.starts_with("DELETE droplets").then_some(Fault::FailBefore));
    refuse_deletes();
    admin.fail_after("connect", &format!("-p cloud {name}")).says(&format!("whose id is {}", ocean.ids(&name)[0]));
    ocean.sabotage(|_| None);
    admin.run(&format!("-p cloud {name}")).is("enrolled");
    assert_eq!(ocean.ids(&name).len(), 1);

    refuse_deletes();
    admin.run(&format!("-d -y {name}")).fails(75, "provider_unavailable");
    Master::shared().hears(&name);
    ocean.sabotage(|_| None);
    admin.run(&format!("-d -y {name}")).is("destroyed");
    ocean.assert_empty(&admin);
}

#[test]
#[ignore = "needs the lab"]
fn a_droplet_of_others_needs_a_choice_of_host_key_and_stays_billed() {
    let (ocean, admin, name) = account(Boot::Light, "");
    (0..45).for_each(|number| drop(ocean.add(&format!("filler{number}"), Boot::Never)));
    let (twin, id) = (ocean.add(&name, Boot::Never), ocean.add(&name, Boot::Light));
    admin.run(&format!("-p cloud {name}")).fails(3, "ambiguous").says(&format!("{twin}, {id}"));
    let enrol = format!("-p cloud {name} --instance {id}");
    admin.run(&enrol).fails(3, "host_key_unknown");
    ocean.state().account.droplets.retain(|droplet| droplet.id.to_string() != twin);
    admin.run(&format!("{enrol} --host-key {}", ocean.with_host(&name, Host::pin))).is("enrolled");

    // A second name for the same account must not make one droplet look like two.
    admin.append("settings/providers/ocean.toml", "\n[alias]\nextends = 'ocean'");
    admin.run(&format!("-d -y {name}")).is("destroyed").says("is still billed").says(&format!("--instance {id}"));
    assert_eq!((ocean.count("POST"), ocean.count("DELETE")), (0, 0));
    admin.run(&format!("-d -y {enrol} --set provider=alias")).is("destroyed");
    assert_eq!(ocean.count("DELETE"), 1);
}

#[test]
#[ignore = "needs the lab"]
fn a_droplet_is_spared_under_a_new_id_and_can_go_without_its_master() {
    let (ocean, admin, name) = account(Boot::Light, "");
    admin.run(&format!("-p cloud {name}")).is("enrolled");
    let login = admin.record(&name)["login"].take();
    let way = format!("--host {} -i {}", login["host"].as_str().unwrap(), login["keys"][0].as_str().unwrap());
    admin
        .run(&format!("-p saltify {name}b {way} --takeover --accept-new-host-key"))
        .is("enrolled")
        .says("former id stays accepted");
    admin.run(&format!("-d -y {name}")).fails(3, "machine_taken").says("--keep-machine");

    let orphaned = admin.with("SALT_CONFIG_DIR", &admin.path("gone"));
    orphaned.run(&format!("-d -y --no-revoke {name}b")).is("destroyed");
    orphaned.run(&format!("-d -y --no-revoke {name}")).is("destroyed");
    ocean.assert_empty(&admin);
}

#[test]
#[ignore = "needs the lab"]
fn a_droplet_that_was_kept_goes_later_with_its_dns_record_and_login_key() {
    let (ocean, admin, name) = account(Boot::Light, "dns_domain = 'example.com'");
    admin.run(&format!("-p cloud {name}")).is("enrolled");
    admin.run(&format!("-d -y {name} --keep-machine")).is("destroyed");
    assert_eq!(ocean.state().account.records.len(), 1);
    admin.run(&format!("-d -y -p cloud {name} --instance {}", ocean.ids(&name)[0])).is("destroyed");
    assert!(ocean.state().account.records.is_empty());
    ocean.assert_empty(&admin);
}

#[test]
#[ignore = "needs the lab"]
fn one_refusal_among_three_is_a_failure() {
    let (ocean, admin, name) = account(Boot::Light, "");
    ocean.state().account.limit = 2;
    let ran = admin.run(&format!("-p cloud {name}a {name}b {name}c")).exits(1).says("droplet limit");
    assert_eq!(ran.reports().iter().filter(|report| report["outcome"] == "enrolled").count(), 2);
}

#[test]
#[ignore = "needs the lab"]
fn full_thirty_droplets_survive_throttling_lost_replies_and_5xx() {
    let (master, ocean) = (Master::signing(VERSION, &[]), Ocean::new(Boot::Light));
    let admin = ocean.serve(&Admin::of(&master), "answer_timeout = '10m'\nwait_for_ip_interval = '5s'");
    let (mut random, mut creates) = (StdRng::seed_from_u64(30), 0);
    let faults = [Fault::DropReply, Fault::FailAfter, Fault::Throttle, Fault::FailBefore];
    ocean.sabotage(move |request| {
        let is_create = request == "POST droplets";
        creates += usize::from(is_create);
        // Every third create for certain, but never so many that one name could meet them all.
        if is_create {
            (creates % 3 == 0 && creates < 36).then(|| faults[creates / 3 % 4])
        } else {
            faults.get(random.random_range(0..32)).copied()
        }
    });
    let names = Vec::from_iter((1..=30).map(|number| format!("fleet{number}")));
    assert_eq!(admin.run(&format!("-p cloud {}", names.join(" "))).is("enrolled").reports().len(), 30);
    assert!(names.iter().all(|name| ocean.ids(name).len() == 1) && ocean.count("POST droplets") > 30);
    assert_eq!(admin.run("status --timeout 2m").exits(0).reports().len(), 30);
    admin.run(&format!("-d -y {}", names.join(" "))).is("destroyed");
    ocean.assert_empty(&admin);
    assert!(names.iter().all(|name| master.keys(name).is_empty()));
}

/// Every test's exchanges are checked when the spec is there. This one shows that it is, and that it bites.
#[test]
#[ignore = "needs the lab"]
fn agrees_with_the_openapi_spec() {
    let spec = SPEC.as_ref().expect("DIGITALOCEAN_OPENAPI names the spec");
    assert!(spec.check_request("POST", "/v2/droplets", &[], &json!({"name": "a"})).is_err());
    assert!(spec.check_request("GET", "/v2/droplets", &["nam"], &json!(null)).is_err());
    assert!(spec.check_reply("GET", "/v2/droplets/1", 200, &json!({"droplet": {"id": 1}})).is_err());
    let (ocean, admin, name) = account(Boot::Light, "region = 'ams3'\ndns_domain = 'example.com'");
    admin.fail_after("create", &format!("-p cloud {name}"));
    ocean.assert_empty(&admin);
    assert!(ocean.state().account.records.is_empty() && ocean.count("DELETE domains") == 1);
}

#[test]
#[ignore = "creates a real droplet, which costs money: see docs/digitalocean.md"]
fn live_digitalocean() {
    let address =
        std::env::var("PROVISION_LIVE_MASTER").expect("PROVISION_LIVE_MASTER is this master's public address");
    let state = tempfile::tempdir().unwrap().keep();
    let name = format!("provision-live-{}", std::process::id());
    let provision = |words: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_provision"));
        output(command.args(words).args([&name, "--json", "--state"]).arg(&state))
    };
    assert!(provision(&["-p", "digitalocean", "--set", &format!("minion.master={address}")]).contains("\"enrolled\""));
    assert!(provision(&["-d", "-y"]).contains("\"destroyed\""));
}
