//! A file for each verb, for as many ids as it is given.

mod adopt;
pub mod audit;
mod checkup;
mod doctor;
pub mod enrol;
mod master_change;
mod opening;
mod pillar_setup;
mod prune;
mod readers;
pub mod recover;
pub mod rekeying;
pub mod remove;
mod retry;
pub mod rollout;
mod roster;
mod rotate;
mod sign;
mod status;
mod sync;
mod targets;

pub use self::adopt::adopt;
pub use self::checkup::checkup;
pub use self::doctor::{Verdict, doctor};
pub use self::master_change::{Change, recover_master};
pub use self::opening::{Opening, absolute};
pub use self::pillar_setup::set_up_pillar;
pub use self::prune::{Gone, Pruning};
pub use self::readers::{Reader, readers};
pub use self::retry::Tally;
pub use self::roster::{HEADER as ROSTER_HEADER, Roster};
pub use self::rotate::rotate;
pub use self::sign::sign;
pub use self::status::{Status, status};
pub use self::sync::Follower;
pub use self::targets::{Among, Chosen, Target, choose};
