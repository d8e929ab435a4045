//! The calls that install a minion, and what their answers mean. SSH and a join differ only in how these travel.

use secrecy::ExposeSecret;

use super::facts::{Facts, Init};
use super::minion_config::MinionConfig;
use super::packages::Packaging;
use crate::agent::{Agent, Payload};
use crate::config::Requirement;
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::keygen::KeyPair;
use crate::model::{MinionId, PublicPem, Version, random_token};
use crate::ssh::{Call, Reply};

const MINION: &str = "salt-minion";

fn service(proxy: Option<&MinionId>) -> String {
    proxy.map_or(MINION.into(), |id| format!("salt-proxy@{id}"))
}

/// What `configure` writes. Whatever is left out stays as it is.
pub struct Files<'a> {
    pub id: &'a MinionId,
    pub take_over: bool,
    pub new_agent: bool,
    pub packaging: Option<&'a Packaging>,
    /// For new packages, whose Python is not there any sooner.
    pub extensions: &'a [Requirement],
    /// Whatever was changed in the old agent is kept aside.
    pub keep_edits: bool,
    pub key: Option<&'a NewKey>,
    pub config: Option<&'a MinionConfig>,
}

impl Files<'_> {
    /// The minion's masters, if this call is the first chance to try its Salt.
    pub(super) fn masters_to_try(&self) -> Option<&[(String, [u16; 2])]> {
        let masters = self.config.map_or(&[][..], |config| &config.masters);
        self.packaging.is_some_and(Packaging::installs).then_some(masters)
    }
}

pub enum NewKey {
    Minted(KeyPair),
    OnMachine {
        bits: u16,
    },
    /// A machine that joins, or is reached over Salt, has made it already.
    Waiting,
}

/// What becomes of a run's changes to a machine. Each is safe to repeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    Commit,
    Halt,
    Undo,
}

impl Settlement {
    pub(super) fn of(self, run: &str) -> Call {
        let function = match self {
            Self::Commit => "commit_run",
            Self::Halt => "halt_run",
            Self::Undo => "undo_run",
        };
        Call::new(function, &[run])
    }
}

pub struct Diagnosis {
    pub running: bool,
    pub log: Vec<String>,
    /// SELinux or fapolicyd, if one has denied it something, and what to do about that.
    pub guard: Option<(String, String)>,
}

impl Diagnosis {
    pub fn explain(self, error: Error) -> Error {
        match self.guard {
            Some((guard, advice)) => {
                Error::new(error.code, format!("{}: {guard:.20} stopped it", error.message)).hint(advice)
            }
            None => error,
        }
        .log(self.log)
    }
}

impl From<&Reply> for Diagnosis {
    fn from(reply: &Reply) -> Self {
        let log = reply.all("log").take(15).map(|line| line.chars().take(400).collect()).collect();
        let guard =
            reply.get("guard").zip(reply.get("advice")).map(|(guard, advice)| (guard.into(), format!("{advice:.400}")));
        Self { running: reply.has("running"), log, guard }
    }
}

/// The key by which `begin_run` sees whether another run came between.
pub(super) fn probed_key(facts: &Facts) -> &str {
    facts.identity.public_key.as_ref().map_or("", PublicPem::as_str)
}

pub(super) fn receiving(agent: &Agent, payload: &Payload) -> [String; 4] {
    [
        payload.bytes.to_string(),
        payload.sha256.to_string(),
        payload.packing.encoding.unpacker().into(),
        agent.sha256.to_string(),
    ]
}

/// Runs the agent once, and has it try the masters' ports.
pub(super) fn trial(masters: &[(String, [u16; 2])]) -> Call {
    let endpoints: Vec<String> =
        masters.iter().flat_map(|(address, ports)| ports.map(|port| format!("{address} {port}"))).collect();
    Call::new("try_agent", &Vec::from_iter(endpoints.iter().map(String::as_str)))
}

