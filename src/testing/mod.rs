//! What the unit tests share, and the tests of whole commands, which run on fakes.

pub mod admin;
mod contract;
mod doctor;
mod economy;
mod estate;
mod every_step;
mod fakes;
mod faults;
mod history;
mod identities;
mod invariants;
mod joins;
mod model;
mod over_salt;
mod plans;
mod relocation;
mod states;
mod waves;

use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};

use crate::durable::{self, Stored};

/// Property tests run the same cases every time.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(4505), failure_persistence: None, ..Config::with_cases(512) }
}

/// A place among the files that the first release stored.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(path)
}

/// Loading the file and saving it again loses nothing.
#[track_caller]
pub fn assert_opens_whole<T: Stored>(path: &Path) {
    let json = |path: &Path| serde_json::from_slice::<serde_json::Value>(&std::fs::read(path).unwrap()).unwrap();
    let copy = tempfile::NamedTempFile::new().unwrap();
    durable::save(copy.path(), &durable::load::<T>(path).unwrap().unwrap()).unwrap();
    assert_eq!(json(copy.path()), json(path));
}
