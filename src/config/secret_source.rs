//! Where a secret comes from. `crate::secret` fetches it.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::node::{Node, Value};
use super::read::{FromNode, must_be};

#[derive(Debug, Clone)]
pub enum SecretSource {
    Literal(SecretString),
    Env(String),
    File(PathBuf),
    /// A program and its arguments.
    Command(Vec<String>),
}

impl SecretSource {
    /// The same for the same source, and no secret itself.
    pub fn identity(&self) -> String {
        match self {
            Self::Literal(secret) => hex::encode(Sha256::digest(secret.expose_secret())),
            other => format!("{other:?}"),
        }
    }
}

const FORMS: &str = "text, { env = \"NAME\" }, { file = \"PATH\" } or { command = \"…\" }";

impl FromNode for SecretSource {
    fn from_node(node: &Node) -> Result<Self, String> {
        let Some(table) = node.table() else {
            let text = String::from_node(node).map_err(|_| must_be(FORMS, node))?;
            if text.starts_with("sdb://") || text.trim_start().starts_with("-----BEGIN PGP") {
                return Err(format!("refers to a secret in a way that provision can't resolve; use {FORMS}"));
            }
            return Ok(Self::Literal(text.into()));
        };
        match table.first().filter(|_| table.len() == 1).map(|(key, node)| (key.as_str(), node)) {
            Some(("env", name)) => String::from_node(name).map(Self::Env),
            Some(("file", path)) => PathBuf::from_node(path).map(Self::File),
            Some(("command", Node { value: Value::Text(line), .. })) => {
                Ok(Self::Command(vec!["sh".into(), "-c".into(), line.clone()]))
            }
            Some(("command", words)) => match Vec::from_node(words)? {
                words if words.is_empty() => Err("has an empty command".into()),
                words => Ok(Self::Command(words)),
            },
            _ => Err(format!("must be {FORMS}")),
        }
    }
}
