//! What is done on a machine around its first enrolment and its removal. The names are salt-cloud's.

use std::path::PathBuf;

use super::node::{Node, Value};
use super::read::{FromNode, must_be};
use crate::error::Result;

#[rustfmt::skip]
const SYNCED: [&str; 20] = [
    "all", "beacons", "clouds", "engines", "executors", "grains", "log_handlers", "matchers", "modules", "output",
    "pillar", "proxymodules", "renderers", "returners", "sdb", "serializers", "states", "thorium", "utils", "wrapper",
];

#[derive(Debug, Clone)]
pub struct Actions {
    /// Each local file or folder, and where it goes on the machine.
    pub files: Vec<(PathBuf, String)>,
    pub before: Vec<ShellLine>,
    pub after: Vec<ShellLine>,
    /// What follows `saltutil.sync_`.
    pub sync: Option<&'static str>,
    /// The arguments of `salt-call`.
    pub start_action: Option<ShellLine>,
    pub remove_config_on_destroy: bool,
    pub shutdown_on_destroy: bool,
}

/// It may hold a secret, so messages name it by where it was written.
#[derive(Debug, Clone)]
pub struct ShellLine {
    pub text: String,
    pub origin: String,
}

impl Actions {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let is_on = |key| node.at(key).is_some_and(|set| set.to_json() != false && set.to_json() != "");
        Ok(Self {
            files: node.get("file_map")?.map_or(Vec::new(), |FileMap(files)| files),
            before: node.get("preflight_cmds")?.unwrap_or_default(),
            after: node.get("inline_script")?.unwrap_or_default(),
            sync: if is_on("sync_after_install") {
                node.get("sync_after_install")?.map(|Synced(kind)| kind)
            } else {
                None
            },
            start_action: if is_on("start_action") { node.get("start_action")? } else { None },
            remove_config_on_destroy: node.get("remove_config_on_destroy")?.unwrap_or(true),
            shutdown_on_destroy: node.get("shutdown_on_destroy")?.unwrap_or(false),
        })
    }
}

impl FromNode for ShellLine {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)? {
            text if text.contains('\0') => Err("has a NUL character".into()),
            text => Ok(Self { text, origin: node.origin.to_string() }),
        }
    }
}

struct Synced(&'static str);

impl FromNode for Synced {
    fn from_node(node: &Node) -> Result<Self, String> {
        let kind = if matches!(node.value, Value::Bool(true)) { "all".into() } else { String::from_node(node)? };
        let known = SYNCED.into_iter().find(|known| *known == kind || (kind == "log" && *known == "log_handlers"));
        known.map(Self).ok_or_else(|| format!("must be one of: {}", SYNCED.join(", ")))
    }
}

struct FileMap(Vec<(PathBuf, String)>);

impl FromNode for FileMap {
    fn from_node(node: &Node) -> Result<Self, String> {
        let pair = |(local, remote): (&String, &Node)| {
            let destination = String::from_node(remote)?;
            if !destination.starts_with('/') {
                return Err("must give each file a path that starts with /".into());
            }
            Ok((PathBuf::from_node(&remote.with(Value::Text(local.clone())))?, destination))
        };
        node.table().ok_or_else(|| must_be("a table", node))?.iter().map(pair).collect::<Result<_, String>>().map(Self)
    }
}
