//! What a record keeps of a minion that came to us.

use serde::{Deserialize, Serialize};

use super::claims::Claims;
use crate::model::SignedClaims;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Joined {
    /// Its first address is the one from which the service saw it come.
    pub claims: Claims,
    /// The record's `token`, which a change over SSH drops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vouched: Option<Vouched>,
    /// Its states have yet to succeed, so no autoscaler is told to put it into service.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_states: bool,
    /// Its latest run found it enrolled, so to undo that run is not to revoke it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept_its_key: bool,
    /// As the record's `join_run`, of such a run that was undone here. Its machine may have died before it could do the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undone_run: Option<String>,
}

/// What its platform has signed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Vouched {
    pub claims: SignedClaims,
    /// A name that the platform gives to one machine at a time, and when this one was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sole_name: Option<(String, u64)>,
}

impl Vouched {
    pub fn succeeds(&self, former: &Self) -> bool {
        (self.sole_name.as_ref().zip(former.sole_name.as_ref()))
            .is_some_and(|((name, made), (formers_name, formers_made))| name == formers_name && made > formers_made)
    }
}
