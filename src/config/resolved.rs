//! One machine's settings with all layers merged, but not yet typed: `sdb://` values are still references.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::drivers::Driver;
use super::inventory::{Entry, Listing};
use super::library::SALTIFY;
use super::node::{Node, Origin, Value, join};
use super::plan::{KEYS, Plan, SECRET_KEYS};
use super::read::machine_name;
use super::salt::{Remark, Translation};
use super::secret_source::{armoured, is_named_as_secret};
use crate::error::{Code, Error, Result};
use crate::model::MinionId;

/// Free text that people put secrets in.
const UNSHOWN: [&str; 6] = ["pillar", "user_data", "preflight_cmds", "inline_script", "start_action", "ssh.options"];
/// What only an enrolment uses.
#[rustfmt::skip]
const FOR_ENROLMENT: [&str; 17] = [
    "minion", "grains", "master_config", "priv_key", "pub_key", "user_data",
    "file_map", "preflight_cmds", "inline_script", "start_action", "sync_after_install",
    "pillar", "extensions", "extension_wheels", "apply", "apply_timeout", "identity",
];
pub const MASK: &str = "********";

pub struct Resolved {
    name: MinionId,
    recorded_id: Option<MinionId>,
    profile: String,
    provider: String,
    listing: Option<Listing>,
    node: Node,
    pub remarks: Vec<Remark>,
}

/// A value that the master must look up.
pub struct Reference {
    pub uri: String,
    key: String,
    origin: Origin,
}

impl Reference {
    pub fn error(&self, why: &str) -> Error {
        Error::new(
            Code::Secret,
            format!(
                "{}: the sdb:// value of `{}` can't be resolved: {why}",
                self.origin,
                self.origin.word_for(&self.key)
            ),
        )
        .hint(format!("check that `salt-run sdb.get {}` works on the master", self.uri))
    }
}

/// One value, for people to read.
pub struct Explained {
    pub key: String,
    pub value: Json,
    pub origin: String,
}

impl Resolved {
    pub fn sets(&self, key: &str) -> bool {
        self.node.at(key).is_some()
    }

    pub(super) fn new(entry: &Entry, provider: &str, settings: Translation) -> Self {
        Self {
            name: entry.machine_name().clone(),
            recorded_id: entry.recorded_id.clone(),
            profile: entry.profile.as_deref().unwrap_or(SALTIFY).to_owned(),
            provider: provider.to_owned(),
            listing: entry.listing.clone(),
            node: settings.node,
            remarks: settings.remarks,
        }
    }

    /// A stale value that a removal has no use for must not stop it.
    pub fn for_removal(mut self) -> Self {
        FOR_ENROLMENT.iter().for_each(|key| drop(self.node.take(key)));
        self
    }

    pub fn references(&mut self) -> Vec<Reference> {
        let mut found = Vec::new();
        each_reference(&mut self.node, &mut Vec::new(), &mut |reference, _| found.push(reference));
        found
    }

    /// The PGP messages, which the master's keyring may decrypt.
    pub fn sealed(&self) -> Vec<String> {
        let (mut found, mut waiting) = (Vec::new(), vec![&self.node]);
        while let Some(node) = waiting.pop() {
            match &node.value {
                Value::Text(text) => found.extend(armoured(text)),
                Value::List(items) => waiting.extend(items),
                _ => waiting.extend(node.entries().map(|(_, child)| child)),
            }
        }
        found
    }

    /// `values` has the answer to each of the references.
    pub fn into_plan(mut self, values: &HashMap<String, Json>) -> Result<Plan> {
        let (mut missing, mut looked_up) = (None, Vec::new());
        each_reference(&mut self.node, &mut Vec::new(), &mut |reference, node| {
            match values.get(&reference.uri) {
                Some(value) => *node = Node::from_json(value, &node.origin),
                None => missing = Some(reference.error("it is needed to reach the master")),
            }
            // These are about to become `grains`.
            looked_up.push(reference.key.replacen("minion.grains", "grains", 1));
        });
        missing.map_or_else(|| self.typed().map(|plan| Plan { looked_up, ..plan }), Err)
    }

    /// A plan that is only to be shown: what the master would look up is left out of it, or stays a reference.
    pub fn into_outline(mut self) -> Result<Plan> {
        each_reference(&mut self.node, &mut Vec::new(), &mut |reference, node| {
            if !is_passed_on(&reference.key) {
                node.value = if is_list_item(&reference.key) { Value::Text("sdb".into()) } else { Value::Null };
            }
        });
        self.typed()
    }

