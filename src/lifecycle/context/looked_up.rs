use std::collections::HashMap;

use crate::config::{Contents, Inventory};
use crate::error::Result;
use crate::state::Record;

/// What has been read, so that a thousand machines need it read only once.
#[derive(Default)]
pub struct LookedUp {
    pub(super) sdb: tokio::sync::Mutex<HashMap<String, serde_json::Value>>,
    pub(super) inventories: tokio::sync::Mutex<HashMap<Inventory, Result<Contents>>>,
    pub(super) records: std::sync::OnceLock<Result<Vec<Record>>>,
}
