//! What every provider must do, seen from the command line.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::kit::ocean::{Boot, Ocean};
use crate::kit::vagrant::Project;
use crate::kit::*;

/// A provider behind the profile `cloud`, and a back door to its machines.
trait Rig {
    fn admin(&self) -> &Admin;
    fn ids(&self, name: &str) -> Vec<String>;
    fn create_behind_our_back(&self, name: &str);
    fn destroy_behind_our_back(&self, name: &str);
}

fn creates_and_destroys(rig: &impl Rig, name: &str) {
    let (master, admin, enrol) = (Master::shared(), rig.admin(), format!("-p cloud {name}"));
    let assert_gone =
        || assert!(rig.ids(name).is_empty() && master.keys(name).is_empty() && admin.record(name).is_null());
    admin.run(&format!("{enrol} --dry-run")).is("planned").says("create ");
    assert_gone();

    let events = master.listen();
    admin.run(&enrol).is("enrolled");
    master.hears(name);
    let made = rig.ids(name);
    assert_eq!(json!(made), json!([admin.record(name)["instance"]["id"]]));
    admin.run(&enrol).is("unchanged");
    assert_eq!(rig.ids(name), made);
    admin.run(&format!("-d -y {name}")).is("destroyed").says("DESTROY");
    assert_gone();
    admin.run(&format!("-d -y {name}")).is("unchanged");

    let prefix = format!("salt/cloud/{name}/");
    let events = events.until(&format!("{prefix}destroyed"));
    let tags = Vec::from_iter(events.iter().filter_map(|event| event["tag"].as_str()?.strip_prefix(&prefix)));
    assert_eq!(tags, ["creating", "requesting", "deploying", "deploy_script", "created", "destroying", "destroyed"]);
}

fn leaks_nothing(rig: &impl Rig, name: &str) {
    let (master, admin, enrol) = (Master::shared(), rig.admin(), format!("-p cloud {name}"));
    admin.fail_after("probe", &enrol);
    assert!(rig.ids(name).is_empty());

    admin.hold_after("create", &enrol).signal(Signal::KILL);
    assert_eq!(rig.ids(name).len(), 1);
    admin.run("recover").is("updated");
    assert!(rig.ids(name).is_empty());

    let kept = admin.fail_after("probe", &format!("{enrol} --keep-on-failure"));
    let made = rig.ids(name);
    kept.says(&made[0]);
    admin.run(&enrol).is("enrolled");
    assert_eq!(rig.ids(name), made);

    rig.destroy_behind_our_back(name);
    admin.run(&format!("-d -y {name}")).is("destroyed");
    assert!(master.keys(name).is_empty() && admin.record(name).is_null());
}

fn spares_what_it_did_not_create(rig: &impl Rig, name: &str) {
    let (master, admin) = (Master::shared(), rig.admin());
    rig.create_behind_our_back(name);
    let made = rig.ids(name);
    admin.run(&format!("-p cloud {name} --accept-new-host-key")).is("enrolled").never_says("creating");
    admin.run(&format!("-d -y {name}")).is("destroyed").never_says("DESTROY");
    assert!(rig.ids(name) == made && master.keys(name).is_empty());
}

fn destroys_by_id(rig: &impl Rig, name: &str) {
    let (admin, id) = (rig.admin(), rig.ids(name).remove(0));
    admin.run(&format!("-d -y -p cloud another --instance {id}")).fails(2, "usage").says(&format!("is named {name}"));
    admin.run(&format!("-d -y -p cloud {name} --instance {id}")).is("destroyed");
    assert!(rig.ids(name).is_empty());
}

impl Rig for (Ocean, Admin) {
    fn admin(&self) -> &Admin {
        &self.1
    }
    fn ids(&self, name: &str) -> Vec<String> {
        self.0.ids(name)
    }
    fn create_behind_our_back(&self, name: &str) {
        self.0.add(name, Boot::Light);
    }
    fn destroy_behind_our_back(&self, _: &str) {
        self.0.state().account.droplets.clear();
    }
}

impl Rig for Project {
    fn admin(&self) -> &Admin {
        &self.admin
    }
    fn ids(&self, name: &str) -> Vec<String> {
        Vec::from_iter(self.id(name))
    }
    fn create_behind_our_back(&self, name: &str) {
        self.vagrant(&["up", name]);
    }
    fn destroy_behind_our_back(&self, name: &str) {
        self.vagrant(&["destroy", "-f", name]);
    }
}

