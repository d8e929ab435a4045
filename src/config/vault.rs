//! Where Vault or OpenBao is. What is not set here comes from their own variables.

use std::path::PathBuf;

use reqwest::Url;

use super::node::Node;
use super::secret_source::SecretSource;
use crate::error::Result;

#[derive(Debug, Clone, Default)]
pub struct VaultSettings {
    pub address: Option<Url>,
    pub token: Option<SecretSource>,
    pub namespace: Option<String>,
    pub ca_file: Option<PathBuf>,
}

impl VaultSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let token = node.get("vault.token")?;
        if let (Some(SecretSource::Vault { .. }), Some(node)) = (&token, node.at("vault.token")) {
            return Err(node.origin.error("`vault.token` can't come from Vault").hint("use env, file or command"));
        }
        Ok(Self {
            token,
            address: node.get("vault.address")?,
            namespace: node.get("vault.namespace")?,
            ca_file: node.get("vault.ca_file")?,
        })
    }
}
