//! What a run has set out to change.

use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::durable::Stored;
use crate::model::{Attempt, Keys, MinionId, PublicPem};

/// A change that a run is about to make, written down first so that it can be undone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// A provider was asked for a machine.
    Create {
        attempt: Attempt,
    },
    /// Files and services were changed; the machine has the list.
    Install,
    Preseed {
        before: Keys,
        ours: PublicPem,
        /// At which master; `None` is the only one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<String>,
    },
    /// What is left of a `Preseed` that was taken back. Until the minion is stopped, it may offer `ours` again.
    Dismiss {
        ours: PublicPem,
        at: Option<String>,
    },
    /// The id's stored pillar was changed at this master. `before` is encrypted.
    Pillar {
        at: String,
        before: Option<String>,
    },
    Start,
    /// The minion goes away from this id at these masters. It is revoked there once the machine has committed.
    Leave {
        id: MinionId,
        masters: String,
    },
    /// The whole of a `-d`, which is finished and never undone.
    Remove(Removing),
    /// What is left of a `-d` whose machine did not answer. It is tried once more.
    Uninstall {
        purge: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Removing {
    pub purge: bool,
    pub destroy: bool,
    /// The accepted key at the time. One that was accepted since is somebody else's.
    pub key: Option<PublicPem>,
    /// Any others that further masters had accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_keys: Vec<PublicPem>,
    /// The minion's files were to stay on the machine, whatever the settings say later.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_files: bool,
    /// The machine was to be told over Salt, before its key was revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_order: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Journal {
    /// Names the run on the machine.
    pub run: String,
    /// What becomes the record if the run succeeds.
    pub record: Record,
    pub steps: Vec<Step>,
    /// The minion answered: from here on the run is finished, never undone.
    pub proved: bool,
    /// A join has no process of its own. Until this time, in seconds since 1970, it may still prove itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<u64>,
    /// Only in a run over Salt: about when a machine whose minion is silent goes back by itself, likewise. 0 before the restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goes_back_by: Option<u64>,
    /// Only in a join, which may be undone after it has saved its own record: the one that the id had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub displaced: Option<Box<Record>>,
}

impl Stored for Journal {}

impl Journal {
    pub fn is_joining(&self, now: u64) -> bool {
        self.deadline.is_some_and(|deadline| deadline > now)
    }

    pub fn is_over_salt(&self) -> bool {
        self.goes_back_by.is_some()
    }

    /// Each accepted key that gives way to another, with its master.
    pub fn replaced_keys(&self) -> Vec<(&PublicPem, Option<&str>)> {
        let replaced = self.steps.iter().filter_map(|step| match step {
            Step::Preseed { before: Keys { accepted: Some(old), .. }, ours, at } if old != ours => {
                Some((old, at.as_deref()))
            }
            _ => None,
        });
        replaced.collect()
    }

    /// The id and the masters that a rename or a move leaves.
    pub fn former(&self) -> Option<(&MinionId, &String)> {
        self.steps
            .iter()
            .find_map(|step| if let Step::Leave { id, masters } = step { Some((id, masters)) } else { None })
    }

    pub fn removing(&self) -> Option<&Removing> {
        self.steps.iter().find_map(|step| if let Step::Remove(removing) = step { Some(removing) } else { None })
    }

    /// The provider's id of the machine that a removal is to destroy.
    pub fn doomed_machine(&self) -> Option<&String> {
        self.record.instance_id().filter(|_| self.removing().is_some_and(|removing| removing.destroy))
    }

    /// The key is revoked and the record has gone.
    pub fn is_only_uninstall(&self) -> bool {
        matches!(self.steps[..], [Step::Uninstall { .. }])
    }

    /// Whether to undo it is to destroy a machine.
    pub fn has_half_made_machine(&self) -> bool {
        !self.proved && self.steps.iter().any(|step| matches!(step, Step::Create { .. }))
    }
}