/// The example plugin, with one lab host to lend.
struct Pool {
    admin: Admin,
    options: Value,
    _host: Host,
}

impl Pool {
    fn ask(&self, mut request: Value) {
        request["options"] = self.options.clone();
        self.admin.write("request", &request.to_string());
        assert!(self.admin.sh(&format!("{} <request", repository("providers/pool.py").display())).contains("result"));
    }
}

impl Rig for Pool {
    fn admin(&self) -> &Admin {
        &self.admin
    }
    fn ids(&self, name: &str) -> Vec<String> {
        let ledger =
            std::fs::read(self.admin.path("ledger")).map_or(json!({}), |text| serde_json::from_slice(&text).unwrap());
        ledger.as_object().unwrap().iter().filter(|(_, loan)| loan["name"] == name).map(|(id, _)| id.clone()).collect()
    }
    fn create_behind_our_back(&self, name: &str) {
        self.ask(json!({"verb": "create", "name": name, "attempt": "by-hand"}));
    }
    fn destroy_behind_our_back(&self, name: &str) {
        self.ask(json!({"verb": "destroy", "instance": {"id": self.ids(name)[0]}}));
    }
}

impl Rig for Scene {
    fn admin(&self) -> &Admin {
        &self.admin
    }
    fn ids(&self, _: &str) -> Vec<String> {
        vec![self.host.sh("cat /etc/machine-id")]
    }
    fn create_behind_our_back(&self, _: &str) {
        self.admin.write("settings/profiles/cloud.toml", "[cloud]\nprovider = 'saltify'");
    }
    fn destroy_behind_our_back(&self, _: &str) {
        self.host.control("stop");
    }
}

fn ocean(_: &str) -> impl Rig + use<> {
    let ocean = Ocean::new(Boot::Light);
    let admin = ocean.serve(&Admin::of(&Master::shared()), "");
    (ocean, admin)
}

fn vagrant(name: &str) -> Project {
    Project::of(&Admin::of(&Master::shared()), &["bystander", name])
}

fn pool(_: &str) -> Pool {
    let (admin, host) = (Admin::of(&Master::shared()).in_the_lab(), Host::ready(""));
    let script = repository("tests/lab/bin/host").display().to_string();
    let rebuild = admin.write_program(
        "rebuild",
        &format!("#!/bin/sh -e\n{script} wipe $1\n{script} exec $1 cat /etc/ssh/ssh_host_ed25519_key.pub"),
    );
    let (ledger, plugin) = (admin.path("ledger"), repository("providers/pool.py"));
    let options = format!("{{ hosts = ['{}'], ledger = '{ledger}', rebuild = ['{rebuild}'] }}", host.name);
    admin.write(
        "settings/providers/pool.toml",
        &format!("[pool]\ndriver = 'plugin'\ncommand = {plugin:?}\noptions = {options}"),
    );
    admin.write("settings/profiles/cloud.toml", "[cloud]\nprovider = 'pool'");
    Pool { options: json!({"hosts": [host.name], "ledger": ledger, "rebuild": [rebuild]}), admin, _host: host }
}

macro_rules! suite {
    ($($rig:ident),*) => {$(
        mod $rig {
            use crate::kit::unique;

            #[test]
            #[ignore = "needs the lab"]
            fn creates_enrols_pings_and_destroys() {
                let name = unique("made");
                super::creates_and_destroys(&super::$rig(&name), &name);
            }

            #[test]
            #[ignore = "needs the lab"]
            fn leaks_nothing() {
                let name = unique("made");
                super::leaks_nothing(&super::$rig(&name), &name);
            }

            #[test]
            #[ignore = "needs the lab"]
            fn destroys_a_machine_of_others_only_by_id() {
                let name = unique("found");
                let rig = super::$rig(&name);
                super::spares_what_it_did_not_create(&rig, &name);
                super::destroys_by_id(&rig, &name);
            }
        }
    )*};
}
suite!(ocean, vagrant, pool);

/// It creates nothing, so this is the part of the contract that applies.
#[test]
#[ignore = "needs the lab"]
fn saltify_spares_its_machine() {
    let scene = Scene::ready("");
    spares_what_it_did_not_create(&scene, scene.id());
}
