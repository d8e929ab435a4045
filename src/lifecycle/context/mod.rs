//! What all the machines of one command share.

mod census;
mod inventories;
mod looked_up;
mod network;
mod planning;
mod recorded;
mod salt_relay;
mod shared;
mod target;
mod turns;

pub use self::census::{Census, Linger, WantedGrains};
pub use self::network::{Network, RealNetwork};
pub use self::planning::asker;
pub use self::recorded::RecordedMinions;
pub use self::shared::Context;
pub use self::target::{recorded_login, target};
pub use self::turns::{Presence, Turns};

#[cfg(test)]
pub use self::network::Session;
