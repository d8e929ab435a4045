//! Challenges, each good for one proof. Only those that a good proof has used are remembered, so a stranger costs no memory.

use std::collections::HashMap;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::keys::{Sealed, ServiceKeys};
use crate::model::{Sha256Digest, random_token, seconds_since_1970};

/// A machine repeats a request for five minutes.
const LIFETIME: u64 = 360;

#[derive(Serialize, Deserialize)]
struct Challenge {
    /// A restart forgets which were used, so it ends them all.
    process: String,
    word: String,
    expires: u64,
}

impl Sealed for Challenge {
    const PREFIX: &str = "pvc1_";
}

pub struct Challenges {
    process: String,
    /// By word, with the time at which each expires.
    used: Mutex<HashMap<String, u64>>,
}

impl Default for Challenges {
    fn default() -> Self {
        Self { process: random_token(), used: Mutex::default() }
    }
}

/// The platform sees only this, from which the challenge can't be told.
pub fn audience(keys: &ServiceKeys, challenge: &str, fingerprint: Option<&str>) -> String {
    format!("provision-{}", Sha256Digest::of(serde_json::json!([keys.pin(), challenge, fingerprint]).to_string()))
}

impl Challenges {
    pub fn issue(&self, keys: &ServiceKeys) -> String {
        keys.seal(&Challenge {
            process: self.process.clone(),
            word: random_token(),
            expires: seconds_since_1970() + LIFETIME,
        })
    }

    /// `false` if it is not ours, too old, or used.
    pub fn use_up(&self, keys: &ServiceKeys, text: &str) -> bool {
        let live =
            keys.unseal(text).filter(|it: &Challenge| it.process == self.process && it.expires > seconds_since_1970());
        live.is_some_and(|it| self.used.lock().expect("no holder panics").insert(it.word, it.expires).is_none())
    }

    pub fn forget_old(&self) {
        self.used.lock().expect("no holder panics").retain(|_, expires| *expires >= seconds_since_1970());
    }
}
