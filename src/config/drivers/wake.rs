//! Wake-on-LAN, by which a machine of saltify's is started.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use crate::config::node::Node;
use crate::config::read::{FromNode, machine_name};
use crate::error::Result;
use crate::model::MinionId;

#[derive(Debug, Clone)]
pub struct Wake {
    pub mac: [u8; 6],
    /// A minion on the machine's own network, which sends the packet in our place.
    pub sender: Option<MinionId>,
    pub broadcast: IpAddr,
    pub boot_time: Duration,
}

impl Wake {
    pub(in crate::config) fn read(node: &Node) -> Result<Option<Self>> {
        let Some(Mac(mac)) = node.get("wake_on_lan_mac")? else { return Ok(None) };
        let sender =
            node.at("wol_sender_node").map(|it| machine_name(&it.read_as::<String>("wol_sender_node")?, &it.origin));
        Ok(Some(Self {
            mac,
            sender: sender.transpose()?,
            broadcast: node.get("wol_broadcast")?.unwrap_or(Ipv4Addr::BROADCAST.into()),
            boot_time: node.get("wol_boot_wait")?.unwrap_or(Duration::from_secs(300)),
        }))
    }
}

struct Mac([u8; 6]);

impl FromNode for Mac {
    fn from_node(node: &Node) -> Result<Self, String> {
        // YAML takes one with no letter in it for a number in base 60.
        let text = node.to_json().as_str().unwrap_or_default().trim().replace([':', '-', '.'], "");
        let bytes = hex::decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| "must be an address such as \"52:54:00:12:34:56\", in quotes".into())
    }
}
