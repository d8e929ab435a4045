//! All that the library promises. It wraps the inner types, so that those are free to change.

mod error;
mod provider;
mod provisioner;

pub use self::error::Error;
pub use self::provider::{Login, Provider};
pub use self::provisioner::{Minion, Provisioner};
