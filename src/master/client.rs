//! Our end of the bridge's JSON lines: requests with their replies, and news of minions.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::facts::Facts;
use super::fault::Fault;
use super::launch::Pipes;
use super::location::Location;
use crate::error::{Code, Error, OrFail, Result};
use crate::event::Events;
use crate::model::MinionId;

const PATIENCE: Duration = Duration::from_secs(120);

macro_rules! modules {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("bridge/", $name, ".py")))),*] };
}
/// Each may import those before it.
const MODULES: &[(&str, &str)] = &modules![
    "bridge_wire",
    "bridge_config",
    "bridge_store",
    "bridge_keys",
    "bridge_own_keys",
    "bridge_facts",
    "bridge_bus",
    "bridge_sdb",
    "bridge_pillar",
    "bridge_own_pillar",
    "bridge_gpg",
    "bridge_stored_pillar",
    "bridge_setup",
    "bridge_top",
    "bridge_preview",
    "bridge_audit_pillar",
    "bridge_audit",
    "bridge_estate",
    "bridge_targets",
    "bridge_main"
];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Loading {},
    Ready(Box<Facts>),
    Fatal(Fault),
    Reply {
        to: u64,
        #[serde(default)]
        value: Value,
        error: Option<Fault>,
    },
    Started {
        minion: String,
    },
    Stopped {
        minion: String,
    },
    Returned {
        minion: String,
        job: String,
        value: Value,
    },
    Answered(Answer),
}

/// One minion's return for a job of a roll call. `value` is null if it was over the bridge's limits.
#[derive(Debug, Clone, Deserialize)]
pub struct Answer {
    pub minion: String,
    pub job: String,
    pub value: Value,
}

#[derive(Debug)]
pub enum News {
    Started,
    Stopped,
    Returned { job: String, value: Value },
}

#[derive(Default)]
struct Listeners {
    replies: HashMap<u64, oneshot::Sender<Result<Value, Fault>>>,
    watchers: HashMap<String, mpsc::UnboundedSender<News>>,
    roll_callers: Vec<mpsc::UnboundedSender<Answer>>,
    bridge_ended: bool,
}

pub struct Client {
    requests: mpsc::UnboundedSender<String>,
    listeners: Arc<Mutex<Listeners>>,
    next_number: AtomicU64,
    location: Arc<Location>,
}

fn parse(line: &str) -> Option<Message> {
    serde_json::from_str(line.split_once("@bridge ")?.1).ok()
}

fn lock(listeners: &Mutex<Listeners>) -> MutexGuard<'_, Listeners> {
    listeners.lock().expect("no holder panics")
}

impl Client {
    pub async fn start(pipes: Pipes, location: &Location, events: &Events) -> Result<(Self, Facts)> {
        let Pipes { mut input, mut lines, .. } = pipes;
        // One writer task, so that a cancelled request never leaves half a line.
        let (requests, mut queue) = mpsc::unbounded_channel::<String>();
        tokio::spawn(async move {
            while let Some(request) = queue.recv().await {
                if input.write_all(format!("{request}\n").as_bytes()).await.is_err() || input.flush().await.is_err() {
                    break;
                }
            }
        });
        let client = Self {
            requests,
            listeners: Arc::default(),
            next_number: AtomicU64::new(0),
            location: Arc::new(location.clone()),
        };
        let facts = timeout(PATIENCE, client.await_ready(&mut lines)).await.map_err(|_| silent())??;
        tokio::spawn(dispatch(lines, client.listeners.clone(), events.clone()));
        Ok((client, facts))
    }

    async fn await_ready(&self, lines: &mut BoxStream<'static, String>) -> Result<Facts> {
        let mut said = Vec::new();
        while let Some(line) = lines.next().await {
            match parse(&line) {
                Some(Message::Loading {}) => self.requests.send(json!(MODULES).to_string()).map_err(|_| ended())?,
                Some(Message::Ready(facts)) => return Ok(*facts),
                Some(Message::Fatal(fault)) => return Err(fault.explain(&self.location)),
                _ => said.push(line),
            }
        }
        Err(Error::new(Code::Master, "the master's Python ended before it had loaded Salt")
            .hint("set master_python to the interpreter that runs salt-master")
            .log(said.split_off(said.len().saturating_sub(10))))
    }

    fn send(&self, operation: &str, arguments: Value) -> Result<oneshot::Receiver<Result<Value, Fault>>> {
        crate::fault::step(operation)?;
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        {
            let mut listeners = lock(&self.listeners);
            if listeners.bridge_ended {
                return Err(ended());
            }
            listeners.replies.insert(number, sender);
        }
        self.requests
            .send(json!({"number": number, "do": operation, "with": arguments}).to_string())
            .map_err(|_| ended())?;
        Ok(reply)
    }

    /// It is sent at once, and carried out in that order, whenever the reply is awaited.
    pub fn request<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        arguments: Value,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (reply, location) = (self.send(operation, arguments), self.location.clone());
        async move {
            let value = timeout(PATIENCE, reply?).await.map_err(|_| silent())?.map_err(|_| ended())?;
            serde_json::from_value(value.map_err(|fault| fault.explain(&location))?)
                .or_fail(Code::Master, || format!("the master's answer to `{operation}` makes no sense"))
        }
    }

    /// Sends news of `minion` from now on. `watcher` is dropped if the bridge ends.
    pub fn watch(&self, minion: &MinionId, watcher: mpsc::UnboundedSender<News>) {
        let mut listeners = lock(&self.listeners);
        if !listeners.bridge_ended {
            listeners.watchers.insert(minion.to_string(), watcher);
        }
    }

    /// The same for the answers to every roll call.
    pub fn watch_roll_calls(&self, caller: mpsc::UnboundedSender<Answer>) {
        let mut listeners = lock(&self.listeners);
        if !listeners.bridge_ended {
            listeners.roll_callers.push(caller);
        }
    }
}

async fn dispatch(mut lines: BoxStream<'static, String>, listeners: Arc<Mutex<Listeners>>, events: Events) {
    while let Some(line) = lines.next().await {
        let (minion, news) = match parse(&line) {
            Some(Message::Started { minion }) => (minion, News::Started),
            Some(Message::Stopped { minion }) => (minion, News::Stopped),
            Some(Message::Returned { minion, job, value }) => (minion, News::Returned { job, value }),
            Some(Message::Answered(answer)) => {
                lock(&listeners).roll_callers.retain(|caller| caller.send(answer.clone()).is_ok());
                continue;
            }
            Some(Message::Reply { to, value, error }) => {
                // Whoever asked may have been cancelled since.
                lock(&listeners).replies.remove(&to).map(|sender| sender.send(error.map_or(Ok(value), Err)));
                continue;
            }
            _ => {
                events.debug(format!("master: {line:.2000}"));
                continue;
            }
        };
        let mut listeners = lock(&listeners);
        if listeners.watchers.get(&minion).is_some_and(|watcher| watcher.send(news).is_err()) {
            listeners.watchers.remove(&minion);
        }
    }
    *lock(&listeners) = Listeners { bridge_ended: true, ..Listeners::default() };
}

pub fn ended() -> Error {
    Error::new(Code::ConnectionLost, "the link to the master was lost")
        .hint("run the same command again; -v shows what the master said")
}

fn silent() -> Error {
    Error::new(Code::TimedOut, "the master did not answer in 2 minutes").hint("check its load and its log")
}
