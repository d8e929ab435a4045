//! Turns a machine into a trusted Salt minion. docs/architecture.md describes the layers.

#![deny(clippy::print_stdout, clippy::print_stderr)]

mod agent;
mod audit;
mod bootstrap;
#[doc(hidden)]
pub mod cli;
mod config;
mod durable;
mod enrol;
mod error;
mod event;
mod fleet;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod join;
mod journal;
mod keygen;
mod master;
mod model;
mod provider;
mod secret;
mod ssh;
#[cfg(test)]
mod testing;
