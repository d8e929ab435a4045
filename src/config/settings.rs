//! A settings folder, and the order in which its layers make a plan.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::driver::Driver;
use super::node::{Node, Origin, Table, Value};
use super::plan::{AgentSettings, KEYS, Plan, SECRET_KEYS};
use super::read::must_be;
use super::toml_source::{read_assignment, read_file};
use crate::error::{Code, Error, OrFail, Result, nearest};
use crate::model::MinionId;

const FORMAT: u16 = 1;
const SALTIFY: &str = "saltify";
const DIGITALOCEAN: &str = "digitalocean";
/// Each is a driver, and a provider and a profile of the same name.
const BUILT_IN: [&str; 2] = [SALTIFY, DIGITALOCEAN];

/// What the command line sets, on top of any profile.
#[derive(Debug, Clone)]
pub struct Overrides(Node);

impl Default for Overrides {
    fn default() -> Self {
        Self(Node::empty())
    }
}

impl Overrides {
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        self.0.merge(&read_assignment(assignment)?, SECRET_KEYS);
        Ok(())
    }

    pub fn text(&mut self, flag: &'static str, key: &str, text: &str) {
        self.put(flag, key, Value::Text(text.to_owned()));
    }

    pub fn list(&mut self, flag: &'static str, key: &str, items: &[String]) {
        let item = |text: &String| Node { value: Value::Text(text.clone()), origin: Origin::Flag(flag) };
        self.put(flag, key, Value::List(items.iter().map(item).collect()));
    }

    pub fn switch_on(&mut self, flag: &'static str, key: &str) {
        self.put(flag, key, Value::Bool(true));
    }

    pub fn beneath(mut self, over: &Self) -> Self {
        self.0.merge(&over.0, SECRET_KEYS);
        self
    }

    fn put(&mut self, flag: &'static str, key: &str, value: Value) {
        let path: Vec<&str> = key.split('.').collect();
        self.0.merge(&Node { value, origin: Origin::Flag(flag) }.nested_at(&path), SECRET_KEYS);
    }
}

#[derive(Debug, Clone)]
pub struct Settings {
    folder: PathBuf,
    defaults: Node,
    providers: Table,
    profiles: Table,
}

impl Settings {
    /// Reads `provision.toml`, `providers/*.toml` and `profiles/*.toml`. Any of them may be absent.
    pub fn load(folder: &Path) -> Result<Self> {
        let mut providers = read_named(folder, "providers")?;
        let mut profiles = read_named(folder, "profiles")?;
        for name in BUILT_IN {
            let built_in = |key| Node { value: Value::Text(name.into()), origin: Origin::BuiltIn }.nested_at(&[key]);
            providers.entry(name.into()).or_insert_with(|| built_in("driver"));
            profiles.entry(name.into()).or_insert_with(|| built_in("provider"));
        }

        let path = folder.join("provision.toml");
        let defaults = if path.symlink_metadata().is_ok() { read_versioned(&path, folder)? } else { Node::empty() };
        let general: Vec<&str> =
            KEYS.iter().copied().filter(|key| !["provider", "extends", "driver"].contains(key)).collect();
        defaults.check_keys(&general)?;
        Ok(Self { folder: folder.to_owned(), defaults, providers, profiles })
    }

    pub fn profile_names(&self) -> impl Iterator<Item = &str> {
        self.profiles.keys().map(String::as_str)
    }

    /// Later layers win: provision.toml, the provider, the profile's ancestors, the profile, the command line.
    pub fn plan(&self, profile: &str, id: MinionId, overrides: &Overrides) -> Result<Plan> {
        let mut own = self.inherited("profile", &self.profiles, profile, None)?;
        own.merge(&overrides.0, SECRET_KEYS);
        let provider: String = require(&own, "provider", &self.profiles[profile], &format!("profile `{profile}`"))?;
        let from_provider = self.inherited("provider", &self.providers, &provider, own.at("provider"))?;
        require(&from_provider, "driver", &self.providers[&provider], &format!("provider `{provider}`"))?;
        if let Some(driver) = own.at("driver") {
            return Err(driver.origin.error("`driver` belongs in a provider").hint("a profile names its `provider`"));
        }

        for key in ["master_python", "master_restart"] {
            let mut in_entries = from_provider.at(key).into_iter().chain(own.at(key));
            if let Some(node) = in_entries.find(|node| matches!(node.origin, Origin::File { .. })) {
                let message = format!("`{key}` is about the master, which all profiles share");
                return Err(node.origin.error(message).hint("move it to provision.toml"));
            }
        }

        let mut merged = self.defaults.clone();
        merged.merge(&from_provider, SECRET_KEYS);
        merged.merge(&own, SECRET_KEYS);
        Plan::read(id, profile, &provider, Driver::read(&merged, KEYS)?, &merged)
    }

    /// The plan for a command that has no profile: the defaults and the command line, over plain SSH.
    pub fn plain_plan(&self, id: MinionId, overrides: &Overrides) -> Result<Plan> {
        Plan::read(id, SALTIFY, SALTIFY, Driver::Saltify, &self.without_profile(overrides)?)
    }

