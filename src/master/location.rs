//! Where the masters are.

use std::fmt::{self, Display};
use std::path::PathBuf;

use crate::error::{Code, Error, Result};
use crate::ssh::Target;

const SEPARATOR: &str = " and ";

#[derive(Debug, Clone)]
pub struct Location {
    pub config_dir: PathBuf,
    pub python: Option<PathBuf>,
    /// `None` for this machine.
    pub remote: Option<Target>,
}

/// Tells one master from another in records.
impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remote {
            Some(target) => write!(f, "{}:{}", target.destination.host, self.config_dir.display()),
            None => write!(f, "{}", self.config_dir.display()),
        }
    }
}

/// One master, or several that share their minions. Never empty.
#[derive(Debug, Clone)]
pub struct Locations(pub Vec<Location>);

impl Locations {
    /// The masters in a name that `Display` gave.
    pub fn names_in(recorded: &str) -> impl Iterator<Item = &str> {
        recorded.split(SEPARATOR)
    }

    /// Whether each master of `recorded` is among these.
    pub fn cover(&self, recorded: &str) -> bool {
        let own = self.to_string();
        Self::names_in(recorded).all(|name| Self::names_in(&own).any(|own| own == name))
    }

    pub fn check_cover(&self, recorded: Option<&String>) -> Result<()> {
        recorded.filter(|master| !self.cover(master)).map_or(Ok(()), |master| {
            Err(Error::new(Code::Usage, format!("its record is of the master at {master}, not {self}"))
                .hint("choose that master with -c or --master, or other records with --state"))
        })
    }
}

/// The same in whatever order they were given.
impl Display for Locations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = Vec::from_iter(self.0.iter().map(Location::to_string));
        names.sort();
        f.write_str(&names.join(SEPARATOR))
    }
}
