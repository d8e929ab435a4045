//! All that is known of one minion, and the form of what is found in that.

use std::ops::RangeInclusive;

use serde::Serialize;

use crate::config::{Inventory, Listing};
use crate::error::{Error, Result};
use crate::lifecycle::policy::drift::Presence;
use crate::machine::{Examination, LoadedConfig};
use crate::master::{Checkup, Holdings, Master};
use crate::model::MinionId;
use crate::state::{Known, Record};

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub message: String,
    pub hint: String,
}

impl Finding {
    pub fn new(code: &'static str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: hint.into() }
    }

    pub fn of(code: &'static str, error: &Error) -> Self {
        Self::new(code, &error.message, error.hint.clone().unwrap_or_default())
    }
}

/// What came of looking at the machine itself.
pub enum Look {
    NotTried,
    /// Its provider no longer has it.
    Gone,
    Failed(Error),
    Examined(Box<Examination>),
}

pub struct Case<'a> {
    pub id: &'a str,
    pub known: &'a Result<Known>,
    pub holdings: &'a Holdings,
    pub master: &'a Master,
    pub checkup: &'a Checkup,
    pub presence: Option<&'a Presence>,
    pub look: &'a Look,
    /// By the master's clock, the seconds within which the machine read its own.
    pub looked_at: RangeInclusive<u64>,
}

impl Case<'_> {
    /// A stranger chooses a pending id, and a hint gets pasted into a shell.
    pub(super) fn word(&self) -> &str {
        if self.id.parse::<MinionId>().is_ok() { self.id } else { "ID" }
    }

    pub(super) fn is_silent(&self) -> bool {
        self.presence.is_none()
    }

    /// If that is of a minion.
    pub(super) fn record(&self) -> Option<&Record> {
        self.known.as_ref().ok()?.record.as_ref().filter(|record| record.minion.is_some())
    }

    pub(super) fn config(&self) -> Option<&LoadedConfig> {
        if let Look::Examined(found) = self.look { found.config.as_ref() } else { None }
    }

    /// The command that makes it as its settings say, with further `flags`. It never has a provider make a machine anew
    /// for a minion that the provider is not known to have, and never takes an id for an address.
    pub(super) fn enrolment(&self, flags: &str) -> String {
        let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let record = self.record().filter(|record| record.login.is_some() || record.driver == "saltify");
        let profile = record.map_or("saltify".into(), |record| quoted(&record.profile));
        let chosen = match record.and_then(|record| record.listing.as_ref()) {
            Some(Listing { inventory: Inventory::Map(file), name }) => {
                format!("-m {} {name}", quoted(&file.to_string_lossy()))
            }
            Some(Listing { inventory, name }) => {
                format!("-p {profile} --roster {} {name}", quoted(&inventory.path().to_string_lossy()))
            }
            None if record.is_some_and(|record| record.login.is_some()) => format!("-p {profile} {}", self.word()),
            None => format!("-p {profile} {} --host ADDRESS", self.word()),
        };
        format!("`provision {chosen}{flags}`")
    }
}
