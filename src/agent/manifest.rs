//! What each file of an agent must hold, for `sha256sum -c` in the agent's folder.

use std::io::{self, Read};

use crate::model::Sha256Digest;

/// Bytecode is left out, since Python may rewrite it; so is any name that `sha256sum` would have to escape.
pub fn of(tar: impl Read) -> io::Result<String> {
    let mut lines = String::new();
    for entry in tar::Archive::new(tar).entries()? {
        let (mut entry, mut content) = (entry?, Vec::new());
        let path = entry.path()?.into_owned();
        let is_listed = |name: &&str| !name.ends_with(".pyc") && !name.contains(|c: char| c == '\\' || c.is_control());
        if let Some(name) = path.to_str().and_then(|path| path.strip_prefix("salt/")).filter(is_listed)
            && entry.header().entry_type().is_file()
        {
            entry.read_to_end(&mut content)?;
            lines += &format!("{}  {name}\n", Sha256Digest::of(content));
        }
    }
    Ok(lines)
}
