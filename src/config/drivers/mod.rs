//! The kinds of provider, and the settings particular to each.

mod cloud;
mod digitalocean;
mod driver;
mod ec2;
mod hetzner;
mod libvirt;
mod proxmox;
mod wake;

pub use self::cloud::{CloudSettings, Interface, UserData};
pub use self::digitalocean::{DigitalOceanSettings, DnsSettings, Group};
pub(super) use self::driver::{DRIVERS, FIRST_DRIVERS};
pub use self::driver::{Driver, PluginSettings, VagrantSettings};
pub use self::ec2::{Ec2Group, Ec2Settings};
pub use self::hetzner::HetznerSettings;
pub use self::libvirt::{BaseImage, LibvirtSettings, Uplink};
pub use self::proxmox::{ProxmoxSettings, ServerTrust, Technology};
pub use self::wake::Wake;
