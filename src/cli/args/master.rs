//! The commands for masters.

use clap::{Args, Subcommand};

use super::shared::{MachineArgs, Named, RunArgs};
use super::waves::WaveArgs;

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

#[derive(Debug, Args)]
pub struct InstallArgs {
    /// Send the agent again, even if the machine has it
    #[arg(long)]
    pub reinstall: bool,
    #[command(flatten)]
    pub named: Named,
}
