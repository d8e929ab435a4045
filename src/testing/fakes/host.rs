//! A machine that does what the functions in `bootstrap/` do, to a model of its disk.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::master::Master;
use crate::model::{PublicPem, Sha256Digest};
use crate::ssh::HostKey;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Disk {
    /// Its version and digest.
    pub agent: Option<(String, String)>,
    /// Its minion does not answer from it.
    pub is_agent_damaged: bool,
    /// One of its files was edited, and it still runs.
    pub is_agent_patched: bool,
    pub key: Option<PublicPem>,
    signing_key: Option<String>,
    master_key: Option<String>,
    pub drop_in: Option<String>,
    pub grains: Option<String>,
    has_service: bool,
    pub is_enabled: bool,
    pub is_running: bool,
    master_drop_in: Option<String>,
    pub master_is_running: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    name: String,
    /// The shell that works on it, while that lives.
    pub owner: Option<usize>,
    pub before: Disk,
    has_started: bool,
    is_secured: bool,
    staged_agent: Option<(String, String)>,
    waiting_key: Option<PublicPem>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Host {
    pub host_key: HostKey,
    pub takes_logins: bool,
    pub login_time: Duration,
    pub disk: Disk,
    pub run: Option<Run>,
    /// The name of the run that its watchdog guards, and whether that has gone back.
    pub guarded: Option<(String, bool)>,
    /// The old and the new one of a rekey over Salt.
    pub spare_keys: Vec<PublicPem>,
    /// What it answers to any roll call.
    pub lie: Option<Value>,
    /// Its path and content.
    nonce: Option<(String, String)>,
}

/// The shell that makes a call, and what the call needs to know of the world.
pub struct Shell<'a> {
    pub number: usize,
    pub masters: &'a [Master],
    /// Each agent's version, by its digest.
    pub agents: &'a BTreeMap<String, String>,
    /// A line for each `say`.
    pub said: Vec<String>,
}

impl Shell<'_> {
    fn say(&mut self, key: &str, text: &str) {
        self.said.extend(text.trim_end().split('\n').map(|line| format!("@provision {key} {line}\n")));
    }
}

/// A well-formed RSA key that has no private half, and so costs nothing to make.
pub fn new_key() -> PublicPem {
    let mut der = hex::decode("30820122300d06092a864886f70d01010105000382010f003082010a0282010100").unwrap();
    der.extend([0xc1; 247].into_iter().chain(rand::random::<[u8; 8]>()).chain([1, 2, 3, 1, 0, 1]));
    let lines = Vec::from_iter(der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)));
    format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----", lines.join("\n")).into()
}

impl Host {
    pub fn at(address: &str) -> Self {
        let blob = [b"\0\0\0\x0bssh-ed25519\0\0\0\x20".as_slice(), &Sha256::digest(address)].concat();
        let host_key = format!("ssh-ed25519 {}", BASE64_STANDARD.encode(blob)).try_into().unwrap();
        Self {
            host_key,
            takes_logins: true,
            login_time: Duration::ZERO,
            disk: Disk::default(),
            run: None,
            guarded: None,
            spare_keys: Vec::new(),
            lie: None,
            nonce: None,
        }
    }

    fn option(&self, name: &str) -> Option<Value> {
        serde_json::from_str(
            self.disk.drop_in.as_ref()?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?,
        )
        .ok()
    }

    pub fn id(&self) -> Option<String> {
        self.option("id")?.as_str().map(Into::into)
    }

    /// Whether its minion runs as `id`, calls on `master`, and trusts it.
    pub fn calls(&self, master: &Master, id: &str) -> bool {
        let is_named =
            self.option("master").is_some_and(|masters| masters.to_string().contains(&format!("{:?}", master.address)));
        let trusts = self.option("verify_master_pubkey_sign") == Some(master.signs.into());
        self.disk.is_running
            && !self.disk.is_agent_damaged
            && master.is_up
            && is_named
            && trusts
            && self.id().as_deref() == Some(id)
    }

    pub fn answer(&self, function: &str, arguments: &Value, pillar: Option<&String>) -> Value {
        match function {
            "test.ping" | "test.true" => true.into(),
            "provision.check" => json!({"passed": arguments[0] == "test.true", "said": "False"}),
            "state.running" => json!([]),
            "test.version" => self.disk.agent.as_ref().unwrap().0.clone().into(),
            "file.read" => self
                .nonce
                .as_ref()
                .filter(|(path, _)| arguments[0] == *path)
                .map_or("no such file", |(_, value)| value)
                .into(),
            "pillar.ls" => serde_json::from_str::<serde_json::Map<_, _>>(pillar.map_or("{}", |it| it))
                .unwrap()
                .keys()
                .cloned()
                .collect(),
            other => panic!("the fake minion has no {other}"),
        }
    }

