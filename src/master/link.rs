//! One running bridge, and what can be asked of its master.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Map, Value, json};

use super::client::Client;
use super::facts::Facts;
use super::launch::Pipes;
use super::location::Location;
use super::pings::Pings;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::model::{Keys, MinionId, PublicPem};

pub struct Link {
    /// As records name it.
    pub name: String,
    pub facts: Facts,
    /// Where we reached it, if it is on another machine.
    host: Option<String>,
    pub(super) client: Arc<Client>,
    pings: Pings,
    events: Events,
    rotation_asked: AtomicBool,
    /// The bridge does one thing at a time and can't be interrupted, so slow requests queue here instead.
    pub(super) slow_turn: tokio::sync::Mutex<()>,
}

impl Link {
    pub async fn over(pipes: Pipes, location: &Location, events: &Events) -> Result<Self> {
        let host = pipes.host.clone();
        let (client, facts) = Client::start(pipes, location, events).await?;
        events.debug(format!("the master is Salt {}; its minions are {}", facts.version, facts.trust()));
        let (name, events) = (location.to_string(), events.clone());
        Ok(Self {
            name,
            facts,
            host,
            client: Arc::new(client),
            pings: Pings::default(),
            events,
            rotation_asked: AtomicBool::new(false),
            slow_turn: Default::default(),
        })
    }

    /// Where a minion can expect it, if that is known.
    pub fn address(&self) -> Option<&str> {
        self.facts.address().or(self.host.as_deref())
    }

    pub(super) fn is_here(&self) -> bool {
        self.host.is_none()
    }

    /// As the master has them: one that something else enrolled need not be a valid [`MinionId`].
    pub async fn accepted_ids(&self) -> Result<Vec<String>> {
        self.client.request("accepted_ids", json!({})).await
    }

    /// The public half of the signing key, which is made if there is none.
    pub async fn provide_signing_key(&self) -> Result<PublicPem> {
        self.client.request("provide_signing_key", json!({})).await
    }

    /// Writes a new key for the master's next start, and keeps the old one beside it.
    pub async fn replace_own_key(&self) -> Result<PublicPem> {
        self.client.request("replace_own_key", json!({})).await
    }

    pub async fn keys(&self, minion: &MinionId) -> Result<Keys> {
        self.client.request("keys", json!({"minion": minion})).await
    }

    /// Sets all of an id's keys. Does nothing and says `false` if its accepted key is not among `if_accepted`.
    pub async fn swap_keys(&self, minion: &MinionId, keys: &Keys, if_accepted: &[Option<&PublicPem>]) -> Result<bool> {
        self.client.request("swap_keys", json!({"minion": minion, "keys": keys, "if_accepted": if_accepted})).await
    }

    /// Like `swap_keys` with none, but a rejection stays: that is the admin's word.
    pub async fn clear_keys(&self, minion: &MinionId, if_accepted: &[Option<&PublicPem>]) -> Result<Option<Keys>> {
        let left = Keys { rejected: self.keys(minion).await?.rejected, ..Keys::default() };
        Ok(self.swap_keys(minion, &left, if_accepted).await?.then_some(left))
    }

    /// Drops the session key and cached data of a key that has been removed.
    pub async fn forget(&self, minion: &MinionId) -> Result<()> {
        self.client.request("forget", json!({"minion": minion})).await
    }

    /// Fires `salt/key` for the keys that an id has `now`. The peers in a 3008 cluster copy each such event into the
    /// store, so there it must have the key, and must never be a deletion that has been overtaken.
    pub async fn announce_keys(&self, minion: &MinionId, now: &Keys, revoked_one: bool) {
        let held = [("reject", &now.rejected), ("accept", &now.accepted), ("pend", &now.pending)];
        let held = held.into_iter().find_map(|(act, key)| Some((act, key.as_ref()?)));
        if revoked_one && (held.is_none() || !self.facts.in_cluster) {
            self.fire("salt/key", json!({"result": true, "act": "delete", "id": minion})).await;
        }
        if let Some((act, key)) = held.filter(|(act, _)| *act == "accept" || self.facts.in_cluster) {
            self.fire("salt/key", json!({"result": true, "act": act, "id": minion, "pub": key})).await;
        }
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
    /// It is sent at once, whenever the result is awaited.
    pub fn fire(&self, tag: &str, data: Value) -> impl Future<Output = ()> + use<> {
        let fired = self.client.request::<()>("fire", json!({"tag": tag, "data": data}));
        let (tag, events) = (tag.to_owned(), self.events.clone());
        async move {
            if let Err(error) = fired.await {
                events.warn(format!("the event {tag} was not fired: {error}"));
            }
        }
    }

    /// Returns when the bridge has subscribed to the master's events.
    pub(super) async fn listen(&self) -> Result<()> {
        self.client.request("listen", json!({})).await
    }

    /// The value of an `sdb://` URI, or why it has none. `profiles` add to those in the master's config.
    pub async fn sdb(&self, uri: &str, profiles: Map<String, Value>) -> Result<Result<Value, String>> {
        self.client.request("sdb", json!({"uri": uri, "profiles": profiles})).await
    }

    /// For each finding its code, its place, and what it is about.
    pub async fn audit(&self) -> Result<Vec<(String, String, String)>> {
        self.client.request("audit", json!({})).await
    }

    /// Sends a job and returns its id. The answer comes to whoever watches the minion.
    pub(super) async fn publish(&self, minion: &str, function: &str, arguments: Value) -> Result<String> {
        self.client.request("publish", json!({"minions": [minion], "function": function, "arguments": arguments})).await
    }

    /// The same for a ping that may wait a moment for those of other minions.
    pub(super) async fn publish_shared_ping(&self, minion: &str, others: usize) -> Result<String> {
        self.pings.send(&self.client, minion, others).await
    }
}
