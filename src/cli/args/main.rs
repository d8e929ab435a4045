//! The command line.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand};

use super::apply::ApplyArgs;
use super::estate::{AdoptArgs, DoctorArgs, HistoryArgs, RosterArgs, StatusArgs};
use super::inspection::{AuditArgs, PillarArgs};
use super::targets::{Patterns, Targets};
use super::tokens::{JoinLineArgs, ServeArgs, TokenCommand};
use super::values::{count, count_or_zero, small_count, some_time};
use super::waves::{CheckArg, Spread, WaveArgs};
use crate::config::parse_duration;
use crate::model::{Arch, MasterPlace, Power, Version};

const EXAMPLES: &str = "\
Examples:
  provision -p saltify newhost
  provision -p saltify web-1 --host admin@192.0.2.7 -i ~/.ssh/id_ed25519
  provision -m fleet.map --apply
  provision -d web-1

Exit status: 0 done, 1 failed, 2 usage or settings, 3 refused to protect trust,
4 enrolled, but its states failed, 75 a retry may help, 130 interrupted.";

/// Turn a machine into a trusted Salt minion
#[derive(Debug, Parser)]
#[command(name = "provision", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
#[command(
    override_usage = "provision -p PROFILE [OPTIONS] NAME...\n       provision -m MAP [OPTIONS] [NAME...]\n       provision -d [OPTIONS] TARGET...\n       provision COMMAND"
)]
#[command(max_term_width = 100)]
#[command(group(ArgGroup::new("catalogue").conflicts_with_all(["names", "destroy", "query"])))]
#[command(group(ArgGroup::new("for_minions").arg("apply").conflicts_with_all(["destroy", "query", "agent_only", "no_deploy"])))]
#[command(group(ArgGroup::new("for_changes").arg("check").conflicts_with_all(["destroy", "query", "agent_only", "no_deploy"])))]
#[command(group(ArgGroup::new("for_existing").args(["destroy", "query"]).multiple(true)))]
#[command(mut_group("pattern", |group| group.requires("for_existing")))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub selection: Selection,

    /// With a file, take only the machines that its last run left undone
    #[arg(long, conflicts_with = "query")]
    pub retry_failed: bool,

    #[command(flatten)]
    pub states: ApplyArgs,

    /// Revoke, and uninstall or destroy what provision created
    #[arg(short, long)]
    pub destroy: bool,

    /// With -d, remove the agent too
    #[arg(long, requires = "destroy")]
    pub purge: bool,

    /// With -d, do not destroy a machine that provision created
    #[arg(long, requires = "destroy", conflicts_with = "instance")]
    pub keep_machine: bool,

    /// With -d, when the master no longer exists: only destroy or forget the machine
    #[arg(long, requires = "destroy", conflicts_with = "purge")]
    pub no_revoke: bool,

    /// The provider's id of the machine; with -d, destroy it although provision did not create it
    #[arg(long, value_name = "ID")]
    pub instance: Option<String>,

    /// The same as `provision status`
    #[arg(short = 'Q', long, alias = "full-query", conflicts_with_all = ["destroy", "profile"])]
    pub query: bool,

    /// Show the profiles, or those of one provider
    #[arg(long, value_name = "PROVIDER", group = "catalogue")]
    pub list_profiles: Option<Option<String>>,

    /// Show the providers
    #[arg(long, group = "catalogue")]
    pub list_providers: bool,

    /// Show a provider's images
    #[arg(long, value_name = "PROVIDER", group = "catalogue")]
    pub list_images: Option<Option<String>>,

    /// Show a provider's sizes and prices
    #[arg(long, value_name = "PROVIDER", group = "catalogue")]
    pub list_sizes: Option<Option<String>>,

    /// Show a provider's regions
    #[arg(long, value_name = "PROVIDER", group = "catalogue")]
    pub list_locations: Option<Option<String>>,

    /// Let an id that has another key move to this machine
    #[arg(long, conflicts_with = "destroy")]
    pub replace: bool,

    /// For machines that were installed anew: believe known_hosts over the records, and replace their keys
    #[arg(long, conflicts_with_all = ["destroy", "accept_new_host_key"])]
    pub reimaged: bool,

    /// Enrol a machine that has another id or master, backing up its files
    #[arg(long, conflicts_with = "destroy")]
    pub takeover: bool,

    /// Send the agent again, even if the machine has it
    #[arg(long, conflicts_with_all = ["destroy", "no_deploy"])]
    pub reinstall: bool,

    #[command(flatten)]
    pub run: RunArgs,

    #[command(flatten, next_help_heading = "Targets, for -d and -Q")]
    pub patterns: Patterns,

    #[command(flatten)]
    pub waves: WaveArgs,

    #[command(flatten)]
    pub machine: MachineArgs,

    #[command(flatten)]
    pub common: CommonArgs,
}

