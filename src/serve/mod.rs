//! Enrolment of machines that call us, by token or by identity. docs/join.md describes the protocol.

mod applying;
mod challenge;
mod current;
mod desk;
mod keys;
mod ledger;
mod limits;
mod line;
mod listener;
mod log;
mod metrics;
mod notary;
mod pass;
pub mod proof;
mod reaper;
mod right;
mod routes;
mod seats;
mod service;
mod token;

pub use self::keys::ServiceKeys;
pub use self::ledger::Ledger;
pub use self::line::{line_by_identity, line_by_token, user_data};
pub use self::listener::{DEFAULT_PORT, serve};
pub use self::log::{AuditLog, Entry};
pub use self::token::{Scope, Terms};
#[cfg(test)]
pub use self::{desk::Desk, notary::Asking, reaper::extend_deadlines, reaper::reap, right::Right};
