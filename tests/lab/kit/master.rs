use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::Value;

use super::{LAB, VERSION, eventually, output, repository, script, unique};

pub const SIGNING: &str = "master_sign_pubkey: True";

pub struct Master {
    pub name: String,
    pub address: String,
}

impl Master {
    pub fn up(version: &str, config: &[&str]) -> Arc<Self> {
        let name = unique("master");
        let address = output(script("master").args(["up", &name, version]).args(config));
        Arc::new(Self { name, address })
    }

    pub fn signing(version: &str, config: &[&str]) -> Arc<Self> {
        Self::up(version, &[&[SIGNING], config].concat())
    }

    pub fn cluster(version: &str) -> [Arc<Self>; 2] {
        let (pair, shared) = ([(); 2].map(|()| Self::up(version, &[])), format!("{LAB}/tmp/{}", unique("cluster")));
        for (own, peer) in [(&pair[0], &pair[1]), (&pair[1], &pair[0])] {
            own.control("stop");
            // Salt puts each folder beneath root_dir.
            super::sh(&format!("mkdir -p {shared}/pki/peers {shared}/cache; ln -s {shared} {}", own.path("shared")));
            let config = format!(
                "id: {}\nloop_interval: 2\ncluster_id: lab\ncluster_peers: [{}]\ncluster_pki_dir: {shared}/pki\ncachedir: {}",
                own.address,
                peer.address,
                own.path("shared/cache")
            );
            std::fs::write(own.path("etc/salt/master.d/lab.conf"), config).unwrap();
        }
        pair.iter().for_each(|master| master.control("start"));
        pair
    }

    /// For tests that leave a master's config and other minions alone. So that they do, it never changes its AES key.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Master>> = LazyLock::new(|| Master::signing(VERSION, &["rotate_aes_key: False"]));
        SHARED.clone()
    }

    pub fn path(&self, path: &str) -> String {
        format!("{LAB}/masters/{}/{path}", self.name)
    }

    /// Puts `NAME.sls` among its states.
    pub fn write_state(&self, name: &str, text: &str) {
        std::fs::write(self.path(&format!("srv/salt/{name}.sls")), text).unwrap();
    }

    pub fn control(&self, verb: &str) {
        output(script("master").args([verb, &self.name]));
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = script("master");
        command.args(["run", &self.name]).args(words);
        command
    }

    /// What a minion returns for a job sent with Salt's own command.
    pub fn job(&self, id: &str, job: &[&str]) -> Value {
        let printed = self.command(&["salt", "--out=json", "--static", "-L", id]).args(job).output().unwrap();
        serde_json::from_slice::<Value>(&printed.stdout).unwrap_or_default()[id].take()
    }

    pub fn answers(&self, id: &str) -> bool {
        self.job(id, &["test.ping"]) == true
    }

    /// One job, which a busy machine has a minute to answer.
    #[track_caller]
    pub fn hears(&self, id: &str) {
        assert_eq!(self.job(id, &["--timeout=60", "test.ping"]), true, "{id} does not answer");
    }

    /// For a minion that was started a moment ago, and misses any job that comes before it listens.
    #[track_caller]
    pub fn hears_again(&self, id: &str) {
        eventually(&format!("{id} answers"), || self.answers(id));
    }

    /// The id's keys, by the folder that they are in.
    pub fn keys(&self, id: &str) -> BTreeMap<&'static str, String> {
        let key = |folder| {
            Some((
                folder,
                std::fs::read_to_string(self.path(&format!("etc/salt/pki/master/{folder}/{id}")))
                    .ok()?
                    .trim()
                    .to_owned(),
            ))
        };
        ["minions", "minions_pre", "minions_denied", "minions_rejected"].into_iter().filter_map(key).collect()
    }

    pub fn accepted(&self, id: &str) -> Option<String> {
        self.keys(id).remove("minions")
    }

    pub fn await_rotation(&self) {
        eventually("the master has rotated its key", || {
            !std::fs::exists(self.path("var/cache/salt/master/.dfn")).unwrap()
        });
    }

    pub fn listen(&self) -> Listener {
        let mut python = Command::new(self.path("salt/bin/python3"));
        python.arg(repository("tests/lab/bin/listen.py")).arg(self.path("etc/salt/master"));
        let mut child = python.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        lines.next().unwrap();
        let events = Arc::new(Mutex::new(Vec::new()));
        let heard = events.clone();
        std::thread::spawn(move || {
            lines.for_each(|line| heard.lock().unwrap().push(serde_json::from_str(&line).unwrap()))
        });
        Listener { child, events }
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}:\n{}", self.name, super::sh(&format!("tail -n 20 {}", self.path("console"))));
        }
        script("master").args(["remove", &self.name]).status().unwrap();
    }
}

pub struct Listener {
    child: Child,
    events: Arc<Mutex<Vec<Value>>>,
}

impl Listener {
    pub fn so_far(&self) -> Vec<Value> {
        self.events.lock().unwrap().clone()
    }

    /// All events so far, once `tag` is among them.
    pub fn until(&self, tag: &str) -> Vec<Value> {
        eventually(&format!("{tag} is fired"), || self.so_far().iter().any(|event| event["tag"] == tag));
        self.so_far()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
