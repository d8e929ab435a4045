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
    /// An armoured message, tidied.
    Pgp(String),
    Vault {
        path: String,
        field: Option<String>,
    },
}

/// Keys whose names hold one of these are masked.
const SECRET_WORDS: [&str; 8] = ["pass", "secret", "token", "credential", "private", "apikey", "api_key", "community"];

pub fn is_named_as_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    SECRET_WORDS.iter().any(|word| key.contains(word))
}

/// A PGP message as gpg wants it, however it was indented or put on one line with `\n`.
pub fn armoured(text: &str) -> Option<String> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    text.starts_with("-----BEGIN PGP MESSAGE-----")
        .then(|| text.replace("\\n", "\n").lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

impl Node {
    /// Whether it has the form of a secret's source.
    pub(super) fn is_reference(&self) -> bool {
        match &self.value {
            Value::Text(text) => armoured(text).is_some(),
            Value::Table(table) => table.len() == 1 && self.has_source_key(),
            _ => false,
        }
    }

    pub(super) fn has_source_key(&self) -> bool {
        let is_source = |node: &Node| matches!(node.value, Value::Text(_) | Value::List(_));
        ["env", "file", "command", "vault"].iter().any(|form| self.at(form).is_some_and(is_source))
    }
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

const FORMS: &str =
    "text, a PGP message, { env = \"NAME\" }, { file = \"PATH\" }, { command = \"…\" } or { vault = \"PATH#FIELD\" }";

impl FromNode for SecretSource {
    fn from_node(node: &Node) -> Result<Self, String> {
        let Some(table) = node.table() else {
            let text = String::from_node(node).map_err(|_| must_be(FORMS, node))?;
            if let Some(message) = armoured(&text) {
                return Ok(Self::Pgp(message));
            } else if text.starts_with("sdb://") || text.trim_start().starts_with("-----BEGIN PGP") {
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
            Some(("vault", place)) => {
                let place = String::from_node(place)?;
                let (path, field) = place
                    .split_once('#')
                    .map_or((place.as_str(), None), |(path, field)| (path, Some(field.to_owned())));
                match path.trim_matches('/') {
                    path if path.contains('/') && path.split('/').all(|part| !["", ".", ".."].contains(&part)) => {
                        Ok(Self::Vault { path: path.to_owned(), field })
                    }
                    _ => Err("must name a secret in Vault as MOUNT/PATH#FIELD".into()),
                }
            }
            _ => Err(format!("must be {FORMS}")),
        }
    }
}
