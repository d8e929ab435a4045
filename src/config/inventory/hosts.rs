//! A plain list: on each line `[USER@]HOST[:PORT]`, with `NAME=` before it if the host is not the id.

use std::path::Path;

use super::entry::{Entries, Entry};
use crate::config::node::{Node, Value, lines_of};
use crate::config::read::machine_name;
use crate::config::text::{read_from, read_text};
use crate::error::Result;
use crate::model::Destination;

pub fn read(path: &Path, entries: &mut Entries) -> Result<()> {
    let (text, origin_of_line) = if path == Path::new("-") {
        let name = Path::new("standard input");
        (read_from(Ok(std::io::stdin()), name)?, lines_of(name))
    } else {
        (read_text(path)?, lines_of(path))
    };
    let mut seen = std::collections::HashSet::new();
    for (index, line) in text.lines().enumerate() {
        let (line, origin) = (line.split('#').next().unwrap_or_default().trim(), origin_of_line(index + 1));
        if line.is_empty() || !seen.insert(line) {
            continue;
        }
        let (name, address) =
            line.split_once('=').map_or((None, line), |(name, address)| (Some(name.trim()), address.trim()));
        let destination: Destination = address.parse().map_err(|_| {
            origin.error("this is not one machine").hint("a line is [USER@]HOST[:PORT], or NAME=[USER@]HOST[:PORT]")
        })?;
        let mut entry = Entry::new(machine_name(name.unwrap_or(&destination.host), &origin)?, Some("saltify"));
        if address != entry.name.as_str() {
            entry.own.node.put("host", Node { value: Value::Text(address.into()), origin: origin.clone() });
        }
        entries.add(entry, &origin)?;
    }
    Ok(())
}
