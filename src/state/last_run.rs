//! Which machines of a map, roster or list are not done, for `--retry-failed`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::durable::Stored;
use crate::model::MinionId;

#[derive(Debug, Serialize, Deserialize)]
pub struct LastRun {
    /// For whoever looks into the folder.
    pub file: String,
    /// By their names in the file.
    pub unfinished: BTreeMap<MinionId, Asked>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Asked {
    Enrolment,
    /// An enrolment, and then its states.
    States,
    Removal,
}

impl Stored for LastRun {}
