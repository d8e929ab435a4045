//! The command line.

mod apply;
mod changes;
mod estate;
mod inspection;
mod main;
mod master;
mod shared;
mod targets;
mod tokens;
mod values;
mod waves;

pub use self::changes::{Aimed, MoveArgs, PowerArgs, PruneArgs, RenameArgs, SyncArgs};
pub use self::estate::{AdoptArgs, DoctorArgs, HistoryArgs, RosterArgs};
pub use self::inspection::{AuditArgs, PillarArgs};
pub use self::main::{AgentCommand, Cli, Command, ConfigCommand, Selection};
pub use self::master::{ChangeArgs, InstallArgs, MasterCommand};
pub use self::shared::{CommonArgs, MachineArgs, Named, RunArgs};
pub use self::targets::{Patterns, Targets};
pub use self::tokens::{CreateArgs, JoinLineArgs, ServeArgs, TokenCommand, url_of};
pub use self::waves::WaveArgs;
