//! Limits the logins under way at each jump host, whose sshd drops connections when too many wait.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::Destination;

pub struct JumpQueues {
    at_once: usize,
    queues: Mutex<HashMap<Destination, Arc<Semaphore>>>,
}

impl JumpQueues {
    pub fn new(at_once: usize) -> Self {
        Self { at_once, queues: Mutex::default() }
    }

    pub async fn turn(&self, jump: Destination) -> OwnedSemaphorePermit {
        let new = || Arc::new(Semaphore::new(self.at_once));
        let queue = self.queues.lock().expect("no holder panics").entry(jump).or_insert_with(new).clone();
        queue.acquire_owned().await.expect("a queue is never closed")
    }
}
