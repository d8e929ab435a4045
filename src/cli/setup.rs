//! From arguments to the context that the library works in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::args::{CommonArgs, MachineArgs, RunArgs};
use super::prompt::TtyPrompter;
use super::terminal::Terminal;
use crate::commands::Opening;
use crate::config::{Entry, Overrides, SshSettings};
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Context, Options};
use crate::model::{MinionId, Version};

pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(Code::Usage, message).hint(hint)
}

pub fn options(run: &RunArgs) -> Options {
    Options { dry_run: run.dry_run, keep_on_failure: run.keep_on_failure, yes: run.yes, ..Options::default() }
}

pub fn context(
    common: &CommonArgs,
    machine: &MachineArgs,
    options: Options,
    terminal: &Arc<Terminal>,
) -> Result<Arc<Context>> {
    let ssh = SshSettings {
        config: machine.ssh_config.as_deref().map(PathBuf::from),
        keys: machine.identity.iter().map(PathBuf::from).collect(),
        ..SshSettings::default()
    };
    let opening = Opening {
        settings: common.settings.clone(),
        state: common.state.clone(),
        cache: common.cache.clone(),
        config_dir: common.config_dir.clone(),
        masters: common.master.clone(),
        ssh,
        overrides: overrides(common, machine)?,
        options,
        custom: Default::default(),
        network: None,
        prompter: TtyPrompter::on(terminal),
        cancel: terminal.cancel.clone(),
    };
    opening.open(terminal.clone())
}

fn overrides(common: &CommonArgs, machine: &MachineArgs) -> Result<Overrides> {
    let mut overrides = Overrides::default();
    common.set.iter().try_for_each(|assignment| overrides.assign(assignment))?;
    for (flag, key, value) in [
        ("--host", "host", &machine.host),
        ("--via", "via", &machine.via),
        ("-J", "ssh.jump", &machine.jump),
        ("-F", "ssh.config", &machine.ssh_config),
        ("--host-key", "ssh.host_key", &machine.host_key),
        ("--agent", agent_key(machine.agent.as_deref().unwrap_or_default()), &machine.agent),
        ("--wait", "wait", &machine.wait),
        ("--timeout", "timeout", &machine.timeout),
        ("--install", "agent.install", &machine.install),
        ("--apply", "apply", &machine.apply),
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
pub fn entries(names: &[String], profile: Option<&str>) -> Result<Vec<Entry>> {
    indexmap::IndexSet::<_>::from_iter(names).into_iter().map(|name| Entry::typed(name, profile)).collect()
}

/// For machines on record, which are logged in to as that says.
pub fn ids(names: &[String]) -> Result<Vec<MinionId>> {
    Ok(indexmap::IndexSet::<_>::from_iter(entries(names, None)?.into_iter().map(|entry| entry.name))
        .into_iter()
        .collect())
}
