//! Settings files and flags, resolved into one typed plan per machine.

mod digitalocean;
mod driver;
mod node;
mod plan;
mod read;
mod secret_source;
mod settings;
#[cfg(test)]
mod tests;
mod toml_source;

pub use digitalocean::{DigitalOceanSettings, DnsSettings, Interface, UserData};
pub use driver::{Driver, PluginSettings, VagrantSettings};
pub use plan::{AgentChoice, AgentSettings, Jumps, Keygen, Plan, SshSettings};
pub use read::{expand_home, parse_duration};
pub use secret_source::SecretSource;
pub use settings::{Overrides, Settings};
pub use toml_source::read_text;
