//! What each file of an agent must hold.

use std::io::{self, Read};
use std::path::Path;

use tar::Header;

use crate::model::Sha256Digest;

/// For `sha256sum -c` in the agent's folder.
pub fn of(tar: impl Read) -> io::Result<String> {
    Ok(files(tar)?.iter().map(|(name, sha256)| format!("{sha256}  {name}\n")).collect())
}

pub fn files(tar: impl Read) -> io::Result<Vec<(String, Sha256Digest)>> {
    let mut files = Vec::new();
    for entry in tar::Archive::new(tar).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        if let Some(name) = listed_name(&entry.path()?, entry.header()).map(str::to_owned) {
            entry.read_to_end(&mut content)?;
            files.push((name, Sha256Digest::of(content)));
        }
    }
    Ok(files)
}

/// Bytecode is left out, since Python may rewrite it; so is any name that `sha256sum` would have to escape.
pub fn listed_name<'a>(path: &'a Path, header: &Header) -> Option<&'a str> {
    let is_plain = |name: &&str| !name.ends_with(".pyc") && !name.contains(|c: char| c == '\\' || c.is_control());
    path.to_str()?.strip_prefix("salt/").filter(|_| header.entry_type().is_file()).filter(is_plain)
}
