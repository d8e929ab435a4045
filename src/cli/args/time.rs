use std::time::Duration;

use crate::config::parse_duration;

pub(super) fn some_time(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|time| time.as_secs() > 0).ok_or_else(|| "must be a second or more".into())
}
