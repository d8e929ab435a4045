//! The Salt master, through its own Python API: key stores and event framing differ between its releases.

mod client;
mod facts;
mod fault;
mod launch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::client::Client;
pub use self::client::News;
pub use self::facts::Facts;
pub use self::launch::Location;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::model::{Keys, MinionId, PublicPem};
use crate::ssh::Credentials;

pub struct Master {
    pub facts: Facts,
    client: Client,
    events: Events,
    rotation_asked: AtomicBool,
}

pub struct Watch(mpsc::UnboundedReceiver<News>);

impl Watch {
    pub async fn next(&mut self) -> Result<News> {
        self.0.recv().await.ok_or_else(client::ended)
    }
}

impl Master {
    pub async fn open(location: &Location, credentials: &Arc<Credentials>, events: &Events) -> Result<Self> {
        let pipes = launch::launch(location, credentials, events).await?;
        let (client, facts) = Client::start(pipes, location, events).await?;
        events.debug(format!("the master is Salt {}; its minions are {}", facts.version, facts.trust()));
        Ok(Self { facts, client, events: events.clone(), rotation_asked: AtomicBool::new(false) })
    }

    pub async fn keys(&self, minion: &MinionId) -> Result<Keys> {
        self.client.request("keys", json!({"minion": minion})).await
    }

    /// Sets all of an id's keys. Does nothing and says `false` if its accepted key is not among `if_accepted`.
    pub async fn swap_keys(&self, minion: &MinionId, keys: &Keys, if_accepted: &[Option<&PublicPem>]) -> Result<bool> {
        self.client.request("swap_keys", json!({"minion": minion, "keys": keys, "if_accepted": if_accepted})).await
    }

    /// Drops the session key and cached data of a key that has been removed, and announces the removal.
    pub async fn forget(&self, minion: &MinionId) -> Result<()> {
        self.client.request::<()>("forget", json!({"minion": minion})).await?;
        self.fire("salt/key", json!({"result": true, "act": "delete", "id": minion})).await;
        Ok(())
    }

    /// Cuts off connected minions whose keys have gone. The master does it at most once per interval.
    pub async fn rotate(&self) -> Result<()> {
        if !self.facts.rotates {
            let risk = "the master has rotate_aes_key off, so a removed minion can run jobs until the master restarts";
            self.events.once(Event::Warning, risk);
            return Ok(());
        }
        self.rotation_asked.store(true, Ordering::Relaxed);
        self.client.request("rotate", json!({})).await
    }

    /// Whether a rotation that this run asked for has yet to happen.
    pub async fn rotation_pending(&self) -> bool {
        self.rotation_asked.load(Ordering::Relaxed)
            && self.client.request("rotation_pending", json!({})).await.unwrap_or(true)
    }

    /// An event that can't be fired is worth a warning, but not the undoing of a machine.
    pub async fn fire(&self, tag: &str, data: Value) {
        if let Err(error) = self.client.request::<()>("fire", json!({"tag": tag, "data": data})).await {
            self.events.warn(format!("the event {tag} was not fired: {error}"));
        }
    }

    pub fn watch(&self, minion: &MinionId) -> Watch {
        Watch(self.client.watch(minion))
    }

    /// Sends a job and returns its id. The answer comes to the minion's [`Watch`].
    pub async fn publish(&self, minion: &MinionId, function: &str, arguments: &[&str]) -> Result<String> {
        self.client.request("publish", json!({"minion": minion, "function": function, "arguments": arguments})).await
    }
}
