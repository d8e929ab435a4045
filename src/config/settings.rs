//! All the providers and profiles, and the order in which their layers apply to a machine.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::agent::AgentSettings;
use super::drivers::Driver;
use super::inventory::{Dialect, Entry, Layer};
use super::library::{DIGITALOCEAN, Kind, Library, SALTIFY};
use super::limits::Limits;
use super::node::{Node, Origin};
use super::overrides::Overrides;
use super::plan::{KEYS, SECRET_KEYS};
use super::resolved::Resolved;
use super::salt::{Translation, options, script_args};
use super::toml_source::read_versioned;
use super::vault::VaultSettings;
use crate::error::{Result, nearest};
use crate::model::{MasterPlace, MinionId};

/// All that the machines of one profile and provider share.
#[derive(Debug)]
struct Base {
    provider: String,
    driver: String,
    settings: Translation,
}

/// A profile, and any provider that was chosen over its own.
type BaseKey = (String, Option<String>);

#[derive(Debug)]
pub struct Settings {
    folder: PathBuf,
    defaults: Node,
    pub library: Library,
    /// Where salt-cloud's files are.
    pub config_dir: PathBuf,
    bases: Mutex<HashMap<BaseKey, Arc<Base>>>,
}

impl Settings {
    /// Reads our `folder`, and salt-cloud's files in `config_dir`. Any file may be absent.
    pub fn load(folder: &Path, config_dir: &Path) -> Result<Self> {
        let library = Library::load(folder, config_dir)?;
        let path = folder.join("provision.toml");
        let defaults = if path.symlink_metadata().is_ok() { read_versioned(&path, folder)? } else { Node::empty() };
        let general: Vec<&str> =
            KEYS.iter().copied().filter(|key| !["provider", "extends", "driver"].contains(key)).collect();
        defaults.check_keys(&general)?;
        Ok(Self {
            folder: folder.to_owned(),
            defaults,
            library,
            config_dir: config_dir.to_owned(),
            bases: Mutex::default(),
        })
    }

    pub fn reloaded(&self) -> Result<Self> {
        Self::load(&self.folder, &self.config_dir)
    }

    /// Later layers win: salt-cloud's globals, provision.toml, the provider, the profile, the entry, the command line.
    pub fn resolve(&self, entry: &Entry, overrides: &Overrides) -> Result<Resolved> {
        let base = match &entry.profile {
            Some(profile) => self.base(profile, overrides.0.at("provider").or(entry.own.node.at("provider")), entry)?,
            None => Arc::new(self.plain_base()),
        };
        let mut settings = base.settings.clone();
        if let Some(fallback) = &entry.fallback {
            let above = std::mem::replace(&mut settings.node, Node::clone(fallback));
            settings.node.merge(&above, SECRET_KEYS);
        }
        settings.remarks.extend(entry.remarks.iter().cloned());
        check_placement(&entry.own.node)?;
        if let Some(extends) = entry.own.node.at("extends") {
            return Err(extends.origin.error("`extends` belongs in a provider or a profile"));
        }
        lay(&mut settings, &entry.own, &base.driver)?;
        script_args::translate(&mut settings)?;
        check_placement(&overrides.0)?;
        merge(&mut settings.node, &overrides.0);
        Ok(Resolved::new(entry, &base.provider, settings))
    }

    fn plain_base(&self) -> Base {
        let mut node = Node::empty();
        merge(&mut node, &self.defaults);
        node.merge(&Node::from_json(&json!({"driver": SALTIFY}), &Origin::BuiltIn), &[]);
        Base { provider: SALTIFY.into(), driver: SALTIFY.into(), settings: Translation::of(node) }
    }

    /// A map may have thousands of machines of one profile, so this is worked out once.
    fn base(&self, profile: &str, chosen_provider: Option<&Node>, entry: &Entry) -> Result<Arc<Base>> {
        let key = (profile.to_owned(), chosen_provider.map(|node| node.to_json().to_string()));
        let mut bases = self.bases.lock().expect("no holder panics");
        if !bases.contains_key(&key) {
            bases.insert(key.clone(), Arc::new(self.new_base(profile, chosen_provider, entry)?));
        }
        Ok(bases[&key].clone())
    }

    fn new_base(&self, profile: &str, chosen_provider: Option<&Node>, entry: &Entry) -> Result<Base> {
        let (_, profiles) = self.library.lineage(Kind::Profile, profile, entry.origin.as_ref())?;
        let named =
            chosen_provider.map_or_else(|| require(&profiles, "provider", &format!("profile `{profile}`")), Ok)?;
        let (provider, providers) =
            self.library.lineage(Kind::Provider, &named.read_as::<String>("provider")?, Some(&named.origin))?;
        let driver_node = require(&providers, "driver", &format!("provider `{provider}`"))?;
        let driver: String = driver_node.read_as("driver")?;
        Driver::keys_of(&driver, &driver_node.origin)?;
        profiles.iter().try_for_each(|layer| check_placement(&layer.node))?;
        providers.iter().try_for_each(|layer| check_is_not_general(&layer.node))?;

        let mut settings = Translation::of(Node::empty());
        let is_salt_clouds = |layer: &Layer| layer.dialect == Dialect::SaltCloud;
        let is_built_in = |layer: &Layer| matches!(layer.node.origin, Origin::BuiltIn);
        if profiles.iter().any(is_salt_clouds) {
            let mut login = if driver == SALTIFY { json!({"user": "root", "port": 22}) } else { json!({}) };
            login["jump_user"] = "root".into();
            settings.node = Node::from_json(&json!({"ssh": login, "enable_cloud_grains": true}), &Origin::BuiltIn);
        }
        // A profile that is all in TOML owes nothing to salt-cloud's files.
        if profiles.iter().chain(&providers).any(is_salt_clouds) || profiles.last().is_some_and(is_built_in) {
            let globals = Layer { node: self.library.cloud()?.globals.clone(), dialect: Dialect::SaltCloud };
            lay(&mut settings, &globals, &driver)?;
        }
        lay(&mut settings, &Layer { node: self.defaults.clone(), dialect: Dialect::Ours }, &driver)?;
        providers.iter().chain(&profiles).try_for_each(|layer| lay(&mut settings, layer, &driver))?;
        Ok(Base { provider, driver, settings })
    }

