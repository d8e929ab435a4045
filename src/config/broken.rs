//! A mistake among providers or profiles. It stops only those who may need what it has spoilt.

use std::path::Path;

use regex::Regex;

use super::text::LARGEST_TEXT;
use crate::error::Error;

#[derive(Debug)]
pub struct Broken {
    pub error: Error,
    reach: Reach,
}

#[derive(Debug)]
enum Reach {
    Entries(Vec<String>),
    /// Any name that this text may define.
    Text(String),
    Unknown,
}

impl Broken {
    pub fn entries(names: Vec<String>, error: Error) -> Self {
        Self { error, reach: Reach::Entries(names) }
    }

    pub fn file(path: &Path, error: Error) -> Self {
        let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_TEXT as u64);
        let bytes = is_small.then(|| std::fs::read(path).ok()).flatten().filter(|bytes| !bytes.contains(&0));
        let text = bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        // What it includes has not been read either.
        let text = text.filter(|text| !may_define(text, "include"));
        Self { error, reach: text.map_or(Reach::Unknown, Reach::Text) }
    }

    /// Without this entry, or with only a part of it, a machine would get other settings than were meant.
    pub fn may_concern(&self, name: &str) -> bool {
        match &self.reach {
            Reach::Entries(names) => names.iter().any(|own| own == name),
            Reach::Text(text) => may_define(text, name),
            Reach::Unknown => true,
        }
    }

    /// Whether a name that is found nowhere else may be in it, under a spelling that we can't make out.
    pub fn is_unread(&self) -> bool {
        !matches!(self.reach, Reach::Entries(_))
    }
}

/// As a key of YAML, or a table or key of TOML. One that has lost its colon or bracket counts too.
fn may_define(text: &str, name: &str) -> bool {
    let key = format!(r#"(?mR)(^[\s\x{{feff}}-]*|[\[{{,]\s*)['"]?{}['"]?\s*([:=.\]#]|$)"#, regex::escape(name));
    Regex::new(&key).is_ok_and(|key| key.is_match(text))
}
