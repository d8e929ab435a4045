//! One id's life: its enrolment, each later change, its removal, and the undoing of any of them.
//!
//! Imports run one way: `flows`, `phases`, `tx`, `settle`, `context`, `policy`.

mod context;
mod flows;
mod phases;
pub mod policy;
mod report;
mod settle;
mod tx;

#[cfg(test)]
pub use self::context::Session;
pub use self::context::{
    Census, Context, Linger, Network, RealNetwork, RecordedMinions, Turns, WantedGrains, asker, recorded_login,
};
pub use self::flows::{Errand, Task, adopt, apply, examine, join, member, preview_removal, run};
pub use self::policy::{Goal, Options};
pub use self::report::Report;
