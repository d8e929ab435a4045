//! Installs the minion. The work is done on the machine, by the scripts in `bootstrap/`.

mod facts;
mod machine;
mod minion_config;
mod steps;
mod yaml;

pub use facts::{Facts, Identity, Init};
pub use machine::Machine;
pub use minion_config::{MasterLink, MinionConfig};
pub use steps::{Diagnosis, Files, Nonce, Settlement};

const AGENT_FOLDER: &str = "/opt/saltstack/salt";
