//! Many machines at once, and the changes to a master that concern them all.

pub mod audit;
mod master_change;
mod opening;
mod pillar_setup;
mod rollout;
mod roster;
mod rotate;
mod sign;
mod status;
mod sync;

pub use self::master_change::{Change, recover_master};
pub use self::opening::{Opening, absolute};
pub use self::pillar_setup::set_up_pillar;
pub use self::rollout::{Rollout, Task, run};
pub use self::roster::{HEADER as ROSTER_HEADER, Roster};
pub use self::rotate::rotate;
pub use self::sign::sign;
pub use self::status::{Status, status};
pub use self::sync::Follower;
