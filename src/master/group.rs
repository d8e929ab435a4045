//! One master, or several that share their minions.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use serde_json::Value;

use super::facts::Facts;
use super::holdings::Holdings;
use super::link::Link;
use super::location::Locations;
use super::pace::Pace;
use super::question::{Question, Watch, ask_through, publish};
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

    /// Those of `masters`, which were named one after the other.
    pub fn links_at(&self, masters: &Locations) -> &[Link] {
        let mut runs = self.links.split(|link| !masters.cover(&link.name));
        runs.find(|run| !run.is_empty()).unwrap_or_default()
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
        Watch::of(&self.links, minion)
    }

    pub async fn ask(&self, minion: &MinionId, job: &[&str], limit: Duration) -> Result<Option<Value>> {
        ask_through(&self.links, minion, job, limit).await
    }

    /// For a job that must not be sent twice, and whose minion may not live to answer.
    pub async fn order(&self, minion: &MinionId, job: &[&str]) -> Result<()> {
        publish(&self.links, minion.as_str(), job).await.map(drop)
    }

    pub fn question<'a>(&'a self, watch: Watch, job: &[&'a str], pace: Pace) -> Question<'a> {
        Question::new(&self.links, watch, job, pace)
    }

    /// `others` is how many more machines may soon need one.
    pub fn shared_ping(&self, watch: Watch, pace: Pace, others: usize) -> Question<'_> {
        let mut question = self.question(watch, &["test.ping"], pace);
        question.shared_with = Some(others);
        question
    }
}
