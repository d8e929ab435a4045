//! How machines and masters are reached. Tests put fakes in its place.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::salt_relay::SaltRelay;
use crate::error::Result;
use crate::event::Events;
use crate::machine::{Channel, Relay, SshChannel};
use crate::master::{self, Location, Master, Pipes};
use crate::model::{MinionId, PublicPem};
use crate::ssh::{Connection, Credentials, KnownKeys, Target};

/// A login that has worked.
pub struct Session {
    pub channel: Arc<dyn Channel>,
    pub user: String,
    pub port: u16,
    pub host_keys: KnownKeys,
}

#[async_trait]
pub trait Network: Send + Sync {
    async fn log_in(&self, target: &Target, events: &Events) -> Result<Session>;
    async fn bridge(&self, location: &Location, purpose: &'static str, events: &Events) -> Result<Pipes>;
    /// To the holder of `key` among the minions of `master`.
    fn relay(&self, master: &Arc<Master>, id: &MinionId, key: &PublicPem, confirm_timeout: Duration) -> Arc<dyn Relay>;
}

pub struct RealNetwork(pub Arc<Credentials>);

#[async_trait]
impl Network for RealNetwork {
    async fn log_in(&self, target: &Target, events: &Events) -> Result<Session> {
        let connection = Connection::open(target, &self.0, events).await?;
        let (user, port, host_keys) = (connection.user.clone(), connection.port, connection.keys.clone());
        Ok(Session { channel: Arc::new(SshChannel::new(connection)), user, port, host_keys })
    }

    async fn bridge(&self, location: &Location, purpose: &'static str, events: &Events) -> Result<Pipes> {
        master::launch(location, purpose, &self.0, events).await
    }

    fn relay(&self, master: &Arc<Master>, id: &MinionId, key: &PublicPem, confirm_timeout: Duration) -> Arc<dyn Relay> {
        Arc::new(SaltRelay::new(master.clone(), id, key, confirm_timeout))
    }
}
