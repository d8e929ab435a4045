//! The commands that change existing minions.

use std::num::NonZeroU16;
use std::time::Duration;

use clap::Args;

use super::apply::ApplyArgs;
use super::estate::StatusArgs;
use super::shared::{MachineArgs, RunArgs};
use super::targets::Targets;
use super::values::{count_or_zero, duration, small_count, some_time};
use super::waves::{CheckArg, Spread, WaveArgs};
use crate::model::{MasterPlace, Power};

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