/// Which machines are meant.
#[derive(Debug, Args)]
pub struct Selection {
    /// Minion ids, or USER@HOST. For saltify, also where to connect unless --host says. With a file, those to take from it. With -d, also globs
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,

    /// Enrol with this profile; `saltify` is built in
    #[arg(short, long)]
    pub profile: Option<String>,

    /// The machines of a map, in salt-cloud's YAML or in TOML
    #[arg(short, long, conflicts_with_all = ["profile", "roster", "hosts"])]
    pub map: Option<PathBuf>,

    /// The machines of a salt-ssh roster; a NAME may be a glob
    #[arg(long, value_name = "FILE", conflicts_with = "hosts")]
    pub roster: Option<PathBuf>,

    /// The machines of a list, one on each line; - is standard input
    #[arg(long, value_name = "FILE")]
    pub hosts: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show each minion's key, whether it answers, and any drift
    Status(StatusArgs),
    /// Put accepted minions on record, through Salt alone
    Adopt(AdoptArgs),
    /// Say why a minion is silent; with no target, check the master and the settings
    Doctor(DoctorArgs),
    /// Show who changed what, and when
    History(HistoryArgs),
    /// Give minions a new key, and revoke the old one
    Rekey {
        /// In waves, also take those that an unfinished rekey has done
        #[arg(long)]
        afresh: bool,
        #[command(flatten)]
        aimed: Aimed,
    },
    /// Swap the agent or the packages, and go back if the new Salt does not answer
    Upgrade {
        /// Send the agent again, even if the machine has it
        #[arg(long)]
        reinstall: bool,
        /// Convert the minion to this kind of install
        #[arg(long, value_name = "onedir|package", value_parser = ["onedir", "package"], hide_possible_values = true)]
        install: Option<String>,
        #[command(flatten)]
        aimed: Aimed,
    },
    /// Go back to the version that each minion had before
    Rollback(Aimed),
    /// Take minions to another master, with their keys
    Move(MoveArgs),
    /// Give a minion another id
    Rename(RenameArgs),
    /// Start, stop or reboot machines
    Power(PowerArgs),
    /// List the providers' machines beside the records, to find what is lost or has gone
    Instances {
        /// Only this provider's
        provider: Option<String>,
    },
    /// Revoke the minions that have been silent for long
    Prune(PruneArgs),
    /// Install a master, or change its signing, its key or its pillar
    #[command(subcommand)]
    Master(MasterCommand),
    /// Finish or undo runs that were killed
    Recover(Named),
    /// Enrol the new machines of a provider's group, and revoke those that have gone
    Sync(SyncArgs),
    /// Manage the tokens with which machines join by themselves
    #[command(subcommand)]
    Token(TokenCommand),
    /// Print a line with no secret, by which machines join on their platform's word
    JoinLine(JoinLineArgs),
    /// Run the HTTPS service through which machines join
    Serve(ServeArgs),
    /// Show the pillar that an id would be given, or who can read a key
    Pillar(PillarArgs),
    /// Find what lets a machine take another's id or pillar
    Audit(AuditArgs),
    /// Print a salt-ssh roster of the recorded machines
    Roster(RosterArgs),
    /// Manage the cache of Salt agents
    #[command(subcommand)]
    Agent(AgentCommand),
    /// Look at the settings
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    Man {
        /// Such as /usr/local/share/man/man1
        folder: PathBuf,
    },
}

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

/// For a change to existing minions.
#[derive(Debug, Args)]
pub struct Aimed {
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub waves: WaveArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Debug, Args)]
pub struct MoveArgs {
    /// The new master, named as with --master; repeat it for several
    #[arg(long, value_name = "MASTER", required = true)]
    pub to: Vec<MasterPlace>,
    #[command(flatten)]
    pub aimed: Aimed,
}

#[derive(Debug, Args)]
pub struct RenameArgs {
    /// The minion's id
    pub old: String,
    /// The id that it is to have
    pub new: String,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub check: CheckArg,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Debug, Args)]
