//! Settings as a tree in which every value remembers where it was written.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Code, Error};

/// The limits of a file. In YAML, values count after aliases are expanded, and text once more for each 64 bytes.
pub const DEEPEST: usize = 64;
pub const MOST_VALUES: usize = 2_000_000;

#[derive(Debug, Clone)]
pub enum Origin {
    /// `base` is the folder against which the file's relative paths are read.
    File {
        path: Arc<Path>,
        line: usize,
        base: Arc<Path>,
        /// The key as the file has it, if that is not our own.
        word: Option<&'static str>,
    },
    Flag(&'static str),
    BuiltIn,
}

/// Gives the origin of each line of a file. Relative paths in Salt's files start at the current folder.
pub fn lines_of(path: &Path) -> impl Fn(usize) -> Origin + use<> {
    let (path, base): (Arc<Path>, Arc<Path>) = (path.into(), Origin::BuiltIn.base().into());
    move |line| Origin::File { path: path.clone(), line, base: base.clone(), word: None }
}

impl Origin {
    /// The folder against which a relative path from here is read.
    pub fn base(&self) -> PathBuf {
        match self {
            Self::File { base, .. } => base.to_path_buf(),
            _ => std::env::current_dir().unwrap_or_default(),
        }
    }

    /// What the file calls our `key`.
    pub fn word_for<'a>(&self, key: &'a str) -> &'a str {
        if let Self::File { word: Some(word), .. } = self { word } else { key }
    }

    pub fn error(&self, message: impl Display) -> Error {
        Error::new(Code::Settings, format!("{self}: {message}"))
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line, .. } => write!(f, "{}:{line}", path.display()),
            Self::Flag(flag) => f.write_str(flag),
            Self::BuiltIn => f.write_str("built in"),
        }
    }
}

pub type Table = IndexMap<String, Node>;

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    Table(Table),
}

#[derive(Debug, Clone)]
pub struct Node {
    pub value: Value,
    pub origin: Origin,
}

impl Node {
    pub fn empty() -> Self {
        Self { value: Value::Table(Table::new()), origin: Origin::BuiltIn }
    }

    /// The tables that hold this node at `path`.
    pub fn nested_at<S: AsRef<str>>(self, path: &[S]) -> Self {
        path.iter().rev().fold(self, |inner, key| Self {
            origin: inner.origin.clone(),
            value: Value::Table(Table::from([(key.as_ref().to_owned(), inner)])),
        })
    }

    pub fn table(&self) -> Option<&Table> {
        match &self.value {
            Value::Table(table) => Some(table),
            _ => None,
        }
    }

    /// A null is as good as absent, so a later layer can unset a key with it.
    pub fn at(&self, dotted: &str) -> Option<&Self> {
        dotted.split('.').try_fold(self, |node, key| node.table()?.get(key)).filter(|node| !node.is_null())
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        self.table().into_iter().flatten()
    }

    /// Another value, from the same place.
    pub fn with(&self, value: Value) -> Self {
        Self { value, origin: self.origin.clone() }
    }

    /// A copy whose errors call it `theirs`.
    pub fn called(&self, theirs: &'static str) -> Self {
        let mut copy = self.clone();
        if let Origin::File { word, .. } = &mut copy.origin {
            *word = Some(theirs);
        }
        copy
    }

    pub fn word_for<'a>(&self, key: &'a str) -> &'a str {
        self.at(key).map_or(key, |node| node.origin.word_for(key))
    }

    /// Lays `node` on top, at a dotted path.
    pub fn put(&mut self, dotted: &str, node: Self) {
        self.merge(&node.nested_at(&Vec::from_iter(dotted.split('.'))), &[]);
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        match &mut self.value {
            Value::Table(table) => table.shift_remove(key).filter(|node| !node.is_null()),
            _ => None,
        }
    }

    pub fn from_json(json: &serde_json::Value, origin: &Origin) -> Self {
        use serde_json::Value as Json;
        let value = match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => {
                number.as_i64().map_or_else(|| Value::Float(number.as_f64().unwrap_or_default()), Value::Integer)
            }
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => Value::List(items.iter().map(|item| Self::from_json(item, origin)).collect()),
            Json::Object(entries) => {
                Value::Table(entries.iter().map(|(key, item)| (key.clone(), Self::from_json(item, origin))).collect())
            }
        };
        Self { value, origin: origin.clone() }
    }

    /// Lays `over` on top. Tables merge, except at the `whole` paths; anything else is replaced.
    /// The keys of `over` end up last.
    pub fn merge(&mut self, over: &Self, whole: &[&str]) {
        self.merge_at("", over, whole);
    }

    fn merge_at(&mut self, path: &str, over: &Self, whole: &[&str]) {
        // Two sources of one secret, once merged, would look like a plain table.
        let is_source = ["pillar.", "proxy."].iter().any(|table| path.starts_with(table)) && self.is_reference();
        match (&mut self.value, &over.value) {
            (Value::Table(under), Value::Table(entries)) if !whole.contains(&path) && !is_source => {
                for (key, node) in entries {
                    let mut merged = under.shift_remove(key).unwrap_or_else(Self::empty);
                    merged.merge_at(&join(path, key), node, whole);
                    under.insert(key.clone(), merged);
                }
                self.origin = over.origin.clone();
            }
            _ => *self = over.clone(),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Bool(value) => (*value).into(),
            Value::Integer(value) => (*value).into(),
            Value::Float(value) => (*value).into(),
            Value::Text(value) => value.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Table(table) => table.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }

    /// Names the type and not the value, which may be a secret.
    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null => "nothing",
            Value::Bool(_) => "true or false",
            Value::Integer(_) => "a whole number",
            Value::Float(_) => "a fraction",
            Value::Text(_) => "text",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
        }
    }
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

pub fn too_deep(origin: &Origin) -> Error {
    origin.error(format!("the nesting is over the limit of {DEEPEST} levels"))
}
