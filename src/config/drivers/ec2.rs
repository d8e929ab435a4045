//! The settings of the EC2 driver.

use std::time::Duration;

use indexmap::IndexMap;
use reqwest::Url;
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::cloud::{CloudSettings, api_root, endpoint, names};
use crate::config::node::Node;
use crate::config::read::FromNode;
use crate::config::secret_source::SecretSource;
use crate::error::Result;

#[rustfmt::skip]
pub(super) const KEYS: &[&str] = &[
    "access_key_id", "secret_access_key", "aws_profile", "role_arn", "region", "api_root", "endpoint",
    "image", "image_owner", "size", "availability_zone", "subnet", "public_ip", "network_interfaces",
    "security_groups", "securitygroup", "securitygroupid", "securitygroupname", "iam_profile", "key_name", "tags",
    "disk_size", "block_device_mappings", "ebs_optimized", "spot", "spot_config",
    "ssh_interface", "user_data", "user_data_file", "wait_for_ip_timeout", "wait_for_ip_interval", "lost_reply_timeout",
    "sync_group", "sync_tag", "member_name", "launch_hook", "terminate_hook", "console_timeout",
];

/// salt-cloud's word for having no key of its own.
const BY_ROLE: &str = "use-instance-role-credentials";

#[derive(Debug, Clone)]
pub struct Ec2Settings {
    /// An id and its secret, in place of the standard chain.
    pub access_key: Option<(String, SecretSource)>,
    pub aws_profile: Option<String>,
    pub role: Option<String>,
    pub region: Option<String>,
    /// For every service.
    pub api_root: Option<Url>,
    /// For EC2 alone.
    pub endpoint: Option<Url>,
    pub image: Option<String>,
    pub image_owner: Option<String>,
    pub size: String,
    pub zone: Option<String>,
    pub subnet: Option<String>,
    pub public_ip: Option<bool>,
    pub security_groups: Vec<String>,
    pub iam_profile: Option<String>,
    pub key_name: Option<String>,
    pub tags: IndexMap<String, String>,
    /// In GiB.
    pub disk_size: Option<u32>,
    /// These two are in EC2's own words.
    pub disks: Vec<Map<String, Value>>,
    pub interfaces: Vec<Map<String, Value>>,
    pub ebs_optimized: bool,
    pub spot: bool,
    pub spot_price: Option<Value>,
    pub group: Option<Ec2Group>,
    /// What stands before and after the instance's id.
    pub member_name: Option<(String, String)>,
    pub launch_hook: Option<String>,
    pub terminate_hook: Option<String>,
    pub console_timeout: Duration,
    pub cloud: CloudSettings,
}

/// The instances that `sync` follows.
#[derive(Debug, Clone)]
pub enum Ec2Group {
    AutoScaling(String),
    Tag(String, String),
}

impl Ec2Settings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let spot_config: Option<Map<String, Value>> = node.get("spot_config")?;
        let settings = Self {
            access_key: access_key(node)?,
            aws_profile: node.get("aws_profile")?,
            role: node.get("role_arn")?,
            region: node.get("region")?,
            api_root: api_root(node)?,
            endpoint: endpoint(node, "endpoint")?,
            image: node.get("image")?,
            image_owner: node.get("image_owner")?,
            size: node.get("size")?.unwrap_or_else(|| "t3.micro".into()),
            zone: node.get("availability_zone")?,
            subnet: node.get("subnet")?,
            public_ip: node.get("public_ip")?,
            security_groups: names(
                node,
                &["security_groups", "securitygroup", "securitygroupid", "securitygroupname"],
            )?,
            iam_profile: node.get("iam_profile")?,
            key_name: node.get("key_name")?,
            tags: node.get("tags")?.unwrap_or_default(),
            disk_size: node.get("disk_size")?,
            disks: node.get("block_device_mappings")?.unwrap_or_default(),
            interfaces: node.get("network_interfaces")?.unwrap_or_default(),
            ebs_optimized: node.get("ebs_optimized")?.unwrap_or(false),
            spot: node.get("spot")?.unwrap_or(spot_config.is_some()),
            spot_price: spot_config.and_then(|mut config| config.remove("spot_price")),
            group: match node.last_of(&["sync_group", "sync_tag"]) {
                Some("sync_tag") => node.get("sync_tag")?,
                _ => node.get("sync_group")?.map(Ec2Group::AutoScaling),
            },
            member_name: node.get("member_name")?.map(|MemberName(before, after)| (before, after)),
            launch_hook: node.get("launch_hook")?,
            terminate_hook: node.get("terminate_hook")?,
            console_timeout: node.get("console_timeout")?.unwrap_or(Duration::from_secs(300)),
            cloud: CloudSettings::read(node)?,
        };
        match node.at("launch_hook").or(node.at("terminate_hook")) {
            Some(hook) if !matches!(settings.group, Some(Ec2Group::AutoScaling(_))) => {
                Err(hook.origin.error("a lifecycle hook belongs to an Auto Scaling group").hint("set sync_group"))
            }
            _ => Ok(settings),
        }
    }
}

fn access_key(node: &Node) -> Result<Option<(String, SecretSource)>> {
    match (node.get::<String>("access_key_id")?, node.get("secret_access_key")?) {
        (Some(id), _) if id == BY_ROLE => Ok(None),
        (_, Some(SecretSource::Literal(secret))) if secret.expose_secret() == BY_ROLE => Ok(None),
        // In an outline, either may be left out as an sdb:// value.
        (id, secret)
            if ["access_key_id", "secret_access_key"].iter().all(|key| node.entries().any(|(own, _)| own == key)) =>
        {
            Ok(id.zip(secret))
        }
        (None, None) => Ok(None),
        _ => {
            let half = node.at("access_key_id").or(node.at("secret_access_key")).expect("one is set");
            Err(half
                .origin
                .error("an access key needs both access_key_id and secret_access_key")
                .hint("set both, or neither"))
        }
    }
}

/// A tag, as KEY=VALUE.
impl FromNode for Ec2Group {
    fn from_node(node: &Node) -> Result<Self, String> {
        let text = String::from_node(node)?;
        let (key, value) = text.split_once('=').ok_or("must be KEY=VALUE")?;
        Ok(Self::Tag(key.trim().into(), value.trim().into()))
    }
}

struct MemberName(String, String);

impl FromNode for MemberName {
    fn from_node(node: &Node) -> Result<Self, String> {
        let text = String::from_node(node)?;
        let (before, after) =
            text.split_once("{instance}").ok_or("must have {instance} in it, as in web-{instance}")?;
        Ok(Self(before.into(), after.into()))
    }
}
