//! TOML files and `--set` arguments, read into nodes.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind::{Comma, Dot, Equals, LeftSquareBracket};

use super::broken::Broken;
use super::node::{DEEPEST, MOST_VALUES, Node, Origin, Table, Value, too_deep};
use super::read::must_be;
use super::text::read_lines;
use crate::error::{Code, OrFail, Result};

const FORMAT: u16 = 1;

/// Reads a file and takes out its optional `format` number.
pub fn read_versioned(path: &Path, base: &Path) -> Result<Node> {
    let mut node = read_file(path, base)?;
    if let Some(format) = node.at("format").filter(|format| format.table().is_none()) {
        if node.get("format")? != Some(FORMAT) {
            return Err(format
                .origin
                .error(format!("this release reads format {FORMAT} only"))
                .hint("upgrade provision"));
        }
        node.take("format");
    }
    Ok(node)
}

/// The tables of all the files in the folder `kind`, each name once. Mistakes in a file go to `broken`.
pub fn read_named(base: &Path, kind: &str, broken: &mut Vec<Broken>) -> Result<Table> {
    let folder = base.join(kind);
    let listing = std::fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listing {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listing => listing.or_fail(Code::Settings, || format!("can't list {}", folder.display()))?,
    };
    // Editors and macOS leave hidden files beside the real ones.
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".toml") && !name.starts_with('.')
    });
    paths.sort();

    let mut named = Table::new();
    for path in paths {
        let file = read_versioned(&path, base).and_then(|file| check_all_named(&file, kind).map(|()| file));
        let Ok(file) = file.map_err(|error| broken.push(Broken::file(&path, error))) else { continue };
        for (name, node) in file.entries() {
            if let Some(first) = named.insert(name.clone(), node.clone()) {
                let twice = node.origin.error(format!("`{name}` is already defined at {}", first.origin));
                broken.push(Broken::entries(vec![name.clone()], twice.hint("rename one")));
            }
        }
    }
    Ok(named)
}

fn check_all_named(file: &Node, kind: &str) -> Result<()> {
    file.entries().find(|(_, node)| node.table().is_none()).map_or(Ok(()), |(name, node)| {
        Err(node
            .origin
            .error(format!("`{name}` {}", must_be("a table", node)))
            .hint(format!("each of the {kind} starts with its name in brackets, such as [web]")))
    })
}

fn read_file(path: &Path, base: &Path) -> Result<Node> {
    let text = read_lines(path)?;
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let (path, base): (Arc<Path>, Arc<Path>) = (path.into(), base.into());
    let origin_at = |offset: usize| Origin::File {
        path: path.clone(),
        line: line_ends.partition_point(|end| *end < offset) + 1,
        base: base.clone(),
        word: None,
    };
    // Counted before the tree is built, which takes a hundred times the file's size. Each of these starts a value.
    let tokens = toml_parser::Source::new(&text).lex();
    let mut values = tokens.filter(|token| matches!(token.kind(), Comma | Dot | Equals | LeftSquareBracket));
    if let Some(excess) = values.nth(MOST_VALUES) {
        return Err(origin_at(excess.span().start()).error("the file is over the limit of 2,000,000 values"));
    }
    // Only the parser's message: its full form quotes the line, which may hold a secret.
    let table = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(line_ends.partition_point(|end| *end < offset)).unwrap_or_default();
        origin_at(offset).error(error.message()).hint(syntax_hint(line))
    })?;
    convert(&DeValue::Table(table.into_inner()), origin_at(0), &origin_at, 0)
}

fn syntax_hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "the line has curly quotes: use straight ones"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        "the line has a no-break or invisible space: type it again"
    } else if line.starts_with("```") {
        "the line is a Markdown fence: remove it"
    } else {
        "this file is TOML: [name] starts a table, and a line is key = \"text\""
    }
}

