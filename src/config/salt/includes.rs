//! A config file of Salt's, with all that it includes.

use std::path::{Path, PathBuf};

use super::yaml;
use crate::config::node::{Node, Value, lines_of};
use crate::config::read::{CommaList, expand_home};
use crate::config::text::read_lines;
use crate::error::Result;

const DEEPEST: usize = 16;
const MOST_FILES: usize = 10_000;

/// Follows `include` lines, and refuses a circle or a flood.
#[derive(Default)]
pub struct Includes {
    open: Vec<PathBuf>,
    count: usize,
}

impl Includes {
    /// Gives `read` each file that the patterns in `include` match, in order. They start beside `from`.
    /// With `required`, a name without wildcards must exist.
    pub fn follow(
        &mut self,
        include: &Node,
        from: &Path,
        required: bool,
        read: &mut dyn FnMut(&mut Self, &Path) -> Result<()>,
    ) -> Result<()> {
        let fail = |why: String| include.origin.error(format!("`include` {why}"));
        let identity = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = glob::Pattern::escape(&from.parent().unwrap_or(from).to_string_lossy());
        // Editors and macOS leave hidden files beside the real ones.
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        self.open.push(identity(from));
        for pattern in include.read_as::<CommaList>("include")?.0 {
            let whole = Path::new(&folder).join(expand_home(&pattern));
            let found = glob::glob_with(&whole.to_string_lossy(), options).map_err(|error| fail(error.msg.into()))?;
            let paths = found.collect::<Result<Vec<_>, _>>().map_err(|error| fail(error.to_string()))?;
            if required && paths.is_empty() && !pattern.contains(['*', '?', '[']) {
                return Err(
                    fail("names a file that does not exist".into()).hint("a relative path starts beside this file")
                );
            }
            for path in paths.iter().filter(|path| !path.is_dir()) {
                self.count += 1;
                if self.open.contains(&identity(path)) {
                    return Err(fail(format!("goes in a circle, back to {}", path.display())));
                } else if self.open.len() > DEEPEST || self.count > MOST_FILES {
                    return Err(fail(format!("is over the limit of {DEEPEST} levels or {MOST_FILES} files")));
                }
                read(self, path)?;
            }
        }
        self.open.pop();
        Ok(())
    }

    /// The included files, merged among themselves as Salt does it.
    fn gather(&mut self, include: &Node, from: &Path, sift: Sift<'_>) -> Result<Node> {
        let mut all = Node::empty();
        self.follow(include, from, false, &mut |includes, path| {
            let mut file = sift(path, read_file(path))?;
            if let Some(include) = file.take("include") {
                replace_keys(&mut file, includes.gather(&include, path, sift)?);
            }
            merge_with_lists(&mut all, file);
            Ok(())
        })?;
        Ok(all)
    }
}

/// Decides what counts of each file, as it was read and before it is merged.
pub type Sift<'a> = &'a mut dyn FnMut(&Path, Result<Node>) -> Result<Node>;

fn read_file(path: &Path) -> Result<Node> {
    Ok(yaml::parse(&read_lines(path)?, &lines_of(path), 0)?.root)
}

/// The layers of a config file, lowest first: itself, its `.d` folder, and its `include`. Any may be absent.
pub fn read_layers(path: &Path, default_include: &str, sift: Sift<'_>) -> Result<[Node; 3]> {
    let mut main = if path.is_file() { sift(path, read_file(path))? } else { Node::empty() };
    let default = Node { value: Value::Text(default_include.into()), origin: lines_of(path)(1) };
    let folder = Includes::default().gather(&main.take("default_include").unwrap_or(default), path, sift)?;
    let included = main.take("include").map(|include| Includes::default().gather(&include, path, sift)).transpose()?;
    Ok([main, folder, included.unwrap_or_else(Node::empty)])
}

/// A top-level key of a later layer replaces that of an earlier one whole.
pub fn read_config(path: &Path, default_include: &str, sift: Sift<'_>) -> Result<Node> {
    let mut config = Node::empty();
    read_layers(path, default_include, sift)?.into_iter().for_each(|layer| replace_keys(&mut config, layer));
    Ok(config)
}

fn replace_keys(under: &mut Node, over: Node) {
    if let (Value::Table(under), Value::Table(over)) = (&mut under.value, over.value) {
        under.extend(over);
    }
}

fn merge_with_lists(under: &mut Node, over: Node) {
    match (&mut under.value, over.value) {
        (Value::Table(under), Value::Table(over)) => {
            for (key, node) in over {
                merge_with_lists(under.entry(key).or_insert_with(|| node.with(Value::Null)), node);
            }
        }
        (Value::List(under), Value::List(over)) => {
            let known: std::collections::HashSet<_> = under.iter().map(Node::to_json).collect();
            under.extend(over.into_iter().filter(|item| !known.contains(&item.to_json())));
        }
        (_, value) => *under = Node { value, origin: over.origin },
    }
}
