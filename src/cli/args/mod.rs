//! The command line.

mod apply;
mod estate;
mod inspection;
mod main;
mod targets;
mod tokens;
mod values;
mod waves;

pub use self::estate::{AdoptArgs, DoctorArgs, HistoryArgs, RosterArgs};
pub use self::inspection::{AuditArgs, PillarArgs};
pub use self::main::{
    AgentCommand, Aimed, ChangeArgs, Cli, Command, CommonArgs, ConfigCommand, InstallArgs, MachineArgs, MasterCommand,
    MoveArgs, Named, PowerArgs, PruneArgs, RenameArgs, RunArgs, Selection, SyncArgs,
};
pub use self::targets::{Patterns, Targets};
pub use self::tokens::{CreateArgs, JoinLineArgs, ServeArgs, TokenCommand, url_of};
pub use self::waves::WaveArgs;
