//! The settings of the Hetzner driver.

use indexmap::IndexMap;
use reqwest::Url;

use super::cloud::{CloudSettings, api_root, names};
use crate::config::node::Node;
use crate::config::secret_source::SecretSource;
use crate::error::Result;

#[rustfmt::skip]
pub(super) const KEYS: &[&str] = &[
    "token", "api_root", "image", "size", "region", "datacenter", "labels", "ipv4", "ipv6",
    "networks", "firewalls", "volumes", "automount", "ssh_keys", "ssh_interface", "user_data", "user_data_file",
    "wait_for_ip_timeout", "wait_for_ip_interval", "lost_reply_timeout", "sync_label",
];

#[derive(Debug, Clone)]
pub struct HetznerSettings {
    pub token: SecretSource,
    pub api_root: Url,
    pub image: String,
    pub size: String,
    pub region: Option<String>,
    pub labels: IndexMap<String, String>,
    pub ipv4: bool,
    pub ipv6: bool,
    /// These four by name or id.
    pub networks: Vec<String>,
    pub firewalls: Vec<String>,
    pub volumes: Vec<String>,
    pub account_keys: Vec<String>,
    pub automount: bool,
    /// A label selector.
    pub group: Option<String>,
    pub cloud: CloudSettings,
}

impl HetznerSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        // A datacenter, such as fsn1-dc14, is in the location with which its name starts.
        let place: Option<String> = node.get_any(&["region", "datacenter"])?;
        Ok(Self {
            token: node.get("token")?.unwrap_or_else(|| SecretSource::Env("HCLOUD_TOKEN".into())),
            api_root: api_root(node)?.unwrap_or_else(|| "https://api.hetzner.cloud/v1".parse().expect("a valid URL")),
            image: node.get("image")?.unwrap_or_else(|| "debian-13".into()),
            size: node.get("size")?.unwrap_or_else(|| "cx23".into()),
            region: place.and_then(|place| place.split("-dc").next().map(str::to_owned)),
            labels: node.get("labels")?.unwrap_or_default(),
            ipv4: node.get("ipv4")?.unwrap_or(true),
            ipv6: node.get("ipv6")?.unwrap_or(true),
            networks: names(node, &["networks"])?,
            firewalls: names(node, &["firewalls"])?,
            volumes: names(node, &["volumes"])?,
            account_keys: names(node, &["ssh_keys"])?,
            automount: node.get("automount")?.unwrap_or(false),
            group: node.get("sync_label")?,
            cloud: CloudSettings::read(node)?,
        })
    }
}