/// The version that the agent reports, if it can reach a master.
pub fn judge_trial(reply: &Reply, masters: &[(String, [u16; 2])], events: &Events) -> Result<Option<Version>> {
    let blocked: Vec<(&str, &str)> = reply.all("blocked").filter_map(|line| line.split_once(' ')).collect();
    let described = blocked.iter().map(|(address, rest)| format!("{address} port {}", rest.replacen(' ', ": ", 1)));
    let message = format!("the machine can't reach the master at {:.500}", described.collect::<Vec<_>>().join("; "));

    let is_blocked = |(master, _): &(String, _)| blocked.iter().any(|(address, _)| address == master);
    match masters {
        [(_, [publish, reply]), ..] if masters.iter().all(is_blocked) => {
            return Err(Error::new(Code::MasterUnreachable, message).hint(format!(
                "open TCP ports {publish} and {reply} to it, or give another address with --set minion.master=ADDRESS"
            )));
        }
        _ if !blocked.is_empty() => events.warn(message),
        _ => {}
    }
    Ok(reply.get("version").and_then(|version| version.parse().ok()))
}

pub(super) fn extend(requirements: &[Requirement]) -> Call {
    Call::new("extend_agent", &Vec::from_iter(requirements.iter().map(Requirement::as_str)))
}

/// Stops any running minion, then puts the agent, the keys, the config and the service in place.
pub(super) fn configure(files: &Files<'_>, facts: &Facts, proxy: Option<&MinionId>) -> Call {
    let name = service(proxy);
    let mut call = Call::new("suspend_service", &[&name]);
    if files.take_over {
        call = call.then("take_over", &[]);
    }
    if files.keep_edits {
        call = call.then("keep_edits", &[]);
    }
    call = call.then("expect_minion_files", &[]).and(swap_packages(files, facts)).then("install_agent", &[]);
    let is_packaged = files.packaging.map_or(facts.packaged, Packaging::installs);
    if !is_packaged {
        call = call.then("link_commands", &[MINION, "salt-call", "salt-pip"]);
    }
    if !is_packaged && (files.new_agent || !facts.service.defined) {
        call = call.then("rotate_minion_log", &[]);
    }
    call = match files.key {
        Some(NewKey::Minted(key)) => call.then("put_key", &[key.private.expose_secret(), key.public.as_str()]),
        Some(NewKey::OnMachine { bits }) => call.then("mint_key", &[&bits.to_string()]),
        Some(NewKey::Waiting) => call.then("put_waiting_key", &[]),
        None => call,
    };
    if let Some(config) = files.config {
        call = call.then("put_trust", &[config.anchor_file(), config.anchor.as_str()]);
        call = call.then("put_config", &[files.id.as_str(), &config.drop_in]);
        if let Some(grains) = &config.grains {
            call = call.then("put_grains", &[grains]);
        }
    }
    let lacks_service = !facts.service.defined || facts.service_misses(files.new_agent);
    if files.packaging.map_or(lacks_service, |_| !is_packaged && (lacks_service || facts.service.is_vendors)) {
        let installed = facts.installed.as_ref().filter(|_| !files.new_agent);
        let folder = installed.and_then(|salt| salt.launcher.rsplit_once('/')).map(|(folder, _)| folder);
        let folder = ["/usr/bin", "/usr/local/bin"].into_iter().find(|known| Some(*known) == folder);
        call = call.then(
            "define_service",
            &[&name, &service_text(facts.init, &name, folder.unwrap_or(facts.agent_folder.as_str()))],
        );
    }
    call = call.then("check_config", if files.config.is_some_and(|config| config.is_move) { &["master"] } else { &[] });
    if files.packaging.is_some() { call.then("release_minion", &[]) } else { call }
}

