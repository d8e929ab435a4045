//! Providers create or find machines, and say how to reach them. They know nothing of Salt.

mod digitalocean;
mod interface;
mod plugin;
mod process;
mod registry;
mod saltify;
mod vagrant;

use self::interface::only;
pub use self::interface::{Access, Catalogue, Draft, Provider, Vouch};
pub use self::registry::{CustomProviders, Providers, absent_custom};
#[cfg(any(test, feature = "fuzz"))]
pub use self::{plugin::read_reply as read_plugin_reply, vagrant::output as vagrant_output};
