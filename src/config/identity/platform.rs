//! Who signs a machine's proof, and how the machine gets it.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use crate::config::drivers::{Driver, Ec2Group};
use crate::config::node::Node;
use crate::config::read::FromNode;
use crate::error::Result;

const GOOGLE: &str = "https://accounts.google.com";
const GOOGLES_KEYS: &str = "https://www.googleapis.com/oauth2/v3/certs";

#[derive(Debug, Clone)]
pub enum Platform {
    Oidc(Issuer),
    Gce(Issuer),
    Aws(AwsRule),
}

#[derive(Debug, Clone)]
pub struct Issuer {
    /// Compared as text with the claim `iss`.
    pub name: String,
    pub keys: KeySource,
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub enum KeySource {
    File(PathBuf),
    Url(Url),
    /// The issuer's OpenID configuration, which has the URL.
    Discovery(Url),
}

#[derive(Debug, Clone)]
pub struct AwsRule {
    pub certificate: PathBuf,
    pub group: Ec2Group,
    pub max_age: Duration,
    pub checks_address: bool,
}

#[derive(Debug, Clone)]
pub enum Fetch {
    /// A shell line, to which the audience is added.
    Command(String),
    /// These two have the root of the metadata service.
    Aws(String),
    Gce(String),
}

impl Platform {
    pub(super) fn read(node: &Node, table: &Node, driver: &Driver) -> Result<Self> {
        let kind: String = node.required_by(table, "identity.kind", "\"oidc\", \"aws\" or \"gce\"")?;
        let (platform, foreign) = match kind.as_str() {
            "oidc" => {
                let name = node.required_by(table, "identity.issuer", "the claim `iss` of the platform's tokens")?;
                let foreign = &["certificate", "group", "tag", "max_age", "check_address", "metadata"][..];
                (Self::Oidc(Issuer::read(node, name, None)?), foreign)
            }
            "gce" => {
                let name = node.get("identity.issuer")?.unwrap_or_else(|| GOOGLE.to_owned());
                let keys = (name == GOOGLE).then(|| KeySource::Url(GOOGLES_KEYS.parse().expect("a URL")));
                (
                    Self::Gce(Issuer::read(node, name, keys)?),
                    &["certificate", "group", "tag", "max_age", "check_address"][..],
                )
            }
            "aws" => (
                Self::Aws(AwsRule::read(node, table, driver)?),
                &["issuer", "keys", "ca_file", "once_per", "instance"][..],
            ),
            _ => {
                let origin = &table.at("kind").unwrap_or(table).origin;
                return Err(origin.error("`identity.kind` must be \"oidc\", \"aws\" or \"gce\""));
            }
        };
        foreign.iter().find_map(|key| Some((key, table.at(key)?))).map_or(Ok(platform), |(key, set)| {
            Err(set.origin.error(format!("`identity.{key}` means nothing for the kind \"{kind}\"")).hint("remove it"))
        })
    }

    pub(super) fn fetch(&self, node: &Node, table: &Node) -> Result<Fetch> {
        let root = |default: &str| {
            let named: Option<Url> = node.get("identity.metadata")?;
            Result::<_>::Ok(named.as_ref().map_or(default, Url::as_str).trim_end_matches('/').to_owned())
        };
        Ok(match self {
            Self::Aws(_) if table.at("fetch").is_none() => Fetch::Aws(root("http://169.254.169.254")?),
            Self::Gce(_) if table.at("fetch").is_none() => Fetch::Gce(root("http://metadata.google.internal")?),
            _ => {
                let CommandLine(line) = node.required_by(
                    table,
                    "identity.fetch",
                    "a command that is given the audience, and prints the JWT",
                )?;
                Fetch::Command(line)
            }
        })
    }

    /// Two machines are the same only under one signer.
    pub fn signer(&self) -> &str {
        match self {
            Self::Oidc(issuer) | Self::Gce(issuer) => &issuer.name,
            Self::Aws(_) => "aws",
        }
    }
}

impl Issuer {
    fn read(node: &Node, name: String, default: Option<KeySource>) -> Result<Self> {
        let keys = match node.get("identity.keys")?.or(default) {
            Some(keys) => keys,
            None => {
                let url = https(&format!("{}/.well-known/openid-configuration", name.trim_end_matches('/')));
                KeySource::Discovery(url.ok_or_else(|| {
                    (node.at("identity.issuer").unwrap_or(node).origin)
                        .error("`identity.issuer` is no https URL, so its keys can't be found")
                        .hint("set identity.keys to a file or an https URL")
                })?)
            }
        };
        Ok(Self { name, keys, ca_file: node.get("identity.ca_file")? })
    }
}

fn https(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| url.scheme() == "https")
}

impl FromNode for KeySource {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)? {
            text if text.contains("://") => {
                https(text.trim()).map(Self::Url).ok_or("must be a file or an https URL".into())
            }
            _ => PathBuf::from_node(node).map(Self::File),
        }
    }
}

impl AwsRule {
    fn read(node: &Node, table: &Node, driver: &Driver) -> Result<Self> {
        let Driver::Ec2(ec2) = driver else {
            return Err((table.origin)
                .error("the kind \"aws\" asks EC2 about each instance, and the profile's provider is another")
                .hint("set `provider` to one whose driver is ec2"));
        };
        let named = match table.last_of(&["group", "tag"]) {
            Some("tag") => node.get("identity.tag")?,
            _ => node.get("identity.group")?.map(Ec2Group::AutoScaling),
        };
        let group = named.or(ec2.group.clone()).ok_or_else(|| {
            (table.origin)
                .error("the rule would let in every instance of the account")
                .hint("set identity.group to an Auto Scaling group, or identity.tag to KEY=VALUE")
        })?;
        let source = "a file with the region's RSA-2048 certificate, from https://docs.aws.amazon.com/AWSEC2/latest/UserGuide/regions-certs.html";
        Ok(Self {
            certificate: node.required_by(table, "identity.certificate", source)?,
            group,
            max_age: node.get("identity.max_age")?.unwrap_or(Duration::from_secs(900)),
            checks_address: node.get("identity.check_address")?.unwrap_or(true),
        })
    }
}

struct CommandLine(String);

impl FromNode for CommandLine {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.trim() {
            line if line.is_empty() || line.contains(['\0', '\n']) => Err("must be a command on one line".into()),
            line => Ok(Self(line.to_owned())),
        }
    }
}
