//! Droplets as the API shows them.

use std::net::IpAddr;

use serde::Deserialize;

use super::driver::DigitalOcean;
use crate::config::Interface;
use crate::error::Result;

#[derive(Debug, Clone, Deserialize)]
pub struct Droplet {
    pub id: u64,
    pub name: String,
    pub status: String,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(default)]
    networks: Networks,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Networks {
    v4: Vec<Network>,
    v6: Vec<Network>,
}

#[derive(Debug, Clone, Deserialize)]
struct Network {
    ip_address: IpAddr,
    #[serde(rename = "type")]
    kind: String,
}

impl Droplet {
    /// IPv4 first.
    pub fn addresses(&self, interface: Interface) -> impl Iterator<Item = IpAddr> {
        let kind = if interface == Interface::Public { "public" } else { "private" };
        self.networks
            .v4
            .iter()
            .chain(&self.networks.v6)
            .filter(move |network| network.kind == kind)
            .map(|network| network.ip_address)
    }

    /// `active` can come before the address.
    pub fn ready_at(&self, interface: Interface) -> Option<IpAddr> {
        self.addresses(interface).find(IpAddr::is_ipv4).filter(|_| self.status == "active")
    }
}

impl DigitalOcean {
    pub(super) async fn droplet(&self, id: &str) -> Result<Option<Droplet>> {
        self.api.get(&["droplets", id], "droplet").await
    }

    pub(super) async fn droplets(&self, filter: &[(&str, &str)]) -> Result<Vec<Droplet>> {
        let mut droplets: Vec<Droplet> = self.api.list(&["droplets"], filter, "droplets").await?;
        // Those with a GPU are listed apart, and with no filter.
        droplets.extend(self.api.list(&["droplets"], &[("type", "gpus")], "droplets").await?);
        droplets.sort_by_key(|droplet| droplet.id);
        droplets.dedup_by_key(|droplet| droplet.id);
        Ok(droplets)
    }

    pub(super) async fn named(&self, name: &str) -> Result<Vec<Droplet>> {
        let listed = self.droplets(&[("name", name)]).await?;
        Ok(listed.into_iter().filter(|droplet| droplet.name.eq_ignore_ascii_case(name)).collect())
    }

    /// These get deleted, so the server's filter is not taken on trust.
    pub(super) async fn tagged(&self, tag: &str) -> Result<Vec<Droplet>> {
        let listed = self.droplets(&[("tag_name", tag)]).await?;
        Ok(listed.into_iter().filter(|droplet| droplet.tags.iter().any(|own| own == tag)).collect())
    }
}
