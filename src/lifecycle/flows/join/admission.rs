//! The right to join, such as a token that has been verified.

use std::path::Path;

use async_trait::async_trait;

use crate::error::Result;
use crate::model::{Instance, MinionId, PublicPem};
use crate::state::Vouched;

#[derive(Debug, Clone, Default)]
pub struct Grant {
    /// It opens nothing, and goes into the record and the logs.
    pub id: String,
    /// Its holder chooses the minion's id.
    pub is_shared: bool,
    /// Where the machine found us.
    pub host: String,
    /// In seconds since 1970.
    pub expires: u64,
    pub replace: bool,
    pub takeover: bool,
    pub voucher: Option<Voucher>,
}

/// The platform's word for a machine.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Voucher {
    pub vouched: Vouched,
    /// At the profile's provider.
    pub instance: Option<Instance>,
}

#[async_trait]
pub trait Admission: Sync {
    fn grant(&self) -> &Grant;
    fn check_usable(&self) -> Result<()>;
    /// Takes one use. With `resuming`, a use that this very key has taken will do.
    async fn spend(&self, id: &MinionId, key: &PublicPem, resuming: bool) -> Result<()>;
    /// The route by which its holder can fetch one of our files, for as long as that has this size.
    fn route_to(&self, file: &Path, bytes: u64) -> String;
}
