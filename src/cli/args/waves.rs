//! The flags that spread a change over time.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{ArgGroup, Args};

use super::values::{count, some_time};
use crate::commands::rollout::{Batch, Waves};

#[derive(Debug, Clone, Default, Args)]
pub struct WaveArgs {
    #[command(flatten)]
    spread: Spread,
    #[command(flatten)]
    check: CheckArg,
}

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Waves", group(ArgGroup::new("in_waves").multiple(true)))]
pub struct Spread {
    /// Change this many first, and stop if one of them fails
    #[arg(long, value_name = "N", value_parser = count, group = "in_waves")]
    pub canary: Option<NonZeroUsize>,

    /// Change this many at a time, and stop if one fails
    #[arg(long, value_name = "N|PERCENT", group = "in_waves")]
    pub batch: Option<Batch>,

    /// Wait this long after each wave, and go on only if it still answers
    #[arg(long, value_name = "DURATION", value_parser = some_time, requires = "in_waves")]
    pub pause: Option<Duration>,
}

#[derive(Debug, Clone, Default, Args)]
pub struct CheckArg {
    /// A Salt function that must pass on a changed minion, or the change is undone
    #[arg(long, value_name = "'FUNCTION ARGS'", value_parser = job)]
    check: Option<Words>,
}

/// One value, where clap would take a list for several.
#[derive(Debug, Clone)]
pub struct Words(pub Vec<String>);

impl Spread {
    pub fn waves(&self) -> Waves {
        Waves { canary: self.canary.map(usize::from), batch: self.batch, pause: self.pause.unwrap_or_default() }
    }
}

impl WaveArgs {
    pub fn waves(&self) -> Waves {
        self.spread.waves()
    }

    pub fn check(&self) -> Vec<String> {
        self.check.words()
    }
}

impl CheckArg {
    pub fn words(&self) -> Vec<String> {
        self.check.clone().map(|words| words.0).unwrap_or_default()
    }
}

fn job(text: &str) -> Result<Words, &'static str> {
    let words = shlex::split(text).ok_or("has a quote that is not closed")?;
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match words.first().and_then(|function| function.split_once('.')) {
        Some((module, name)) if is_name(module) && is_name(name) => Ok(Words(words)),
        _ => Err("must start with one of Salt's functions, as in 'service.status nginx'"),
    }
}
