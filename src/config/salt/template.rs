//! Maps and rosters: their renderers, then YAML. Salt does the rendering where it is at hand.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::jinja::{self, sibling};
use super::yaml::{self, Document};
use crate::config::node::{Origin, lines_of};
use crate::config::text::{LARGEST_TEXT, read_lines};
use crate::error::Result;

pub struct Template {
    pub path: PathBuf,
    pub text: String,
    /// The files beside it that it imports, since the master may be on another machine.
    pub beside: BTreeMap<String, String>,
}

impl Template {
    /// Of the names that a renderer has asked for in vain, those of files that are beside this one.
    pub fn withheld(&self, missed: Vec<String>) -> Vec<String> {
        let is_withheld = |name: &String| !self.beside.contains_key(name) && sibling(&self.path, name).is_file();
        missed.into_iter().filter(is_withheld).collect()
    }

    /// `false` if one of them is outside this file's folder, or can't be read.
    pub fn add(&mut self, names: Vec<String>) -> bool {
        names.into_iter().all(|name| {
            let is_within =
                Path::new(&name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            let text = is_within.then(|| read_lines(&sibling(&self.path, &name)).ok()).flatten();
            text.map(|text| self.beside.insert(name, text)).is_some()
        })
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rendered {
    /// YAML, or JSON.
    Text(String),
    /// The cause quotes nothing of the file.
    Failed {
        line: Option<usize>,
        cause: String,
    },
    OverLimit(String),
    /// Why there is no Salt to ask.
    Unavailable(String),
}

pub type Renderer<'a> = &'a dyn Fn(Template) -> Rendered;

/// Down to `names_depth`, a scalar names a machine.
pub fn read_template(path: &Path, names_depth: usize, salt: Renderer<'_>) -> Result<Document> {
    let (text, origin_of_line) = (read_lines(path)?, lines_of(path));
    let named = text.lines().next().and_then(|line| line.strip_prefix("#!")).filter(|line| !line.starts_with('/'));
    // PGP messages are decrypted only when they are needed, so that `config show` has none in clear.
    let renderers = named.unwrap_or("jinja|yaml").split('|').map(str::trim).filter(|name| *name != "gpg");
    let has_marks = ["{{", "{%", "{#"].iter().any(|mark| text.contains(mark));
    let is_jinja = match Vec::from_iter(renderers)[..] {
        ["jinja", "yaml" | "json"] | ["yaml_jinja" | "json_jinja"] if has_marks => true,
        ["jinja", "yaml" | "json"] | ["yaml_jinja" | "json_jinja" | "yaml" | "json"] => {
            return yaml::parse(&text, &origin_of_line, names_depth);
        }
        _ => false,
    };
    let ours = |no_salt: &str| match is_jinja {
        true => jinja::expand(path, &text, no_salt),
        false => Err(origin_of_line(1).error(format!("these renderers need Salt, which is not used: {no_salt}"))),
    };
    let template = Template { path: path.to_owned(), text: text.clone(), beside: imports(path, &text) };
    let of_salts = Regex::new(r"\{[{%][^}]*\b(salt|opts|grains|pillar)\b").expect("a valid pattern");
    let needs_salt = template.beside.values().chain([&text]).any(|text| of_salts.is_match(text));
    let (output, origins) = match salt(template) {
        // Salt does not say which line made which. Ours does, and is believed if it has the same output.
        Rendered::Text(output) => match ours("").ok().filter(|(own, _)| own.trim_end() == output.trim_end()) {
            Some(same) => same,
            None => {
                let rendered = PathBuf::from(format!("{}, as rendered", path.display()));
                return yaml::parse(&output, &lines_of(&rendered), names_depth);
            }
        },
        // A file that only we can render keeps working, unless it would make do without what Salt gives it.
        Rendered::Failed { line, cause } => ours("").ok().filter(|_| !needs_salt).ok_or_else(|| {
            origin_of_line(line.unwrap_or(1))
                .error(format!("the template fails: {cause:.200}"))
                .hint("`salt-call --local slsutil.renderer FILE` shows Salt's own message, which may quote the file")
        })?,
        Rendered::OverLimit(limit) => {
            return Err(origin_of_line(1).error(format!("the template is over the limit of {limit:.50}")));
        }
        Rendered::Unavailable(why) => ours(&why)?,
    };
    let origin = |line: usize| origins.get(line.saturating_sub(1)).or(origins.last()).cloned();
    yaml::parse(&output, &|line| -> Origin { origin(line).unwrap_or_else(|| origin_of_line(1)) }, names_depth)
}

/// Those that are named outright.
fn imports(path: &Path, text: &str) -> BTreeMap<String, String> {
    static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\{%[-+]?\s*(?:from|include|extends|import\w*)\s+['"]([^'"]+)['"]"#).expect("a valid pattern")
    });
    let names = |text: &str| Vec::from_iter(IMPORT.captures_iter(text).map(|found| found[1].to_owned()));
    let (mut files, mut waiting, mut size) = (BTreeMap::new(), names(text), 0);
    while let Some(name) = waiting.pop().filter(|_| size <= LARGEST_TEXT) {
        if !files.contains_key(&name)
            && let Ok(text) = read_lines(&sibling(path, &name))
        {
            waiting.extend(names(&text));
            size += text.len();
            files.insert(name, text);
        }
    }
    files
}