    /// The plan by which to ask a provider for its lists. With none named, it is the user's first of DigitalOcean.
    pub fn catalogue_plan(&self, profile: Option<&str>, provider: Option<&str>, overrides: &Overrides) -> Result<Plan> {
        let is_ocean =
            |node: &Node| node.get::<String>("driver").is_ok_and(|driver| driver.as_deref() == Some(DIGITALOCEAN));
        let first = self.providers.iter().find(|(_, node)| is_ocean(node)).map(|(name, _)| name.as_str());
        let mut chosen = Overrides::default();
        if let Some(provider) = provider.or(first.filter(|_| profile.is_none())) {
            chosen.text("the command line", "provider", provider);
        }
        self.plan(profile.unwrap_or(DIGITALOCEAN), "any".parse().expect("a valid id"), &chosen.beneath(overrides))
    }

    pub fn agent_settings(&self, overrides: &Overrides) -> Result<AgentSettings> {
        AgentSettings::read(&self.without_profile(overrides)?)
    }

    pub fn master_python(&self, overrides: &Overrides) -> Result<Option<PathBuf>> {
        Ok(overrides.0.get("master_python")?.or(self.defaults.get("master_python")?))
    }

    pub fn master_restart(&self, overrides: &Overrides) -> Result<Option<String>> {
        self.without_profile(overrides)?.get("master_restart")
    }

    fn without_profile(&self, overrides: &Overrides) -> Result<Node> {
        let mut merged = self.defaults.clone();
        merged.merge(&overrides.0, SECRET_KEYS);
        merged.check_keys(KEYS)?;
        Ok(merged)
    }

    /// The entry `name` merged over all that it extends. `named_by` is the setting that asked for it.
    fn inherited<'a>(&self, kind: &str, all: &'a Table, name: &str, mut named_by: Option<&'a Node>) -> Result<Node> {
        let mut lineage: Vec<(String, &Node)> = Vec::new();
        let mut next = Some(name.to_owned());
        while let Some(name) = next {
            let fail = |message: String| match named_by {
                Some(node) => node.origin.error(message),
                None => Error::new(Code::Settings, message),
            };
            if lineage.iter().any(|(seen, _)| *seen == name) {
                let circle: Vec<&str> = lineage.iter().map(|(name, _)| name.as_str()).collect();
                return Err(fail(format!("`extends` goes in a circle: {} → {name}", circle.join(" → "))));
            }
            let Some(node) = all.get(&name) else {
                let names = || all.keys().map(String::as_str);
                let hint = match nearest(&name, names()) {
                    Some(known) => format!("did you mean `{known}`?"),
                    None => format!(
                        "{} has these {kind}s: {}",
                        self.folder.display(),
                        names().collect::<Vec<_>>().join(", ")
                    ),
                };
                return Err(fail(format!("there is no {kind} `{name}`")).hint(hint));
            };
            next = node.get("extends")?;
            named_by = node.at("extends");
            lineage.push((name, node));
        }
        let mut merged = Node::empty();
        lineage.iter().rev().for_each(|(_, node)| merged.merge(node, SECRET_KEYS));
        Ok(merged)
    }
}

fn require(node: &Node, key: &str, entry: &Node, what: &str) -> Result<String> {
    if let Some(value) = node.get(key)? {
        return Ok(value);
    }
    for wanted in [key, "extends"] {
        let keys = node.table().into_iter().flat_map(|table| table.keys().map(String::as_str));
        if let Some((typed, node)) =
            nearest(wanted, keys.filter(|key| !KEYS.contains(key))).and_then(|typed| Some((typed, node.at(typed)?)))
        {
            return Err(node.origin.error(format!("unknown key `{typed}`")).hint(format!("did you mean `{wanted}`?")));
        }
    }
    Err(entry.origin.error(format!("{what} has no `{key}`")).hint(format!("add a line such as {key} = \"{SALTIFY}\"")))
}

/// Reads a file and takes out its optional `format` number.
fn read_versioned(path: &Path, base: &Path) -> Result<Node> {
    let mut node = read_file(path, base)?;
    if let Some(format) = node.at("format").filter(|format| format.table().is_none()) {
        if node.get("format")? != Some(FORMAT) {
            return Err(format
                .origin
                .error(format!("this release reads format {FORMAT} only"))
                .hint("upgrade provision"));
        }
        if let Value::Table(table) = &mut node.value {
            table.shift_remove("format");
        }
    }
    Ok(node)
}

fn read_named(base: &Path, kind: &str) -> Result<Table> {
    let folder = base.join(kind);
    let listing = std::fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listing {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listing => listing.or_fail(Code::Settings, || format!("can't list {}", folder.display()))?,
    };
    // Editors and macOS leave hidden files beside the real ones.
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".toml") && !name.starts_with('.')
    });
    paths.sort();

    let mut named = Table::new();
    for path in paths {
        for (name, node) in read_versioned(&path, base)?.table().into_iter().flatten() {
            if node.table().is_none() {
                return Err(node
                    .origin
                    .error(format!("`{name}` {}", must_be("a table", node)))
                    .hint(format!("each of the {kind} starts with its name in brackets, such as [web]")));
            }
            if let Some(first) = named.insert(name.clone(), node.clone()) {
                return Err(node
                    .origin
                    .error(format!("`{name}` is already defined at {}", first.origin))
                    .hint("rename one"));
            }
        }
    }
    Ok(named)
}
