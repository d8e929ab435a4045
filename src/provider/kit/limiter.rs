//! Keeps all of an account's requests within its rate limits.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::header::HeaderMap;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::error::{Code, Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Rate {
    pub per_minute: usize,
    /// `ratelimit-reset` is when the next request may come, and not when all of them may.
    pub waits_for_reset: bool,
}

pub struct Limiter {
    rate: Rate,
    /// When the latest requests were sent. Waiters queue on this lock, so they are served in turn.
    sent: Mutex<VecDeque<Instant>>,
    closed_until: std::sync::Mutex<Option<Instant>>,
    /// The latest reply said that there is no room, so those who wait go one a second.
    is_scarce: AtomicBool,
}

impl Limiter {
    pub fn new(rate: Rate) -> Self {
        Self { rate, sent: Mutex::default(), closed_until: Default::default(), is_scarce: false.into() }
    }

    pub async fn turn(&self) -> Result<()> {
        let mut sent = self.sent.lock().await;
        if let Some(latest) = sent.back().filter(|_| self.is_scarce.load(Relaxed)) {
            sleep_until(*latest + Duration::from_secs(1)).await;
        }
        if sent.len() == self.rate.per_minute {
            sleep_until(sent[0] + Duration::from_secs(60)).await;
            sent.pop_front();
        }
        while let Some(until) = self.closed_until().filter(|until| *until > Instant::now()) {
            let wait = until - Instant::now();
            if wait > LONGEST_WAIT {
                let message =
                    format!("the account's rate limit is used up for {} minutes", wait.as_secs().div_ceil(60));
                return Err(Error::new(Code::ProviderUnavailable, message).hint("try again then"));
            }
            sleep_until(until).await;
        }
        sent.push_back(Instant::now());
        Ok(())
    }

    fn closed_until(&self) -> Option<Instant> {
        *self.closed_until.lock().expect("no holder panics")
    }

    /// Holds back every request for as long as a reply's headers ask.
    pub fn heed(&self, headers: &HeaderMap, throttled: bool) {
        let number = |name| headers.get(name)?.to_str().ok()?.trim().parse::<u64>().ok();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let is_used_up = number("ratelimit-remaining") == Some(0);
        self.is_scarce.store(throttled || is_used_up, Relaxed);
        let until_reset = (number("ratelimit-reset").filter(|_| is_used_up && self.rate.waits_for_reset))
            .map(|reset| Duration::from_secs(reset).saturating_sub(now));
        let asked = number("retry-after").map(Duration::from_secs).or(until_reset);
        let wait = asked.max(throttled.then_some(Duration::from_secs(1)));
        let mut closed_until = self.closed_until.lock().expect("no holder panics");
        *closed_until = (*closed_until).max(wait.map(|wait| Instant::now() + wait.min(Duration::from_secs(3600))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: Rate = Rate { per_minute: 240, waits_for_reset: true };

    #[tokio::test(start_paused = true)]
    async fn a_bucket_that_refills_is_drawn_on_once_a_second() {
        let (limiter, began) = (Limiter::new(Rate { waits_for_reset: false, ..RATE }), Instant::now());
        limiter.heed(&headers(&[("ratelimit-remaining", 0), ("ratelimit-reset", u32::MAX.into())]), true);
        for second in 1..5 {
            limiter.turn().await.unwrap();
            assert_eq!(began.elapsed().as_secs(), second);
        }
    }

    fn headers(pairs: &[(&'static str, u64)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), (*value).into())).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn no_minute_has_more_than_the_limit() {
        let (limiter, began) = (Limiter::new(RATE), Instant::now());
        for number in 0..1000 {
            limiter.turn().await.unwrap();
            assert_eq!(began.elapsed().as_secs(), number / 240 * 60);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_headers_hold_requests_back_but_not_for_ever() {
        let (limiter, began) = (Limiter::new(RATE), Instant::now());
        let in_an_hour = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
        limiter
            .heed(&headers(&[("retry-after", 7), ("ratelimit-remaining", 9), ("ratelimit-reset", in_an_hour)]), true);
        limiter.turn().await.unwrap();
        assert_eq!(began.elapsed().as_secs(), 7);
        limiter.heed(&headers(&[("ratelimit-remaining", 0), ("ratelimit-reset", in_an_hour)]), false);
        assert_eq!(limiter.turn().await.unwrap_err().code, Code::ProviderUnavailable);
    }
}
