//! Lets the minions of one run share their pings. Each job costs the master, and every minion has to read it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::client::Client;
use crate::error::Result;

/// Between two jobs, for each other machine that is under way. So a lone one is never held up.
const GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_millis(1500);

type Job = Shared<BoxFuture<'static, Result<String>>>;

#[derive(Default)]
struct Queue {
    minions: Vec<String>,
    /// The job that will go to them.
    next: Option<Job>,
    last_sent: Option<Instant>,
}

#[derive(Default)]
pub struct Pings(Arc<Mutex<Queue>>);

impl Pings {
    /// Gives the id of a job that is sent to `minion` after this call.
    pub fn send(&self, client: &Arc<Client>, minion: &str, others: usize) -> Job {
        let mut queue = self.0.lock().expect("no holder panics");
        queue.minions.push(minion.into());
        let gap = LONGEST_GAP.min(GAP * others as u32);
        let due = queue.last_sent.map(|sent| sent + gap).filter(|due| *due > Instant::now());
        // Weak, since the queue holds the job.
        let (client, waiting) = (client.clone(), Arc::downgrade(&self.0));
        let job = async move {
            if let Some(due) = due {
                sleep_until(due).await;
            }
            let emptied = Queue { last_sent: Some(Instant::now()), ..Queue::default() };
            let waiting = waiting.upgrade().expect("whoever waits has the link");
            let minions = std::mem::replace(&mut *waiting.lock().expect("no holder panics"), emptied).minions;
            client.request("publish", json!({"minions": minions, "function": "test.ping", "arguments": []})).await
        };
        queue.next.get_or_insert_with(|| job.boxed().shared()).clone()
    }
}