    fn typed(mut self) -> Result<Plan> {
        let driver = Driver::read(&self.node, KEYS)?;
        let id = self.recorded_id.clone().map_or_else(|| self.id(), Ok)?;
        if id != self.name && self.node.at("host").is_none() {
            self.node.put("host", self.node.with(Value::Text(self.name.to_string())));
        }
        // Salt's config outranks the grains file, so these would otherwise beat `grains`.
        if let Value::Table(table) = &mut self.node.value
            && let Some(mut grains) = table.get_mut("minion").and_then(|minion| minion.take("grains"))
        {
            table.get("grains").into_iter().for_each(|over| grains.merge(over, &[]));
            table.insert("grains".into(), grains);
        }
        Plan::read(id, &self.profile, &self.provider, driver, &self.node)
            .map(|plan| Plan { listing: self.listing, ..plan })
    }

    fn id(&self) -> Result<MinionId> {
        let id = self.node.get("minion_id")?.unwrap_or_else(|| self.name.to_string());
        let suffix = self.node.get::<String>("append_domain")?.map(|domain| format!(".{domain}"));
        let whole = format!("{id}{}", suffix.filter(|suffix| !id.ends_with(suffix)).unwrap_or_default());
        let set_by = self.node.at("append_domain").or(self.node.at("minion_id")).unwrap_or(&self.node);
        machine_name(&whole, &set_by.origin)
    }

    /// Every value that is set, with secrets masked.
    pub fn explain(&self) -> Vec<Explained> {
        let mut all = Vec::new();
        explain(&self.node, "", &mut all);
        all
    }
}

fn is_passed_on(key: &str) -> bool {
    ["minion.", "grains.", "master_config."].iter().any(|table| key.starts_with(table))
}

fn is_list_item(key: &str) -> bool {
    key.ends_with(".item")
}

fn each_reference(node: &mut Node, path: &mut Vec<String>, visit: &mut impl FnMut(Reference, &mut Node)) {
    let mut within = |key: &str, child: &mut Node| {
        let is_plain = match &child.value {
            Value::Text(text) => !text.starts_with("sdb://"),
            value => !matches!(value, Value::List(_) | Value::Table(_)),
        };
        if !is_plain {
            path.push(key.to_owned());
            each_reference(child, path, visit);
            path.pop();
        }
    };
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| within("item", item)),
        Value::Table(table) => table.iter_mut().for_each(|(key, child)| within(key, child)),
        Value::Text(uri) => {
            let reference = Reference { uri: uri.clone(), key: path.join("."), origin: node.origin.clone() };
            // In our own settings, these are for the minion to look up.
            let is_from_salt = matches!(&node.origin, Origin::File { path, .. } if path.extension().is_none_or(|end| !end.eq_ignore_ascii_case("toml")));
            if is_from_salt || !is_passed_on(&reference.key) {
                visit(reference, node);
            }
        }
        _ => {}
    }
}

fn explain(node: &Node, path: &str, all: &mut Vec<Explained>) {
    for (key, child) in node.entries() {
        let dotted = join(path, key);
        let is_reference = matches!(&child.value, Value::Text(text) if text.starts_with("sdb://"));
        let is_secret = SECRET_KEYS.contains(&dotted.as_str())
            || UNSHOWN.contains(&dotted.as_str())
            || (!matches!(child.value, Value::Bool(_))
                && if is_passed_on(&dotted) { may_be_secret(key) } else { is_named_as_secret(key) });
        let value = match &child.value {
            _ if is_secret && !is_reference && !child.is_null() => MASK.into(),
            Value::Table(_) => {
                explain(child, &dotted, all);
                continue;
            }
            _ => masked(&child.to_json()),
        };
        all.push(Explained { key: dotted, value, origin: child.origin.to_string() });
    }
}

/// For names that are not ours. Salt's modules have options such as `s3.key`.
pub fn may_be_secret(key: &str) -> bool {
    let last_word = key.rsplit(['.', '_', '-']).next().unwrap_or_default().to_lowercase();
    is_named_as_secret(key) || ["key", "pwd", "auth"].contains(&last_word.as_str())
}

/// `value` without what is named like a secret, or is the password in a URL.
pub fn masked(value: &Json) -> Json {
    match value {
        Json::Object(entries) => entries
            .iter()
            .map(|(key, value)| {
                let is_secret = !value.is_boolean() && may_be_secret(key);
                (key.clone(), if is_secret { MASK.into() } else { masked(value) })
            })
            .collect(),
        Json::Array(items) => items.iter().map(masked).collect(),
        Json::String(text) if text.contains("://") && text.contains('@') => MASK.into(),
        other => other.clone(),
    }
}
