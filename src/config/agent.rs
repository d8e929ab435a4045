//! Which agent a machine gets, and by what way.

use std::path::PathBuf;

use reqwest::Url;

use super::node::{Node, Origin, Value};
use super::packages::PackageSettings;
use super::read::FromNode;
use crate::error::Result;
use crate::model::{AgentFolder, Install, Sha256Digest, Version};

const OFFICIAL_MIRROR: &str = "https://packages.broadcom.com/artifactory/saltproject-generic/onedir";

#[derive(Debug, Clone)]
pub struct AgentSettings {
    pub choice: AgentChoice,
    pub mirror: Url,
    /// Any of these may match, so that one profile can serve both architectures.
    pub sha256: Vec<Sha256Digest>,
    pub transfer: Transfer,
    /// For a machine that has no agent of ours yet.
    pub folder: AgentFolder,
    /// `None` for what the machine has, or else a onedir.
    pub install: Option<Install>,
    pub packages: PackageSettings,
}

/// How the agent reaches a machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    Push,
    /// The machine fetches it from the mirror.
    Pull,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AgentChoice {
    MastersVersion,
    Version(Version),
    /// Any release of a line such as 3006.
    Line(u32),
    File(PathBuf),
}

impl AgentSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let choice = match node.at("agent").and_then(|agent| agent.last_of(&["file", "version"])) {
            Some("file") => node.get("agent.file")?.map(AgentChoice::File),
            _ => node.get("agent.version")?,
        };
        Ok(Self {
            choice: choice.unwrap_or(AgentChoice::MastersVersion),
            mirror: node.get("agent.mirror")?.unwrap_or_else(|| OFFICIAL_MIRROR.parse().expect("a valid URL")),
            sha256: node.get("agent.sha256")?.unwrap_or_default(),
            transfer: node.get("agent.transfer")?.unwrap_or(Transfer::Push),
            folder: node.get("agent.prefix")?.unwrap_or_default(),
            install: node.get("agent.install")?,
            packages: PackageSettings::read(node)?,
        })
    }
}

impl FromNode for AgentFolder {
    fn from_node(node: &Node) -> Result<Self, String> {
        String::from_node(node)?.parse()
    }
}

impl FromNode for Install {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.as_str() {
            "onedir" => Ok(Self::Onedir),
            "package" => Ok(Self::Package),
            _ => Err("must be \"onedir\" or \"package\"".into()),
        }
    }
}

impl FromNode for Transfer {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.as_str() {
            "push" => Ok(Self::Push),
            "pull" => Ok(Self::Pull),
            _ => Err("must be \"push\" or \"pull\"".into()),
        }
    }
}

impl FromNode for AgentChoice {
    fn from_node(node: &Node) -> Result<Self, String> {
        let text = match node.value {
            // `--set` gives a fraction only where it reads back as typed; in a file, 3006.10 has lost its 0.
            Value::Float(number) if matches!(node.origin, Origin::Flag(_)) => format!("{number:?}"),
            _ => String::from_node(node)?,
        };
        match text.parse() {
            Ok(line @ 3006..=9999) => Ok(Self::Line(line)),
            _ => text.parse().map(Self::Version).map_err(|why| format!("is wrong: {why}")),
        }
    }
}
