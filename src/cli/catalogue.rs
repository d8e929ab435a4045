//! `--list-images`, `--list-sizes` and `--list-locations`

use serde_json::{Map, Value};

use super::args::Cli;
use super::terminal::Terminal;
use crate::enrol::Context;
use crate::error::Result;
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
    let plan = context.settings.catalogue_plan(cli.profile.as_deref(), provider, &context.overrides)?;
    let rows = context.provider(&plan).await?.catalogue(catalogue).await?;
    if terminal.json {
        rows.iter().for_each(|row| terminal.print_json(row));
    } else if let Some(first) = rows.first() {
        let header = Vec::from_iter(first.keys().map(|key| key.to_uppercase()));
        let cells = |row: &Map<String, Value>| row.values().map(cell).collect();
        terminal
            .print_table(&Vec::from_iter(header.iter().map(String::as_str)), &Vec::from_iter(rows.iter().map(cells)));
    }
    Ok(())
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join(","),
        other => other.to_string(),
    }
}
