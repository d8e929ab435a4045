//! The settings that the drivers of clouds share.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use reqwest::Url;

use crate::config::node::Node;
use crate::config::read::{CommaList, FromNode, must_be};
use crate::error::Result;

#[derive(Debug, Clone)]
pub struct CloudSettings {
    pub interface: Interface,
    pub user_data: Option<UserData>,
    /// For each thing that a machine is waited for: its address, its host key, its shutdown.
    pub address_timeout: Duration,
    pub poll_interval: Duration,
    pub lost_reply_timeout: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    Public,
    Private,
}

#[derive(Debug, Clone)]
pub enum UserData {
    Text(String),
    File(PathBuf),
}

impl CloudSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let seconds = |key, default| node.get(key).map(|set| set.unwrap_or(Duration::from_secs(default)));
        Ok(Self {
            interface: node.get("ssh_interface")?.unwrap_or(Interface::Public),
            user_data: match node.last_of(&["user_data", "user_data_file", "userdata_file"]) {
                Some("user_data") => node.get("user_data")?.map(UserData::Text),
                Some(key) => node.get(key)?.map(UserData::File),
                None => None,
            },
            address_timeout: seconds("wait_for_ip_timeout", 600)?,
            poll_interval: seconds("wait_for_ip_interval", 5)?.max(Duration::from_millis(100)),
            lost_reply_timeout: seconds("lost_reply_timeout", 45)?,
        })
    }
}

pub(super) fn api_root(node: &Node) -> Result<Option<Url>> {
    Ok(node.get("api_root")?.map(|ApiRoot(url)| url))
}

/// A bare host name means HTTPS.
pub(super) fn endpoint(node: &Node, key: &str) -> Result<Option<Url>> {
    let Some(text) = node.get::<String>(key)? else { return Ok(None) };
    let whole = if text.contains("://") { text } else { format!("https://{}", text.trim()) };
    let ApiRoot(url) = Node::from_json(&whole.into(), &node.at(key).expect("just read").origin).read_as(key)?;
    Ok(Some(url))
}

/// A list, or text with commas, from each of these keys.
pub(super) fn names(node: &Node, keys: &[&str]) -> Result<Vec<String>> {
    let lists = keys.iter().map(|key| node.get(key)).collect::<Result<Vec<_>>>()?;
    Ok(lists.into_iter().flatten().flat_map(|CommaList(names)| names).collect())
}

impl FromNode for u32 {
    fn from_node(node: &Node) -> Result<Self, String> {
        let number = String::from_node(node).ok().and_then(|text| text.trim().parse().ok());
        number.filter(|number| *number > 0).ok_or_else(|| "must be a whole number above 0, with no unit".into())
    }
}

/// Tags or labels.
impl FromNode for IndexMap<String, String> {
    fn from_node(node: &Node) -> Result<Self, String> {
        let text = |value: &Node| {
            String::from_node(value).or_else(|why| bool::from_node(value).map(|it| it.to_string()).or(Err(why)))
        };
        let table = node.table().ok_or_else(|| must_be("a table", node))?;
        table
            .iter()
            .map(|(key, value)| Ok((key.clone(), text(value).map_err(|why| format!("has a value that {why}"))?)))
            .collect()
    }
}

impl FromNode for Interface {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.as_str() {
            "public" | "public_ips" => Ok(Self::Public),
            "private" | "private_ips" => Ok(Self::Private),
            _ => Err("must be \"public\" or \"private\"".into()),
        }
    }
}

struct ApiRoot(Url);

impl FromNode for ApiRoot {
    fn from_node(node: &Node) -> Result<Self, String> {
        let url = Url::from_node(node)?;
        let host = url.host_str().unwrap_or_default();
        let is_near = match host.trim_matches(['[', ']']).parse() {
            Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private(),
            Ok(IpAddr::V6(address)) => address.is_loopback(),
            Err(_) => host == "localhost",
        };
        if url.scheme() == "https" || is_near {
            Ok(Self(url))
        } else {
            Err("must be an https URL, or the token would cross the internet in the clear".into())
        }
    }
}
