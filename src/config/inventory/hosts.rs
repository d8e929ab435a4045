//! A plain list: on each line `[USER@]HOST[:PORT]`, with `NAME=` before it if the host is not the id.

use std::path::Path;

use super::entry::{Contents, Entry};
use crate::config::node::{Node, Origin, Value, lines_of};
use crate::config::read::machine_name;
use crate::config::text::{read_from, read_lines, with_line_feeds};
use crate::error::Result;
use crate::model::Destination;

/// What a spreadsheet or a query leaves above the first machine.
#[rustfmt::skip]
const HEADINGS: [&str; 12] = [
    "host", "hosts", "hostname", "hostnames", "host_name", "name", "fqdn", "address", "ip", "ip_address", "minion_id", "id",
];

pub fn read(path: &Path, entries: &mut Contents) -> Result<()> {
    let (text, origin_of_line) = if path == Path::new("-") {
        let name = Path::new("standard input");
        (with_line_feeds(read_from(Ok(std::io::stdin()), name)?), lines_of(name))
    } else {
        (read_lines(path)?, lines_of(path))
    };
    let mut seen = std::collections::HashSet::new();
    for (index, line) in text.lines().enumerate() {
        let (line, origin) = (line.split('#').next().unwrap_or_default().trim(), origin_of_line(index + 1));
        if line.is_empty() || !seen.insert(line) {
            continue;
        }
        let (name, address) =
            line.split_once('=').map_or((None, line), |(name, address)| (Some(name.trim()), address.trim()));
        let mut entry = machine(name, address, &origin);
        if seen.len() == 1 && HEADINGS.contains(&line.to_lowercase().as_str()) {
            let hint = format!("remove the line; if a machine has that name, write {line}={line}");
            entry = Err(origin.error("this looks like the heading of a column, and not like a machine").hint(hint));
        }
        let listed = entry.as_ref().map_or(name.unwrap_or(line).to_owned(), |entry| entry.name.to_string());
        entries.add(&listed, entry, &origin)?;
    }
    Ok(())
}

fn machine(name: Option<&str>, address: &str, origin: &Origin) -> Result<Entry> {
    let destination: Destination = address.parse().map_err(|_| {
        origin.error("this is not one machine").hint("a line is [USER@]HOST[:PORT], or NAME=[USER@]HOST[:PORT]")
    })?;
    let mut entry = Entry::new(machine_name(name.unwrap_or(&destination.host), origin)?, Some("saltify"));
    if address != entry.name.as_str() {
        entry.own.node.put("host", Node { value: Value::Text(address.into()), origin: origin.clone() });
    }
    Ok(entry)
}
