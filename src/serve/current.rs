//! The settings and the link to the master that requests share for a while.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::error::{Class, Code, Error, Result};
use crate::lifecycle::Context;

/// How long the settings, and the master's keys and ports, are taken to stay as they were.
const LIFETIME: Duration = Duration::from_secs(30);
const SHORTEST_LIFETIME: Duration = Duration::from_secs(3);
/// Anybody may ask after the master's health, and the answer costs it a job.
const HEALTH_LIFETIME: Duration = Duration::from_secs(5);
const HEALTH_PATIENCE: Duration = Duration::from_secs(8);

pub struct Current {
    pub base: Arc<Context>,
    latest: Mutex<Option<(Instant, Arc<Context>)>>,
    health: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

impl Current {
    pub fn new(base: Arc<Context>) -> Self {
        Self { base, latest: Mutex::default(), health: Default::default() }
    }

    /// Also says whether it was made just now. The bridge starts when it is first needed.
    pub fn context(&self) -> Result<(Arc<Context>, bool)> {
        self.forget_old();
        let mut latest = self.latest.lock().expect("no holder panics");
        if latest.is_none() {
            let context = Context { settings: Arc::new(self.base.settings.reloaded()?), ..self.base.renewed() };
            *latest = Some((Instant::now(), Arc::new(context)));
        }
        Ok(latest
            .as_ref()
            .map(|(made, context)| (context.clone(), made.elapsed() < SHORTEST_LIFETIME))
            .expect("just made"))
    }

    pub fn forget_old(&self) {
        self.drop_older_than(LIFETIME);
    }

    /// New settings or a new bridge may mend what has failed.
    pub fn distrust(&self) {
        self.drop_older_than(SHORTEST_LIFETIME);
    }

    fn drop_older_than(&self, age: Duration) {
        self.latest.lock().expect("no holder panics").take_if(|(made, _)| made.elapsed() >= age);
    }

    /// Makes a fault on our side temporary, if the next try may go better.
    pub fn after_fault(&self, error: Error, was_fresh: bool) -> Error {
        self.distrust();
        // A master that is restarting will be back.
        let may_pass = !was_fresh || error.code == Code::Master;
        if may_pass && error.class() != Class::Temporary { Error { code: Code::Busy, ..error } } else { error }
    }

    /// Whether the settings can be read, and every master takes jobs.
    pub async fn is_healthy(&self) -> bool {
        let mut known = self.health.lock().await;
        if let Some((_, is_healthy)) = known.filter(|(when, _)| when.elapsed() < HEALTH_LIFETIME) {
            return is_healthy;
        }
        let check = async || {
            let (context, _) = self.context()?;
            let master = context.master().await?;
            master.check_all_reached().and(master.check_takes_jobs().await)
        };
        let checked = timeout(HEALTH_PATIENCE, async {
            if check().await.is_ok() {
                return true;
            }
            // The bridge may be from before a restart.
            self.distrust();
            check().await.is_ok()
        });
        let is_healthy = checked.await.unwrap_or(false);
        if known.is_none_or(|(_, was)| was) && !is_healthy {
            self.base.events.warn("/health fails: the master takes no jobs, or the settings can't be read");
        }
        known.insert((Instant::now(), is_healthy)).1
    }
}