    pub fn grain(&self, name: &str) -> Value {
        let own = self.disk.grains.as_deref().and_then(crate::config::read_table).and_then(|mut all| all.remove(name));
        own.unwrap_or_else(|| if name == "kernel" { "Linux" } else { "" }.into())
    }

    /// Its answer to one function of a roll call.
    pub fn report(&self, address: &str, function: &str, arguments: &Value) -> Value {
        match function {
            "grains.item" => {
                let names = arguments.as_array().unwrap().iter().filter_map(Value::as_str);
                names.map(|name| (name, if name == "host" { address.into() } else { self.grain(name) })).collect()
            }
            "config.option" => self.option(arguments[0].as_str().unwrap()).unwrap(),
            "cmd.run" => self.examine(arguments[0]["stdin"].as_str().unwrap()).into(),
            _ => self.answer(function, arguments, None),
        }
    }

    /// What `inspect` says, and `examine` too if the script has it.
    fn examine(&self, script: &str) -> String {
        let (disk, mut shell) =
            (&self.disk, Shell { number: 0, masters: &[], agents: &BTreeMap::new(), said: Vec::new() });
        let (digest, nothing) =
            (disk.drop_in.as_deref().map(|text| Sha256Digest::of(text).to_string()), Some(String::new()));
        let when = |holds: bool| nothing.clone().filter(|_| holds);
        let mut lines = vec![
            ("host_key", Some(String::from(self.host_key.clone()))),
            ("service", disk.has_service.then(|| "salt-minion".into())),
            ("enabled", when(disk.is_enabled)),
            ("install", disk.agent.as_ref().map(|_| "onedir".into())),
            ("drop_in_digest", digest.clone()),
            ("config_digest", digest),
            ("master_file", self.option("master").map(|_| "3 /etc/salt/minion.d/provision.conf".into())),
            ("master_1", self.option("master").map(|master| format!("master: {master}"))),
            ("inspected", when(true)),
        ];
        let verifies = self.option("verify_master_pubkey_sign") == Some(true.into());
        let more = [
            ("running", when(disk.is_running)),
            ("no_salt", when(disk.agent.is_none())),
            ("wont_load", when(disk.is_agent_damaged)),
            ("id", self.id().filter(|_| !disk.is_agent_damaged)),
            ("verifies", verifies.then(|| "True".into())),
            ("public_key", disk.key.as_ref().map(|key| key.as_str().into())),
            ("signing_key", disk.signing_key.clone()),
            ("master_key", disk.master_key.clone()),
            ("checked", when(true)),
            ("examined", when(true)),
        ];
        lines.extend(more.into_iter().filter(|_| script.contains("say examined")));
        lines.into_iter().for_each(|(key, text)| text.iter().for_each(|text| shell.say(key, text)));
        shell.said.concat()
    }

    pub fn go_back(&mut self) {
        if let Some((name, is_undone)) = &mut self.guarded
            && let Some(run) = self.run.take_if(|run| run.name == *name)
        {
            (self.disk, *is_undone) = (run.before, true);
        }
    }

    /// Runs each line until one fails.
    pub fn execute(&mut self, text: &str, shell: &mut Shell<'_>) -> i32 {
        let (mut pending, mut status) = (String::new(), 0);
        for line in text.split_inclusive('\n') {
            pending.push_str(line);
            let Some(words) = shlex::split(&pending) else { continue };
            pending.clear();
            if !self.function(&Vec::from_iter(words.iter().map(String::as_str)), shell) {
                shell.say("error", "busy");
                status = 1;
                break;
            }
        }
        if text.contains("begin_removal") && status == 0 {
            self.run = None;
        }
        status
    }

