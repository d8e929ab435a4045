//! When each minion of one master last answered us.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::durable::Stored;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    /// For whoever looks into the folder.
    pub master: String,
    /// By id, in seconds since 1970.
    pub answered: BTreeMap<String, u64>,
    /// The same for when each that has not answered since was first missed.
    pub silent_since: BTreeMap<String, u64>,
}

impl Stored for Seen {}
