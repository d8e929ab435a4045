//! `provision pillar`

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::args::PillarArgs;
use super::setup;
use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::{Reader, readers};
use crate::config::Entry;
use crate::error::{Class, Result};
use crate::lifecycle::{Context, asker};
use crate::master::Environment;

/// Fails if any of it does not render.
pub async fn run(args: &PillarArgs, context: &Context, terminal: &Terminal) -> Result<Ending> {
    if let Some(key) = &args.who {
        return show_readers(key, context, terminal).await;
    }
    let id = setup::ids(args.name.as_slice())?.remove(0);
    let plan = match context.store.record(&id)?.filter(|_| args.profile.is_none()) {
        Some(record) => context.plan_for(&record).await?,
        None => {
            context
                .plan(context.settings.resolve(&Entry::new(id, args.profile.as_deref()), &context.overrides)?)
                .await?
        }
    };
    if let Err(error) = plan.check_id_pattern() {
        context.events.warn(error.message);
    }
    let planned = match args.profile {
        Some(_) if args.reveal => Some(context.credentials.secrets.fill(&plan.pillar).await?),
        Some(_) => Some(plan.pillar.values.clone().into()),
        None => None,
    };
    let preview = context.master().await?.first().pillar_preview(&asker(&plan), None, planned, args.reveal).await?;
    if terminal.json {
        let mut shown = json!({"id": plan.id});
        shown.as_object_mut().expect("an object").extend(json!(preview).as_object().cloned().unwrap_or_default());
        terminal.print_json(&shown);
    } else {
        let show_keys = |keys: &IndexMap<String, Value>| {
            keys.iter().for_each(|(key, value)| {
                terminal.print(&if args.reveal { format!("    {key} = {value}") } else { format!("    {key}") })
            })
        };
        for environment in &preview.environments {
            terminal.print(&heading(environment));
            for rule in &environment.rules {
                terminal.print(&format!("  '{}' at {}: {}", rule.target, rule.place, rule.sls.join(", ")));
            }
            environment.keys.iter().for_each(show_keys);
            environment.errors.iter().for_each(|error| terminal.print(&format!("  error: {error}")));
        }
        let count = if preview.keys.is_empty() { "nothing" } else { "in all, with any external pillar:" };
        terminal.print(&format!("{} is given {count}", plan.id));
        show_keys(&preview.keys);
        preview.errors.iter().for_each(|error| terminal.print(&format!("  error: {error}")));
    }
    let is_broken = !preview.errors.is_empty() || preview.environments.iter().any(|it| !it.errors.is_empty());
    Ok(is_broken.then_some(Class::Failed))
}

/// Fails if any id's pillar does not render, since the list may then lack that id.
async fn show_readers(key: &str, context: &Context, terminal: &Terminal) -> Result<Ending> {
    let (mut count, mut is_whole) = (0, true);
    let show = |reader: Reader| {
        (count, is_whole) = (count + usize::from(reader.can_read()), is_whole && reader.errors.is_empty());
        let Reader { id, given, environments, errors } = &reader;
        if terminal.json {
            return terminal.print_json(&reader);
        }
        terminal.print(&match (given, environments.join(", ")) {
            (true, _) => format!("{id}: is given it"),
            (false, names) if names.is_empty() => format!("{id}: not known"),
            (false, names) => format!("{id}: can ask for it in {names}"),
        });
        errors.iter().for_each(|error| terminal.print(&format!("  error: {error}")));
    };
    readers(context, key, show).await?;
    context.events.note(match count {
        0 => format!(
            "no accepted id can read {key}; a key within another is written as in pillar.get, such as db:password"
        ),
        1 => format!("1 accepted id can read {key}"),
        _ => format!("{count} accepted ids can read {key}"),
    });
    Ok((!is_whole).then_some(Class::Failed))
}

fn heading(environment: &Environment) -> String {
    let reach = match environment {
        Environment { rules, .. } if rules.is_empty() => "no rule matches",
        Environment { given: true, .. } => "given",
        _ => "not given, but it can ask for this",
    };
    format!("{}: {reach}", environment.name)
}

/// For a dry run.
pub fn summary(environment: &Environment) -> String {
    let files = Vec::from_iter(environment.rules.iter().flat_map(|rule| &rule.sls).chain(&environment.errors).cloned());
    format!("pillar of {}: {}", heading(environment), files.join(", "))
}
