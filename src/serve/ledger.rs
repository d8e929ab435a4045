//! The tokens on disk, and the instances that have joined. Each change replaces one file under a lock, so a use is taken once, and for good.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::token::{Terms, Use};
use crate::durable;
use crate::error::{Code, Error, Result};
use crate::state::Store;

#[derive(Serialize, Deserialize)]
struct Service {
    listens: SocketAddr,
}

impl durable::Stored for Service {}
impl durable::Stored for Terms {}
impl durable::Stored for Use {}

pub struct Ledger {
    store: Store,
    /// A queue for this process, since the lock on disk can only be polled.
    turn: Mutex<()>,
}

impl Ledger {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), turn: Mutex::default() }
    }

    fn path(&self, id: &str) -> PathBuf {
        self.store.join_folder().join("tokens").join(format!("{id}.json"))
    }

    pub fn get(&self, id: &str) -> Result<Terms> {
        let is_id = id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let terms = if is_id { durable::load(&self.path(id))? } else { None };
        terms.ok_or_else(|| Error::new(Code::BadToken, "there is no such token").hint("ask for a new token"))
    }

    /// The oldest first.
    pub fn list(&self) -> Result<Vec<Terms>> {
        let mut paths = durable::list(&self.store.join_folder().join("tokens"))?;
        paths.retain(|path| path.extension().is_some_and(|end| end == "json"));
        let mut all: Vec<Terms> =
            paths.iter().filter_map(|path| durable::load(path).transpose()).collect::<Result<_>>()?;
        all.sort_by_key(|terms| terms.created);
        Ok(all)
    }

    pub fn save(&self, terms: &Terms) -> Result<()> {
        durable::save(&self.path(&terms.id), terms)
    }

    async fn change(&self, id: &str, change: impl FnOnce(&mut Terms) -> Result<()>) -> Result<()> {
        let (_turn, _lock) = (self.turn.lock().await, self.store.join_lock("tokens").await?);
        let mut terms = self.get(id)?;
        change(&mut terms)?;
        self.save(&terms)
    }

    pub async fn revoke(&self, id: &str) -> Result<()> {
        self.change(id, |terms| {
            terms.revoked = true;
            Ok(())
        })
        .await
    }

    /// A key that has had its use gets no other: its enrolment was revoked, or else it would be `resuming`.
    pub(super) async fn spend(&self, id: &str, taken: Use, resuming: bool) -> Result<()> {
        self.change(id, |terms| match terms.spent.contains(&taken) && !terms.revoked {
            true if resuming => Ok(()),
            true => Err(Error::new(Code::TokenSpent, "this key has used the token, and was revoked")
                .hint("ask for a new token")),
            false => terms.check_usable().map(|()| terms.spent.push(taken)),
        })
        .await
    }

    fn instance_path(&self, name: &str) -> PathBuf {
        self.store.join_folder().join("instances").join(format!("{name}.json"))
    }

    /// Of the instance whose passes have this name.
    pub(super) fn first_use(&self, name: &str) -> Result<Option<Use>> {
        durable::load(&self.instance_path(name))
    }

    /// The same as `spend`, for an instance. It has one use, and that is never forgotten.
    pub(super) async fn spend_instance(&self, name: &str, taken: Use, resuming: bool) -> Result<()> {
        let (_turn, _lock) = (self.turn.lock().await, self.store.join_lock("instances").await?);
        match self.first_use(name)? {
            None => durable::save(&self.instance_path(name), &taken),
            Some(first) if first == taken && resuming => Ok(()),
            Some(first) => Err(first.refusal()),
        }
    }

    /// Where `serve` last listened.
    pub fn service_address(&self) -> Result<Option<SocketAddr>> {
        let service: Option<Service> = durable::load(&self.store.join_folder().join("service.json"))?;
        Ok(service.map(|service| service.listens))
    }

    pub(super) fn set_service_address(&self, listens: SocketAddr) -> Result<()> {
        durable::save(&self.store.join_folder().join("service.json"), &Service { listens })
    }
}

#[cfg(test)]
mod tests {
    use super::super::token::tests::FORMAT_1;
    use super::*;

    const ID: &str = "0123456789abcdef";

    fn ledger() -> (tempfile::TempDir, Ledger) {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::new(&Store::new(folder.path()));
        durable::write(&ledger.path(ID), FORMAT_1.as_bytes()).unwrap();
        (folder, ledger)
    }

    #[test]
    fn format_1_opens_whole() {
        let (_folder, ledger) = ledger();
        ledger.save(&ledger.get(ID).unwrap()).unwrap();
        let saved: serde_json::Value = serde_json::from_slice(&std::fs::read(ledger.path(ID)).unwrap()).unwrap();
        assert_eq!(saved.to_string(), FORMAT_1);
    }

    #[test]
    fn what_the_first_release_wrote_opens_whole() {
        let ledger = Ledger::new(&Store::new(&crate::testing::fixture("state")));
        let tokens = ledger.list().unwrap();
        assert_eq!(tokens.len(), 2);
        tokens.iter().for_each(|terms| crate::testing::assert_opens_whole::<Terms>(&ledger.path(&terms.id)));
        assert_eq!(ledger.service_address().unwrap(), "10.77.0.1:4507".parse().ok());
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn services_that_share_a_folder_hand_out_the_last_use_once() {
        let (folder, ledger) = ledger();
        let taken = |number: u8| Use { id: "web-2".parse().unwrap(), fingerprint: number.to_string() };
        let mut tries = tokio::task::JoinSet::new();
        for number in 0..8 {
            let own = Ledger::new(&Store::new(folder.path()));
            tries.spawn(async move { own.spend(ID, taken(number), false).await.ok().map(|()| number) });
        }
        let [winner] = Vec::from_iter(tries.join_all().await.into_iter().flatten())[..] else {
            panic!("not one winner")
        };
        assert!(ledger.spend(ID, taken(winner), true).await.is_ok());
        assert!(ledger.spend(ID, taken(winner), false).await.is_err());
        assert!(ledger.spend(ID, taken(9), true).await.is_err());
        assert_eq!(ledger.get(ID).unwrap().spent.len(), 2);
    }
}