fn convert(value: &DeValue<'_>, origin: Origin, origin_at: &dyn Fn(usize) -> Origin, depth: usize) -> Result<Node> {
    let value = match value {
        DeValue::Array(_) | DeValue::Table(_) if depth >= DEEPEST => return Err(too_deep(&origin)),
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Boolean(value) => Value::Bool(*value),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Integer(number) => Value::Integer(
            i64::from_str_radix(number.as_str(), number.radix())
                .map_err(|_| origin.error("this number is too large").hint("put it in quotes"))?,
        ),
        DeValue::Float(number) => Value::Float(
            (number.as_str().parse().ok().filter(|number: &f64| number.is_finite()))
                .ok_or_else(|| origin.error("this number is not finite").hint("put it in quotes"))?,
        ),
        DeValue::Array(items) => Value::List(
            (items.iter().map(|item| convert(item.get_ref(), origin_at(item.span().start), origin_at, depth + 1)))
                .collect::<Result<_>>()?,
        ),
        DeValue::Table(entries) => Value::Table(
            entries
                .iter()
                .map(|(key, item)| {
                    Ok((
                        key.get_ref().to_string(),
                        convert(item.get_ref(), origin_at(key.span().start), origin_at, depth + 1)?,
                    ))
                })
                .collect::<Result<Table>>()?,
        ),
    };
    Ok(Node { value, origin })
}

/// Reads `KEY=VALUE`. The value is TOML if it reads back as typed, and text otherwise.
pub fn read_assignment(assignment: &str) -> Result<Node> {
    let origin = Origin::Flag("--set");
    let malformed = || origin.error("expected KEY=VALUE").hint("for example: --set ssh.user=admin");
    let (key, text) = assignment.split_once('=').ok_or_else(malformed)?;
    let path = key_path(key).ok_or_else(malformed)?;

    let parsed = DeValue::parse(text)
        .ok()
        .and_then(|value| convert(value.get_ref(), origin.clone(), &|_| origin.clone(), 0).ok());
    let value = match parsed.map(|node| node.value) {
        Some(Value::Integer(number)) if number.to_string() != text => Value::Text(text.to_owned()),
        Some(Value::Float(number)) if format!("{number:?}") != text => Value::Text(text.to_owned()),
        Some(value) => value,
        None if text.starts_with(['[', '{']) && ["minion", "grains"].contains(&path[0].as_str()) => {
            return Err(origin
                .error(format!("the value of `{key}` starts like a list or table, but is not TOML"))
                .hint(format!("quote the items, as in --set '{key}=[\"a\", \"b\"]', or quote it all to mean text")));
        }
        None => Value::Text(text.to_owned()),
    };
    Ok(Node { value, origin }.nested_at(&path))
}

fn key_path(key: &str) -> Option<Vec<String>> {
    if key.contains('\n') {
        return None;
    }
    let mut value = toml::Value::Table(format!("{key} = 0").parse().ok()?);
    let mut path = Vec::new();
    while let toml::Value::Table(table) = value {
        let (key, inner) = table.into_iter().next()?;
        path.push(key);
        value = inner;
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_assignment_keeps_what_was_typed() {
        for (text, expected) in [
            ("7", json!(7)),
            ("007", json!("007")),
            ("1.5", json!(1.5)),
            ("1.10", json!("1.10")),
            ("0x1f", json!("0x1f")),
            ("true", json!(true)),
            ("yes", json!("yes")),
            ("\"7\"", json!("7")),
            ("[1, \"a\"]", json!([1, "a"])),
            ("a=b", json!("a=b")),
            ("inf", json!("inf")),
            ("", json!("")),
        ] {
            let node = read_assignment(&format!("grains.x={text}")).unwrap();
            assert_eq!(node.to_json(), json!({"grains": {"x": expected}}), "{text}");
        }
    }

    #[test]
    fn a_file_is_held_to_the_limits() {
        let read = |text: String| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            read_file(file.path(), Path::new("/")).map(drop).map_err(|error| error.message)
        };
        let nested = |depth| format!("a = {}{}", "[".repeat(depth), "]".repeat(depth));
        assert_eq!(read(nested(60)), Ok(()));
        for text in [nested(70), format!("a{} = 1", ".a".repeat(70))] {
            assert!(read(text).unwrap_err().contains("over the limit of 64 levels"));
        }
        assert!(read(format!("a = [{}]", "1,".repeat(2_100_000))).unwrap_err().contains("2,000,000 values"));
    }

    #[test]
    fn a_quoted_key_may_hold_dots() {
        let node = read_assignment("minion.\"mysql.host\"=db").unwrap();
        assert_eq!(node.to_json(), json!({"minion": {"mysql.host": "db"}}));
    }

    #[test]
    fn a_broken_list_is_not_taken_for_text() {
        assert!(read_assignment("grains.roles=[a,b]").unwrap_err().message.contains("not TOML"));
    }
}
