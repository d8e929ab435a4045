//! Enrolment by token, for machines that call us. docs/join.md describes the protocol.

mod applying;
mod desk;
mod identity;
mod ledger;
mod limits;
mod listener;
mod log;
mod routes;
mod token;

#[cfg(test)]
pub use self::desk::Desk;
pub use self::identity::Identity;
pub use self::ledger::Ledger;
pub use self::listener::{DEFAULT_PORT, serve};
pub use self::log::{AuditLog, Entry};
pub use self::token::{Scope, Terms};
