//! The way to a fake host through its minion. Time passes whenever that is silent, so the watchdog then acts.

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;

use super::world::Shared;
use crate::error::{Code, Error, Result};
use crate::fault;
use crate::machine::{Channel, Input, Relay};
use crate::model::{MinionId, PublicPem};
use crate::ssh::{Call, Reply};

/// The number of each host's watchdog, which no end of ours ends.
pub const WATCHDOG: usize = usize::MAX;

pub struct FakeRelay {
    pub world: Shared,
    pub masters: Vec<String>,
    /// Its id and its key.
    pub minion: Mutex<(String, PublicPem)>,
    pub kept: Mutex<Option<Reply>>,
}

impl FakeRelay {
    fn address(&self) -> Result<String> {
        let (mut world, (id, key)) = (self.world.get(), self.minion.lock().unwrap().clone());
        if self.masters.iter().all(|master| world.obeying(master, &id).is_empty()) {
            world.wait_out_watchdogs();
        }
        let obeying = Vec::from_iter(self.masters.iter().flat_map(|master| world.obeying(master, &id)));
        let mut found = world.hosts.iter().filter(|(_, host)| obeying.iter().any(|it| std::ptr::eq(*it, *host)));
        match (found.next().filter(|(_, host)| host.disk.key == Some(key)), found.next()) {
            (Some((address, _)), None) => Ok(address.clone()),
            (Some(_), Some(_)) => Err(Error::new(Code::IdTaken, "two machines answer to this id")),
            (None, _) => Err(Error::new(Code::Unreachable, "its minion did not answer")),
        }
    }

    fn execute(&self, call: &Call) -> Result<Reply> {
        let address = self.address()?;
        let (status, said) = self.world.get().execute(&address, WATCHDOG, call.text()).expect("it has just answered");
        fault::step("hear from the machine")?;
        let mut reply = Reply::of(&said);
        reply.status = status;
        Ok(reply)
    }
}

#[async_trait]
impl Channel for FakeRelay {
    async fn call(&self, call: &Call, _: Option<Duration>) -> Result<Reply> {
        let reply = self.execute(call)?;
        tokio::task::yield_now().await;
        self.address().map(|_| reply)
    }

    async fn upload(&self, call: &Call, _: Input<'_>) -> Result<Reply> {
        self.call(call, None).await
    }

    async fn client_address(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn close(&self) {}
}

#[async_trait]
impl Relay for FakeRelay {
    fn expect(&self, id: &MinionId, key: &PublicPem) {
        *self.minion.lock().unwrap() = (id.to_string(), key.clone());
    }

    fn be_patient(&self, _: Duration) {}

    async fn hand_over(&self, call: &Call) -> Result<()> {
        *self.kept.lock().unwrap() = Some(self.execute(call)?);
        Ok(())
    }

    async fn await_stop(&self) -> Result<()> {
        if self.kept.lock().unwrap().as_ref().is_some_and(|reply| reply.has("stopped")) {
            return Ok(());
        }
        std::future::pending().await
    }

    async fn collect(&self) -> Result<Reply> {
        self.address().map(|_| self.kept.lock().unwrap().take().expect("a call was handed over"))
    }
}
