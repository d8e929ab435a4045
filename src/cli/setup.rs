//! From arguments to the context that the library works in.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::args::{CommonArgs, MachineArgs, RunArgs};
use super::terminal::Terminal;
use crate::agent::Agents;
use crate::config::{Overrides, Settings, SshSettings};
use crate::enrol::{Context, Options, Turns};
use crate::error::{Code, Error, OrFail, Result};
use crate::event::Events;
use crate::journal::Store;
use crate::master::{Location, Locations};
use crate::model::{MasterPlace, MinionId, Version};
use crate::provider::Providers;
use crate::secret::Secrets;
use crate::ssh::{Credentials, Target};

/// The FHS place for root, and the XDG place for anyone else.
fn folder(given: Option<&Path>, for_root: &str, variable: &str, in_home: &str) -> Result<PathBuf> {
    let path = match given {
        Some(given) => given.to_owned(),
        None if rustix::process::geteuid().is_root() => Path::new(for_root).join("provision"),
        None => {
            let base = std::env::var_os(variable).map(PathBuf::from).filter(|base| base.is_absolute());
            base.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(in_home)).join("provision")
        }
    };
    absolute(&path)
}

pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(Code::Usage, message).hint(hint)
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .map(|path| path.components().collect())
        .or_fail(Code::Usage, || format!("{path:?} is not a path"))
}

pub fn options(run: &RunArgs) -> Options {
    Options { dry_run: run.dry_run, keep_on_failure: run.keep_on_failure, ..Options::default() }
}

pub fn context(
    common: &CommonArgs,
    machine: &MachineArgs,
    options: Options,
    terminal: &Arc<Terminal>,
) -> Result<Arc<Context>> {
    let settings_folder = folder(common.settings.as_deref(), "/etc", "XDG_CONFIG_HOME", ".config")?;
    if common.settings.is_some() && !settings_folder.is_dir() {
        let message = format!("the settings folder {} does not exist", settings_folder.display());
        return Err(
            Error::new(Code::Settings, message).hint("--settings names the folder that holds providers/ and profiles/")
        );
    }
    let config_dir = absolute(&common.config_dir)?;
    let settings = Arc::new(Settings::load(&settings_folder, &config_dir)?);
    let overrides = overrides(common, machine)?;
    let limits = settings.limits(&overrides)?;
    let store = Store::new(&folder(common.state.as_deref(), "/var/lib", "XDG_STATE_HOME", ".local/state")?);
    let secrets = Secrets::new(settings.vault(&overrides)?);
    Ok(Arc::new(Context {
        masters: masters(common, machine, &settings, &overrides)?,
        settings,
        overrides,
        options,
        providers: Arc::new(Providers::new(store.clone())),
        store,
        agents: Arc::new(Agents::new(&folder(common.cache.as_deref(), "/var/cache", "XDG_CACHE_HOME", ".cache")?)),
        credentials: Arc::new(Credentials::new(secrets, terminal.prompter(), limits.jump_logins)),
        turns: Arc::new(Turns::new(limits)),
        looked_up: Arc::default(),
        events: Events::new(terminal.clone()),
        cancel: terminal.cancel.clone(),
        master: Default::default(),
    }))
}

fn masters(
    common: &CommonArgs,
    machine: &MachineArgs,
    settings: &Settings,
    overrides: &Overrides,
) -> Result<Locations> {
    let mut places = if common.master.is_empty() { settings.masters(overrides)? } else { common.master.clone() };
    places.extend(places.is_empty().then_some(MasterPlace { machine: None, config_dir: None }));
    let target = |destination| {
        let config = machine.ssh_config.as_deref().map(PathBuf::from);
        let keys = machine.identity.iter().map(PathBuf::from).collect();
        let settings = SshSettings { config, keys, ..SshSettings::default() };
        Target { destination, settings, known: Default::default(), moved: false, wait: Duration::ZERO, fresh: false }
    };
    let mut locations: Vec<Location> = Vec::new();
    for MasterPlace { machine, config_dir } in places {
        let location = Location {
            config_dir: config_dir.unwrap_or_else(|| settings.config_dir.clone()),
            python: settings.master_python(overrides)?,
            remote: machine.map(target),
        };
        if locations.iter().any(|earlier| earlier.to_string() == location.to_string()) {
            return Err(usage(format!("the master at {location} is named twice"), "name each master once"));
        }
        locations.push(location);
    }
    Ok(Locations(locations))
}

fn overrides(common: &CommonArgs, machine: &MachineArgs) -> Result<Overrides> {
    let mut overrides = Overrides::default();
    common.set.iter().try_for_each(|assignment| overrides.assign(assignment))?;
    for (flag, key, value) in [
        ("--host", "host", &machine.host),
        ("-J", "ssh.jump", &machine.jump),
        ("-F", "ssh.config", &machine.ssh_config),
        ("--host-key", "ssh.host_key", &machine.host_key),
        ("--agent", agent_key(machine.agent.as_deref().unwrap_or_default()), &machine.agent),
        ("--wait", "wait", &machine.wait),
        ("--timeout", "timeout", &machine.timeout),
    ] {
        if let Some(value) = value {
            overrides.text(flag, key, value);
        }
    }
    if !machine.identity.is_empty() {
        overrides.list("-i", "ssh.key", &machine.identity);
    }
    for (flag, key, given, value) in [
        ("--accept-new-host-key", "ssh.accept_new_host_key", machine.accept_new_host_key, true),
        ("--agent-only", "agent_only", machine.agent_only, true),
        ("--no-deploy", "deploy", machine.no_deploy, false),
    ] {
        if given {
            overrides.switch(flag, key, value);
        }
    }
    Ok(overrides)
}

/// The setting that `--agent` stands for.
pub fn agent_key(agent: &str) -> &'static str {
    let is_version = (agent.parse::<Version>().is_ok() || agent.parse::<u16>().is_ok()) && !Path::new(agent).is_file();
    if is_version { "agent.version" } else { "agent.file" }
}

/// In order, each once.
pub fn ids(names: &[String]) -> Result<Vec<MinionId>> {
    let parse = |name: &String| {
        // What comes before an @ may be a password.
        let address = name.rsplit('@').next().unwrap_or_default();
        if name.contains('@') {
            let message = format!("a NAME is a minion id, and can't name a user as well as {address:?}");
            return Err(Error::new(Code::BadId, message).hint("give the address with --host USER@HOST"));
        }
        name.parse().map_err(|why: String| {
            Error::new(Code::BadId, why).hint("a NAME is one minion id; an address goes in --host")
        })
    };
    Ok(names.iter().map(parse).collect::<Result<indexmap::IndexSet<_>>>()?.into_iter().collect())
}