    /// `false` if the machine is busy.
    fn function(&mut self, words: &[&str], shell: &mut Shell<'_>) -> bool {
        let (disk, text) = (&mut self.disk, |text: &str| Some(text.to_owned()));
        match *words {
            ["probe"] => self.probe(shell),
            ["eval", script] => shell.said.push(self.examine(script)),
            ["begin_run" | "begin_removal" | "guard_run", ..] if self.run.is_some() => return false,
            ["begin_run", _, key] if disk.key.as_ref().map_or("", PublicPem::as_str) != key => return false,
            ["begin_run" | "begin_removal", name, ..] => {
                let (name, owner, before) = (name.into(), Some(shell.number), disk.clone());
                self.run = Some(Run {
                    name,
                    owner,
                    before,
                    has_started: false,
                    is_secured: false,
                    staged_agent: None,
                    waiting_key: None,
                });
            }
            [how @ ("commit_run" | "halt_run" | "undo_run"), name] => {
                let Some(mut run) = self.run.take_if(|run| run.name == name) else { return true };
                shell.say("resumed", "");
                match how {
                    "undo_run" => (self.disk, self.nonce) = (run.before, None),
                    "halt_run" => {
                        disk.is_running &= !run.has_started;
                        run.owner = Some(shell.number);
                        self.run = Some(run);
                    }
                    _ => assert!(run.is_secured, "a run was proved before it was on the disk"),
                }
            }
            ["guard_run", name] => (self.guarded, self.spare_keys) = (Some((name.into(), false)), Vec::new()),
            ["keep_course", name] => return self.run.as_ref().is_some_and(|run| run.name == name),
            ["recall_run", _] => {
                self.go_back();
                self.disk.key = self.spare_keys.first().or(self.disk.key.as_ref()).cloned();
            }
            ["dismiss_watchdog", name, how] => {
                if how == "undo" {
                    self.go_back();
                }
                self.function(&[&format!("{how}_run"), name], shell);
                let is_undone = self.guarded.as_ref().is_some_and(|(_, is_undone)| *is_undone);
                if is_undone {
                    shell.say("undone", "");
                }
                if !is_undone || how == "undo" {
                    (self.guarded, self.spare_keys) = (None, Vec::new());
                }
            }
            ["mint_waiting_key", _, _] => {
                self.function(&["mint_this_key", new_key().as_str(), ""], shell);
                let new = self.run.as_ref().unwrap().waiting_key.clone();
                self.spare_keys = self.disk.key.iter().cloned().chain(new).collect();
            }
            ["secure_run"] => self.run.as_mut().unwrap().is_secured = true,
            ["verify_agent", _] if disk.is_agent_damaged => shell.say("differs", "bin/python3"),
            ["verify_agent", _] => shell.say("loads", ""),
            ["receive_agent" | "download", .., digest] => {
                self.run.as_mut().unwrap().staged_agent = Some((shell.agents[digest].clone(), digest.into()))
            }
            ["reuse_files"] if disk.is_agent_damaged || disk.is_agent_patched => {
                self.run.as_mut().unwrap().staged_agent = None
            }
            ["reuse_files"] => shell.say("reused", ""),
            ["install_agent"] => {
                if let Some(agent) = self.run.as_mut().unwrap().staged_agent.take() {
                    (disk.agent, disk.is_agent_damaged, disk.is_agent_patched) = (Some(agent), false, false);
                }
            }
            ["try_agent", ref endpoints @ ..] => {
                shell.say(
                    "version",
                    &self.run.as_ref().unwrap().staged_agent.as_ref().or(disk.agent.as_ref()).unwrap().0,
                );
                for endpoint in endpoints {
                    if !shell
                        .masters
                        .iter()
                        .any(|master| master.is_up && endpoint.starts_with(&format!("{} ", master.address)))
                    {
                        shell.say("blocked", &format!("{endpoint} Connection refused"));
                    }
                }
            }
            ["check_key"] => shell.say("key_pair", ""),
            ["suspend_service", "salt-master"] => disk.master_is_running = false,
            ["suspend_service", _] => disk.is_running = false,
            ["take_over"] => (disk.signing_key, disk.master_key) = (None, None),
            ["put_key", _, public] => disk.key = Some(public.to_owned().into()),
            ["mint_key", _] => shell.say("minted", disk.key.insert(new_key()).as_str()),
            ["mint_this_key", key, _] => {
                shell.say("minted", self.run.as_mut().unwrap().waiting_key.insert(key.to_owned().into()).as_str())
            }
            ["put_waiting_key"] => disk.key.clone_from(&self.run.as_ref().unwrap().waiting_key),
            ["put_trust", "master_sign.pub", key] => disk.signing_key = text(key),
            ["put_trust", _, key] => disk.master_key = text(key),
            ["put_config", _, config] => disk.drop_in = text(config),
            ["put_grains", grains] => disk.grains = text(grains),
            ["put_master_config", config] => disk.master_drop_in = text(config),
            ["define_service", name, _] => disk.has_service |= name != "salt-master",
            ["launch_service", "salt-master"] => disk.master_is_running = true,
            ["launch_service", _] => {
                (disk.is_enabled, disk.is_running, self.run.as_mut().unwrap().has_started) = (true, true, true)
            }
            ["diagnose"] if disk.is_running => shell.say("running", ""),
            ["leave_nonce", name, value] => {
                shell.say("path", &self.nonce.insert((format!("/run/provision-nonce-{name}"), value.into())).0)
            }
            ["remove_nonce"] => self.nonce = None,
            ["retire_minion"] => (disk.is_enabled, disk.is_running) = (false, false),
            ["erase_minion", ref purge @ ..] => {
                let Disk { agent, master_drop_in, master_is_running, .. } = std::mem::take(disk);
                let agent = agent.filter(|_| purge.is_empty() || master_is_running);
                *disk = Disk { agent, master_drop_in, master_is_running, ..Disk::default() };
            }
            ["report_stop"] => shell.say("stopped", ""),
            ["purge_agent"] => disk.agent = None,
            ["say_whole_log", _] => shell.say("whole_log", "its log"),
            ["run_line", "false"] => shell.say("exit_status", "1"),
            ["say", key, ref value @ ..] => shell.say(key, &value.concat()),
            ["next", step] => shell.say("next", step),
            ["introduce", ..] => {
                self.probe(shell);
                shell.say("machine_id", &Sha256Digest::of(String::from(self.host_key.clone())).to_string()[..32]);
                shell.say("next", "offer");
            }
            [
                "expect_minion_files"
                | "locate_agent"
                | "await_courier"
                | "await_jobs"
                | "clear_desk"
                | "go_back_on_failure"
                | "keep_edits"
                | "link_commands"
                | "refuse_overruled"
                | "rotate_minion_log"
                | "withdraw_jobs"
                | "end_removal"
                | "check_config"
                | "mark_log"
                | "diagnose"
                | "diagnose_master"
                | ":",
                ..,
            ]
            | [] => {}
            _ => panic!("the fake machine has no {words:?}"),
        }
        true
    }

