//! One job for many minions. Salt's bus does the fan-out, and the batches keep their answers from flooding the master.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::client::{self, Answer};
use super::group::Master;
use super::link::Link;
use super::pace::Pace;
use crate::error::Result;

const BATCH: usize = 500;
/// The next batch goes when no more than this many of the last have yet to answer, or all is quiet.
const STRAGGLERS: usize = BATCH / 2;
const QUIET_BETWEEN_BATCHES: Duration = Duration::from_secs(1);
/// While answers still come, the silent may only be in line behind them, so their time is not up.
const QUIET: Duration = Duration::from_secs(2);

/// Each of Salt's functions, with its arguments. No function may stand twice.
pub type Functions = Vec<(&'static str, Value)>;

pub struct Roll<'a> {
    pub ids: &'a [String],
    pub functions: &'a Functions,
    /// How long each gets to answer.
    pub patience: Duration,
    /// A job that is published while a minion signs in is lost, so the silent get it again once all has been quiet this long.
    pub pause: Duration,
    /// How long a second holder of a key gets to answer too.
    pub linger: Duration,
}

impl Master {
    /// Gives `heard` each answer, by function. An id may answer more than once. An answer over the limits is `None`.
    pub async fn call_roll(
        &self,
        roll: Roll<'_>,
        mut heard: impl FnMut(&str, Option<Map<String, Value>>),
    ) -> Result<()> {
        if roll.ids.is_empty() {
            return Ok(());
        }
        let (sender, mut answers) = mpsc::unbounded_channel();
        self.links.iter().for_each(|link| link.client.watch_roll_calls(sender.clone()));
        drop(sender);
        // The bus loads off the minions' clock. A master that fails here fails again at the job.
        join_all(self.links.iter().map(Link::listen)).await;

        let (mut jobs, mut progress) = (HashSet::new(), Progress::of(&roll));
        loop {
            let (due, next) = progress.next();
            match (timeout_at(due, answers.recv()).await, next) {
                (Ok(None), _) => return Err(client::ended()),
                (Ok(Some(Answer { minion, job, value })), _) if jobs.contains(&job) => {
                    progress.has_heard(&minion);
                    heard(&minion, by_function(roll.functions, value));
                }
                (Ok(Some(_)), _) => {}
                (Err(_), Next::End) => return Ok(()),
                (Err(_), Next::Repeat) => progress.repeat(),
                (Err(_), Next::Send) => {
                    jobs.extend(self.publish_to(&progress.take_batch(), roll.functions).await?);
                    progress.has_sent();
                }
            }
        }
    }

    /// Through each master, since a minion may be with any of them.
    async fn publish_to(&self, ids: &[&str], functions: &Functions) -> Result<Vec<String>> {
        let (names, arguments): (Vec<_>, Vec<_>) = functions.iter().cloned().unzip();
        let job = json!({"minions": ids, "functions": names, "arguments": arguments});
        let sent =
            join_all(self.links.iter().map(|link| link.client.request::<String>("call_roll", job.clone()))).await;
        if sent.iter().any(Result::is_ok) {
            Ok(sent.into_iter().flatten().collect())
        } else {
            sent.into_iter().collect()
        }
    }
}

/// A minion with `multifunc_ordered` returns a list.
fn by_function(functions: &Functions, value: Value) -> Option<Map<String, Value>> {
    match value {
        Value::Null => None,
        Value::Object(returned) => Some(returned),
        Value::Array(returned) => Some(functions.iter().map(|(name, _)| name.to_string()).zip(returned).collect()),
        _ => Some(Map::new()),
    }
}

enum Next {
    Send,
    Repeat,
    End,
}

struct Progress<'a> {
    roll: &'a Roll<'a>,
    silent: HashSet<&'a str>,
    /// Those that this round has yet to ask.
    unasked: VecDeque<&'a str>,
    /// Those of the latest batch that have not answered.
    awaited: HashSet<&'a str>,
    /// When the last of them had been asked once.
    asked_all: Option<Instant>,
    last_sent: Instant,
    last_heard: Instant,
    pace: Pace,
}

impl<'a> Progress<'a> {
    fn of(roll: &'a Roll<'a>) -> Self {
        let (ids, now) = (roll.ids.iter().map(String::as_str), Instant::now());
        Self {
            roll,
            silent: ids.clone().collect(),
            unasked: ids.collect(),
            awaited: HashSet::new(),
            asked_all: None,
            last_sent: now,
            last_heard: now,
            pace: Pace::at_once(roll.patience),
        }
    }

    /// What is to be done, and when, unless an answer comes first.
    fn next(&self) -> (Instant, Next) {
        let active = self.last_sent.max(self.last_heard);
        let send = if self.awaited.len() > STRAGGLERS { active + QUIET_BETWEEN_BATCHES } else { active };
        let Some(began) = self.asked_all else { return (send, Next::Send) };
        let lingered = self.last_heard + self.roll.linger;
        if self.silent.is_empty() {
            return (lingered, Next::End);
        }
        let end = (began + self.roll.patience).max(self.last_heard + QUIET.min(self.roll.patience)).max(lingered);
        let (due, next) = match self.unasked.is_empty() {
            true => ((began + self.pace.due).max(active + self.roll.pause), Next::Repeat),
            false => (send, Next::Send),
        };
        if due < end { (due, next) } else { (end, Next::End) }
    }

    fn has_heard(&mut self, id: &str) {
        if self.silent.remove(id) {
            self.awaited.remove(id);
            self.last_heard = Instant::now();
        }
    }

    fn repeat(&mut self) {
        self.unasked = self.roll.ids.iter().map(String::as_str).filter(|id| self.silent.contains(id)).collect();
        self.awaited.clear();
    }

    fn take_batch(&mut self) -> Vec<&'a str> {
        let batch = Vec::from_iter(self.unasked.drain(..BATCH.min(self.unasked.len())));
        self.awaited = batch.iter().copied().filter(|id| self.silent.contains(id)).collect();
        batch
    }

    fn has_sent(&mut self) {
        self.last_sent = Instant::now();
        if self.unasked.is_empty() {
            self.pace.has_sent(self.asked_all.get_or_insert(self.last_sent).elapsed());
        }
    }
}
