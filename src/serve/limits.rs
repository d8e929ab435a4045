//! What one source, and all together, may ask of the service. Many machines may share one address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};

/// For each of the handshake, the headers and the body.
pub const PATIENCE: Duration = Duration::from_secs(10);
pub const LARGEST_BODY: usize = 256 << 10;
pub const LARGEST_HEADERS: usize = 16 << 10;
pub const MOST_CONNECTIONS: usize = 4096;
const MOST_FROM_ONE_SOURCE: usize = 512;

pub struct Limits {
    requests: DefaultKeyedRateLimiter<IpAddr>,
    refusals: DefaultKeyedRateLimiter<IpAddr>,
    all_refusals: DefaultDirectRateLimiter,
    token_refusals: DefaultKeyedRateLimiter<String>,
    open: Mutex<HashMap<IpAddr, usize>>,
}

/// A connection's place, until it is dropped.
pub struct Seat(Arc<Limits>, IpAddr);

/// One IPv6 host has a whole /64.
fn source(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        other => other,
    }
}

fn quota(a_minute: u32, burst: u32) -> Quota {
    let some = |number| NonZeroU32::new(number).expect("not zero");
    Quota::per_minute(some(a_minute)).allow_burst(some(burst))
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            requests: RateLimiter::keyed(quota(6000, 5000)),
            refusals: RateLimiter::keyed(quota(20, 100)),
            all_refusals: RateLimiter::direct(quota(300, 1000)),
            token_refusals: RateLimiter::keyed(quota(60, 1000)),
            open: Mutex::default(),
        }
    }
}

impl Limits {
    /// A connection carries one request.
    pub fn seat(self: &Arc<Self>, from: IpAddr) -> Option<Seat> {
        self.requests.check_key(&source(from)).ok()?;
        let mut open = self.open.lock().expect("no holder panics");
        let count = open.entry(source(from)).or_default();
        (*count < MOST_FROM_ONE_SOURCE).then(|| {
            *count += 1;
            Seat(self.clone(), source(from))
        })
    }

    /// Whether one more refusal may be explained and logged. Strangers can't use up the share of a real token.
    pub fn allow_refusal(&self, from: IpAddr, token: Option<&String>) -> bool {
        match token {
            Some(token) => self.token_refusals.check_key(token).is_ok(),
            None => self.refusals.check_key(&source(from)).is_ok() && self.all_refusals.check().is_ok(),
        }
    }

    pub fn forget_idle_sources(&self) {
        self.requests.retain_recent();
        self.refusals.retain_recent();
        self.token_refusals.retain_recent();
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut open = self.0.open.lock().expect("no holder panics");
        match open.remove(&self.1) {
            Some(count @ 2..) => open.insert(self.1, count - 1),
            _ => None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_network_can_not_take_every_seat() {
        let (limits, address) = (Arc::new(Limits::default()), |text: String| text.parse().unwrap());
        let mut seats = Vec::from_iter((0..600).filter_map(|host| limits.seat(address(format!("fd00::{host}")))));
        assert_eq!(seats.len(), MOST_FROM_ONE_SOURCE);
        assert!(limits.seat(address("fd00:1::1".into())).is_some());
        seats.pop();
        assert!(limits.seat(address("fd00::1".into())).is_some());
        seats.clear();
        assert!(limits.open.lock().unwrap().is_empty());
    }
}
