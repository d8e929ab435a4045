//! What a platform has vouched for about one machine.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// By name, in which a dot leads into a nested claim. A list has several values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SignedClaims(pub BTreeMap<String, Vec<String>>);

impl SignedClaims {
    /// A name that can be read in two ways is left out, so that neither claim can pass for the other.
    pub fn of(object: &Map<String, Value>) -> Self {
        let (mut claims, mut doubled) = (BTreeMap::new(), BTreeSet::new());
        let mut waiting = Vec::from_iter(object.iter().map(|(name, value)| (name.clone(), value)));
        while let Some((name, value)) = waiting.pop() {
            let values = match value {
                Value::Object(inner) => {
                    waiting.extend(inner.iter().map(|(key, value)| (format!("{name}.{key}"), value)));
                    continue;
                }
                Value::Array(items) => items.iter().filter_map(plain).collect(),
                _ => Vec::from_iter(plain(value)),
            };
            doubled.extend(claims.insert(name.clone(), values).map(|_| name));
        }
        claims.retain(|name, _| !doubled.contains(name));
        Self(claims)
    }

    /// `None` also for an empty one, and for a list of several.
    pub fn one(&self, name: &str) -> Option<&str> {
        match self.0.get(name)?.as_slice() {
            [only] if !only.is_empty() => Some(only),
            _ => None,
        }
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), vec![value.into()]);
    }

    /// Those within the claim `name`.
    pub fn within(&self, name: &str) -> Self {
        let inner = |(key, values): (&String, &Vec<String>)| {
            Some((key.strip_prefix(name)?.strip_prefix('.')?.to_owned(), values.clone()))
        };
        Self(self.0.iter().filter_map(inner).collect())
    }
}

fn plain(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flat_name_can_not_pass_for_a_nested_one() {
        let claims = json!({"a": {"b": "real", "c": 7}, "a.b": "forged", "groups": ["x", "y"], "none": null});
        let claims = SignedClaims::of(claims.as_object().unwrap());
        assert_eq!(["a.b", "a.c", "groups", "none"].map(|name| claims.one(name)), [None, Some("7"), None, None]);
        assert_eq!(claims.within("a").one("c"), Some("7"));
    }
}
