use serde::{Deserialize, Serialize};

use crate::durable::Stored;
use crate::model::MinionId;

/// A change to a master that is under way. If it is found later, it is taken back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MasterChange {
    pub master: String,
    #[serde(flatten)]
    pub kind: ChangeKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum ChangeKind {
    Sign {
        minions: Vec<MinionId>,
        switched: bool,
    },
    /// All are switched, and it only remains to tell those that follow the master by themselves.
    Signed {
        minions: Vec<MinionId>,
    },
    Rotate {
        pki_dir: String,
    },
}

impl Stored for MasterChange {}
