use std::collections::HashMap;

use crate::config::{Entry, Inventory};
use crate::error::Result;
use crate::model::MinionId;
use crate::state::Record;

/// What has been read, so that a thousand machines need it read only once.
#[derive(Default)]
pub struct LookedUp {
    pub(super) sdb: tokio::sync::Mutex<HashMap<String, serde_json::Value>>,
    pub(super) inventories: std::sync::Mutex<HashMap<Inventory, HashMap<MinionId, Entry>>>,
    pub(super) records: std::sync::OnceLock<Result<Vec<Record>>>,
}
