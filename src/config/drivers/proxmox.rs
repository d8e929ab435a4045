//! The settings of the Proxmox VE driver.

use std::net::IpAddr;
use std::path::PathBuf;

use indexmap::IndexMap;
use ipnet::IpNet;
use reqwest::Url;

use super::cloud::{CloudSettings, api_root, endpoint, names};
use crate::config::node::Node;
use crate::config::read::FromNode;
use crate::config::secret_source::SecretSource;
use crate::error::Result;

#[rustfmt::skip]
pub(super) const KEYS: &[&str] = &[
    "api_root", "url", "port", "user", "token", "ca_file", "certificate",
    "technology", "node", "template", "image", "full_clone", "storage", "pool", "vmid",
    "cores", "memory", "disk_size", "bridge", "ip_address", "gw", "parameters",
    "wait_for_ip_timeout", "wait_for_ip_interval", "lost_reply_timeout", "sync_tag",
];

#[derive(Debug, Clone)]
pub struct ProxmoxSettings {
    pub api_root: Option<Url>,
    /// With it, the token is `ID=SECRET`.
    pub user: Option<String>,
    pub token: SecretSource,
    pub trust: ServerTrust,
    pub technology: Technology,
    /// To choose among.
    pub nodes: Vec<String>,
    /// A virtual machine, by name or id.
    pub template: Option<String>,
    /// A container's, as `STORAGE:vztmpl/FILE`.
    pub image: Option<String>,
    pub full_clone: bool,
    pub storage: Option<String>,
    pub pool: Option<String>,
    pub vmid: Option<u32>,
    pub cores: Option<u32>,
    /// In MiB.
    pub memory: Option<u32>,
    /// In GiB.
    pub disk_size: Option<u32>,
    pub bridge: String,
    pub address: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    /// More of the guest's config, in the API's own words.
    pub parameters: IndexMap<String, String>,
    pub group: Option<String>,
    pub cloud: CloudSettings,
}

/// What the API's certificate is checked against.
#[derive(Debug, Clone)]
pub enum ServerTrust {
    System,
    Authority(PathBuf),
    /// The SHA-256 of the certificate itself.
    Pin([u8; 32]),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Technology {
    Qemu,
    Lxc,
}

impl ProxmoxSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let mut url = endpoint(node, "url")?;
        if let Some(url) = &mut url {
            let is_bare = !node.get::<String>("url")?.unwrap_or_default().contains("://");
            let port = url.port().or(node.get("port")?).or(is_bare.then_some(8006));
            url.set_port(port).expect("an http URL has a port");
            url.set_path("/api2/json");
        }
        let is_container = node.at("template").is_none() && node.at("image").is_some();
        let template: Option<String> = node.get("template")?;
        Ok(Self {
            api_root: api_root(node)?.or(url),
            user: node.get("user")?,
            token: node.get("token")?.unwrap_or_else(|| SecretSource::Env("PROXMOX_TOKEN".into())),
            trust: match node.last_of(&["ca_file", "certificate"]) {
                Some("ca_file") => node.get("ca_file")?.map(ServerTrust::Authority),
                _ => node.get("certificate")?.map(|Pin(digest)| ServerTrust::Pin(digest)),
            }
            .unwrap_or(ServerTrust::System),
            technology: node.get("technology")?.unwrap_or(if is_container {
                Technology::Lxc
            } else {
                Technology::Qemu
            }),
            nodes: names(node, &["node"])?,
            // salt-cloud has the template's node before its id, which the cluster knows better.
            template: template.and_then(|text| text.rsplit(':').next().map(str::to_owned)),
            image: node.get("image")?,
            full_clone: node.get("full_clone")?.unwrap_or(node.at("storage").is_some()),
            storage: node.get("storage")?,
            pool: node.get("pool")?,
            vmid: node.get("vmid")?,
            cores: node.get("cores")?,
            memory: node.get("memory")?,
            disk_size: node.get("disk_size")?,
            bridge: node.get("bridge")?.unwrap_or_else(|| "vmbr0".into()),
            address: node.get("ip_address")?,
            gateway: node.get("gw")?,
            parameters: node.get("parameters")?.unwrap_or_default(),
            group: node.get("sync_tag")?,
            cloud: CloudSettings::read(node)?,
        })
    }
}

impl FromNode for Technology {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.as_str() {
            "qemu" => Ok(Self::Qemu),
            "lxc" => Ok(Self::Lxc),
            _ => Err("must be \"qemu\" or \"lxc\"".into()),
        }
    }
}

/// An address alone is taken to be in a /24, or in a /64.
impl FromNode for IpNet {
    fn from_node(node: &Node) -> Result<Self, String> {
        let text = String::from_node(node)?;
        let alone = |address: IpAddr| Self::new(address, if address.is_ipv4() { 24 } else { 64 }).ok();
        let net = text.trim().parse().ok().or_else(|| alone(text.trim().parse().ok()?));
        net.ok_or_else(|| "must be an address such as 192.0.2.7/24".into())
    }
}

impl FromNode for IpAddr {
    fn from_node(node: &Node) -> Result<Self, String> {
        String::from_node(node)?.trim().parse().map_err(|_| "must be an address such as 192.0.2.1".into())
    }
}

struct Pin([u8; 32]);

impl FromNode for Pin {
    fn from_node(node: &Node) -> Result<Self, String> {
        let digest =
            hex::decode(String::from_node(node)?.trim().replace(':', "")).ok().and_then(|bytes| bytes.try_into().ok());
        digest.map(Self).ok_or_else(|| "must be a SHA-256 fingerprint, as `pvenode cert info` prints it".into())
    }
}
