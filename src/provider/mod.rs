//! Providers create or find machines, and say how to reach them. They know nothing of Salt.

mod saltify;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use crate::config::{Driver, Plan};
use crate::error::Result;
use crate::event::Events;
use crate::model::{Attempt, Destination, Instance};
use crate::ssh::HostKey;

/// How to log in to a machine. The user's own `host` and `ssh` settings outrank it.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// `None` if only the settings can say.
    pub destination: Option<Destination>,
    pub keys: Vec<PathBuf>,
    pub host_key: Option<HostKey>,
    /// How long a machine that was just created may take to let us in.
    pub boot_time: Duration,
}

/// What `create` would make.
#[derive(Debug, Clone, Default)]
pub struct Draft {
    pub summary: String,
    /// Becomes the attempt's notes.
    pub notes: Value,
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// The machine of this name. Several of that name are an error.
    async fn find(&self, name: &str) -> Result<Option<Instance>>;

    async fn list(&self) -> Result<Vec<Instance>>;

    /// Checks all that can be checked without creating anything.
    async fn draft(&self, name: &str) -> Result<Draft>;

    /// Fails with `provider_refused` only if it is certain that nothing was made.
    async fn create(&self, name: &str, attempt: &Attempt, events: &Events) -> Result<Instance>;

    /// Destroys whatever `attempt` made, and nothing else. Safe to repeat.
    async fn abandon(&self, name: &str, attempt: &Attempt, events: &Events) -> Result<()>;

    /// Waits until the machine has an address. `None` if it no longer exists.
    async fn reach(&self, instance: &Instance) -> Result<Option<Access>>;

    /// Succeeds if the machine has gone already.
    async fn destroy(&self, instance: &Instance, events: &Events) -> Result<()>;
}

pub async fn open(plan: &Plan) -> Result<Arc<dyn Provider>> {
    Ok(match &plan.driver {
        Driver::Saltify => Arc::new(saltify::Saltify),
    })
}
