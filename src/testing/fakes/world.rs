//! All that exists outside provision.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::host::{Host, Shell};
use super::master::Master;
use crate::model::{Instance, PublicPem};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct World {
    /// By config folder.
    pub masters: BTreeMap<String, Master>,
    /// By address.
    pub hosts: BTreeMap<String, Host>,
    /// By provider and id. Each provider counts from 1, so their ids collide.
    pub servers: BTreeMap<(String, String), Server>,
    /// Each agent's version, by its digest.
    pub agents: BTreeMap<String, String>,
    pub last_ids: BTreeMap<String, usize>,
    /// How many keys joining machines have made.
    pub joiners_keys: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Server {
    pub name: String,
    /// If provision created it.
    pub attempt: Option<String>,
    /// The provider refuses to destroy it.
    pub is_protected: bool,
}

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn get(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    pub fn add_master(&mut self, folder: &str) {
        self.masters.insert(folder.into(), Master::at(&format!("10.0.0.{}", self.masters.len() + 1)));
    }

    pub fn add_host(&mut self, address: &str) {
        self.hosts.insert(address.into(), Host::at(address));
    }

    /// Its address is `PROVIDER-ID`.
    pub fn launch(&mut self, provider: &str, name: &str, attempt: Option<&str>) -> Instance {
        let id = self.last_ids.entry(provider.into()).and_modify(|last| *last += 1).or_insert(1).to_string();
        let server = Server { name: name.into(), attempt: attempt.map(Into::into), is_protected: false };
        self.servers.insert((provider.into(), id.clone()), server);
        self.add_host(&format!("{provider}-{id}"));
        Instance { id, name: name.into(), notes: Default::default() }
    }

    pub fn terminate(&mut self, provider: &str, id: &str) {
        self.servers.remove(&(provider.into(), id.into()));
        self.hosts.remove(&format!("{provider}-{id}"));
    }

    pub fn accepted(&self, master: &str, id: &str) -> Option<&PublicPem> {
        self.masters[master].keys.get(id)?.accepted.as_ref()
    }

    /// The hosts whose minions run the jobs that `master` has for `id`.
    pub fn obeying(&self, master: &str, id: &str) -> Vec<&Host> {
        let Some(master) = self.masters.get(master) else { return Vec::new() };
        let accepted = master.keys.get(id).and_then(|keys| keys.accepted.as_ref());
        let is_let_in = |host: &&Host| accepted.is_some() && host.disk.key.as_ref() == accepted;
        self.hosts.values().filter(|host| host.calls(master, id)).filter(is_let_in).collect()
    }

    /// Each host whose minion runs the jobs of `master`, with its address and its id.
    fn minions_of(&self, master: &str) -> impl Iterator<Item = (&String, &Host, String)> {
        let named = self.hosts.iter().filter_map(|(address, host)| Some((address, host, host.id()?)));
        named.filter(move |(_, host, id)| {
            host.calls(&self.masters[master], id)
                && self.accepted(master, id).is_some_and(|key| host.disk.key.as_ref() == Some(key))
        })
    }

    /// It knows globs, and grains that are text.
    pub fn matching(&self, master: &str, with: &Value) -> Value {
        let expression = with["expression"].as_str().unwrap();
        if with["kind"] == "grain" {
            let (name, value) = expression.split_once(':').unwrap();
            let ids = self.minions_of(master).filter(|(_, host, _)| host.grain(name) == value).map(|(.., id)| id);
            return json!({"ids": Vec::from_iter(ids), "by_claim": true});
        }
        let glob = glob::Pattern::new(expression).unwrap();
        let ids = self.masters[master].keys.iter().filter(|(id, keys)| keys.accepted.is_some() && glob.matches(id));
        json!({"ids": Vec::from_iter(ids.map(|(id, _)| id)), "by_claim": false})
    }

    /// The bridge's news of a job for many.
    pub fn call_roll(&self, master: &str, job: &str, with: &Value) -> Vec<Value> {
        let list = |name: &str| with[name].as_array().unwrap().iter();
        let asked = std::collections::HashSet::<_>::from_iter(list("minions").filter_map(Value::as_str));
        let answer = |(address, host, id): (&String, &Host, String)| {
            let each = list("functions").filter_map(Value::as_str).zip(list("arguments"));
            let value: Value =
                each.map(|(function, arguments)| (function, host.report(address, function, arguments))).collect();
            json!({"answered": {"minion": id, "job": job, "value": host.lie.clone().unwrap_or(value)}})
        };
        self.minions_of(master).filter(|(.., id)| asked.contains(id.as_str())).map(answer).collect()
    }

    /// The bridge's news of a state run. An SLS file does what its name says, and any other changes one thing.
    pub fn apply_states(&mut self, master: &str, id: &str, job: &str, files: &Value) -> Vec<Value> {
        let key = self.obeying(master, id).first().map(|host| host.host_key.clone());
        let Some(host) = self.hosts.values_mut().find(|host| Some(&host.host_key) == key.as_ref()) else {
            return Vec::new();
        };
        let sls = files[0].as_str().unwrap_or("top");
        let state = |name: &str, result: bool| json!({format!("test_|-{name}_|-x_|-y"): {"result": result, "changes": result, "comment": "Failure!", "__sls__": sls}});
        host.disk.is_running = !sls.starts_with("stop");
        let value = match sls {
            "reboot" => return vec![json!({"started": {"minion": id}})],
            "stop" => return Vec::new(),
            "failing" => state("fails", false),
            "absent" => json!(["No matching sls found for 'absent' in env 'base'"]),
            _ => state("works", true),
        };
        vec![json!({"returned": {"minion": id, "job": job, "value": value}})]
    }

    /// The exit status and output of `text` in the shell `number`. `None` if there is no such host.
    pub fn execute(&mut self, address: &str, number: usize, text: &str) -> Option<(i32, String)> {
        let masters = Vec::from_iter(self.masters.values().cloned());
        let mut shell = Shell { number, masters: &masters, agents: &self.agents, said: Vec::new() };
        let ran = (self.hosts.get_mut(address)?.execute(text, &mut shell), shell.said.concat());
        if text.contains("launch_service") {
            self.let_minions_sign_in();
        }
        Some(ran)
    }

    /// Each watchdog takes its machine back, and then finds the key that lets it in.
    pub fn wait_out_watchdogs(&mut self) {
        for host in self.hosts.values_mut() {
            host.go_back();
            let held = |id: String| self.masters.values().find_map(|master| master.keys.get(&id)?.accepted.clone());
            if let Some(key) = host.id().and_then(held).filter(|key| host.spare_keys.contains(key)) {
                host.disk.key = Some(key);
            }
        }
    }

    pub fn end_shell(&mut self, number: usize) {
        for run in self.hosts.values_mut().filter_map(|host| host.run.as_mut()) {
            run.owner.take_if(|owner| *owner == number);
        }
    }

    /// A minion whose key is not accepted offers it.
    fn let_minions_sign_in(&mut self) {
        for (host, master) in
            Vec::from_iter(self.hosts.values().flat_map(|host| self.masters.keys().map(move |it| (host, it.clone()))))
        {
            let master = self.masters.get_mut(&master).unwrap();
            if let Some(id) = host.id().filter(|id| host.calls(master, id)) {
                let keys = master.keys.entry(id).or_default();
                if keys.accepted.is_none() && keys.rejected.is_none() {
                    keys.pending.clone_from(&host.disk.key);
                }
            }
        }
    }
}
