//! One master, or several that share their minions.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::facts::Facts;
use super::holdings::Holdings;
use super::link::Link;
use super::pace::Pace;
use super::question::{Question, Watch, publish};
use crate::error::{Code, Error, Result};
use crate::model::{Keys, MinionId};

/// What a minion calls its master: one, or several that each hold its key.
pub struct Master {
    /// Those of the first that was reached.
    pub facts: Facts,
    /// Never empty.
    pub links: Vec<Link>,
    /// Why each of the others was not reached.
    pub missed: Vec<Error>,
}

impl From<Link> for Master {
    fn from(link: Link) -> Self {
        Self { facts: link.facts.clone(), links: vec![link], missed: Vec::new() }
    }
}

impl Master {
    /// Fails only if none was opened: a revocation must still reach the others.
    pub fn of_several(opened: Vec<Result<Self>>) -> Result<Self> {
        let (mut links, mut missed) = (Vec::new(), Vec::new());
        for master in opened {
            match master {
                Ok(master) => links.extend(master.links),
                Err(error) => missed.push(error),
            }
        }
        let facts = links.first().ok_or_else(|| missed[0].clone())?.facts.clone();
        Ok(Self { facts, links, missed })
    }

    /// A master that is starting has its keys and its event bus before it opens its ports.
    pub async fn check_takes_jobs(&self) -> Result<()> {
        publish(&self.links, ".nobody", &["test.ping"]).await.map(drop)
    }

    pub fn first(&self) -> &Link {
        &self.links[0]
    }

    pub fn check_all_reached(&self) -> Result<()> {
        self.missed.first().cloned().map_or(Ok(()), Err)
    }

    /// `None` is the first.
    pub fn link(&self, name: Option<&str>) -> Result<&Link> {
        self.links.iter().find(|link| name.is_none_or(|name| link.name == name)).ok_or_else(|| {
            let unnamed = Error::new(Code::Usage, format!("the master at {} is not named", name.unwrap_or_default()));
            self.missed.first().cloned().unwrap_or(unnamed.hint("add it with --master"))
        })
    }

    /// Whether a minion can listen to all of them at once, and not only to one at a time.
    pub fn shares_one_key(&self) -> bool {
        self.links.iter().all(|link| link.facts.public_key == self.facts.public_key)
    }

    pub async fn holdings(&self, minion: &MinionId) -> Result<Holdings> {
        let each = self.links.iter().map(async |link| link.keys(minion).await.map(|keys| (link.name.clone(), keys)));
        try_join_all(each).await.map(Holdings)
    }

    pub async fn keys(&self, minion: &MinionId) -> Result<Keys> {
        Ok(self.holdings(minion).await?.merged())
    }

    pub async fn fire(&self, tag: &str, data: Value) {
        join_all(self.links.iter().map(|link| link.fire(tag, data.clone()))).await;
    }

    /// Does not wait for the event bus, which the bridge may have yet to load.
    pub fn fire_in_passing(&self, tag: &str, data: &Value) {
        self.links.iter().for_each(|link| drop(tokio::spawn(link.fire(tag, data.clone()))));
    }

    /// A watch that is sure to hear of the minion's start.
    pub async fn watch_start(&self, minion: &MinionId) -> Result<Watch> {
        try_join_all(self.links.iter().map(Link::listen)).await?;
        Ok(self.watch(minion))
    }

    pub fn watch(&self, minion: &MinionId) -> Watch {
        let (sender, news) = mpsc::unbounded_channel();
        self.links.iter().for_each(|link| link.client.watch(minion, sender.clone()));
        Watch { minion: minion.clone(), news }
    }

    /// What the minion returns for `job`, a function and its arguments; `None` if it is silent for `limit`.
    pub async fn ask(&self, minion: &MinionId, job: &[&str], limit: Duration) -> Result<Option<Value>> {
        // The bus loads off the minion's clock. A master that fails here fails again at the job.
        join_all(self.links.iter().map(Link::listen)).await;
        self.question(self.watch(minion), job, Pace::at_once(limit)).next_answer(Instant::now() + limit).await
    }

    pub fn question<'a>(&'a self, watch: Watch, job: &[&'a str], pace: Pace) -> Question<'a> {
        Question::new(&self.links, watch, job, pace)
    }
}
