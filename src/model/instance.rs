//! What providers hand us to keep. It goes into records and the journal, so it holds no secrets.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A machine as its provider knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    /// Never used for another machine, as names are.
    pub id: String,
    pub name: String,
    /// Whatever else the provider will need to reach or destroy it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub notes: Value,
}

/// One request for a new machine. It is journalled before it is made, since its reply may be lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// Random. The provider marks the machine with it, to know it from others of the same name.
    pub token: String,
    /// Seconds since 1970.
    pub started: u64,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub notes: Value,
}

fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl Attempt {
    pub fn new(notes: Value) -> Self {
        Self { token: random_token(), started: since_1970().as_secs(), notes }
    }

    pub fn age(&self) -> Duration {
        since_1970().saturating_sub(Duration::from_secs(self.started))
    }
}

/// 128 random bits in hex, for names that must not collide or be guessed.
pub fn random_token() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}
