//! What one source, and all together, may ask of the service. Many machines may share one address.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, DefaultKeyedRateLimiter, Quota, RateLimiter};

/// For each of the handshake, the headers and the body.
pub const PATIENCE: Duration = Duration::from_secs(10);
pub const LARGEST_BODY: usize = 256 << 10;
/// Before a token or a proof has been checked.
pub const LARGEST_STRANGERS_BODY: usize = 32 << 10;
pub const LARGEST_HEADERS: usize = 16 << 10;
pub const MOST_CONNECTIONS: usize = 4096;

pub struct Limits {
    requests: DefaultKeyedRateLimiter<IpAddr>,
    refusals: DefaultKeyedRateLimiter<IpAddr>,
    all_refusals: DefaultDirectRateLimiter,
    token_refusals: DefaultKeyedRateLimiter<String>,
}

/// One IPv6 host has a whole /64.
pub fn source(address: IpAddr) -> IpAddr {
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
        }
    }
}

impl Limits {
    /// A connection carries one request.
    pub fn allow_request(&self, from: IpAddr) -> bool {
        self.requests.check_key(&source(from)).is_ok()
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
