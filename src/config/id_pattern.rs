//! A regular expression that a whole id must match.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use regex::Regex;

use super::node::Node;
use super::read::FromNode;
use crate::model::MinionId;

#[derive(Debug, Clone)]
pub struct IdPattern {
    text: String,
    whole: Arc<Regex>,
}

impl IdPattern {
    pub fn matches(&self, id: &MinionId) -> bool {
        self.whole.is_match(id.as_str())
    }

    /// `web-*` matches `web--`, and not `web-1`.
    pub fn as_meant_if_a_glob(&self) -> Option<String> {
        let is_plain = !self.text.contains(['\\', '[', '(', '{', '+']) && !self.text.contains(".*");
        (is_plain && self.text.contains(['*', '?']))
            .then(|| self.text.replace('.', "\\.").replace('*', ".*").replace('?', "."))
    }
}

impl FromStr for IdPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Compiling one takes longer than all else in a plan, and a map's machines share theirs.
        static LATEST: Mutex<Option<IdPattern>> = Mutex::new(None);
        let mut latest = LATEST.lock().expect("no holder panics");
        if let Some(pattern) = latest.as_ref().filter(|pattern| pattern.text == text) {
            return Ok(pattern.clone());
        }
        // Checked alone first, since `a)|(b` would be valid once wrapped, and match too much.
        let whole = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$"))).map_err(|error| {
            let cause = error.to_string();
            format!("is not a regular expression: {}", cause.rsplit("error: ").next().unwrap_or_default())
        })?;
        Ok(latest.insert(Self { text: text.to_owned(), whole: whole.into() }).clone())
    }
}

impl Display for IdPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromNode for IdPattern {
    fn from_node(node: &Node) -> Result<Self, String> {
        String::from_node(node)?.parse()
    }
}

crate::model::serde_as_text!(IdPattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_is_told_from_a_regular_expression() {
        let meant = |text: &str| text.parse::<IdPattern>().unwrap().as_meant_if_a_glob();
        assert_eq!(meant("web-*.lan").as_deref(), Some(r"web-.*\.lan"));
        assert_eq!(meant("db??").as_deref(), Some("db.."));
        for text in ["web-.*", "web-[0-9]*", "(a|b)?c", r"web\d*", "web-[0-9]+", "(?i)web.*?", "db-?[0-9]+"] {
            assert_eq!(meant(text), None, "{text}");
        }
    }
}
