//! YAML into nodes, as Salt's loader reads it. No error quotes the text, which may hold a secret.

use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput, Tag, options};

use super::scalar;
use crate::config::node::{DEEPEST, MOST_VALUES, too_deep};
use crate::config::node::{Node, Origin, Table, Value};
use crate::error::{Error, Result};

pub struct Document {
    /// Always a table.
    pub root: Node,
    /// The top-level keys whose value has an anchor.
    pub anchored: Vec<String>,
}

/// Down to `names_depth`, a scalar names a machine, so `007` and `no` stay as they were typed. So do all keys.
pub fn parse(text: &str, origin_of_line: &dyn Fn(usize) -> Origin, names_depth: usize) -> Result<Document> {
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(text, options! { block_scalar_eof_without_line_feed: true }),
        text,
        origin_of_line,
        names_depth,
        anchors: HashMap::new(),
        anchored: Vec::new(),
        spent: 0,
        deepest: 0,
    };
    if let Some(at) = text.find('\0') {
        let origin = origin_of_line(text[..at].matches('\n').count() + 1);
        return Err(origin.error("this is not text").hint("save the file as UTF-8"));
    }
    let mut root: Option<Node> = None;
    loop {
        let node = match reader.next()? {
            (Event::StreamEnd { .. }, _) => break,
            (Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. }, _) => continue,
            (event, origin) => reader.node(event, origin, 0)?,
        };
        match node.value {
            Value::Null => {}
            _ if root.is_some() => {
                return Err(node.origin.error("a second YAML document starts here").hint("remove the `---` above it"));
            }
            Value::Table(_) => root = Some(node),
            _ => {
                let message = format!("the file must hold `name: value` lines, not {}", node.kind());
                return Err(node.origin.error(message).hint("for a plain list of hosts, use --hosts"));
            }
        }
    }
    Ok(Document { root: root.unwrap_or_else(Node::empty), anchored: reader.anchored })
}

/// For text from a machine, whose mistakes are not ours to report.
pub fn read_table(text: &str) -> Option<serde_json::Map<String, serde_json::Value>> {
    parse(text, &|_| Origin::BuiltIn, 0).ok()?.root.read_as("").ok()
}

