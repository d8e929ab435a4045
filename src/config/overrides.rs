use super::node::{Node, Origin, Value};
use super::plan::SECRET_KEYS;
use super::toml_source::read_assignment;
use crate::error::Result;

/// What the command line sets, on top of any profile.
#[derive(Debug, Clone)]
pub struct Overrides(pub(super) Node);

impl Default for Overrides {
    fn default() -> Self {
        Self(Node::empty())
    }
}

impl Overrides {
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        self.0.merge(&read_assignment(assignment)?, SECRET_KEYS);
        Ok(())
    }

    pub fn text(&mut self, flag: &'static str, key: &str, text: &str) {
        self.put(flag, key, Value::Text(text.to_owned()));
    }

    pub fn list(&mut self, flag: &'static str, key: &str, items: &[String]) {
        let item = |text: &String| Node { value: Value::Text(text.clone()), origin: Origin::Flag(flag) };
        self.put(flag, key, Value::List(items.iter().map(item).collect()));
    }

    pub fn switch(&mut self, flag: &'static str, key: &str, on: bool) {
        self.put(flag, key, Value::Bool(on));
    }

    pub fn sets(&self, key: &str) -> bool {
        self.0.at(key).is_some()
    }

    pub fn beneath(mut self, over: &Self) -> Self {
        self.0.merge(&over.0, SECRET_KEYS);
        self
    }

    fn put(&mut self, flag: &'static str, key: &str, value: Value) {
        let path: Vec<&str> = key.split('.').collect();
        self.0.merge(&Node { value, origin: Origin::Flag(flag) }.nested_at(&path), SECRET_KEYS);
    }
}
