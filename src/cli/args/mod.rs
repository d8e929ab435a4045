//! The command line.

mod apply;
mod inspection;
mod main;
mod tokens;
mod values;

pub use self::inspection::{AuditArgs, PillarArgs};
pub use self::main::{
    AgentCommand, ChangeArgs, Cli, Command, CommonArgs, ConfigCommand, InstallArgs, MachineArgs, MasterCommand, Named,
    RunArgs, Selection, SyncArgs,
};
pub use self::tokens::{CreateArgs, ServeArgs, TokenCommand, url_of};
