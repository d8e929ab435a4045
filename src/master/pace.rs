//! When a job is sent again. One that is published too early is lost, and each one more slows a slow machine.

use std::time::Duration;

const SOON: Duration = Duration::from_secs(1);
const PATIENT: Duration = Duration::from_secs(5);

/// All times count from the start of the wait.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub due: Duration,
    interval: Duration,
    last_call: Duration,
}

impl Pace {
    /// For a minion that should be listening, and has `limit` to answer.
    pub fn at_once(limit: Duration) -> Self {
        Self { due: Duration::ZERO, interval: SOON, last_call: limit.saturating_sub(PATIENT) }
    }

    /// Its start event usually comes first, and brings the job forward.
    pub fn after_start(limit: Duration) -> Self {
        Self { due: Duration::from_secs(6).min(limit / 2), interval: PATIENT, ..Self::at_once(limit) }
    }

    /// For a job that may take `job_time` on the minion.
    pub fn unhurried(limit: Duration, job_time: Duration) -> Self {
        Self { interval: job_time.max(PATIENT) + SOON * 2, ..Self::at_once(limit) }
    }

    /// For a minion that has been silent for `waited` already.
    pub fn resumed(waited: Duration) -> Self {
        Self { due: Duration::ZERO, interval: SOON.max(waited / 4), last_call: Duration::ZERO }
    }

    /// A minion that was slow to start is slow to answer.
    pub fn has_started(&mut self, now: Duration) {
        (self.due, self.interval) = (now, SOON.max(now / 4));
    }

    pub fn has_sent(&mut self, now: Duration) {
        self.due = now + self.interval;
        if now + PATIENT <= self.last_call {
            self.due = self.due.min(self.last_call);
        }
        self.interval = (self.interval * 2).min(PATIENT.max(self.due / 2)).max(self.interval);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_of_jobs(mut pace: Pace, limit: u64) -> Vec<u64> {
        let times = std::iter::repeat_with(|| {
            let now = pace.due;
            pace.has_sent(now);
            now.as_secs()
        });
        times.take_while(|time| *time < limit).collect()
    }

    #[test]
    fn a_long_wait_has_few_jobs_and_one_near_its_end() {
        let jobs = |limit| seconds_of_jobs(Pace::at_once(Duration::from_secs(limit)), limit);
        assert_eq!(jobs(20), [0, 1, 3, 7, 12, 18]);
        assert_eq!(jobs(90), [0, 1, 3, 7, 12, 18, 27, 40, 60, 85]);
        assert_eq!((jobs(3600).len(), jobs(3600).last()), (20, Some(&3595)));
    }

    #[test]
    fn a_slow_start_spaces_them_out() {
        let mut pace = Pace::after_start(Duration::from_secs(400));
        pace.has_started(Duration::from_secs(120));
        assert_eq!(seconds_of_jobs(pace, 400), [120, 150, 210, 315, 395]);
    }
}
