//! What every provider does.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::error::{Code, Error, Result};
use crate::model::{Attempt, Destination, Instance};
use crate::ssh::HostKey;

/// How to log in to a machine. The user's own `host` and `ssh` settings outrank it.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// `None` if only the settings can say.
    pub destination: Option<Destination>,
    pub keys: Vec<PathBuf>,
    pub proxy_command: Option<String>,
    pub host_key: Vouch,
    /// How long a machine that was just created may take to let us in.
    pub boot_time: Duration,
}

/// What a provider can say of a machine's host key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Vouch {
    #[default]
    Nothing,
    Key(HostKey),
    /// Others can read this key's private half, so it is good for one login and is then replaced.
    Seeded(HostKey),
    /// It is on this computer, so the first key of one that was just made is its own.
    /// Its address passes from machine to machine, so known_hosts and ssh_config can't be about it.
    Local,
}

/// What `create` would make.
#[derive(Debug, Clone, Default)]
pub struct Draft {
    pub summary: String,
    /// Becomes the attempt's notes.
    pub notes: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Catalogue {
    Images,
    Sizes,
    Locations,
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// The machine of this name. Several of that name are an error.
    async fn find(&self, name: &str) -> Result<Option<Instance>>;

    async fn list(&self) -> Result<Vec<Instance>>;

    /// The machines that `sync` follows.
    async fn members(&self) -> Result<Vec<Instance>> {
        self.list().await
    }

    /// Checks all that can be checked without creating anything.
    async fn draft(&self, name: &str) -> Result<Draft>;

    /// Fails with `provider_refused` only if it is certain that nothing was made.
    async fn create(&self, name: &str, attempt: &Attempt) -> Result<Instance>;

    /// Destroys whatever `attempt` made, and nothing else. Safe to repeat.
    async fn abandon(&self, name: &str, attempt: &Attempt) -> Result<()>;

    /// Waits until the machine has an address. `None` if it no longer exists.
    async fn reach(&self, instance: &Instance) -> Result<Option<Access>>;

    /// An error if that is not certain.
    async fn has_gone(&self, instance: &Instance) -> Result<bool> {
        Ok(self.reach(instance).await?.is_none())
    }

    /// Succeeds if the machine has gone already.
    async fn destroy(&self, instance: &Instance) -> Result<()>;

    /// Rows that all have the same keys.
    async fn catalogue(&self, _: Catalogue) -> Result<Vec<Map<String, Value>>> {
        Err(Error::new(Code::Usage, "this provider has no list of images, sizes or locations")
            .hint("name one whose driver is digitalocean"))
    }
}

/// The one machine among those of a name.
pub(super) fn only(name: &str, mut found: Vec<Instance>) -> Result<Option<Instance>> {
    if found.len() < 2 {
        return Ok(found.pop());
    }
    let ids: Vec<&str> = found.iter().map(|instance| instance.id.as_str()).collect();
    Err(Error::new(Code::Ambiguous, format!("{} machines are named {name}: {}", ids.len(), ids.join(", ")))
        .hint("say which with --instance ID"))
}
