//! SSH in process: reach a machine as `ssh` would, check who it is, and get a root shell on it.

mod auth;
mod connection;
mod credentials;
mod escalate;
mod host_key;
mod identities;
mod jump_queues;
mod known_hosts;
mod reply;
mod revocation;
mod route;
mod shell;
mod transport;

pub use connection::{Connection, Target};
pub use credentials::Credentials;
pub use host_key::{HostKey, KnownKeys};
pub use identities::public_half;
pub use reply::Reply;
pub use route::{Hop, resolve as resolve_route};
pub use shell::{Call, RootShell, STEP_TIMEOUT, quote};
pub use transport::found_no_machine;
#[cfg(any(test, feature = "fuzz"))]
pub use {known_hosts::parse as parse_known_hosts, route::parse_hop};
