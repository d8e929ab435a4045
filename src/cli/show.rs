//! `provision config show`

use serde_json::{Value, json};

use super::setup;
use super::terminal::Terminal;
use crate::config::Plan;
use crate::enrol::Context;
use crate::error::Result;

/// Minion options and grains whose names hold one of these are masked.
const SECRET_WORDS: [&str; 7] = ["pass", "secret", "token", "credential", "private", "apikey", "api_key"];

pub fn plans(context: &Context, profile: &str, names: &[String], terminal: &Terminal) -> Result<()> {
    for id in setup::ids(names)? {
        let plan = context.settings.plan(profile, id, &context.overrides)?;
        plan.check_id_pattern()?;
        let shown = describe(&plan);
        if terminal.json {
            terminal.print_json(&shown);
            continue;
        }
        terminal.print(plan.id.as_str());
        for (key, value) in shown.as_object().into_iter().flatten().skip(1).filter(|(_, value)| !value.is_null()) {
            terminal.print(&format!("  {key} = {value}"));
        }
    }
    Ok(())
}

fn describe(plan: &Plan) -> Value {
    let host = plan.host.as_ref();
    let default_host = (plan.driver.name() == "saltify").then(|| plan.id.as_str());
    json!({
        "id": plan.id,
        "profile": plan.profile,
        "provider": plan.provider,
        "driver": plan.driver.name(),
        "host": host.map(|host| host.host.as_str()).or(default_host),
        "port": host.and_then(|host| host.port).or(plan.ssh.port),
        "user": host.and_then(|host| host.user.as_ref()).or(plan.ssh.user.as_ref()),
        "minion": masked(&plan.minion.clone().into()),
        "grains": masked(&plan.grains.clone().into()),
    })
}

fn masked(value: &Value) -> Value {
    let is_secret = |key: &str| SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word));
    match value {
        Value::Object(entries) => entries
            .iter()
            .map(|(key, value)| {
                (key.clone(), if is_secret(key) && !value.is_boolean() { "********".into() } else { masked(value) })
            })
            .collect(),
        Value::Array(items) => items.iter().map(masked).collect(),
        other => other.clone(),
    }
}
