//! The settings of the DigitalOcean driver, under our names and salt-cloud's.

use reqwest::Url;

use super::cloud::{CloudSettings, api_root, names};
use crate::config::node::Node;
use crate::config::read::{CommaList, FromNode};
use crate::config::secret_source::SecretSource;
use crate::error::Result;

#[rustfmt::skip]
pub(super) const KEYS: &[&str] = &[
    "token", "personal_access_token", "api_root",
    "image", "size", "region", "location", "vpc", "vpc_name", "vpc_uuid",
    "tags", "ipv6", "backups", "backups_enabled", "monitoring", "private_networking",
    "ssh_keys", "ssh_key_name", "ssh_key_names", "ssh_key_file", "ssh_interface",
    "user_data", "user_data_file", "userdata_file",
    "create_dns_record", "dns_domain", "dns_hostname",
    "wait_for_ip_timeout", "wait_for_ip_interval", "lost_reply_timeout",
    "sync_tag", "sync_pool",
];

const TOKEN_VARIABLES: [&str; 3] = ["DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN", "DO_API_TOKEN"];

#[derive(Debug, Clone)]
pub struct DigitalOceanSettings {
    pub token: SecretSource,
    pub api_root: Url,
    pub image: String,
    pub size: String,
    pub region: Option<String>,
    pub vpc: Option<String>,
    pub tags: Vec<String>,
    pub ipv6: bool,
    pub backups: bool,
    pub monitoring: bool,
    pub private_networking: bool,
    /// Keys in the account, by name, id or fingerprint.
    pub account_keys: Vec<String>,
    pub dns: Option<DnsSettings>,
    pub cloud: CloudSettings,
    pub group: Option<Group>,
}

/// The droplets that `sync` follows.
#[derive(Debug, Clone)]
pub enum Group {
    Tag(String),
    /// By name or id.
    Pool(String),
}

/// What is left out comes from the machine's name.
#[derive(Debug, Clone)]
pub struct DnsSettings {
    pub domain: Option<String>,
    pub hostname: Option<String>,
}

impl DigitalOceanSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let flag = |keys: &[&str]| node.get_any(keys).map(Option::unwrap_or_default);
        let variable = TOKEN_VARIABLES.into_iter().find(|name| std::env::var_os(name).is_some());
        let dns = DnsSettings { domain: node.get("dns_domain")?, hostname: node.get("dns_hostname")? };
        let wants_dns = node.get("create_dns_record")?.unwrap_or(dns.domain.is_some() || dns.hostname.is_some());

        Ok(Self {
            token: (node.get_any(&["token", "personal_access_token"])?)
                .unwrap_or_else(|| SecretSource::Env(variable.unwrap_or(TOKEN_VARIABLES[0]).into())),
            api_root: api_root(node)?
                .unwrap_or_else(|| "https://api.digitalocean.com/v2".parse().expect("a valid URL")),
            image: node.get("image")?.unwrap_or_else(|| "debian-13-x64".into()),
            size: node.get("size")?.unwrap_or_else(|| "s-1vcpu-1gb".into()),
            region: node.get_any(&["region", "location"])?,
            vpc: node.get_any(&["vpc", "vpc_name", "vpc_uuid"])?,
            tags: node.get("tags")?.map_or(Vec::new(), |Tags(tags)| tags),
            ipv6: flag(&["ipv6"])?,
            backups: flag(&["backups", "backups_enabled"])?,
            monitoring: flag(&["monitoring"])?,
            private_networking: flag(&["private_networking"])?,
            account_keys: [Vec::from_iter(node.get("ssh_key_name")?), names(node, &["ssh_keys", "ssh_key_names"])?]
                .concat(),
            dns: wants_dns.then_some(dns),
            cloud: CloudSettings::read(node)?,
            group: match node.last_of(&["sync_tag", "sync_pool"]) {
                Some("sync_tag") => node.get("sync_tag")?.map(Group::Tag),
                _ => node.get("sync_pool")?.map(Group::Pool),
            },
        })
    }
}

struct Tags(Vec<String>);

impl FromNode for Tags {
    fn from_node(node: &Node) -> Result<Self, String> {
        let CommaList(tags) = CommaList::from_node(node)?;
        let is_valid = |tag: &str| {
            (1..=255).contains(&tag.len()) && tag.chars().all(|c| c.is_ascii_alphanumeric() || ":-_".contains(c))
        };
        match tags.iter().find(|tag| !is_valid(tag)) {
            Some(tag) => Err(format!("has {tag:?}, but a tag holds only letters, digits, ':', '-' and '_'")),
            None => Ok(Self(tags)),
        }
    }
}