pub struct PowerArgs {
    /// start, stop or reboot
    #[arg(value_parser = power)]
    pub action: Power,
    /// How long a machine may take to boot [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub wait: Option<String>,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub waves: Spread,
}

fn power(word: &str) -> Result<Power, &'static str> {
    serde_json::from_value(word.into()).map_err(|_| "must be start, stop or reboot")
}

#[derive(Debug, Args)]
pub struct PruneArgs {
    /// How long a minion must have been gone, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = some_time)]
    pub silent_for: Duration,
    /// Revoke at most this many in one run
    #[arg(long, value_name = "N", default_value = "10", value_parser = count_or_zero)]
    pub max_removals: usize,
    /// Go on although no minion at all answers
    #[arg(long)]
    pub allow_empty: bool,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub look: StatusArgs,
    #[command(flatten)]
    pub waves: Spread,
}

#[derive(Debug, Args)]
pub struct InstallArgs {
    /// Send the agent again, even if the machine has it
    #[arg(long)]
    pub reinstall: bool,
    #[command(flatten)]
    pub named: Named,
}

#[derive(Debug, Args)]
pub struct SyncArgs {
    /// The profile, whose provider lists the group; it needs an id_pattern
    #[arg(short, long)]
    pub profile: String,
    /// Go on until stopped
    #[arg(long, conflicts_with = "dry_run")]
    pub watch: bool,
    /// The pause between passes
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = some_time, requires = "watch")]
    pub interval: Duration,
    /// Revoke at most this many in one pass
    #[arg(long, value_name = "N", default_value = "10", value_parser = count_or_zero)]
    pub max_removals: usize,
    /// Believe a listing that has no machines
    #[arg(long)]
    pub allow_empty: bool,
    /// Enrol nobody: the machines join by themselves
    #[arg(long, conflicts_with = "apply")]
    pub revoke_only: bool,
    #[command(flatten)]
    pub states: ApplyArgs,
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// How many machines to work on at once
    #[arg(short, long, value_name = "N", default_value = "30", value_parser = small_count)]
    pub jobs: NonZeroU16,
    #[command(flatten)]
    pub waves: WaveArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Debug, Subcommand)]
pub enum MasterCommand {
    /// Put a signing master on a machine
    Install {
        /// The profile that finds or creates the machine
        #[arg(short, long, default_value = "saltify")]
        profile: String,
        #[command(flatten)]
        install: InstallArgs,
    },
    /// Turn signing on, at the master and on every minion together
    Sign {
        #[command(flatten)]
        change: ChangeArgs,
        #[command(flatten)]
        waves: WaveArgs,
    },
    /// Replace the key of a signing master; its minions follow
    Rotate(ChangeArgs),
    /// Let the master keep each machine's own pillar, encrypted
    SetupPillar {
        /// Say what would be done, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Leave it to you to restart the master
        #[arg(long)]
        no_restart: bool,
        /// Do not ask before restarting the master
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Debug, Args)]
pub struct ChangeArgs {
    /// Go on although some minions will be locked out
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Debug, Subcommand)]
pub enum AgentCommand {
    /// Download and verify an agent
    Fetch {
        /// Such as 3007.16 [default: the master's version]
        version: Option<Version>,
        /// x86_64 or arm64 [default: this machine's]
        #[arg(long)]
        arch: Vec<Arch>,
        /// Also pack it tightly, for slow links, which takes about a minute
        #[arg(long)]
        tight: bool,
    },
    /// Take in a onedir tarball or an installed onedir folder
    Add {
        /// Such as /opt/saltstack/salt
        path: PathBuf,
        /// Also pack it tightly, for slow links, which takes about a minute
        #[arg(long)]
        tight: bool,
    },
    /// Show the cached agents
    List,
    /// Remove agents from the cache; no machine is changed
    Remove {
        /// A version, or the start of a SHA-256, as `agent list` shows them
        #[arg(value_name = "AGENT", required = true)]
        agents: Vec<String>,
    },
    /// Remove agents that no recorded minion runs, except the newest for each architecture
    Prune {
        /// Remove every agent
        #[arg(long)]
        all: bool,
    },
}

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Print each machine's settings and where they come from, without connecting to it
    Show {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        machine: Box<MachineArgs>,
    },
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

fn duration(text: &str) -> Result<String, String> {
    parse_duration(text).map(|_| text.to_owned())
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
