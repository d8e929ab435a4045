//! The way by which calls reach a root shell on a machine.

use std::time::Duration;

use async_trait::async_trait;
use tokio::io::AsyncRead;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::library::LIBRARY;
use crate::error::Result;
use crate::model::{MinionId, PublicPem};
use crate::ssh::{Call, Connection, Reply, RootShell};

/// What a call reads, once it has asked for it.
pub struct Input<'a> {
    pub bytes: &'a mut (dyn AsyncRead + Unpin + Send),
    pub progress: &'a (dyn Fn(u64) + Sync),
}

/// The functions in `bootstrap/` are defined at its other end.
#[async_trait]
pub trait Channel: Send + Sync {
    /// `limit` is for a call that may take longer than any step of our own.
    async fn call(&self, call: &Call, limit: Option<Duration>) -> Result<Reply>;
    async fn upload(&self, call: &Call, input: Input<'_>) -> Result<Reply>;
    /// The address from which the machine saw us come.
    async fn client_address(&self) -> Result<Option<String>>;
    async fn close(&self);
}

/// A channel through the machine's own minion, which a call may stop.
#[async_trait]
pub trait Relay: Channel {
    fn expect(&self, id: &MinionId, key: &PublicPem);
    fn be_patient(&self, patience: Duration);
    /// Returns as soon as the machine has the call.
    async fn hand_over(&self, call: &Call) -> Result<()>;
    /// The reply to the call that was handed over.
    async fn collect(&self) -> Result<Reply>;
    /// Returns when the call that was handed over has stopped the minion for good, and said so.
    async fn await_stop(&self) -> Result<()>;
}

pub struct SshChannel {
    connection: Connection,
    shell: Mutex<Option<RootShell>>,
}

impl SshChannel {
    pub fn new(connection: Connection) -> Self {
        Self { connection, shell: Mutex::default() }
    }

    /// The open shell, or a new one if the last call was cut short.
    async fn shell(&self) -> Result<MappedMutexGuard<'_, RootShell>> {
        let mut shell = self.shell.lock().await;
        if let Some(spent) = shell.take_if(|shell| !shell.is_usable()) {
            spent.close().await;
        }
        if shell.is_none() {
            let new = self.connection.root_shell().await?;
            new.evaluate(&LIBRARY).await?;
            *shell = Some(new);
        }
        Ok(MutexGuard::map(shell, |shell| shell.as_mut().expect("just opened")))
    }
}

#[async_trait]
impl Channel for SshChannel {
    async fn call(&self, call: &Call, limit: Option<Duration>) -> Result<Reply> {
        self.shell().await?.call(call, limit).await
    }

    async fn upload(&self, call: &Call, input: Input<'_>) -> Result<Reply> {
        self.shell().await?.upload(call, input.bytes, input.progress).await
    }

    async fn client_address(&self) -> Result<Option<String>> {
        Ok(self.shell().await?.client_address.clone())
    }

    async fn close(&self) {
        if let Some(shell) = self.shell.lock().await.take() {
            shell.close().await;
        }
        self.connection.close().await;
    }
}
