//! Values of flags, with errors in a user's words.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use crate::config::parse_duration;

pub(super) fn some_time(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|time| time.as_secs() > 0).ok_or_else(|| "must be a second or more".into())
}

pub(super) fn small_count(text: &str) -> Result<NonZeroU16, &'static str> {
    text.parse().map_err(|_| "must be a whole number from 1 to 65535")
}

pub(super) fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "must be a whole number, 1 or more")
}

pub(super) fn count_or_zero(text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "must be a whole number, 0 or more")
}

pub(super) fn socket(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "must be an IP address and a port, such as 0.0.0.0:4507")
}

/// Kept as text, since it stands for a setting.
pub(super) fn duration(text: &str) -> Result<String, String> {
    parse_duration(text).map(|_| text.to_owned())
}
