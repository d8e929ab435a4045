//! Masters, machines and providers in memory. `contract.rs` holds the first two to the real ones.

mod cloud;
mod host;
mod joiner;
mod master;
mod relay;
mod world;

pub use self::cloud::Provider;
pub use self::host::new_key;
pub use self::joiner::join;
pub use self::network::FakeNetwork;
pub use self::world::{Shared, World};
mod network;
