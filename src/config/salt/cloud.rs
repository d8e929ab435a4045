//! salt-cloud's globals, providers and profiles, still in its own words. An entry is judged only when it is used.

use std::path::Path;

use super::includes::{read_config, read_layers};
use crate::config::broken::Broken;
use crate::config::node::{Node, Table, Value};
use crate::config::read::must_be;
use crate::error::Result;

#[derive(Debug)]
pub struct CloudFiles {
    pub globals: Node,
    /// The first entry of an alias has that name, and any others `alias:driver`.
    pub providers: Table,
    pub profiles: Table,
    pub broken_providers: Vec<Broken>,
    pub broken_profiles: Vec<Broken>,
}

impl CloudFiles {
    pub fn load(folder: &Path) -> Result<Self> {
        let mut globals = Node::empty();
        for mut layer in read_layers(&folder.join("cloud"), "cloud.conf.d/*.conf", &mut |_, file| file)? {
            if let Value::Table(table) = &mut layer.value {
                table.retain(|_, node| !node.is_null());
            }
            globals.merge(&layer, &[]);
        }
        let mut read = |kind: &str| {
            let key = format!("{kind}_config");
            let path = folder.join(globals.get::<String>(&key)?.unwrap_or_else(|| format!("cloud.{kind}")));
            globals.take(&key);
            let mut broken = Vec::new();
            let mut sift = |path: &Path, file: Result<Node>| {
                let file =
                    file.map_err(|error| broken.push(Broken::file(path, error))).unwrap_or_else(|()| Node::empty());
                Ok(without_strays(file, kind == "providers", &mut broken))
            };
            let mut config = read_config(&path, &format!("cloud.{kind}.d/*.conf"), &mut sift)?;
            config.take("user");
            Result::<_>::Ok((config, broken))
        };
        let ((in_files, mut broken_providers), (profiles, broken_profiles)) = (read("providers")?, read("profiles")?);
        let in_globals = globals.take("providers").map(|listed| without_strays(listed, true, &mut broken_providers));

        let mut providers = Table::new();
        for (alias, node) in in_globals.iter().flat_map(Node::entries).chain(in_files.entries()) {
            let entries =
                if let Value::List(items) = &node.value { items.as_slice() } else { std::slice::from_ref(node) };
            for (index, entry) in entries.iter().map(with_current_names).enumerate() {
                let name = if index == 0 {
                    alias.clone()
                } else {
                    format!("{alias}:{}", driver_of(&entry).unwrap_or_default())
                };
                providers.insert(name, entry);
            }
        }
        let profiles = profiles.table().cloned().unwrap_or_default();
        Ok(Self { globals, providers, profiles, broken_providers, broken_profiles })
    }

    /// The key in `providers` of `alias` or `alias:driver`.
    pub fn provider_key(&self, name: &str) -> Option<&str> {
        let key = |name: &str| self.providers.get_key_value(name);
        let Some((alias, driver)) = name.split_once(':') else { return key(name).map(|(key, _)| key.as_str()) };
        let driver = current_driver(driver);
        let first = key(alias).filter(|(_, entry)| driver_of(entry).is_none_or(|own| own == driver));
        key(&format!("{alias}:{driver}")).or(first).map(|(key, _)| key.as_str())
    }
}

/// An option at the top level has slipped out of the entry above it, which must not be used without it.
fn without_strays(mut file: Node, takes_lists: bool, broken: &mut Vec<Broken>) -> Node {
    let (Value::Table(entries), mut above) = (&mut file.value, None) else { return file };
    entries.retain(|name, node| {
        let is_option = ["minion", "grains", "gateway"].contains(&name.as_str())
            && node.at("provider").or(node.at("extends")).or(node.at("driver")).is_none();
        let why = match &node.value {
            _ if ["include", "default_include", "user"].contains(&name.as_str()) => return true,
            Value::Table(_) if is_option => Some("is an option, outside any entry".into()),
            Value::Table(_) => None,
            Value::List(items) if takes_lists && items.iter().all(|item| item.table().is_some()) => None,
            _ => Some(must_be("a name with options below it", node)),
        };
        let Some(why) = why else {
            above = Some(name.clone());
            return true;
        };
        let error = node.origin.error(format!("this {why}")).hint("indent each option under its provider or profile");
        broken.push(Broken::entries(above.iter().chain([name]).cloned().collect(), error));
        false
    });
    file
}

fn current_driver(name: &str) -> &str {
    match name {
        "digital_ocean" | "digital_ocean_v2" => "digitalocean",
        _ => name,
    }
}

/// Before 2015.8, a provider named its driver with `provider`.
fn with_current_names(entry: &Node) -> Node {
    let mut entry = entry.clone();
    let former = entry.take("provider");
    if let Some(mut driver) = entry.take("driver").or(former) {
        if let Value::Text(name) = &mut driver.value {
            *name = current_driver(name.rsplit(':').next().unwrap_or_default()).to_owned();
        }
        entry.put("driver", driver);
    }
    entry
}

fn driver_of(entry: &Node) -> Option<String> {
    let inherited = || Some(current_driver(entry.get::<String>("extends").ok()??.split_once(':')?.1).to_owned());
    entry.get("driver").ok().flatten().or_else(inherited)
}
