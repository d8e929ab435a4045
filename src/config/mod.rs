//! Settings files and flags, resolved into one typed plan per machine.

mod driver;
mod node;
mod plan;
mod read;
mod secret_source;
mod settings;
#[cfg(test)]
mod tests;
mod toml_source;

pub use driver::Driver;
pub use plan::{AgentChoice, AgentSettings, Jumps, Plan, SshSettings};
pub use read::{expand_home, parse_duration};
pub use secret_source::SecretSource;
pub use settings::{Overrides, Settings};
