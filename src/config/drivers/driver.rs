//! Chooses a driver by its name.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};

use super::digitalocean::{self, DigitalOceanSettings};
use super::ec2::{self, Ec2Settings};
use super::hetzner::{self, HetznerSettings};
use super::libvirt::{self, LibvirtSettings};
use super::proxmox::{self, ProxmoxSettings};
use crate::config::node::{Node, Origin};
use crate::config::read::expand_home;
use crate::config::secret_source::SecretSource;
use crate::error::{Result, nearest};

#[derive(Debug, Clone)]
pub enum Driver {
    Saltify,
    DigitalOcean(Box<DigitalOceanSettings>),
    Ec2(Box<Ec2Settings>),
    Hetzner(Box<HetznerSettings>),
    Proxmox(Box<ProxmoxSettings>),
    Libvirt(Box<LibvirtSettings>),
    Vagrant(VagrantSettings),
    Plugin(PluginSettings),
    /// Supplied, under the provider's name, by a program that uses the library.
    Custom,
}

#[derive(Debug, Clone)]
pub struct VagrantSettings {
    /// The Vagrantfile's folder.
    pub cwd: PathBuf,
    /// The machine's name in the Vagrantfile, if that is not its id.
    pub machine: Option<String>,
    pub provider: Option<String>,
    pub run_as: Option<String>,
    pub up_timeout: Duration,
}

#[derive(Debug, Clone)]
pub struct PluginSettings {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// Where it runs, so that relative paths in its options are read as all others are.
    pub folder: PathBuf,
    pub options: Map<String, Value>,
    pub token: Option<SecretSource>,
    pub timeout: Duration,
}

/// Each driver, with the keys that only it takes.
pub const DRIVERS: [(&str, &[&str]); 9] = [
    (
        "saltify",
        &["minion_id", "append_domain", "wake_on_lan_mac", "wol_sender_node", "wol_broadcast", "wol_boot_wait"],
    ),
    ("digitalocean", digitalocean::KEYS),
    ("vagrant", &["cwd", "machine", "vagrant_provider", "vagrant_runas", "vagrant_up_timeout"]),
    ("plugin", &["command", "options", "token", "plugin_timeout"]),
    ("custom", &[]),
    ("ec2", ec2::KEYS),
    ("hetzner", hetzner::KEYS),
    ("proxmox", proxmox::KEYS),
    ("libvirt", libvirt::KEYS),
];
/// The keys of the others, such as `user` and `storage`, are as likely to be a slip or a machine's name.
pub const FIRST_DRIVERS: usize = 5;

impl Driver {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Saltify => "saltify",
            Self::DigitalOcean(_) => "digitalocean",
            Self::Ec2(_) => "ec2",
            Self::Hetzner(_) => "hetzner",
            Self::Proxmox(_) => "proxmox",
            Self::Libvirt(_) => "libvirt",
            Self::Vagrant(_) => "vagrant",
            Self::Plugin(_) => "plugin",
            Self::Custom => "custom",
        }
    }

    pub(in crate::config) fn keys_of(name: &str, origin: &Origin) -> Result<&'static [&'static str]> {
        DRIVERS.iter().find(|(known, _)| *known == name).map(|(_, keys)| *keys).ok_or_else(|| {
            let names = DRIVERS.map(|(name, _)| name);
            let hint = match nearest(name, names) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("the drivers are {}; a plugin can add a cloud", names.join(", ")),
            };
            origin.error(format!("unknown driver `{name}`")).hint(hint)
        })
    }

    /// Reads the driver's own settings, having checked that `node` has no keys but those and `common`.
    pub(in crate::config) fn read(node: &Node, common: &[&str]) -> Result<Self> {
        let name: String = node.get("driver")?.unwrap_or_default();
        let own_keys = Self::keys_of(&name, &node.at("driver").unwrap_or(node).origin)?;
        node.check_keys(&[own_keys, common].concat())?;
        Ok(match name.as_str() {
            "digitalocean" => Self::DigitalOcean(Box::new(DigitalOceanSettings::read(node)?)),
            "ec2" => Self::Ec2(Box::new(Ec2Settings::read(node)?)),
            "hetzner" => Self::Hetzner(Box::new(HetznerSettings::read(node)?)),
            "proxmox" => Self::Proxmox(Box::new(ProxmoxSettings::read(node)?)),
            "libvirt" => Self::Libvirt(Box::new(LibvirtSettings::read(node)?)),
            "vagrant" => Self::Vagrant(VagrantSettings::read(node)?),
            "plugin" => Self::Plugin(PluginSettings::read(node)?),
            "custom" => Self::Custom,
            _ => Self::Saltify,
        })
    }
}

impl VagrantSettings {
    fn read(node: &Node) -> Result<Self> {
        Ok(Self {
            cwd: node.required("cwd", "the folder of the Vagrantfile")?,
            machine: node.get("machine")?,
            provider: node.get("vagrant_provider")?,
            run_as: node.get("vagrant_runas")?,
            // The first `up` downloads a box.
            up_timeout: node.get("vagrant_up_timeout")?.unwrap_or(Duration::from_secs(1800)),
        })
    }
}

impl PluginSettings {
    fn read(node: &Node) -> Result<Self> {
        let words: Vec<String> = node.required("command", "the plugin's path, or a list of that and its arguments")?;
        let origin = &node.at("command").expect("just read").origin;
        let (program, arguments) = words.split_first().ok_or_else(|| origin.error("`command` is empty"))?;
        let folder = origin.base();
        Ok(Self {
            program: if program.contains('/') { folder.join(expand_home(program)) } else { program.into() },
            arguments: arguments.to_vec(),
            folder,
            options: node.get("options")?.unwrap_or_default(),
            token: node.get("token")?,
            timeout: node.get("plugin_timeout")?.unwrap_or(Duration::from_secs(600)),
        })
    }
}
