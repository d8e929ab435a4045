//! Many machines at once, and the changes to a master that concern them all.

mod master_change;
mod pillar_setup;
mod roster;
mod rotate;
mod schedule;
mod sign;
mod status;
mod sync;
mod work;

pub use self::master_change::{Change, recover_master};
pub use self::pillar_setup::set_up_pillar;
pub use self::roster::{HEADER as ROSTER_HEADER, Roster};
pub use self::rotate::rotate;
pub use self::sign::sign;
pub use self::status::{Status, status};
pub use self::sync::Follower;
pub use self::work::{Rollout, Task, run};
