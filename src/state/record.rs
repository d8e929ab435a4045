//! What is kept of a machine, so that later commands need only its name. It holds no secrets.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::claims::{Claims, ConfigMark};
use super::joined::{Joined, Vouched};
use crate::config::{Jumps, Listing, Plan};
use crate::durable::Stored;
use crate::model::{Instance, MinionId, PublicPem, Sha256Digest, Trust, Version};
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
    /// The id of the token by which it joined, or of its platform's word for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// A digest of the machine's name for that join, with which it alone can still take the join back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join_run: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joined: Option<Joined>,
    /// Its config is somebody else's work, and this is what it said when it was adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Claims>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<ConfigMark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_change: Option<AgentChange>,
    /// `rename` has given it its id, so the same command again has nothing to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_id: Option<MinionId>,
}

/// The latest change of a minion's version, other than by `rollback`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentChange {
    pub from: Version,
    pub to: Version,
    /// `upgrade` made it, so the settings may know nothing of it.
    pub by_upgrade: bool,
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

impl Stored for Record {}

impl Record {
    /// Before anything is known of its machine.
    pub fn of(plan: &Plan, master: Option<String>) -> Self {
        Self {
            id: plan.id.clone(),
            profile: plan.profile.clone(),
            provider: plan.provider.clone(),
            driver: plan.driver.name().to_owned(),
            master,
            runs_master: false,
            instance: None,
            created: false,
            login: None,
            minion: None,
            listing: plan.listing.clone(),
            proxy: plan.proxy.is_some(),
            synced: plan.member.is_some(),
            token: None,
            join_run: None,
            joined: None,
            adopted: None,
            config: None,
            agent_change: None,
            former_id: None,
        }
    }

    /// An instance's id means something only to the provider that gave it.
    pub fn has_provider_of(&self, plan: &Plan) -> bool {
        self.driver == plan.driver.name() && self.provider == plan.provider
    }

    pub fn instance_id(&self) -> Option<&String> {
        self.instance.as_ref().map(|instance| &instance.id)
    }

    pub fn has_host_key_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|record| record.login.as_ref()?.host_keys.machine.as_ref());
        own.is_some() && own == others
    }

    /// A clone of its disk has its host key, but is elsewhere.
    pub fn is_machine_of(&self, other: &Self) -> bool {
        let place = |record: &Self| match self.has_provider_address() && other.has_provider_address() {
            true => record.instance_id().cloned(),
            false => record.login.as_ref().map(|login| format!("{} {}", login.host, login.port)),
        };
        self.has_host_key_of(other) && place(self) == place(other)
    }

    /// Whether it joined by token, in the run that its machine knows by this name.
    pub fn joined_in(&self, run: &str) -> bool {
        self.join_run == Some(Sha256Digest::of(run).to_string())
    }

    pub fn joined_by(&self) -> Option<&String> {
        self.token.as_ref().or(self.joined.as_ref().and_then(|joined| joined.by.as_ref()))
    }

    pub fn has_undone(&self, run: &str) -> bool {
        self.joined.as_ref().is_some_and(|joined| joined.undone_run == Some(Sha256Digest::of(run).to_string()))
    }

    /// What it has said of itself, if no login has shown that.
    pub fn claims(&self) -> Option<&Claims> {
        self.adopted.as_ref().or(self.joined.as_ref().map(|joined| &joined.claims))
    }

    pub fn vouched(&self) -> Option<&Vouched> {
        self.joined.as_ref()?.vouched.as_ref()
    }

    pub fn awaits_states(&self) -> bool {
        self.joined.as_ref().is_some_and(|joined| joined.awaits_states)
    }

    pub fn kept_its_key(&self) -> bool {
        self.joined.as_ref().is_some_and(|joined| joined.kept_its_key)
    }

    pub fn proxy_id(&self) -> Option<&MinionId> {
        self.proxy.then_some(&self.id)
    }

    /// Whether its address is asked of a provider each time, and not read from the record.
    pub fn has_provider_address(&self) -> bool {
        self.driver != "saltify" && self.token.is_none()
    }
}
