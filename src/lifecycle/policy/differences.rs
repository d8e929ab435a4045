//! Each option or grain that a run changes, from what and to what, with secrets masked.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::config::{MASK, Plan, masked, may_be_secret, read_table};
use crate::machine::{Identity, MinionConfig};

const MOST_LINES: usize = 30;
const LONGEST_VALUE: usize = 100;
/// These have lines of their own, or go without saying.
const UNSAID: [&str; 3] = ["id", "verify_master_pubkey_sign", "always_verify_signature"];

pub fn of_options(plan: &Plan, config: &MinionConfig, identity: &Identity, take_over: bool) -> Vec<String> {
    let tables = read_table(identity.drop_in.as_deref().unwrap_or_default()).zip(read_table(&config.drop_in));
    let Some((mut old, mut new)) = tables else { return Vec::new() };
    if let Some(master) = identity.foreign_master.as_ref().filter(|_| take_over || new.contains_key("master")) {
        old.entry("master").or_insert(if master.is_empty() { "a list of masters" } else { master }.into());
    }
    [&mut old, &mut new].into_iter().for_each(|options| options.retain(|name, _| !UNSAID.contains(&name.as_str())));
    between(plan, "minion", old, new)
}

/// Grains that came from elsewhere stay, unless the profile has one of that name.
pub fn of_grains(plan: &Plan, wanted: &str, identity: &Identity) -> Vec<String> {
    let tables = || {
        let [now, applied] = identity.grain_texts.as_ref()?;
        Some((read_table(now)?, read_table(applied)?, read_table(wanted)?))
    };
    let Some((mut old, applied, new)) = tables() else { return Vec::new() };
    old.retain(|name, _| applied.contains_key(name) || new.contains_key(name));
    between(plan, "grains", old, new)
}

pub fn of_master_config(plan: &Plan, old: Option<&str>, new: &str) -> Vec<String> {
    let tables = read_table(old.unwrap_or_default()).zip(read_table(new));
    tables.map_or(Vec::new(), |(old, new)| between(plan, "master_config", old, new))
}

fn between(plan: &Plan, table: &str, old: Map<String, Value>, new: Map<String, Value>) -> Vec<String> {
    let [old, new] = [old, new].map(|entries| leaves(table, entries));
    let shown = |key: &str, value: &Value| {
        let is_within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let was_looked_up = plan.looked_up.iter().any(|other| is_within(key, other) || is_within(other, key));
        match masked(value).to_string() {
            _ if was_looked_up || (!value.is_boolean() && may_be_secret(key)) => MASK.into(),
            text if text.chars().count() > LONGEST_VALUE => format!("{text:.LONGEST_VALUE$}…"),
            text => text,
        }
    };
    let set = new.iter().filter_map(|(key, to)| match old.get(key) {
        None => Some(format!("set {key:.200} to {}", shown(key, to))),
        Some(from) => {
            (from != to).then(|| format!("change {key:.200} from {} to {}", shown(key, from), shown(key, to)))
        }
    });
    // An option may have come from sdb://, and nothing says so any more. Grains are no secret on the machine.
    let gone = old.iter().filter(|(key, _)| !new.contains_key(*key)).map(|(key, from)| match from {
        Value::String(_) | Value::Array(_) if table != "grains" && key != "minion.master" => {
            format!("remove {key:.200}")
        }
        _ => format!("remove {key:.200}, which is {}", shown(key, from)),
    });
    let mut lines = Vec::from_iter(gone.chain(set));
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES - 1).len();
        lines.push(format!("change {more} more keys of {table}"));
    }
    lines
}

/// A line of a plan as it may be kept. Any option may be a secret whose name does not say so.
pub fn without_values_of_options(line: &str) -> String {
    let mut words = line.splitn(3, ' ');
    match (words.next(), words.next().map(|key| key.trim_end_matches(','))) {
        (Some(verb @ ("set" | "change" | "remove")), Some(key))
            if key != "minion.master" && (key.starts_with("minion.") || key.starts_with("master_config.")) =>
        {
            format!("{verb} {key}")
        }
        _ => line.into(),
    }
}

fn leaves(path: &str, entries: Map<String, Value>) -> IndexMap<String, Value> {
    let below = |(key, value)| match (format!("{path}.{key}"), value) {
        (path, Value::Object(entries)) if !entries.is_empty() => leaves(&path, entries),
        leaf => IndexMap::from([leaf]),
    };
    entries.into_iter().flat_map(below).collect()
}
