//! Typed values out of nodes, with errors that name the place and never the value of a secret.

use std::path::PathBuf;
use std::time::Duration;

use super::node::{Node, Origin, Value, join};
use crate::error::{Code, Error, Result, nearest};
use crate::model::{Destination, HostKeyPin, MasterPlace, MinionId, Sha256Digest};

pub trait FromNode: Sized {
    /// The error finishes the sentence "`key` …".
    fn from_node(node: &Node) -> Result<Self, String>;
}

pub fn must_be(wanted: &str, node: &Node) -> String {
    format!("must be {wanted}, not {}", node.kind())
}

impl Node {
    pub fn get<T: FromNode>(&self, key: &str) -> Result<Option<T>> {
        self.at(key).map(|node| node.read_as(key)).transpose()
    }

    /// This node's own value. An error calls it `key`.
    pub fn read_as<T: FromNode>(&self, key: &str) -> Result<T> {
        T::from_node(self).map_err(|why| self.origin.error(format!("`{}` {why}", self.origin.word_for(key))))
    }

    pub fn required<T: FromNode>(&self, key: &str, meaning: &str) -> Result<T> {
        self.required_by(self.at("driver").unwrap_or(self), key, meaning)
    }

    /// The error points at `asker`.
    pub fn required_by<T: FromNode>(&self, asker: &Node, key: &str, meaning: &str) -> Result<T> {
        self.get(key)?
            .ok_or_else(|| asker.origin.error(format!("`{key}` is not set")).hint(format!("set it to {meaning}")))
    }

    /// Of keys that stand for the same choice, the one from the latest layer: merging keeps that one last.
    pub fn last_of(&self, keys: &[&str]) -> Option<&str> {
        self.table()?.keys().map(String::as_str).rfind(|key| keys.contains(key))
    }

    pub fn get_any<T: FromNode>(&self, keys: &[&str]) -> Result<Option<T>> {
        self.last_of(keys).map_or(Ok(None), |key| self.get(key))
    }

    /// Refuses any key that is not among the dotted `valid` ones. What lies below a valid key is free.
    pub fn check_keys(&self, valid: &[&str]) -> Result<()> {
        self.check_keys_at("", valid)
    }

    fn check_keys_at(&self, path: &str, valid: &[&str]) -> Result<()> {
        let Some(table) = self.table() else {
            return Err(self.origin.error(format!("`{path}` {}", must_be("a table", self))));
        };
        for (key, node) in table {
            let dotted = join(path, key);
            if key.contains('.') {
                return Err(node
                    .origin
                    .error(format!("unknown key \"{key}\""))
                    .hint("write a dotted key without quotes"));
            } else if valid.contains(&dotted.as_str()) {
                continue;
            } else if valid.iter().any(|known| known.strip_prefix(&dotted).is_some_and(|rest| rest.starts_with('.'))) {
                node.check_keys_at(&dotted, valid)?;
            } else {
                return Err(node.origin.error(format!("unknown key `{dotted}`")).hint(suggest(&dotted, key, valid)));
            }
        }
        Ok(())
    }
}

/// An id as a user gave it.
pub fn typed_id(name: &str) -> Result<MinionId> {
    // What comes before an @ may be a password.
    let address = name.rsplit('@').next().unwrap_or_default();
    if name.contains('@') {
        let message = format!("what comes before {address:?} can't be part of this name");
        return Err(
            Error::new(Code::BadId, message).hint("a machine is ID or USER@HOST, and a password goes in ssh.password")
        );
    }
    name.parse()
        .map_err(|why: String| Error::new(Code::BadId, why).hint("a NAME is one minion id; an address goes in --host"))
}

fn suggest(dotted: &str, key: &str, valid: &[&str]) -> String {
    let elsewhere = ["minion.master", "minion.saltenv", "minion.pillarenv"];
    let misplaced = valid.iter().chain(&elsewhere).copied().find(|known| known.rsplit('.').next() == Some(key));
    let tables = valid.iter().filter_map(|known| Some(known.split_once('.')?.0));
    match misplaced.or_else(|| nearest(dotted, valid.iter().copied().chain(tables))) {
        Some(known) => format!("did you mean `{known}`?"),
        None if valid.len() > 20 => "docs/settings.md lists the keys; a minion's own options go in `minion`".into(),
        None => format!("the keys here are: {}", valid.join(", ")),
    }
}

