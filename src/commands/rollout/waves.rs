//! How many machines may be changed before the rest have to wait. Machines are numbers here.

use std::str::FromStr;
use std::time::Duration;

/// A number of machines, or a share of all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Batch {
    Machines(usize),
    Percent(usize),
}

impl FromStr for Batch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let batch = match text.strip_suffix('%') {
            Some(share) => share.parse().ok().filter(|share| (1..=100).contains(share)).map(Self::Percent),
            None => text.parse().ok().filter(|count| *count > 0).map(Self::Machines),
        };
        batch.ok_or("must be a whole number, 1 or more, or a share from 1% to 100%")
    }
}

/// As the admin has asked for them. By default, all machines are one wave that nothing stops.
#[derive(Debug, Clone, Copy, Default)]
pub struct Waves {
    pub canary: Option<usize>,
    pub batch: Option<Batch>,
    pub pause: Duration,
}

impl Waves {
    pub fn are_asked(&self) -> bool {
        self.canary.is_some() || self.batch.is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    Changed,
    /// It shows nothing about the change, so another takes its place in the wave.
    Untouched,
    Failed,
}

/// The wave that is under way.
pub struct Wave {
    /// How many more may be started.
    room: usize,
    later_size: usize,
    is_canary: bool,
    /// A failure among the canaries always stops the rest.
    bears_failures: bool,
    pub changed: Vec<usize>,
    /// The machine whose failure has stopped the rest.
    pub stopped_by: Option<usize>,
}

impl Wave {
    /// `bears_failures` if something else decides how many are too many.
    pub fn first(waves: Waves, all: usize, bears_failures: bool) -> Self {
        let later_size = match waves.batch {
            Some(Batch::Machines(count)) => count,
            Some(Batch::Percent(share)) => (all * share).div_ceil(100),
            None => all,
        };
        Self {
            room: waves.canary.unwrap_or(later_size),
            later_size,
            is_canary: waves.canary.is_some(),
            bears_failures: bears_failures || !waves.are_asked(),
            changed: Vec::new(),
            stopped_by: None,
        }
    }

    /// Once it is stopped, each machine only has to be told so.
    pub fn has_room(&self) -> bool {
        self.room > 0 || self.stopped_by.is_some()
    }

    pub fn name(&self) -> &'static str {
        if self.is_canary { "canary" } else { "wave" }
    }

    pub fn started(&mut self) {
        self.room -= 1;
    }

    pub fn ended(&mut self, machine: usize, how: Ended) {
        match how {
            Ended::Changed => self.changed.push(machine),
            Ended::Untouched => self.room += 1,
            Ended::Failed if self.bears_failures && !self.is_canary => {}
            Ended::Failed => drop(self.stopped_by.get_or_insert(machine)),
        }
    }

    pub fn open_next(&mut self) {
        (self.room, self.is_canary) = (self.later_size, false);
        self.changed.clear();
    }
}
