//! A rekey in waves that is not over. Unlike any other change, a new key would be made again by each rerun.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::durable::Stored;
use crate::model::MinionId;

#[derive(Debug, Serialize, Deserialize)]
pub struct Rekeying {
    /// For whoever looks into the folder.
    pub master: String,
    /// By id, the key that it is to lose.
    pub old_keys: BTreeMap<MinionId, OldKey>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OldKey {
    pub fingerprint: String,
    /// In seconds since 1970.
    pub since: u64,
}

impl Stored for Rekeying {}
