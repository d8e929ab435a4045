//! The arguments of the commands that look at existing minions.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::targets::Targets;
use super::values::count;
use crate::config::parse_duration;

#[derive(Debug, Args)]
pub struct StatusArgs {
    /// How long a minion gets to answer [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(Debug, Args)]
pub struct AdoptArgs {
    /// The profile that later commands go by [default: saltify]
    #[arg(short, long, conflicts_with = "map")]
    pub profile: Option<String>,
    /// Take a minion that was adopted before as it is now, even with another key
    #[arg(long)]
    pub replace: bool,
    /// Tie each minion to the provider's machine of its name, for `power` and `sync`
    #[arg(long)]
    pub tie: bool,
    /// With --tie, the provider's id of the machine, if its name does not tell
    #[arg(long, value_name = "ID", requires = "tie")]
    pub instance: Option<String>,
    /// Say what would be put on record, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub look: StatusArgs,
}

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// Where to log in, if it is silent
    #[arg(long, value_name = "[USER@]HOST[:PORT]")]
    pub host: Option<String>,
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
    /// Trust a host that is not known yet, for this once
    #[arg(long)]
    pub accept_new_host_key: bool,
    #[command(flatten)]
    pub look: StatusArgs,
}

#[derive(Debug, Args)]
pub struct HistoryArgs {
    /// Minion ids, or globs such as 'web-*' [default: everything]
    #[arg(value_name = "NAME")]
    pub names: Vec<glob::Pattern>,
    /// Show only the latest N
    #[arg(short = 'n', long, value_name = "N", value_parser = count)]
    pub last: Option<std::num::NonZeroUsize>,
}

#[derive(Debug, Args)]
pub struct RosterArgs {
    /// Write it to this file, with mode 0600
    #[arg(short = 'o', long, value_name = "FILE")]
    pub write: Option<PathBuf>,
    #[command(flatten)]
    pub targets: Targets,
}
