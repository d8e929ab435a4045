//! The program's own flags, and its list of commands.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};

use super::apply::ApplyArgs;
use super::changes::{Aimed, MoveArgs, PowerArgs, PruneArgs, RenameArgs, SyncArgs};
use super::estate::{AdoptArgs, DoctorArgs, HistoryArgs, RosterArgs, StatusArgs};
use super::inspection::{AuditArgs, PillarArgs};
use super::master::MasterCommand;
use super::shared::{CommonArgs, MachineArgs, Named, RunArgs};
use super::targets::Patterns;
use super::tokens::{JoinLineArgs, ServeArgs, TokenCommand};
use super::waves::WaveArgs;
use crate::model::{Arch, Version};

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
