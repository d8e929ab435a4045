//! A bridge that stays root, to set a master up for the pillar that we store.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::client::Client;
use super::launch;
use super::location::Location;
use crate::error::Result;
use crate::event::Events;
use crate::ssh::Credentials;

pub struct PillarSetup {
    client: Client,
    pub due: Due,
}

#[derive(Deserialize)]
pub struct Due {
    pub changes: Vec<String>,
    pub restart: bool,
}

impl PillarSetup {
    /// It changes nothing yet.
    pub async fn plan(location: &Location, credentials: &Arc<Credentials>, events: &Events) -> Result<Self> {
        let pipes = launch::launch(location, "setup", credentials, events).await?;
        let (client, _) = Client::start(pipes, location, events).await?;
        let due = client.request("plan", json!({"module": include_str!("bridge/provision_pillar.py")})).await?;
        Ok(Self { client, due })
    }

    pub async fn apply(&self) -> Result<()> {
        self.client.request("apply", json!({"restart": self.due.restart})).await
    }

    pub async fn undo(&self) -> Result<()> {
        self.client.request("undo", json!({})).await
    }

    /// The master has been restarted, or the admin will see to that.
    pub async fn finish(&self) -> Result<()> {
        self.client.request("finish", json!({})).await
    }
}
