//! Installs the minion. The work is done on the machine, by the scripts in `bootstrap/`.

mod actions;
mod facts;
mod host_key;
mod machine;
mod master;
mod minion_config;
mod steps;
pub mod yaml;

pub use actions::FileCopy;
pub use facts::{Facts, Identity, Init};
pub use machine::Machine;
pub use master::master_config;
pub use minion_config::{MasterLink, MinionConfig};
pub use steps::{Diagnosis, Files, NewKey, Settlement};

pub const AGENT_FOLDER: &str = "/opt/saltstack/salt";