struct Anchor {
    node: Node,
    values: usize,
    height: usize,
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    origin_of_line: &'a dyn Fn(usize) -> Origin,
    names_depth: usize,
    anchors: HashMap<usize, Anchor>,
    anchored: Vec<String>,
    spent: usize,
    /// The greatest depth within the node that is being read.
    deepest: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Origin)> {
        match self.parser.next_event().expect("we stop at the stream's end") {
            Ok((event, span)) => Ok((event, (self.origin_of_line)(span.start.line()))),
            Err(error) => {
                let line = error.marker().line();
                if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
                    return Err(too_deep(&(self.origin_of_line)(line)));
                }
                let info = error.info();
                let cause = info.split(": `").next().unwrap_or_default();
                let hint = syntax_hint(self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default());
                Err((self.origin_of_line)(line).error(format!("this is not valid YAML: {cause}")).hint(hint))
            }
        }
    }

    fn spend(&mut self, values: usize, depth: usize, origin: &Origin) -> Result<()> {
        (self.spent, self.deepest) = (self.spent + values, self.deepest.max(depth));
        if depth > DEEPEST {
            Err(too_deep(origin))
        } else if self.spent > MOST_VALUES {
            Err(origin.error("with its aliases expanded, the file is over the limit of 2,000,000 values"))
        } else {
            Ok(())
        }
    }

    fn node(&mut self, event: Event<'a>, origin: Origin, depth: usize) -> Result<Node> {
        let (spent_before, deepest_outside) = (self.spent, std::mem::take(&mut self.deepest));
        self.spend(1, depth, &origin)?;
        let (value, anchor) = match event {
            Event::Scalar { value: text, style, anchor_id: anchor, tag, .. } => {
                self.spend(text.len() / 64, depth, &origin)?;
                (self.scalar(&text, style, tag.as_deref(), depth).ok_or_else(|| unknown_tag(&origin))?, anchor)
            }
            Event::SequenceStart { tag: Some(tag), .. } | Event::MappingStart { tag: Some(tag), .. }
                if !["seq", "map"].contains(&tag.suffix()) =>
            {
                return Err(unknown_tag(&origin));
            }
            Event::SequenceStart { anchor_id, .. } => (Value::List(self.list(depth)?), anchor_id),
            Event::MappingStart { anchor_id, .. } => (Value::Table(self.table(depth)?), anchor_id),
            Event::Alias { anchor_id: anchor, .. } => {
                let found =
                    self.anchors.get(&anchor).ok_or_else(|| origin.error("this alias is inside its own anchor"))?;
                self.spend(found.values, depth + found.height, &origin)?;
                (self.anchors[&anchor].node.value.clone(), 0)
            }
            _ => return Err(origin.error("a value is missing")),
        };
        let node = Node { value, origin };
        if anchor != 0 {
            let (values, height) = (self.spent - spent_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchor { node: node.clone(), values, height });
        }
        self.deepest = self.deepest.max(deepest_outside);
        Ok(node)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>, depth: usize) -> Option<Value> {
        let verbatim = Value::Text(text.to_owned());
        Some(match tag.map(|tag| (tag.handle() == "tag:yaml.org,2002:", tag.suffix())) {
            None if !matches!(style, ScalarStyle::Plain { .. }) => verbatim,
            Some((true, "str" | "python/unicode" | "timestamp")) => verbatim,
            Some((true, "float")) => Value::Float(text.parse().ok().filter(|number: &f64| number.is_finite())?),
            None | Some((true, "int" | "bool" | "null")) => match scalar::resolve(text) {
                Value::Null => Value::Null,
                _ if depth <= self.names_depth => verbatim,
                typed => typed,
            },
            Some(_) => return None,
        })
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(items),
                (event, origin) => items.push(self.node(event, origin, depth + 1)?),
            }
        }
    }

    fn table(&mut self, depth: usize) -> Result<Table> {
        let (mut own, mut inherited) = (Table::new(), Table::new());
        loop {
            let (key, style, origin) = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (Event::Scalar { value: key, style, .. }, origin) => (key.into_owned(), style, origin),
                (_, origin) => {
                    return Err(origin.error("a key must be text").hint("only maps and rosters may use Jinja's {{ }}"));
                }
            };
            if key.starts_with(INVISIBLE) {
                return Err(origin
                    .error("this key starts with a no-break or invisible space")
                    .hint("type the line again"));
            }
            self.spend(key.len() / 64, depth, &origin)?;
            let (event, _) = self.next()?;
            if depth == 0 && matches!(event, Event::MappingStart { anchor_id: 1.., .. }) {
                self.anchored.push(key.clone());
            }
            let node = self.node(event, origin.clone(), depth + 1)?;
            if key == "<<" && matches!(style, ScalarStyle::Plain { .. }) {
                inherit(&mut inherited, node)?;
            } else if let Some(first) = own.insert(key, node) {
                return Err(origin
                    .error(format!("this key is already set at {}", first.origin))
                    .hint("remove one, or check the indentation"));
            }
        }
        if inherited.is_empty() {
            return Ok(own);
        }
        inherited.retain(|key, _| !own.contains_key(key));
        inherited.extend(own);
        Ok(inherited)
    }
}

const INVISIBLE: [char; 3] = ['\u{a0}', '\u{200b}', '\u{feff}'];

/// Of several merged tables, the first that has a key gives its value.
fn inherit(inherited: &mut Table, node: Node) -> Result<()> {
    match node.value {
        Value::List(items) => items.into_iter().try_for_each(|item| inherit(inherited, item)),
        Value::Table(table) => {
            for (key, node) in table {
                inherited.entry(key).or_insert(node);
            }
            Ok(())
        }
        _ => Err(node.origin.error("`<<` needs a table, or a list of them")),
    }
}

fn unknown_tag(origin: &Origin) -> Error {
    origin.error("this value starts with a YAML tag that can't be read").hint("put text that starts with ! in quotes")
}

fn syntax_hint(line: &str) -> &'static str {
    if line.trim_start_matches(' ').starts_with('\t') {
        "the line is indented with a tab: use spaces"
    } else if line.contains(INVISIBLE) {
        "the line has a no-break or invisible space: type it again"
    } else if line.starts_with("```") {
        "the line is a Markdown fence: remove it"
    } else if line.contains("{%") {
        "only maps and rosters may use Jinja"
    } else {
        "check the indentation here and on the line above; quote a value that has `: ` or starts with punctuation"
    }
}
