//! The flags that many commands have.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use clap::{ArgAction, Args};

use super::apply::ApplyArgs;
use super::values::{count, duration, small_count};
use crate::model::MasterPlace;

#[derive(Debug, Args)]
pub struct Named {
    /// Minion ids
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Debug, Clone, Args)]
pub struct RunArgs {
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// After a failure, keep the machine and its files for a look
    #[arg(long)]
    pub keep_on_failure: bool,

    /// Do not ask
    #[arg(short, long, alias = "assume-yes")]
    pub yes: bool,

    /// How many machines to work on at once
    #[arg(short, long, value_name = "N", default_value = "30", value_parser = small_count)]
    pub jobs: NonZeroU16,

    /// Start no more machines once this many have failed
    #[arg(long, value_name = "N", value_parser = count)]
    pub max_failures: Option<NonZeroUsize>,

    /// As in salt-cloud; machines always run side by side
    #[arg(short = 'P', long, hide = true)]
    pub parallel: bool,
}

/// Flags that stand for settings.
#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "The machine")]
pub struct MachineArgs {
    /// Where to connect
    #[arg(long, value_name = "[USER@]HOST[:PORT]")]
    pub host: Option<String>,

    /// How to reach a minion to change it [default: ssh if a login is on record]
    #[arg(long, value_name = "ssh|salt", value_parser = ["ssh", "salt"], hide_possible_values = true)]
    pub via: Option<String>,

    /// SSH key to log in with
    #[arg(short = 'i', value_name = "KEY")]
    pub identity: Vec<String>,

    /// Jump hosts, as for ssh
    #[arg(short = 'J', value_name = "JUMP")]
    pub jump: Option<String>,

    /// ssh_config file, as for ssh
    #[arg(short = 'F', value_name = "SSH_CONFIG")]
    pub ssh_config: Option<String>,

    /// Require this host key
    #[arg(long, value_name = "SHA256:…")]
    pub host_key: Option<String>,

    /// Trust a host that is not known yet; never one whose key has changed
    #[arg(long)]
    pub accept_new_host_key: bool,

    /// Salt to install [default: the master's version]
    #[arg(long, value_name = "FILE|VERSION")]
    pub agent: Option<String>,

    /// Install the agent for salt-ssh, with no minion and no key
    #[arg(long)]
    pub agent_only: bool,

    /// Only create the machine, or test its login
    #[arg(long, conflicts_with = "agent_only")]
    pub no_deploy: bool,

    /// How long a booting machine may take to offer SSH, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub wait: Option<String>,

    /// Limit for one machine's whole run
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<String>,

    /// From the commands that have that flag.
    #[arg(skip)]
    pub apply: Option<String>,

    #[arg(skip)]
    pub install: Option<String>,
}

impl MachineArgs {
    pub fn with(&self, states: &ApplyArgs) -> Self {
        Self { apply: states.apply.clone(), ..self.clone() }
    }
}

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Everywhere")]
pub struct CommonArgs {
    /// Set any profile key, such as ssh.user=admin
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub set: Vec<String>,

    /// Salt's config folder
    #[arg(
        short,
        long,
        global = true,
        value_name = "DIR",
        env = "SALT_CONFIG_DIR",
        default_value = "/etc/salt",
        hide_env_values = true
    )]
    pub config_dir: PathBuf,

    /// A master on another machine, or a config folder on this one; repeat it for several masters
    #[arg(long, global = true, value_name = "ssh://[USER@]HOST")]
    pub master: Vec<MasterPlace>,

    /// Folder of provision.toml, providers/ and profiles/
    #[arg(long, global = true, value_name = "DIR", env = "PROVISION_SETTINGS", hide_env_values = true)]
    pub settings: Option<PathBuf>,

    /// Folder of records and the journal
    #[arg(long, global = true, value_name = "DIR", env = "PROVISION_STATE", hide_env_values = true)]
    pub state: Option<PathBuf>,

    /// Folder of verified agents
    #[arg(long, global = true, value_name = "DIR", env = "PROVISION_CACHE", hide_env_values = true)]
    pub cache: Option<PathBuf>,

    /// Print results as JSON Lines
    #[arg(long, global = true)]
    pub json: bool,

    /// Say more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,

    /// Say only warnings, errors and results
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,

    /// As in salt-cloud: json is --json
    #[arg(long, alias = "output", global = true, hide = true, value_parser = ["json", "nested", "txt", "highstate"])]
    pub out: Option<String>,

    /// As in salt-cloud: debug is -v, and quiet is -q
    #[arg(short, long, global = true, hide = true, value_parser = LOG_LEVELS)]
    pub log_level: Option<String>,
}

/// From the quietest.
const LOG_LEVELS: [&str; 10] =
    ["quiet", "critical", "error", "warning", "info", "profile", "debug", "trace", "garbage", "all"];

impl CommonArgs {
    pub fn wants_json(&self) -> bool {
        self.json || self.out.as_deref() == Some("json")
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet || self.log_level.as_deref().is_some_and(|level| LOG_LEVELS[..3].contains(&level))
    }

    pub fn is_verbose(&self) -> bool {
        self.verbose > 0 || self.log_level.as_deref().is_some_and(|level| LOG_LEVELS[5..].contains(&level))
    }
}