    /// What to ask a provider for its lists by. With none named, it is the user's first of DigitalOcean, or else of
    /// another cloud.
    pub fn catalogue(&self, profile: Option<&str>, provider: Option<&str>, overrides: &Overrides) -> Result<Resolved> {
        let mut chosen = Overrides::default();
        let first = match provider.or(profile) {
            None => {
                let clouds = [DIGITALOCEAN, "ec2", "hetzner", "proxmox", "libvirt"];
                let own = self.library.providers()?.into_iter().filter(|(name, _)| !self.library.is_built_in(name));
                own.filter(|(_, driver)| clouds.contains(&driver.as_str()))
                    .min_by_key(|(_, driver)| driver != DIGITALOCEAN)
            }
            Some(_) => None,
        };
        if let Some(provider) = provider.or(first.as_ref().map(|(name, _)| name.as_str())) {
            chosen.text("the command line", "provider", provider);
        }
        let entry = Entry::new(MinionId::sample(), Some(profile.unwrap_or(DIGITALOCEAN)));
        self.resolve(&entry, &chosen.beneath(overrides))
    }

    pub fn agent_settings(&self, overrides: &Overrides) -> Result<AgentSettings> {
        AgentSettings::read(&self.without_profile(overrides)?)
    }

    pub fn master_python(&self, overrides: &Overrides) -> Result<Option<PathBuf>> {
        Ok(overrides.0.get("master_python")?.or(self.defaults.get("master_python")?))
    }

    pub fn masters(&self, overrides: &Overrides) -> Result<Vec<MasterPlace>> {
        Ok(self.defaults_under(overrides).get("masters")?.unwrap_or_default())
    }

    pub fn master_restart(&self, overrides: &Overrides) -> Result<Option<String>> {
        self.without_profile(overrides)?.get("master_restart")
    }

    pub fn vault(&self, overrides: &Overrides) -> Result<VaultSettings> {
        VaultSettings::read(&self.defaults_under(overrides))
    }

    pub fn limits(&self, overrides: &Overrides) -> Result<Limits> {
        Limits::read(&self.defaults_under(overrides))
    }

    fn without_profile(&self, overrides: &Overrides) -> Result<Node> {
        let merged = self.defaults_under(overrides);
        merged.check_keys(KEYS)?;
        Ok(merged)
    }

    fn defaults_under(&self, overrides: &Overrides) -> Node {
        let mut merged = self.defaults.clone();
        merged.merge(&overrides.0, SECRET_KEYS);
        merged
    }
}

fn lay(settings: &mut Translation, layer: &Layer, driver: &str) -> Result<()> {
    match layer.dialect {
        Dialect::Ours => {
            if layer.node.at("agent.version").or(layer.node.at("minion.master")).is_some() {
                script_args::translate(settings)?;
            }
            merge(&mut settings.node, &layer.node);
        }
        Dialect::SaltCloud => {
            let ours = options::translate(&layer.node, driver)?;
            merge(&mut settings.node, &ours.node);
            settings.remarks.extend(ours.remarks);
            settings.script_args = ours.script_args.or(settings.script_args.take());
        }
    }
    Ok(())
}

/// The two environments are minion options, and the later layer wins however each spells them.
fn merge(settings: &mut Node, layer: &Node) {
    settings.merge(layer, SECRET_KEYS);
    for key in ["saltenv", "pillarenv"] {
        if let Some(value) = layer.at(key).and_then(|_| settings.take(key)) {
            settings.put(&format!("minion.{key}"), value);
        }
    }
}

fn check_placement(node: &Node) -> Result<()> {
    match node.at("driver") {
        Some(driver) => {
            Err(driver.origin.error("`driver` belongs in a provider").hint("a profile names its `provider`"))
        }
        None => check_is_not_general(node),
    }
}

fn check_is_not_general(node: &Node) -> Result<()> {
    for key in ["masters", "master_python", "master_restart", "limits", "vault"] {
        if let Some(node) = node.at(key).filter(|node| matches!(node.origin, Origin::File { .. })) {
            return Err(node
                .origin
                .error(format!("`{key}` is shared by all profiles"))
                .hint("move it to provision.toml"));
        }
    }
    Ok(())
}

/// `key` from the last of the layers that has it.
fn require<'a>(layers: &'a [Layer], key: &str, what: &str) -> Result<&'a Node> {
    if let Some(node) = layers.iter().rev().find_map(|layer| layer.node.at(key)) {
        return Ok(node);
    }
    let entry = &layers.last().expect("a lineage has its own entry").node;
    for wanted in [key, "extends"] {
        let keys = entry.entries().map(|(key, _)| key.as_str()).filter(|key| !KEYS.contains(key));
        if let Some((typed, node)) = nearest(wanted, keys).and_then(|typed| Some((typed, entry.at(typed)?))) {
            return Err(node.origin.error(format!("unknown key `{typed}`")).hint(format!("did you mean `{wanted}`?")));
        }
    }
    Err(entry.origin.error(format!("{what} has no `{key}`")).hint(format!("set `{key}`, for example to \"{SALTIFY}\"")))
}
