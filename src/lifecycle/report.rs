use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use crate::error::{Class, Error};
use crate::master::Environment;
use crate::model::{MinionId, Outcome, States, Trust, Version};
use crate::state::Claims;

/// How one machine's run ended. This is the line that `--json` prints.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub id: MinionId,
    pub outcome: Outcome,
    pub host: Option<String>,
    /// Of the minion's key.
    pub fingerprint: Option<String>,
    pub trust: Option<Trust>,
    pub agent_version: Option<Version>,
    pub seconds: f64,
    /// What was done, or with `--dry-run` what would be.
    pub changes: Vec<String>,
    /// With `--dry-run`, the pillar environments that have something for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pillar: Vec<Environment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub states: Option<States>,
    /// What a minion that is adopted says of itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Claims>,
    /// Where the minion's log was saved before an undo.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_log: Option<PathBuf>,
    /// It is about a removal that leaves the machine itself.
    #[serde(skip)]
    pub keeps_machine: bool,
    /// What a failed run could not, or was told not to, undo.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<String>,
    /// What went wrong without making the run fail.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

impl Report {
    pub fn new(id: &MinionId) -> Self {
        Self {
            id: id.clone(),
            outcome: Outcome::Failed,
            host: None,
            fingerprint: None,
            trust: None,
            agent_version: None,
            seconds: 0.0,
            changes: Vec::new(),
            pillar: Vec::new(),
            states: None,
            claims: None,
            saved_log: None,
            keeps_machine: false,
            left: Vec::new(),
            warnings: Vec::new(),
            error: None,
        }
    }

    pub fn lasted(self, time: Duration) -> Self {
        Self { seconds: (time.as_secs_f64() * 100.0).round() / 100.0, ..self }
    }

    /// The outcome in a word for people. JSON has `destroyed` for any removal.
    pub fn word(&self) -> String {
        if self.outcome == Outcome::Destroyed && self.keeps_machine {
            "removed".into()
        } else {
            self.outcome.to_string()
        }
    }

    pub fn failed(mut self, error: Error) -> Self {
        self.outcome = if error.class() == Class::Refused { Outcome::Refused } else { Outcome::Failed };
        Self { error: Some(error), changes: Vec::new(), fingerprint: None, ..self }
    }
}
