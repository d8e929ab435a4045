//! A job for one minion that is sent again and again, since one that is published too early is lost.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::client::{self, News};
use super::link::Link;
use super::pace::Pace;
use crate::error::Result;
use crate::model::MinionId;

/// News of one minion, from the moment that this was made.
pub struct Watch {
    pub(super) minion: MinionId,
    pub(super) news: mpsc::UnboundedReceiver<News>,
}

impl Watch {
    pub(super) fn of(links: &[Link], minion: &MinionId) -> Self {
        let (sender, news) = mpsc::unbounded_channel();
        links.iter().for_each(|link| link.client.watch(minion, sender.clone()));
        Self { minion: minion.clone(), news }
    }

    /// Returns when the machine says that it has stopped its minion for good.
    pub async fn await_stop(mut self) -> Result<()> {
        while !matches!(self.news.recv().await.ok_or_else(client::ended)?, News::Stopped) {}
        Ok(())
    }
}

/// What the minion returns for `job`, a function and its arguments; `None` if it is silent for `limit`.
pub async fn ask_through(links: &[Link], minion: &MinionId, job: &[&str], limit: Duration) -> Result<Option<Value>> {
    // The bus loads off the minion's clock. A master that fails here fails again at the job.
    join_all(links.iter().map(Link::listen)).await;
    Question::new(links, Watch::of(links, minion), job, Pace::at_once(limit)).next_answer(Instant::now() + limit).await
}

pub struct Question<'a> {
    links: &'a [Link],
    pub(super) watch: Watch,
    /// The function, then its arguments.
    job: Vec<&'a str>,
    /// It is a ping, whose jobs may go to so many other minions too.
    pub(super) shared_with: Option<usize>,
    /// The ids of those that were sent, each with the master that it went through.
    sent: Vec<(&'a Link, String)>,
    /// The master through which the latest answer was asked for.
    pub(super) answered_through: Option<&'a Link>,
    /// The ids of those that were sent, and have not come back.
    pub unanswered: Vec<String>,
    began: Instant,
    pace: Pace,
}

impl<'a> Question<'a> {
    pub(super) fn new(links: &'a [Link], watch: Watch, job: &[&'a str], pace: Pace) -> Self {
        let (sent, unanswered, began) = (Vec::new(), Vec::new(), Instant::now());
        Self {
            links,
            watch,
            job: job.to_vec(),
            shared_with: None,
            sent,
            answered_through: None,
            unanswered,
            began,
            pace,
        }
    }

    /// `None` if there is none by `until`.
    pub async fn next_answer(&mut self, until: Instant) -> Result<Option<Value>> {
        loop {
            match timeout_at(until.min(self.began + self.pace.due), self.watch.news.recv()).await {
                Ok(None) => return Err(client::ended()),
                Ok(Some(News::Started)) => self.pace.has_started(self.began.elapsed()),
                Ok(Some(News::Returned { job, value }))
                    if let Some((link, _)) = self.sent.iter().find(|sent| sent.1 == job) =>
                {
                    self.answered_through = Some(link);
                    self.unanswered.retain(|other| *other != job);
                    return Ok(Some(value));
                }
                Ok(Some(News::Returned { .. } | News::Stopped)) => {}
                Err(_) if Instant::now() >= until => return Ok(None),
                Err(_) => {
                    let (links, minion) = (self.links, self.watch.minion.as_str());
                    let jobs = match self.shared_with {
                        Some(others) => taken(
                            links,
                            join_all(links.iter().map(|link| link.publish_shared_ping(minion, others))).await,
                        ),
                        None => publish(links, minion, &self.job).await,
                    }?;
                    self.unanswered.extend(jobs.iter().map(|(_, job)| job.clone()));
                    self.sent.extend(jobs);
                    self.pace.has_sent(self.began.elapsed());
                }
            }
        }
    }
}

/// Sends a job through each master, since a minion may be with any of them. Returns its ids.
pub(super) async fn publish<'a>(links: &'a [Link], minion: &str, job: &[&str]) -> Result<Vec<(&'a Link, String)>> {
    taken(links, join_all(links.iter().map(|link| link.publish(minion, job[0], job[1..].into()))).await)
}

/// Fails only if no master has taken the job.
fn taken(links: &[Link], sent: Vec<Result<String>>) -> Result<Vec<(&Link, String)>> {
    let sent = Vec::from_iter(links.iter().zip(sent).map(|(link, job)| job.map(|job| (link, job))));
    if sent.iter().any(Result::is_ok) { Ok(sent.into_iter().flatten().collect()) } else { sent.into_iter().collect() }
}