    fn probe(&self, shell: &mut Shell<'_>) {
        let disk = &self.disk;
        // With nothing to unpack with, it is sent the tar as it is, which saves time.
        for (key, value) in [("os", "Linux"), ("arch", "x86_64"), ("init", "systemd"), ("lacks", "zstd\ngzip")] {
            shell.say(key, value);
        }
        let texts = [
            ("launcher", disk.agent.as_ref().map(|_| "/opt/saltstack/salt/salt-minion".into())),
            ("version", disk.agent.as_ref().map(|(version, _)| version.clone())),
            ("agent_digest", disk.agent.as_ref().map(|(_, digest)| digest.clone())),
            ("public_key", disk.key.as_ref().map(|key| key.as_str().into())),
            ("signing_key", disk.signing_key.clone()),
            ("master_key", disk.master_key.clone()),
            ("drop_in", disk.drop_in.clone()),
            ("applied_grains", disk.grains.as_deref().map(|grains| Sha256Digest::of(grains).to_string())),
            ("grains_now", disk.grains.clone()),
            ("grains_applied", disk.grains.clone()),
            ("master_drop_in", disk.master_drop_in.clone()),
            ("unsettled", self.run.as_ref().map(|run| if run.owner.is_some() { "live" } else { "dead" }.into())),
            ("unsettled_run", self.run.as_ref().map(|run| run.name.clone())),
        ];
        texts.into_iter().for_each(|(key, text)| text.iter().for_each(|text| shell.say(key, text)));
        let flags = [
            ("private_key", disk.key.is_some()),
            ("service_defined service_runs_agent", disk.has_service),
            ("service_enabled", disk.is_enabled),
            ("service_running", disk.is_running),
            ("master_defined master_enabled master_has_key", disk.master_drop_in.is_some()),
            ("master_running", disk.master_is_running),
            ("master_launcher", disk.agent.is_some()),
            ("unsettled_serves", disk.is_running && self.run.as_ref().is_some_and(|run| run.has_started)),
        ];
        flags
            .iter()
            .filter(|(_, holds)| *holds)
            .flat_map(|(keys, _)| keys.split(' '))
            .for_each(|key| shell.say(key, ""));
    }
}