impl FromNode for String {
    fn from_node(node: &Node) -> Result<Self, String> {
        match &node.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Integer(number) => Ok(number.to_string()),
            _ => Err(must_be("text in quotes", node)),
        }
    }
}

impl FromNode for bool {
    fn from_node(node: &Node) -> Result<Self, String> {
        match node.value {
            Value::Bool(value) => Ok(value),
            _ => Err(must_be("true or false, without quotes", node)),
        }
    }
}

impl FromNode for u16 {
    fn from_node(node: &Node) -> Result<Self, String> {
        let number = String::from_node(node).ok().and_then(|text| text.trim().parse().ok());
        number.filter(|number| *number > 0).ok_or_else(|| "must be a whole number from 1 to 65535".into())
    }
}

/// A number of seconds, or text such as `90s` or `5m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let duration = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    duration.ok().filter(|duration| *duration <= LONGEST).ok_or_else(|| "must be a duration such as 90s or 5m".into())
}

impl FromNode for Duration {
    fn from_node(node: &Node) -> Result<Self, String> {
        parse_duration(&String::from_node(node)?)
    }
}

pub fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Absolute, so that it means the same in a record that is read from another folder.
impl FromNode for PathBuf {
    fn from_node(node: &Node) -> Result<Self, String> {
        let path = expand_home(&String::from_node(node)?);
        let path = match &node.origin {
            Origin::File { base, .. } if path != PathBuf::new() => base.join(path),
            _ => path,
        };
        std::path::absolute(path).map_err(|_| "must be a path".into())
    }
}

/// A list, or its only item.
impl<T: FromNode> FromNode for Vec<T> {
    fn from_node(node: &Node) -> Result<Self, String> {
        match &node.value {
            Value::List(items) => items.iter().map(T::from_node).collect(),
            _ => Ok(vec![T::from_node(node)?]),
        }
    }
}

impl FromNode for serde_json::Map<String, serde_json::Value> {
    fn from_node(node: &Node) -> Result<Self, String> {
        match node.to_json() {
            serde_json::Value::Object(map) => Ok(map),
            _ => Err(must_be("a table", node)),
        }
    }
}

impl FromNode for reqwest::Url {
    fn from_node(node: &Node) -> Result<Self, String> {
        let url = Self::parse(String::from_node(node)?.trim()).ok();
        url.filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| "must be an http or https URL".into())
    }
}

macro_rules! from_text {
    ($($type:ty),*) => {$(
        impl FromNode for $type {
            fn from_node(node: &Node) -> Result<Self, String> {
                String::from_node(node)?.parse().map_err(|why| format!("is wrong: {why}"))
            }
        }
    )*};
}
from_text!(HostKeyPin, MasterPlace, Sha256Digest);

impl FromNode for Destination {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.trim() {
            // YAML folds a line that is indented too far into this one, and that line may be a password.
            text if text.contains(char::is_whitespace) => Err("has a space or runs on into the next line".into()),
            text => text.parse().map_err(|why| format!("is wrong: {why}")),
        }
    }
}

/// Its error does not quote the text, which in a mis-indented file may be a secret.
pub fn machine_name(text: &str, origin: &Origin) -> Result<MinionId> {
    text.parse().map_err(|_| {
        Error::new(Code::BadId, format!("{origin}: this is not a minion id"))
            .hint("an id has up to 200 letters, digits, '.', '-' and '_'; check the indentation, and that a space follows each colon")
    })
}

/// A list, or text with commas.
pub struct CommaList(pub Vec<String>);

impl FromNode for CommaList {
    fn from_node(node: &Node) -> Result<Self, String> {
        let items = match String::from_node(node) {
            Ok(text) => text.split(',').map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect(),
            Err(_) => Vec::from_node(node)?,
        };
        Ok(Self(items))
    }
}
