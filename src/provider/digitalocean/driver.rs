//! What the parts of this driver share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::Api;
use super::dns::Dns;
use crate::config::DigitalOceanSettings;
use crate::event::Events;
use crate::ssh::HostKey;
use crate::state::Store;

pub struct DigitalOcean {
    pub(super) api: Arc<Api>,
    pub(super) settings: DigitalOceanSettings,
    pub(super) own_keys: Vec<PathBuf>,
    pub(super) key_folder: PathBuf,
    pub(super) events: Events,
    pub(super) progress: Mutex<Option<Progress>>,
}

/// What an attempt and an instance keep.
#[derive(Serialize, Deserialize)]
pub struct Notes {
    pub(super) account: String,
    pub(super) dns: Option<Dns>,
    /// These two only if we created it.
    pub(super) attempt: Option<String>,
    pub(super) host_key: Option<HostKey>,
}

pub fn tag_of(attempt: &str) -> String {
    format!("provision:{attempt}")
}

impl DigitalOcean {
    pub fn new(
        api: Arc<Api>,
        settings: DigitalOceanSettings,
        own_keys: Vec<PathBuf>,
        store: &Store,
        events: Events,
    ) -> Self {
        Self { api, settings, own_keys, key_folder: store.login_keys(), events, progress: Mutex::default() }
    }

    pub(super) fn notes(&self, dns: Option<Dns>) -> Value {
        json!(Notes { account: self.api.account.clone(), dns, attempt: None, host_key: None })
    }
}

/// What this process knows of its own attempt.
#[derive(Clone, Default)]
pub struct Progress {
    /// When a request was sent whose outcome is not known.
    pub(super) unanswered: Option<Instant>,
    pub(super) droplet: Option<u64>,
    pub(super) failed_for_good: bool,
    /// A request was lost, and its droplet never seen.
    pub(super) in_doubt: bool,
}
