//! What a machine may ask, and what it gets.

use crate::model::PublicPem;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Offer,
    Claim,
    Start,
    Proof,
    /// One of the user's own commands has failed.
    Failed,
    Abandon,
    /// Once it has joined. This is no step of the enrolment.
    States,
}

pub struct Progress {
    /// What the machine is to run next.
    pub orders: String,
    /// What was decided, if anything was.
    pub decision: Option<&'static str>,
    pub key: Option<PublicPem>,
}

impl Progress {
    pub fn is_the_end(&self) -> bool {
        matches!(self.decision, Some("enrolled" | "updated" | "unchanged"))
    }
}

/// The orders and the decision of a `Progress`.
pub(super) type Turn = (String, Option<&'static str>);
