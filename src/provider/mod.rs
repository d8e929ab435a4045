//! Providers create or find machines, and say how to reach them. They know nothing of Salt.

mod digitalocean;
mod ec2;
mod hetzner;
mod interface;
mod kit;
mod libvirt;
mod plugin;
mod proxmox;
mod registry;
mod saltify;
mod vagrant;

pub use self::interface::{Access, Catalogue, Described, Draft, Listed, Provider, Vouch, only};
pub use self::registry::{CustomProviders, Providers, absent_custom};
#[cfg(any(test, feature = "fuzz"))]
pub use self::{plugin::read_reply as read_plugin_reply, vagrant::output as vagrant_output};
