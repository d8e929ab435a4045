use std::net::IpAddr;
use std::path::PathBuf;

use serde::Deserialize;

use crate::model::{PublicPem, Trust, Version};

/// What a minion must be told about its master.
#[derive(Debug, Clone, Deserialize)]
pub struct Facts {
    pub version: Version,
    pub public_key: PublicPem,
    /// Present if the master signs.
    pub signing_key: Option<PublicPem>,
    /// The name of a stored signature that does not verify.
    pub bad_signature: Option<String>,
    #[serde(default)]
    pub stores_signature: bool,
    /// Where its own keys are, if they are plain files that no cluster shares.
    pub own_pki_dir: Option<String>,
    #[serde(default)]
    pub in_cluster: bool,
    /// The same for two masters only if their keys are in one place.
    #[serde(default)]
    pub key_store: Vec<String>,
    /// The first folder that it serves as `base`.
    pub file_root: Option<PathBuf>,
    pub interface: String,
    pub publish_port: u16,
    pub return_port: u16,
    pub transport: String,
    /// It drops what a minion sends without `minion_sign_messages`.
    #[serde(default)]
    pub wants_signed_returns: bool,
    /// Whether `rotate_aes_key` is on.
    pub rotates: bool,
    pub rotation_interval: u64,
    /// Options under which it accepts keys that nobody vouched for.
    pub accepts_strangers: Vec<String>,
    /// Every option that its Salt knows.
    #[serde(default)]
    pub known_options: Vec<String>,
}

impl Facts {
    pub fn trust(&self) -> Trust {
        if self.signing_key.is_some() { Trust::Signed } else { Trust::Pinned }
    }

    /// The key by which a minion knows this master.
    pub fn trust_anchor(&self) -> &PublicPem {
        self.signing_key.as_ref().unwrap_or(&self.public_key)
    }

    /// The address that it listens on, unless that is a wildcard.
    pub fn address(&self) -> Option<&str> {
        let address = self.interface.trim_matches(['[', ']']);
        let wildcard = address.is_empty() || address.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified());
        (!wildcard).then_some(address)
    }
}
