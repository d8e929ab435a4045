//! Turns a Linux machine into a trusted Salt minion: its key is preseeded on the master, it verifies the master, and
//! it has answered a job before the call returns.
//!
//! ```no_run
//! # async fn example() -> Result<(), provision::Error> {
//! let minion = provision::Provisioner::new().set("ssh.user=admin").enrol("saltify", "web-1").await?;
//! println!("{} has the key {}", minion.id, minion.fingerprint);
//! # Ok(())
//! # }
//! ```
//!
//! To make machines elsewhere, implement [`Provider`], as `examples/custom_provider.rs` does.

#![deny(clippy::print_stdout, clippy::print_stderr, missing_docs)]
#![cfg_attr(not(any(test, feature = "fuzz")), deny(unused_crate_dependencies))]

mod agent;
mod api;
mod cli;
mod commands;
mod config;
mod durable;
mod error;
mod event;
mod fault;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod http;
mod keygen;
mod lifecycle;
mod machine;
mod master;
mod model;
mod provider;
mod secret;
mod serve;
mod ssh;
mod state;
#[cfg(test)]
mod testing;

pub use api::{Error, Login, Minion, Provider, Provisioner};
#[doc(hidden)]
pub use cli::main as run_command;
