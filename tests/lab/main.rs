//! Tests of the `provision` command against real Salt, sshd and systemd. `tests/run` runs them, as root.
//!
//! Each is marked `#[ignore = "needs the lab"]`, so that a plain `cargo test` reports it as ignored.

mod cases;
mod kit;
