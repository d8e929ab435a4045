//! A map: each profile with its machines, in salt-cloud's YAML or in TOML.

use std::path::Path;

use super::entry::{Contents, Dialect, Entry, Layer};
use crate::config::node::{Node, Table, Value};
use crate::config::read::{CommaList, FromNode, machine_name};
use crate::config::salt::options::{OUR_OPTIONS, is_drivers_option, is_option};
use crate::config::salt::{Includes, Renderer, read_template};
use crate::config::toml_source::read_versioned;
use crate::error::{Error, Result};

pub fn read(path: &Path, salt: Renderer<'_>, entries: &mut Contents) -> Result<()> {
    read_included(&mut Includes::default(), path, salt, entries)
}

fn read_included(includes: &mut Includes, path: &Path, salt: Renderer<'_>, entries: &mut Contents) -> Result<()> {
    let (mut root, dialect) = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        (read_versioned(path, path.parent().unwrap_or(path))?, Dialect::Ours)
    } else {
        (read_template(path, 2, salt)?.root, Dialect::SaltCloud)
    };
    if let Some(include) = root.take("include") {
        includes.follow(&include, path, true, &mut |includes, path| read_included(includes, path, salt, entries))?;
    }
    let mut follows_table = false;
    for (profile, machines) in root.entries() {
        if std::mem::replace(&mut follows_table, machines.table().is_some()) && machines.is_null() {
            return Err(machines
                .origin
                .error("this could be a machine, or a profile without any")
                .hint("indent a machine under its profile; give an empty profile `[]`"));
        }
        if dialect == Dialect::SaltCloud
            && is_option(profile)
            && matches!(machines.value, Value::Text(_))
            && !["master", "minion"].contains(&profile.as_str())
        {
            return Err(misplaced(machines));
        }
        Group { profile, dialect, entries }.read(machines)?;
    }
    Ok(())
}

struct Group<'a> {
    profile: &'a str,
    dialect: Dialect,
    entries: &'a mut Contents,
}

impl Group<'_> {
    fn read(&mut self, machines: &Node) -> Result<()> {
        match &machines.value {
            // A loop may have made none.
            Value::Null => Ok(()),
            Value::List(items) => items.iter().try_for_each(|item| self.item(item, true)),
            _ => self.item(machines, false),
        }
    }

    fn item(&mut self, item: &Node, in_list: bool) -> Result<()> {
        match &item.value {
            Value::Table(machines) => self.named(machines, in_list),
            Value::Text(_) | Value::Integer(_) => {
                let CommaList(names) = CommaList::from_node(item).map_err(|why| item.origin.error(why))?;
                names.iter().try_for_each(|name| self.add(name, item.with(Value::Table(Table::new()))))
            }
            _ => Err(item.origin.error(format!("a machine's name is expected, not {}", item.kind()))),
        }
    }

    fn named(&mut self, machines: &Table, in_list: bool) -> Result<()> {
        for (index, (name, options)) in machines.iter().enumerate() {
            let slipped = self.dialect == Dialect::SaltCloud && is_slipped_option(name, options, index > 0, in_list);
            match &options.value {
                _ if slipped => return Err(misplaced(options)),
                Value::Table(_) => self.add(name, options.clone())?,
                Value::Null | Value::Bool(_) => self.add(name, options.with(Value::Table(Table::new())))?,
                _ => return Err(misplaced(options)),
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, options: Node) -> Result<()> {
        let origin = options.origin.clone();
        self.entries.add(name, self.machine(name, options), &origin)
    }

    fn machine(&self, name: &str, mut options: Node) -> Result<Entry> {
        let mut entry = Entry::new(machine_name(name, &options.origin)?, Some(self.profile));
        if let Some(requires) = options.take("requires").or(options.take("map_requires")) {
            let CommaList(names) = requires.read_as("requires")?;
            entry.requires = names.iter().map(|name| machine_name(name, &requires.origin)).collect::<Result<_>>()?;
        }
        if let Some(name) = (self.dialect == Dialect::SaltCloud).then(|| options.take("name")).flatten() {
            entry.renamed = Some(machine_name(&name.read_as::<String>("name")?, &name.origin)?);
        }
        entry.own = Layer { node: options, dialect: self.dialect };
        Ok(entry)
    }
}

/// `minion`, `master` and `gateway` are fine names, if what is below them can only be a machine's options.
fn is_slipped_option(name: &str, below: &Node, follows_machine: bool, in_list: bool) -> bool {
    let is_any_option = |key: &str| is_option(key) || is_drivers_option(key) || OUR_OPTIONS.contains(&key);
    if is_any_option(name) && (matches!(below.value, Value::Bool(_)) || (follows_machine && in_list)) {
        return true;
    }
    let keys = || below.entries().map(|(key, _)| key.as_str());
    let is_machine = match name {
        _ if !is_option(name) => return false,
        "minion" if keys().any(|key| key == "master") => false,
        _ if !follows_machine || below.at("ssh_host").is_some() => true,
        "master" | "minion" => below.is_null() || keys().any(|key| key != "grains"),
        _ => false,
    };
    !is_machine || !keys().all(is_any_option)
}

fn misplaced(option: &Node) -> Error {
    option
        .origin
        .error("this reads as a machine or a profile, but looks like an option")
        .hint("indent a machine's options further than its name: after `- name:`, by at least three spaces more than the dash")
}
