//! A job for one minion that is sent again and again, since one that is published too early is lost.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::client::{self, News};
use super::link::Link;
use crate::error::Result;
use crate::model::MinionId;

/// News of one minion, from the moment that this was made.
pub struct Watch {
    pub(super) minion: MinionId,
    pub(super) news: mpsc::UnboundedReceiver<News>,
}

pub struct Question<'a> {
    links: &'a [Link],
    watch: Watch,
    /// The function, then its arguments.
    job: Vec<&'a str>,
    sent: Vec<String>,
    due: Instant,
    interval: Duration,
}

impl<'a> Question<'a> {
    pub(super) fn new(links: &'a [Link], watch: Watch, job: &[&'a str], delay: Duration) -> Self {
        let (due, interval) = (Instant::now() + delay, Duration::from_secs(1));
        Self { links, watch, job: job.to_vec(), sent: Vec::new(), due, interval }
    }

    /// `None` if there is none by `until`.
    pub async fn next_answer(&mut self, until: Instant) -> Result<Option<Value>> {
        loop {
            match timeout_at(until.min(self.due), self.watch.news.recv()).await {
                Ok(None) => return Err(client::ended()),
                Ok(Some(News::Started)) => (self.due, self.interval) = (Instant::now(), Duration::from_secs(1)),
                Ok(Some(News::Returned { job, value })) if self.sent.contains(&job) => return Ok(Some(value)),
                Ok(Some(News::Returned { .. })) => {}
                Err(_) if Instant::now() >= until => return Ok(None),
                Err(_) => {
                    self.sent.extend(publish(self.links, self.watch.minion.as_str(), &self.job).await?);
                    self.due = Instant::now() + self.interval;
                    self.interval = (self.interval * 2).min(Duration::from_secs(5));
                }
            }
        }
    }
}

/// Sends a job through each master, since a minion may be with any of them. Returns its ids.
pub(super) async fn publish(links: &[Link], minion: &str, job: &[&str]) -> Result<Vec<String>> {
    let sent = join_all(links.iter().map(|link| link.publish(minion, job))).await;
    if sent.iter().any(Result::is_ok) { Ok(sent.into_iter().flatten().collect()) } else { sent.into_iter().collect() }
}
