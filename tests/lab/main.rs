//! Tests of the `provision` command against real Salt, sshd and systemd. `tests/run` runs them, as root.

/// Marks each test as needing the lab, so that a plain `cargo test` reports it as ignored.
macro_rules! lab_tests {
    ($($test:item)*) => { $(#[test] #[ignore = "needs the lab: run tests/run as root"] $test)* };
}

mod cases;
mod kit;
