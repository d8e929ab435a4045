//! A state run. Unlike a proof it is sent only once, and may take so long that the minion must be asked about it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::client::{self, News};
use super::group::Master;
use super::pace::Pace;
use super::question::{Watch, publish};
use crate::error::Result;
use crate::model::MinionId;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A job is on no list while it leaves the queue, or while its result travels.
const LONGEST_GAP: Duration = Duration::from_secs(10);

/// A state run that has been sent.
pub struct StateRun<'a> {
    master: &'a Master,
    watch: Watch,
    pub job: String,
}

#[derive(Debug)]
pub enum Ended {
    Returned(Value),
    /// The minion answers, but runs no states, and has reported none.
    Lost {
        has_restarted: bool,
    },
    Silent,
}

impl Master {
    /// `None` if the minion is silent for `patience`. With no `sls`, it is the highstate.
    pub async fn start_states(
        &self,
        minion: &MinionId,
        sls: &[String],
        patience: Duration,
    ) -> Result<Option<StateRun<'_>>> {
        // Of several masters, only one may send it, and that must be one that the minion listens to.
        let mut question = self.question(self.watch_start(minion).await?, &["test.true"], Pace::at_once(patience));
        question.next_answer(Instant::now() + patience).await?;
        let Some(link) = question.answered_through else { return Ok(None) };
        let options = json!([{"__kwarg__": true, "mods": Some(sls).filter(|sls| !sls.is_empty()), "queue": true}]);
        let job = link.publish(minion.as_str(), "state.apply", options).await?;
        Ok(Some(StateRun { master: self, watch: question.watch, job }))
    }
}

impl StateRun<'_> {
    /// The minion may be silent for `patience` at a time, as while its machine reboots.
    pub async fn await_end(&mut self, patience: Duration) -> Result<Ended> {
        let (mut last_heard, mut idle_since, mut has_restarted) = (Instant::now(), None, false);
        let (mut pause, mut due, mut checks) = (FIRST_PAUSE, Instant::now() + FIRST_PAUSE, Vec::new());
        loop {
            match timeout_at(due, self.watch.news.recv()).await {
                Ok(None) => return Err(client::ended()),
                Ok(Some(News::Returned { job, value })) if job == self.job => return Ok(Ended::Returned(value)),
                Ok(Some(News::Returned { job, value })) if checks.contains(&job) => {
                    last_heard = Instant::now();
                    idle_since = (value == json!([])).then(|| idle_since.unwrap_or(last_heard));
                    match idle_since {
                        Some(since) if last_heard - since >= LONGEST_GAP => return Ok(Ended::Lost { has_restarted }),
                        Some(since) => due = since + LONGEST_GAP,
                        None => {}
                    }
                }
                Ok(Some(News::Returned { .. } | News::Stopped)) => {}
                Ok(Some(News::Started)) => (has_restarted, last_heard, due) = (true, Instant::now(), Instant::now()),
                Err(_) if last_heard.elapsed() > patience + pause => return Ok(Ended::Silent),
                Err(_) => {
                    // `saltutil.find_job` does not see a job in the queue, but the run that it waits for is in this list.
                    let sent = publish(&self.master.links, self.watch.minion.as_str(), &["state.running"]).await;
                    // A state may be restarting the master itself.
                    checks.extend(sent.into_iter().flatten().map(|(_, job)| job));
                    (due, pause) = (Instant::now() + pause, LONGEST_PAUSE.min(pause * 3 / 2));
                }
            }
        }
    }
}
