//! One machine as somebody asked for it, before any profile is applied.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::config::node::{Node, Origin};
use crate::config::salt::Remark;
use crate::error::Result;
use crate::model::MinionId;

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
}

/// The entries of one inventory: each name once, and within the limit.
pub struct Entries {
    pub by_name: IndexMap<MinionId, Entry>,
    inventory: Option<Inventory>,
}

impl Entries {
    pub fn of(inventory: &Inventory) -> Self {
        // A list has nothing that the record lacks, and a pipe can't be read again.
        let is_kept = !matches!(inventory, Inventory::Hosts(_))
            && inventory.path().is_file()
            && !inventory.path().starts_with("/dev");
        Self { by_name: IndexMap::new(), inventory: is_kept.then(|| inventory.clone()) }
    }

    pub fn add(&mut self, mut entry: Entry, origin: &Origin) -> Result<()> {
        if self.by_name.len() == MOST_MACHINES {
            return Err(origin.error("this is over the limit of 100,000 machines").hint("split the file"));
        }
        if let Some(Entry { name, origin: Some(first), .. }) = self.by_name.get(&entry.name) {
            return Err(origin.error(format!("{name} is already listed at {first}")).hint("list each machine once"));
        }
        entry.origin = Some(origin.clone());
        entry.listing = self.inventory.clone().map(|inventory| Listing { inventory, name: entry.name.clone() });
        self.by_name.insert(entry.name.clone(), entry);
        Ok(())
    }
}