fn swap_packages(files: &Files<'_>, facts: &Facts) -> Call {
    let Some(packaging) = files.packaging else { return Call::default() };
    let Some(masters) = files.masters_to_try() else { return packaging.swap() };
    let mut call = Call::default();
    if facts.service_misses(true) {
        call = call.then("displace", &["/etc/systemd/system/salt-minion.service"]);
    }
    call = call.and(packaging.swap()).and(trial(masters));
    if files.extensions.is_empty() { call } else { call.and(extend(files.extensions)) }
}

pub fn judge_configuration(reply: &Reply, events: &Events) -> Result<()> {
    for command in reply.all("kept_command").take(20) {
        events.warn(format!("{command:.100} is not provision's, so it stays, and may run another Salt"));
    }
    if reply.has("unlinked") {
        events.note("/usr is read-only there, so Salt's commands are only in the agent's folder");
    }
    if let Some(user) = reply.get("no_user") {
        return Err(Error::new(
            Code::Machine,
            format!("the minion is to run as {user:.100}, and the machine has no such user"),
        )
        .hint("create that user, or correct minion.user"));
    }
    for option in reply.all("shadowed").take(20) {
        events.warn(format!("another file in /etc/salt overrides minion.{option:.100}"));
    }
    if !reply.has("overruled") {
        return Ok(());
    }
    let options = reply.all("overruled").collect::<Vec<_>>().join(", ");
    Err(Error::new(Code::MachineTaken, format!("other config in /etc/salt on the machine sets {options}"))
        .hint("remove that, or use --takeover to back up all of its config and start afresh"))
}

/// The disk is flushed while the minion starts.
pub(super) fn start(proxy: Option<&MinionId>) -> Call {
    Call::new("mark_log", &[]).then("launch_service", &[&service(proxy)]).then("secure_run", &[])
}

/// `once_stopped` runs while the minion's key is still there.
pub(super) fn remove_minion(purge: bool, once_stopped: Call) -> Call {
    Call::new("retire_minion", &[]).and(once_stopped).then("erase_minion", if purge { &["purge"] } else { &[] })
}

/// `call` under the machine's lock, and flushed.
pub(super) fn removal(run: &str, call: Call) -> Call {
    Call::new("begin_removal", &[run]).and(call).then("end_removal", &[])
}

pub(super) fn withdraw(jobs: &[String]) -> Call {
    Call::new("withdraw_jobs", &Vec::from_iter(jobs.iter().map(String::as_str)))
}

/// The call that leaves a new secret on the machine, and that secret.
pub(super) fn leave_nonce() -> (Call, String) {
    let value = format!("nonce-{}", random_token());
    (Call::new("leave_nonce", &[&random_token(), &value]), value)
}

/// The path goes into a job that another machine may run, so this one gets no say in it.
pub fn nonce_path(reply: &Reply) -> Result<&str> {
    let is_ours = |path: &&str| {
        let (folder, name) = path.rsplit_once("/provision-nonce-").unwrap_or_default();
        ["/run", "/var/run", "/etc"].contains(&folder)
            && name.len() == 32
            && name.chars().all(|c| c.is_ascii_hexdigit())
    };
    reply.get("path").filter(is_ours).ok_or_else(|| Error::new(Code::Machine, "could not leave a nonce"))
}

/// `folder` is the agent's or one that the probe looks in, so it needs no quoting.
pub(super) fn service_text(init: Init, name: &str, folder: &str) -> String {
    let template = match init {
        Init::Systemd => include_str!("../../bootstrap/services/systemd.service"),
        Init::OpenRc => include_str!("../../bootstrap/services/openrc.sh"),
        Init::SysV => include_str!("../../bootstrap/services/sysv.sh"),
        Init::None => "",
    };
    // systemd restarts it, so Salt's own supervisor is not needed.
    let command = name
        .strip_prefix("salt-proxy@")
        .map_or(name.into(), |id| format!("salt-proxy --proxyid={id} --disable-keepalive"));
    template.replace("@COMMAND@", &command).replace("@NAME@", name).replace("@FOLDER@", folder)
}
