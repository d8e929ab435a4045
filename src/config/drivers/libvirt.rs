//! The settings of the libvirt driver.

use std::path::PathBuf;

use reqwest::Url;

use super::cloud::CloudSettings;
use crate::config::node::Node;
use crate::config::read::FromNode;
use crate::error::Result;

#[rustfmt::skip]
pub(super) const KEYS: &[&str] = &[
    "url", "virsh", "pool", "image", "image_file", "cores", "memory", "disk_size", "network", "bridge", "ip_source",
    "efi", "kernel", "initrd", "kernel_args", "user_data", "user_data_file",
    "wait_for_ip_timeout", "wait_for_ip_interval", "lost_reply_timeout",
];

#[derive(Debug, Clone)]
pub struct LibvirtSettings {
    pub url: Url,
    pub virsh: PathBuf,
    pub pool: String,
    pub image: Option<BaseImage>,
    pub cores: u32,
    /// In MiB.
    pub memory: u32,
    /// In GiB.
    pub disk_size: u32,
    pub uplink: Uplink,
    /// In virsh's word.
    pub address_source: &'static str,
    pub efi: bool,
    /// For an image with no boot loader. The two paths are the hypervisor's.
    pub kernel: Option<String>,
    pub initrd: Option<String>,
    pub kernel_args: Option<String>,
    pub cloud: CloudSettings,
}

#[derive(Debug, Clone)]
pub enum BaseImage {
    Volume(String),
    /// On this machine.
    File(PathBuf),
}

#[derive(Debug, Clone)]
pub enum Uplink {
    Network(String),
    Bridge(String),
}

impl LibvirtSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let uplink = match node.last_of(&["network", "bridge"]) {
            Some("bridge") => node.get("bridge")?.map(Uplink::Bridge),
            _ => node.get("network")?.map(Uplink::Network),
        };
        // Only libvirt's own networks have leases.
        let usual_source = if matches!(uplink, Some(Uplink::Bridge(_))) { "agent" } else { "lease" };
        Ok(Self {
            url: node.get("url")?.map_or_else(|| "qemu:///system".parse().expect("a valid URL"), |Hypervisor(url)| url),
            virsh: node.get("virsh")?.unwrap_or_else(|| "virsh".into()),
            pool: node.get("pool")?.unwrap_or_else(|| "default".into()),
            image: match node.last_of(&["image", "image_file"]) {
                Some("image") => node.get("image")?.map(BaseImage::Volume),
                _ => node.get("image_file")?.map(BaseImage::File),
            },
            cores: node.get("cores")?.unwrap_or(2),
            memory: node.get("memory")?.unwrap_or(2048),
            disk_size: node.get("disk_size")?.unwrap_or(10),
            uplink: uplink.unwrap_or_else(|| Uplink::Network("default".into())),
            address_source: node.get("ip_source")?.map_or(usual_source, |AddressSource(word)| word),
            efi: node.get("efi")?.unwrap_or(false),
            kernel: node.get("kernel")?,
            initrd: node.get("initrd")?,
            kernel_args: node.get("kernel_args")?,
            cloud: CloudSettings::read(node)?,
        })
    }
}

struct Hypervisor(Url);

impl FromNode for Hypervisor {
    fn from_node(node: &Node) -> Result<Self, String> {
        let url = Url::parse(String::from_node(node)?.trim()).ok();
        let url = url.filter(|url| ["qemu", "qemu+unix", "qemu+ssh", "qemu+tls"].contains(&url.scheme()));
        let url = url.ok_or("must be qemu:///system, or start with qemu+ssh:// or qemu+tls://")?;
        if url.password().is_some() || url.query_pairs().any(|(name, value)| name == "no_verify" && value != "0") {
            return Err("must have no password, and must not turn off the check of the hypervisor's key".into());
        }
        Ok(Self(url))
    }
}

struct AddressSource(&'static str);

impl FromNode for AddressSource {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.as_str() {
            "lease" | "ip-learning" => Ok(Self("lease")),
            "agent" | "qemu-agent" => Ok(Self("agent")),
            "arp" => Ok(Self("arp")),
            _ => Err("must be \"lease\", \"agent\" or \"arp\"".into()),
        }
    }
}
