//! Droplets as the API shows them.

use std::net::IpAddr;

use serde::Deserialize;

use super::api::Api;
use crate::config::Interface;
use crate::error::Result;
use crate::provider::kit::{Server, State, is_token};

pub const MARK: &str = "provision:";

#[derive(Debug, Clone, Deserialize)]
pub struct Droplet {
    pub id: u64,
    pub name: String,
    status: String,
    size_slug: Option<String>,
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

    /// Its details are its public addresses.
    pub fn into_server(self, interface: Interface) -> Server {
        let address = self.addresses(interface).find(IpAddr::is_ipv4);
        Server {
            id: self.id.to_string(),
            state: match self.status.as_str() {
                "active" => State::Running,
                "off" | "archive" => State::Off,
                _ => State::Changing,
            },
            address,
            mark: self
                .tags
                .iter()
                .filter_map(|tag| tag.strip_prefix(MARK))
                .find(|token| is_token(token))
                .map(Into::into),
            details: serde_json::json!(Vec::from_iter(self.addresses(Interface::Public))),
            name: self.name,
            status: self.status,
            size: self.size_slug,
        }
    }
}

pub async fn droplets(api: &Api, filter: &[(&str, &str)]) -> Result<Vec<Droplet>> {
    let mut droplets: Vec<Droplet> = api.list(&["droplets"], filter, "droplets").await?;
    // Those with a GPU are listed apart, and with no filter.
    droplets.extend(api.list(&["droplets"], &[("type", "gpus")], "droplets").await?);
    droplets.sort_by_key(|droplet| droplet.id);
    Ok(droplets)
}
