//! Installs the minion. The work is done on the machine, by the scripts in `bootstrap/`.

mod actions;
mod extensions;
mod facts;
mod handle;
mod host_key;
pub mod join;
mod master;
mod minion_config;
mod orders;
mod steps;
pub mod yaml;

pub use actions::FileCopy;
pub use extensions::wheels_in;
pub use facts::{Facts, Identity, Init};
pub use handle::Machine;
pub use master::master_config;
pub use minion_config::{MasterLink, MinionConfig};
pub use orders::{Diagnosis, Files, NewKey, judge_configuration, judge_trial, nonce_path};
pub use steps::Settlement;

pub const AGENT_FOLDER: &str = "/opt/saltstack/salt";
