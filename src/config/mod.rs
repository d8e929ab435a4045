//! Our settings, salt-cloud's files and flags, resolved into one typed plan per machine.

mod actions;
mod agent;
mod apply;
mod broken;
mod drivers;
mod extensions;
mod id_pattern;
mod identity;
mod inventory;
mod library;
mod limits;
mod node;
mod overrides;
mod packages;
mod pillar;
mod plan;
mod read;
mod resolved;
mod salt;
mod secret_source;
mod settings;
mod ssh;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod text;
mod toml_source;
mod vault;

pub use actions::ShellLine;
pub use agent::{AgentChoice, AgentSettings, Transfer};
pub use apply::Apply;
pub use drivers::{
    BaseImage, CloudSettings, DigitalOceanSettings, DnsSettings, Driver, Ec2Group, Ec2Settings, Group, HetznerSettings,
    Interface, LibvirtSettings, PluginSettings, ProxmoxSettings, ServerTrust, Technology, Uplink, UserData,
    VagrantSettings, Wake,
};
pub use extensions::Requirement;
pub use id_pattern::IdPattern;
pub use identity::{AwsRule, Fetch, IdentityRule, Issuer, KeySource, Platform, bad_proof};
pub use inventory::{Contents, Entry, Inventory, Listing};
pub use limits::Limits;
pub use overrides::Overrides;
pub use packages::{KeyChoice, PackageSettings};
pub use pillar::Pillar;
pub use plan::{Keygen, Plan, Role, Via};
pub use read::{expand_home, parse_duration, typed_id};
pub use resolved::{Explained, MASK, Resolved, masked, may_be_secret};
pub use salt::{Remarks, Rendered, Template, read_table};
pub use secret_source::{SecretSource, armoured, is_named_as_secret};
pub use settings::Settings;
pub use ssh::{Jumps, SshSettings};
pub use text::read_text;
pub use vault::VaultSettings;
