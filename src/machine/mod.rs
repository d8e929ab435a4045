//! Installs the minion. The work is done on the machine, by the scripts in `bootstrap/`.

mod actions;
mod channel;
mod courier;
mod damage;
mod examination;
mod extensions;
mod facts;
mod handle;
mod host_key;
pub mod join;
mod library;
mod master;
mod minion_config;
mod orders;
mod over_salt;
mod packages;
mod sighting;
mod steps;
pub mod yaml;

pub use actions::{COMMAND_TIMEOUT, FileCopy, Ran, SaltCall};
pub use channel::{Channel, Input, Relay, SshChannel};
pub use courier::{Answer, Courier, Order};
pub use damage::Damage;
pub use examination::{Examination, LoadedConfig};
pub use extensions::wheels_in;
pub use facts::{Abandoned, Facts, Identity, Init, Service};
pub use handle::Machine;
pub use library::examination_script;
pub use master::master_config;
pub use minion_config::{MasterLink, MinionConfig};
pub use orders::{Diagnosis, Files, NewKey, Settlement, judge_configuration, judge_trial, nonce_path};
pub use packages::{Line, Package, PackageFacts, PackageFile, PackageKind, Packaging};
pub use sighting::{Setup, Sighting, claims_of_joiner, running, said_in};
