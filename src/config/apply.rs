//! The states that a minion is given once it is enrolled.

use std::fmt::{self, Display};
use std::time::Duration;

use super::node::{Node, Value};
use super::read::{CommaList, FromNode};
use crate::error::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Apply {
    /// None is the highstate.
    pub sls: Vec<String>,
    pub timeout: Duration,
}

impl Apply {
    pub(super) fn read(node: &Node) -> Result<Option<Self>> {
        let timeout = node.get("apply_timeout")?.unwrap_or(Duration::from_secs(3600));
        Ok(node.get("apply")?.and_then(|Wanted(sls)| sls).map(|sls| Self { sls, timeout }))
    }
}

impl Display for Apply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sls.is_empty() { f.write_str("the highstate") } else { f.write_str(&self.sls.join(", ")) }
    }
}

struct Wanted(Option<Vec<String>>);

impl FromNode for Wanted {
    fn from_node(node: &Node) -> Result<Self, String> {
        const FORMS: &str = "must be true for the highstate, or the names of SLS files, such as web,db.server";
        if let Value::Bool(is_wanted) = node.value {
            return Ok(Self(is_wanted.then(Vec::new)));
        }
        let CommaList(names) = CommaList::from_node(node).map_err(|_| FORMS)?;
        let is_name = |name: &String| {
            !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control() || "=,".contains(c))
        };
        match &names[..] {
            // An empty list from a template must not turn into the highstate.
            [] => Err(FORMS.into()),
            [word] if ["highstate", "state.highstate", "state.apply"].contains(&word.as_str()) => {
                Ok(Self(Some(Vec::new())))
            }
            _ if names.iter().any(|name| name.ends_with(".sls")) => Err("takes names without .sls".into()),
            _ if names.iter().all(is_name) => Ok(Self(Some(names))),
            _ => Err(FORMS.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::testing::{Folder, complaint_of};

    #[test]
    fn it_is_the_highstate_or_a_list_and_never_an_option_of_salts() {
        let plan = |value: &str| Folder::with(&[]).plan("saltify", &[&format!("apply={value}")]);
        let shown = |value| plan(value).unwrap().apply.map(|apply| apply.to_string());
        assert_eq!(["true", "highstate"].map(shown), [(); 2].map(|()| Some("the highstate".into())));
        assert_eq!(["a, b.c", "[\"a\", \"b.c\"]"].map(shown), [(); 2].map(|()| Some("a, b.c".into())));
        assert_eq!(shown("false"), None);
        for wrong in ["", "[]", "test=True", "a b", "web.sls"] {
            assert!(complaint_of(plan(wrong)).contains("`apply`"), "{wrong}");
        }
    }
}
