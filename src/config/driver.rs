//! The kinds of provider, and the settings particular to each.

use super::node::Node;
use crate::error::{Result, nearest};

#[derive(Debug, Clone)]
pub enum Driver {
    Saltify,
}

const NAMES: &[&str] = &["saltify"];

impl Driver {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Saltify => "saltify",
        }
    }

    /// Reads the driver's own settings, having checked that `node` has no keys but those and `common`.
    pub(super) fn read(node: &Node, common: &[&str]) -> Result<Self> {
        let name: String = node.get("driver")?.unwrap_or_default();
        match name.as_str() {
            "saltify" => node.check_keys(common).map(|()| Self::Saltify),
            _ => {
                let hint = match nearest(&name, NAMES.iter().copied()) {
                    Some(known) => format!("did you mean `{known}`?"),
                    None => format!("the drivers are: {}", NAMES.join(", ")),
                };
                Err(node.at("driver").unwrap_or(node).origin.error(format!("unknown driver `{name}`")).hint(hint))
            }
        }
    }
}
