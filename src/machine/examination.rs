//! What `examine` found on a machine, over Salt or over SSH. It is cut to size here.

use super::damage::Damage;
use super::handle::Machine;
use super::library::examination_from_outside;
use super::sighting::Setup;
use crate::error::{Code, Error, Result};
use crate::model::PublicPem;
use crate::ssh::{Call, Reply};

#[derive(Debug, Clone, Default)]
pub struct Examination {
    pub setup: Setup,
    /// By its own clock, in seconds since 1970.
    pub time: Option<u64>,
    pub is_running: bool,
    pub is_crashing: bool,
    /// Where each file system is mounted that has no space, or no inodes.
    pub without_space: Vec<String>,
    pub without_inodes: Vec<String>,
    pub has_salt: bool,
    pub damage: Option<Damage>,
    /// `FILE:LINE: WHY` of each.
    pub broken_files: Vec<String>,
    /// `None` if its Salt could not load that.
    pub config: Option<LoadedConfig>,
}

/// The minion's config as its own Salt reads it, and where that leads.
#[derive(Debug, Clone, Default)]
pub struct LoadedConfig {
    pub id: String,
    pub verifies: bool,
    pub always_verifies: bool,
    pub master_finger: Option<String>,
    pub public_key: Option<PublicPem>,
    pub master_key: Option<PublicPem>,
    pub signing_key: Option<PublicPem>,
    pub unresolved: Vec<String>,
    /// `HOST port PORT: WHY` of each.
    pub publish_blocked: Vec<String>,
    pub return_blocked: Vec<String>,
}

impl Examination {
    /// `None` if the script did not get to its end.
    pub fn read(said: &Reply) -> Option<Self> {
        let lines = |key| {
            let different = indexmap::IndexSet::<_>::from_iter(said.all(key).take(10));
            Vec::from_iter(different.into_iter().map(|line| format!("{line:.400}")))
        };
        let key = |name| said.text(name).map(|text| PublicPem::from(format!("{text:.4096}")));
        let config = said.get("id").filter(|_| said.has("checked")).map(|id| LoadedConfig {
            id: format!("{id:.300}"),
            verifies: said.get("verifies") == Some("True"),
            always_verifies: said.get("always_verifies") == Some("True"),
            master_finger: lines("master_finger").pop(),
            public_key: key("public_key"),
            master_key: key("master_key"),
            signing_key: key("signing_key"),
            unresolved: lines("unresolved"),
            publish_blocked: lines("publish_blocked"),
            return_blocked: lines("return_blocked"),
        });
        Some(Self {
            setup: Setup::read(said).filter(|_| said.has("examined"))?,
            time: said.get("time").and_then(|time| time.parse().ok()),
            is_running: said.has("running"),
            is_crashing: said.has("crashing"),
            without_space: lines("no_space"),
            without_inodes: lines("no_inodes"),
            has_salt: !said.has("no_salt"),
            damage: said.has("wont_load").then(Damage::default),
            broken_files: lines("broken"),
            config,
        })
    }
}

impl Machine {
    pub async fn examine(&self, publish_port: u16) -> Result<Examination> {
        let script = examination_from_outside(self.proxy.as_ref(), publish_port);
        let said = self.call("examine the machine", Call::new("eval", &[&script])).await?;
        Examination::read(&said).ok_or_else(|| Error::new(Code::Machine, "its shell did not finish the examination"))
    }
}
