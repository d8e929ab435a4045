//! One id's keys on each master.

use super::location::Locations;
use crate::model::{Keys, PublicPem};

/// By the master's name.
#[derive(Debug, Clone, Default)]
pub struct Holdings(pub Vec<(String, Keys)>);

impl Holdings {
    /// For each state, the key of the first master that has one in it.
    pub fn merged(&self) -> Keys {
        let first = |state: fn(&Keys) -> &Option<PublicPem>| self.0.iter().find_map(|(_, keys)| state(keys).clone());
        Keys {
            accepted: first(|keys| &keys.accepted),
            pending: first(|keys| &keys.pending),
            rejected: first(|keys| &keys.rejected),
            denied: first(|keys| &keys.denied),
        }
    }

    pub fn at(mut self, masters: &Locations) -> Self {
        self.0.retain(|(name, _)| masters.cover(name));
        self
    }

    pub fn accepted(&self) -> impl Iterator<Item = &PublicPem> {
        self.0.iter().filter_map(|(_, keys)| keys.accepted.as_ref())
    }

    /// Whether two masters have accepted different keys.
    pub fn disagree(&self) -> bool {
        self.accepted().any(|key| Some(key) != self.accepted().next())
    }

    /// The masters that have accepted no key.
    pub fn lacking(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, keys)| keys.accepted.is_none()).map(|(name, _)| name.as_str())
    }
}
