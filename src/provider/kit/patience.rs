//! Waits for a cloud, a little longer each time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::config::CloudSettings;
use crate::error::{Code, Error, Result};

pub struct Patience {
    limit: Duration,
    began: Instant,
    pause: Duration,
    longest_pause: Duration,
}

impl Patience {
    pub fn of(settings: &CloudSettings) -> Self {
        Self::for_only(settings.address_timeout, settings)
    }

    pub fn for_only(limit: Duration, settings: &CloudSettings) -> Self {
        Self { limit, began: Instant::now(), pause: Duration::from_millis(250), longest_pause: settings.poll_interval }
    }

    /// Waits a little. `false` if the time is up.
    pub async fn lasts(&mut self) -> bool {
        let left = self.limit.saturating_sub(self.began.elapsed());
        self.pause = (self.pause * 2).min(self.longest_pause);
        sleep(self.pause.min(left)).await;
        !left.is_zero()
    }

    /// Likewise. `still` is what the error says if the time is up.
    pub async fn wait(&mut self, still: &str) -> Result<()> {
        let late = format!("{still}, after {}", humantime::format_duration(self.limit));
        self.lasts()
            .await
            .then_some(())
            .ok_or_else(|| Error::new(Code::TimedOut, late).hint("try again, or raise wait_for_ip_timeout"))
    }
}
