//! What every provider does.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Code, Error, Result};
use crate::model::{Attempt, Destination, HostKeyPin, Instance, Power};
use crate::ssh::HostKey;

/// How to log in to a machine. The user's own `host` and `ssh` settings outrank it.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// `None` if only the settings can say.
    pub destination: Option<Destination>,
    pub keys: Vec<PathBuf>,
    pub jump: Option<Destination>,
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
    Pin(HostKeyPin),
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

/// A machine with all that its provider's list says of it.
#[derive(Debug, Clone, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub instance: Instance,
    pub status: Option<String>,
    pub size: Option<String>,
    pub address: Option<IpAddr>,
    /// The token of the attempt that made it.
    pub attempt: Option<String>,
}

/// What a provider knows of one machine that asks to join.
#[derive(Debug, Clone)]
pub struct Described {
    pub instance: Instance,
    /// `None` if it is neither running nor starting.
    pub is_running: Option<bool>,
    /// The rest only from EC2.
    pub addresses: Vec<IpAddr>,
    pub tags: BTreeMap<String, String>,
}

impl Described {
    pub fn of(instance: Instance) -> Self {
        Self { instance, is_running: Some(true), addresses: Vec::new(), tags: BTreeMap::new() }
    }
}

/// An autoscaler that holds its machines back until it is told to go on.
#[async_trait]
pub trait Hooks: Send + Sync {
    /// The ids of the members that wait to be put into service.
    async fn waiting(&self) -> Result<Vec<String>>;

    async fn admit(&self, instance: &Instance) -> Result<()>;

    /// Lets go of the members that wait to be terminated.
    async fn release(&self) -> Result<()>;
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

    async fn inventory(&self) -> Result<Vec<Listed>> {
        let listed = |instance| Listed { instance, status: None, size: None, address: None, attempt: None };
        Ok(self.list().await?.into_iter().map(listed).collect())
    }

    /// `None` if it knows no machine of this id, which a new one may be for a while.
    async fn describe(&self, id: &str) -> Result<Option<Described>> {
        Ok(self.list().await?.into_iter().find(|instance| instance.id == id).map(Described::of))
    }

    /// Two profiles of one provider have the same machines unless this differs.
    async fn account(&self) -> Result<String> {
        Ok(String::new())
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

    /// `false` if it was so already. A start ends when the machine has an address, and a stop when it is off.
    async fn power(&self, _: &Instance, action: Power) -> Result<bool> {
        Err(Error::new(Code::Usage, format!("its provider can't {action} a machine"))
            .hint("use that provider's own tool"))
    }

    fn hooks(&self) -> Option<&dyn Hooks> {
        None
    }

    /// Rows that all have the same keys.
    async fn catalogue(&self, _: Catalogue) -> Result<Vec<Map<String, Value>>> {
        Err(Error::new(Code::Usage, "this provider has no list of images, sizes or locations")
            .hint("name one whose driver is digitalocean, ec2, hetzner, proxmox or libvirt"))
    }
}

/// The one machine among those of a name.
pub fn only(name: &str, mut found: Vec<Instance>) -> Result<Option<Instance>> {
    if found.len() < 2 {
        return Ok(found.pop());
    }
    let ids: Vec<&str> = found.iter().map(|instance| instance.id.as_str()).collect();
    Err(Error::new(Code::Ambiguous, format!("{} machines are named {name}: {}", ids.len(), ids.join(", ")))
        .hint("say which with --instance ID"))
}
