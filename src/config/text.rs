//! Files as text, within a limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Code, Error, OrFail, Result};

pub const LARGEST_TEXT: usize = 16 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    read_from(File::open(path), path)
}

/// For files of lines, whichever system's line ends they have.
pub fn read_lines(path: &Path) -> Result<String> {
    read_text(path).map(with_line_feeds)
}

pub fn with_line_feeds(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

pub fn read_from(source: std::io::Result<impl Read>, name: &Path) -> Result<String> {
    let mut text = String::new();
    source
        .and_then(|source| source.take(LARGEST_TEXT as u64 + 1).read_to_string(&mut text))
        .or_fail(Code::Settings, || format!("can't read {}", name.display()))
        .map_err(|error| error.hint("it must be a readable text file, saved as UTF-8"))?;
    if text.len() > LARGEST_TEXT {
        return Err(Error::new(Code::Settings, format!("{} is over the limit of 16 MiB", name.display())));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
