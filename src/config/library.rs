//! Providers and profiles by name. Where names clash, TOML wins over salt-cloud's files, and both over the built-in.

use std::path::Path;

use indexmap::IndexSet;

use super::broken::Broken;
use super::inventory::{Dialect, Layer};
use super::node::{Node, Origin, Table, Value};
use super::salt::CloudFiles;
use super::toml_source::read_named;
use crate::error::{Code, Error, Result, nearest};

pub const SALTIFY: &str = "saltify";
pub const DIGITALOCEAN: &str = "digitalocean";
/// Each is a driver, and a provider and a profile of the same name.
const BUILT_IN: [&str; 2] = [SALTIFY, DIGITALOCEAN];
const LONGEST_LINEAGE: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Provider,
    Profile,
}

#[derive(Debug)]
pub struct Library {
    providers: Table,
    profiles: Table,
    broken_providers: Vec<Broken>,
    broken_profiles: Vec<Broken>,
    /// A mistake in these stops only those who need them.
    cloud: Result<CloudFiles>,
}

impl Library {
    pub fn load(folder: &Path, config_dir: &Path) -> Result<Self> {
        let (mut broken_providers, mut broken_profiles) = (Vec::new(), Vec::new());
        let providers = read_named(folder, "providers", &mut broken_providers)?;
        let profiles = read_named(folder, "profiles", &mut broken_profiles)?;
        Ok(Self { providers, profiles, broken_providers, broken_profiles, cloud: CloudFiles::load(config_dir) })
    }

    /// Each mistake that stops only those who need its entry.
    pub fn mistakes(&self) -> impl Iterator<Item = &Error> {
        let of = |kind| self.broken(kind, Dialect::Ours).iter().chain(self.broken(kind, Dialect::SaltCloud));
        of(Kind::Provider).chain(of(Kind::Profile)).map(|broken| &broken.error)
    }

    fn broken(&self, kind: Kind, dialect: Dialect) -> &[Broken] {
        match (dialect, kind, &self.cloud) {
            (Dialect::Ours, Kind::Provider, _) => &self.broken_providers,
            (Dialect::Ours, Kind::Profile, _) => &self.broken_profiles,
            (Dialect::SaltCloud, Kind::Provider, Ok(cloud)) => &cloud.broken_providers,
            (Dialect::SaltCloud, Kind::Profile, Ok(cloud)) => &cloud.broken_profiles,
            (Dialect::SaltCloud, _, Err(_)) => &[],
        }
    }

    fn check_whole(&self, kind: Kind, dialect: Dialect, concerns: impl Fn(&Broken) -> bool) -> Result<()> {
        self.broken(kind, dialect).iter().find(|broken| concerns(broken)).map_or(Ok(()), |it| Err(it.error.clone()))
    }

    /// salt-cloud's globals, which a map's template finds in `opts`.
    pub fn globals(&self) -> serde_json::Value {
        self.cloud().map_or_else(|_| Node::empty().to_json(), |cloud| cloud.globals.to_json())
    }

    /// A provider of the driver `custom` and a profile for it. The settings may add to either, but not redefine it.
    pub fn add_custom(&mut self, name: &str) -> Result<()> {
        for (table, key, value) in [(&mut self.providers, "driver", "custom"), (&mut self.profiles, "provider", name)] {
            let ours = Node { value: Value::Text(value.into()), origin: Origin::BuiltIn }.nested_at(&[key]);
            let entry = table.entry(name.into()).or_insert(ours);
            if entry.get::<String>(key)?.as_deref() != Some(value) {
                let clash = entry.origin.error(format!("`{name}` is also the name of this program's own provider"));
                return Err(clash.hint(format!("rename one of them, or set `{key}` here to \"{value}\"")));
            }
        }
        Ok(())
    }

    pub(super) fn cloud(&self) -> Result<&CloudFiles> {
        self.cloud.as_ref().map_err(Error::clone)
    }

    /// The sdb profile of this name, if it is among salt-cloud's globals and not in the master's config.
    pub fn sdb_profile(&self, name: &str) -> Option<serde_json::Value> {
        Some(self.cloud().ok()?.globals.table()?.get(name)?.to_json())
    }

    pub fn has_profile(&self, name: &str) -> Result<bool> {
        Ok(self.find(Kind::Profile, name)?.is_some())
    }

    /// Whether this is a provider that the user has not written.
    pub fn is_built_in(&self, provider: &str) -> bool {
        let found = self.find(Kind::Provider, provider).ok().flatten();
        found.is_some_and(|(_, layer)| matches!(layer.node.origin, Origin::BuiltIn))
    }

    /// Each provider with its driver.
    pub fn providers(&self) -> Result<Vec<(String, String)>> {
        self.listed(Kind::Provider, "driver")
    }

