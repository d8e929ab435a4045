//! `provision instances`

use serde_json::json;

use super::catalogue;
use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::{Standing, instances};
use crate::error::Result;
use crate::lifecycle::Context;

const ADVICE: [(Standing, &str); 3] = [
    (
        Standing::Lost,
        "provision made a lost machine, and has no record of it; `provision -d -p PROFILE NAME --instance ID` destroys it",
    ),
    (Standing::Gone, "a machine that has gone may still have an accepted key; `provision -d NAME` revokes it"),
    (Standing::Unfinished, "if no run is at work on an unfinished machine, `provision recover` settles it"),
];

pub async fn run(context: &Context, provider: Option<&str>, terminal: &Terminal) -> Result<Ending> {
    let (rows, errors) = instances(context, provider).await?;
    catalogue::print(&Vec::from_iter(rows.iter().filter_map(|row| json!(row).as_object().cloned())), terminal);
    for (_, advice) in ADVICE.iter().filter(|(standing, _)| rows.iter().any(|row| row.standing == *standing)) {
        context.events.warn(*advice);
    }
    if rows.is_empty() && errors.is_empty() {
        context.events.note("no provider has any machine");
    }
    errors.iter().for_each(|error| terminal.failure(error));
    Ok(errors.first().map(|error| error.class()))
}
