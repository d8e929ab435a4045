//! One machine as somebody asked for it, before any profile is applied.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::config::node::{Node, Origin, Value};
use crate::config::read::typed_id;
use crate::config::salt::Remark;
use crate::error::{Error, Result};
use crate::model::{Destination, MinionId};

const MOST_MACHINES: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inventory {
    Map(PathBuf),
    Roster(PathBuf),
    /// `-` is standard input.
    Hosts(PathBuf),
}

impl Inventory {
    pub fn path(&self) -> &Path {
        let (Self::Map(path) | Self::Roster(path) | Self::Hosts(path)) = self;
        path
    }
}

/// Where a machine is listed, so that later commands find the login that it has there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    #[serde(flatten)]
    pub inventory: Inventory,
    pub name: MinionId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Ours,
    SaltCloud,
}

#[derive(Debug, Clone)]
pub struct Layer {
    pub node: Node,
    pub dialect: Dialect,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub name: MinionId,
    /// A map's `name` option. The map itself goes on knowing the machine by the name that it is listed under.
    pub(super) renamed: Option<MinionId>,
    /// With none, it is reached over plain SSH, with the defaults alone.
    pub profile: Option<String>,
    /// The id that it is on record with, which no setting changes.
    pub recorded_id: Option<MinionId>,
    /// Machines that must be done before it.
    pub requires: Vec<MinionId>,
    pub listing: Option<Listing>,
    pub(in crate::config) origin: Option<Origin>,
    /// Its own settings, which outrank its profile's.
    pub(in crate::config) own: Layer,
    /// Settings that all others outrank.
    pub(in crate::config) fallback: Option<Arc<Node>>,
    pub(in crate::config) remarks: Vec<Remark>,
}

impl Entry {
    pub fn new(name: MinionId, profile: Option<&str>) -> Self {
        Self {
            name,
            renamed: None,
            profile: profile.map(str::to_owned),
            recorded_id: None,
            requires: Vec::new(),
            listing: None,
            origin: None,
            own: Layer { node: Node::empty(), dialect: Dialect::Ours },
            fallback: None,
            remarks: Vec::new(),
        }
    }

    /// A NAME on the command line: an id, or `USER@HOST[:PORT]`, whose host is the id.
    pub fn typed(name: &str, profile: Option<&str>) -> Result<Self> {
        let login = name.parse::<Destination>().ok().filter(|login| login.user.is_some() || login.port.is_some());
        let Some(Destination { user, host, port }) = login else { return Ok(Self::new(typed_id(name)?, profile)) };
        let mut entry = Self::new(typed_id(&host)?, profile);
        for (key, value) in [("ssh.user", user), ("ssh.port", port.map(|port| port.to_string()))] {
            let node = value.map(|value| Node { value: Value::Text(value), origin: Origin::Flag("NAME") });
            node.into_iter().for_each(|node| entry.own.node.put(key, node));
        }
        Ok(entry)
    }

    /// What its id, and by default its address, come from.
    pub fn machine_name(&self) -> &MinionId {
        self.renamed.as_ref().map_or(&self.name, |renamed| self.recorded_id.as_ref().unwrap_or(renamed))
    }

    fn asks_the_same_as(&self, other: &Self) -> bool {
        (&self.profile, &self.renamed, &self.requires) == (&other.profile, &other.renamed, &other.requires)
            && self.own.node.to_json() == other.own.node.to_json()
    }
}

/// What one inventory has: each name once, and within the limit.
pub struct Contents {
    pub by_name: IndexMap<MinionId, Entry>,
    /// The mistakes that concern one machine alone, by the name that it is listed under.
    pub mistakes: IndexMap<String, Error>,
    inventory: Option<Inventory>,
}

impl Contents {
    pub(super) fn of(inventory: &Inventory) -> Self {
        // A list has nothing that the record lacks, and a pipe can't be read again.
        let is_kept = !matches!(inventory, Inventory::Hosts(_))
            && inventory.path().is_file()
            && !inventory.path().starts_with("/dev");
        Self { by_name: IndexMap::new(), mistakes: IndexMap::new(), inventory: is_kept.then(|| inventory.clone()) }
    }

    pub(super) fn add(&mut self, name: &str, entry: Result<Entry>, origin: &Origin) -> Result<()> {
        if self.by_name.len() + self.mistakes.len() >= MOST_MACHINES {
            return Err(origin.error("this is over the limit of 100,000 machines").hint("split the file"));
        }
        if let Err(error) = entry.and_then(|entry| self.insert(entry, origin)) {
            self.mistakes.entry(name.to_owned()).or_insert(error);
        }
        Ok(())
    }

    fn insert(&mut self, mut entry: Entry, origin: &Origin) -> Result<()> {
        if let Some(earlier @ Entry { name, origin: Some(first), .. }) = self.by_name.get(&entry.name) {
            let twice = origin.error(format!("{name} is already listed at {first}, with other settings"));
            return if earlier.asks_the_same_as(&entry) { Ok(()) } else { Err(twice.hint("list each machine once")) };
        }
        entry.origin = Some(origin.clone());
        entry.listing = self.inventory.clone().map(|inventory| Listing { inventory, name: entry.name.clone() });
        self.by_name.insert(entry.name.clone(), entry);
        Ok(())
    }
}
