//! What a record says of a minion's set-up, beside its key.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::read_table;
use crate::model::{Install, Sha256Digest};
use crate::ssh::HostKey;

const MOST_MASTERS: usize = 16;

/// What an adopted or joined minion has said of itself. It is there to be shown: no login, password or destroy goes by it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    pub addresses: Vec<IpAddr>,
    pub host_keys: Vec<HostKey>,
    pub machine_id: Option<String>,
    pub install: Option<Install>,
    pub service: Option<String>,
    pub masters: Vec<String>,
    /// Why provision can do no more than watch and revoke it.
    pub obstacle: Option<String>,
}

/// The config that a minion is to keep: provision's own file, or all the files that it was adopted with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigMark {
    pub sha256: Sha256Digest,
    /// Empty if that config names none.
    pub masters: Vec<String>,
}

impl ConfigMark {
    pub fn of(drop_in: &str) -> Self {
        let masters = read_table(drop_in).and_then(|mut options| options.remove("master")).unwrap_or_default();
        Self { sha256: Sha256Digest::of(drop_in), masters: masters_in(&masters) }
    }
}

/// The value of a minion's option `master`, as a list.
pub fn masters_in(option: &Value) -> Vec<String> {
    let listed = option.as_array().map_or(std::slice::from_ref(option), Vec::as_slice);
    let names = listed.iter().filter_map(Value::as_str).filter(|name| !name.is_empty());
    names.take(MOST_MASTERS).map(|name| format!("{name:.260}")).collect()
}
