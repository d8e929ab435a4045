//! `provision config show`

use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::args::Selection;
use super::setup::usage;
use super::terminal::Terminal;
use crate::config::{Entry, Explained, Plan, Remarks, masked};
use crate::error::{Result, harmless, harmless_json};
use crate::lifecycle::Context;

pub async fn plans(context: &Context, selection: &Selection, terminal: &Terminal) -> Result<()> {
    const NAME_ONE: &str = "add -p PROFILE NAME, -m MAP or --roster FILE";
    let entries = selection.entries(context).await?;
    if entries.is_empty() {
        return Err(usage("no machine is named", NAME_ONE));
    }
    // Nothing is printed unless all resolve.
    let (mut remarks, mut shown) = (Remarks::beside(context.settings.library.mistakes()), String::new());
    for entry in &entries {
        let resolved = match &entry.profile {
            Some(_) => context.settings.resolve(entry, &context.overrides)?,
            None => {
                let unknown =
                    || usage(format!("there is no record of {}, and no profile is named", entry.name), NAME_ONE);
                let record = context.store.record(&entry.name)?.ok_or_else(unknown)?;
                context.resolve_record(&record, None, &context.overrides).await?
            }
        };
        remarks.add(&resolved.remarks);
        let values = resolved.explain();
        let plan = resolved.into_outline()?;
        entry.profile.iter().try_for_each(|_| plan.check_id_pattern())?;
        shown += &if terminal.json {
            format!("{}\n", harmless_json(&as_json(&plan, entry, values)))
        } else {
            as_text(&plan, entry, &values)
        };
    }
    terminal.print_own(&shown);
    remarks.tell(&context.events);
    Ok(())
}

fn as_json(plan: &Plan, entry: &Entry, values: Vec<Explained>) -> Value {
    let host = plan.host.as_ref();
    let reference =
        |key: &str| values.iter().find(|set| set.key == key && set.value.is_string()).map(|set| set.value.clone());
    let or_reference = |typed: Value, key| if typed.is_null() { reference(key) } else { Some(typed) };
    let default_host = (plan.driver.name() == "saltify").then(|| json!(plan.id));
    let mut shown = json!({
        "id": plan.id,
        "profile": plan.profile,
        "provider": plan.provider,
        "driver": plan.driver.name(),
        "host": or_reference(json!(host.map(|host| &host.host)), "host").or(default_host),
        "port": or_reference(json!(host.and_then(|host| host.port).or(plan.ssh.port)), "ssh.port"),
        "user": or_reference(json!(host.and_then(|host| host.user.as_ref()).or(plan.ssh.user.as_ref())), "ssh.user"),
        "minion": masked(&plan.minion.clone().into()),
        "grains": masked(&plan.grains.clone().into()),
        "requires": entry.requires,
    });
    let explained = |set: Explained| (set.key, Value::from_iter([("value", set.value), ("from", set.origin.into())]));
    shown["settings"] = Map::from_iter(values.into_iter().map(explained)).into();
    shown
}

fn as_text(plan: &Plan, entry: &Entry, values: &[Explained]) -> String {
    let mut text = format!("{}: profile {}", plan.id, harmless(&plan.profile));
    text.extend(entry.requires.iter().map(|required| format!(", requires {required}")));
    for Explained { key, value, origin } in values {
        write!(text, "\n  {:40}  # {}", harmless(&format!("{key} = {value}")), harmless(origin))
            .expect("a string grows");
    }
    text + "\n"
}
