//! What is kept of a machine, so that later commands need only its name. It holds no secrets.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::{Jumps, Listing};
use crate::model::{Instance, MinionId, PublicPem, Trust, Version};
use crate::ssh::KnownKeys;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: MinionId,
    pub profile: String,
    pub provider: String,
    pub driver: String,
    /// Its master's config folder, after the host if that is another machine. `None` if it is no minion.
    pub master: Option<String>,
    /// `master install` put a master on it.
    pub runs_master: bool,
    /// The provider's machine, for providers that have any.
    pub instance: Option<Instance>,
    /// provision created `instance`, and so may destroy it.
    pub created: bool,
    pub login: Option<Login>,
    /// `None` also for a machine that was kept after a failure.
    pub minion: Option<Minion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listing: Option<Listing>,
    /// It is a proxy minion, and `login` is the machine that runs it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proxy: bool,
    /// `sync` looks after it, and revokes it when `instance` has gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub synced: bool,
    /// The id of the token by which it joined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// A digest of the machine's name for that join, with which it alone can still take the join back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join_run: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub jump: Option<Jumps>,
    pub keys: Vec<PathBuf>,
    pub ssh_config: Option<PathBuf>,
    pub host_keys: KnownKeys,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Minion {
    pub public_key: PublicPem,
    pub trust: Trust,
    pub agent_version: Option<Version>,
}

impl Record {
    pub fn proxy_id(&self) -> Option<&MinionId> {
        self.proxy.then_some(&self.id)
    }

    /// Whether its address is asked of a provider each time, and not read from the record.
    pub fn has_provider_address(&self) -> bool {
        self.driver != "saltify" && self.token.is_none()
    }
}
