//! The `--list-…` flags

use serde_json::{Map, Value};

use super::args::Cli;
use super::terminal::Terminal;
use crate::error::Result;
use crate::lifecycle::Context;
use crate::provider::Catalogue;

/// The list that is asked for, and of which provider.
pub fn asked(cli: &Cli) -> Option<(Catalogue, Option<&str>)> {
    [
        (Catalogue::Images, &cli.list_images),
        (Catalogue::Sizes, &cli.list_sizes),
        (Catalogue::Locations, &cli.list_locations),
    ]
    .into_iter()
    .find_map(|(catalogue, flag)| Some((catalogue, flag.as_ref()?.as_deref())))
}

pub async fn run(
    context: &Context,
    cli: &Cli,
    (catalogue, provider): (Catalogue, Option<&str>),
    terminal: &Terminal,
) -> Result<()> {
    let resolved = context.settings.catalogue(cli.selection.profile.as_deref(), provider, &context.overrides)?;
    let plan = context.plan(resolved).await?;
    print(&context.provider(&plan).await?.catalogue(catalogue).await?, terminal);
    Ok(())
}

/// `--list-profiles` and `--list-providers`
pub fn of_settings(context: &Context, cli: &Cli, terminal: &Terminal) -> Result<()> {
    let alias = |provider: &str| provider.split(':').next().map(str::to_owned);
    let (mut listed, columns) = match cli.list_profiles {
        Some(_) => (context.settings.library.profiles()?, ["profile", "provider"]),
        None => (context.settings.library.providers()?, ["provider", "driver"]),
    };
    if let Some(wanted) = cli.list_profiles.iter().flatten().find(|wanted| *wanted != "all") {
        listed.retain(|(_, provider)| alias(provider) == alias(wanted));
    }
    let row = |(name, of): (String, String)| {
        Map::from_iter([(columns[0].into(), name.into()), (columns[1].into(), of.into())])
    };
    print(&Vec::from_iter(listed.into_iter().map(row)), terminal);
    Ok(())
}

pub fn print(rows: &[Map<String, Value>], terminal: &Terminal) {
    if terminal.json {
        rows.iter().for_each(|row| terminal.print_json(row));
    } else if let Some(first) = rows.first() {
        let header = Vec::from_iter(first.keys().map(|key| key.to_uppercase()));
        let cells = |row: &Map<String, Value>| row.values().map(cell).collect();
        terminal
            .print_table(&Vec::from_iter(header.iter().map(String::as_str)), &Vec::from_iter(rows.iter().map(cells)));
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join(","),
        other => other.to_string(),
    }
}