    /// Each profile with its provider.
    pub fn profiles(&self) -> Result<Vec<(String, String)>> {
        self.listed(Kind::Profile, "provider")
    }

    /// The names of those that the user has written, sound or not.
    pub fn own_profiles(&self) -> Result<Vec<&str>> {
        Ok(self.profiles.keys().chain(self.cloud()?.profiles.keys()).map(String::as_str).collect())
    }

    fn listed(&self, kind: Kind, key: &str) -> Result<Vec<(String, String)>> {
        self.check_whole(kind, Dialect::Ours, |_| true)?;
        self.check_whole(kind, Dialect::SaltCloud, |_| true)?;
        let inherited = |name: &str| {
            let (_, layers) = self.lineage(kind, name, None).ok()?;
            layers.iter().rev().find_map(|layer| layer.node.get::<String>(key).ok()?)
        };
        Ok(self.names(kind)?.into_iter().filter_map(|name| Some((name.to_owned(), inherited(name)?))).collect())
    }

    fn names(&self, kind: Kind) -> Result<IndexSet<&str>> {
        let cloud = self.cloud()?;
        let tables = if kind == Kind::Provider {
            [&self.providers, &cloud.providers]
        } else {
            [&self.profiles, &cloud.profiles]
        };
        Ok(tables.into_iter().flat_map(Table::keys).map(String::as_str).chain(BUILT_IN).collect())
    }

    /// The entry under its own name.
    fn find(&self, kind: Kind, name: &str) -> Result<Option<(String, Layer)>> {
        let found = |name: &str, node: &Node, dialect| Some((name.to_owned(), Layer { node: node.clone(), dialect }));
        let is_provider = kind == Kind::Provider;
        let alias = if is_provider { name.split(':').next().unwrap_or(name) } else { name };
        self.check_whole(kind, Dialect::Ours, |broken| broken.may_concern(alias))?;
        if let Some(node) = if is_provider { self.providers.get(alias) } else { self.profiles.get(name) } {
            return Ok(found(alias, node, Dialect::Ours));
        }
        self.check_whole(kind, Dialect::SaltCloud, |broken| broken.may_concern(alias))?;
        let built_in = BUILT_IN.contains(&alias).then(|| {
            let node = Node { value: Value::Text(alias.into()), origin: Origin::BuiltIn };
            node.nested_at(&[if is_provider { "driver" } else { "provider" }])
        });
        let theirs = match self.cloud() {
            Ok(cloud) if is_provider => cloud.provider_key(name).map(|key| (key, &cloud.providers[key])),
            Ok(cloud) => cloud.profiles.get(name).map(|node| (name, node)),
            Err(_) if is_provider && built_in.is_some() => None,
            Err(error) => return Err(error),
        };
        Ok(match theirs {
            Some((name, node)) => found(name, node, Dialect::SaltCloud),
            None => built_in.and_then(|node| found(alias, &node, Dialect::Ours)),
        })
    }

    /// The entry's own name, and all that it extends, oldest first. `named_at` is where it was asked for.
    pub(super) fn lineage(&self, kind: Kind, name: &str, named_at: Option<&Origin>) -> Result<(String, Vec<Layer>)> {
        let (mut names, mut layers): (Vec<String>, Vec<Layer>) = Default::default();
        let (mut next, mut named_at) = (Some(name.to_owned()), named_at.cloned());
        while let Some(name) = next {
            let fail = |message: String| match &named_at {
                Some(origin @ Origin::File { .. }) => origin.error(message),
                _ => Error::new(Code::Settings, message),
            };
            let Some((name, layer)) = self.find(kind, &name)? else {
                self.check_whole(kind, Dialect::Ours, Broken::is_unread)?;
                self.check_whole(kind, Dialect::SaltCloud, Broken::is_unread)?;
                let (known, kind) = (self.names(kind)?, if kind == Kind::Provider { "provider" } else { "profile" });
                let hint = match nearest(&name, known) {
                    Some(known) => format!("did you mean `{known}`?"),
                    None => {
                        format!("`provision --list-{kind}s` shows those in the folders that --settings and -c name")
                    }
                };
                return Err(fail(format!("there is no {kind} `{name}`")).hint(hint));
            };
            if names.contains(&name) {
                return Err(fail(format!("`extends` goes in a circle: {} → {name}", names.join(" → "))));
            } else if names.len() == LONGEST_LINEAGE {
                return Err(fail(format!("`extends` is over the limit of {LONGEST_LINEAGE} levels")));
            }
            next = layer.node.get("extends")?;
            named_at = layer.node.at("extends").map(|node| node.origin.clone());
            names.push(name);
            layers.push(layer);
        }
        layers.reverse();
        Ok((names.swap_remove(0), layers))
    }
}
