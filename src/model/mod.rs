//! The words that every layer shares.

/// Gives a type that is parsed from text its `serde` form, so that stored values are checked too.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use serde_as_text;

mod agent_folder;
mod destination;
mod id;
mod instance;
mod key;
mod master_place;
mod release;
mod signed_claims;
mod states;

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub use agent_folder::AgentFolder;
pub use destination::{Destination, HostKeyPin};
pub use id::MinionId;
pub use instance::{Attempt, Instance, random_token};
pub use key::{Keys, PublicPem};
pub use master_place::MasterPlace;
pub use release::{Arch, Sha256Digest, Version};
pub use signed_claims::SignedClaims;
pub use states::States;

/// Shows a fieldless enum by the name that it has in JSON.
macro_rules! display_as_serialized {
    ($($type:ty),*) => {$(
        impl Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(Stage, Trust, Outcome, Arch, Install, Power);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Acquire,
    Create,
    Connect,
    Probe,
    Push,
    Preflight,
    Configure,
    Preseed,
    Start,
    Prove,
    Finish,
    Commit,
    Apply,
    Undo,
    Revoke,
    Remove,
}

/// How a minion knows its master.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// By a signature on the master's key, which lets that key change.
    Signed,
    /// By the master's key itself.
    Pinned,
}

/// How a minion's Salt was installed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Install {
    Package,
    Onedir,
    Pip,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    Start,
    Stop,
    Reboot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Enrolled,
    Adopted,
    Updated,
    Unchanged,
    Destroyed,
    Planned,
    Refused,
    Failed,
}

pub fn seconds_since_1970() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// In RFC 3339, which ends with the year 9999.
pub fn shown_time(seconds_since_1970: u64) -> String {
    let since = std::time::Duration::from_secs(seconds_since_1970.min(253_402_300_799));
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since).to_string()
}
