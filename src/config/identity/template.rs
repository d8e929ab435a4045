//! Text in which `{name}` stands for a signed claim.

use serde_json::{Map, Value as Json};

use crate::config::node::Node;
use crate::config::read::FromNode;
use crate::model::SignedClaims;

/// Each piece of plain text, with the claim that follows it.
fn pieces(text: &str) -> Result<Vec<(&str, Option<&str>)>, String> {
    let piece =
        |piece: &'_ str| piece.matches('{').count() == usize::from(piece.ends_with('}')) && !piece.ends_with("{}");
    if !text.split_inclusive('}').all(piece) {
        return Err("has a brace that is not part of a {claim}".into());
    }
    let split = text.split_inclusive('}').map(|piece| match piece.split_once('{') {
        Some((plain, name)) => (plain, Some(name.trim_end_matches('}').trim())),
        None => (piece, None),
    });
    Ok(split.collect())
}

/// Text, or a table or list that holds texts.
#[derive(Debug, Clone)]
pub struct Template(Json);

impl Template {
    pub fn of(text: &str) -> Self {
        Self(text.into())
    }

    pub fn empty_table() -> Self {
        Self(Map::new().into())
    }

    pub fn names(&self) -> Vec<&str> {
        let claims = texts(&self.0).into_iter().flat_map(|text| pieces(text).unwrap_or_default());
        claims.filter_map(|(_, name)| name).collect()
    }

    /// A claim's value is never read as a template again. The error is the name of a claim that is missing.
    pub fn fill(&self, claims: &SignedClaims) -> Result<Json, String> {
        fill(&self.0, claims)
    }
}

fn texts(value: &Json) -> Vec<&str> {
    match value {
        Json::String(text) => vec![text],
        Json::Array(items) => items.iter().flat_map(texts).collect(),
        Json::Object(entries) => entries.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

fn fill(value: &Json, claims: &SignedClaims) -> Result<Json, String> {
    match value {
        Json::String(text) => {
            let mut filled = String::new();
            for (plain, name) in pieces(text)? {
                filled += plain;
                filled.extend(name.map(|name| claims.one(name).ok_or(name)).transpose()?);
            }
            Ok(filled.into())
        }
        Json::Array(items) => items.iter().map(|item| fill(item, claims)).collect(),
        Json::Object(entries) => entries.iter().map(|(key, item)| Ok((key.clone(), fill(item, claims)?))).collect(),
        other => Ok(other.clone()),
    }
}

impl FromNode for Template {
    fn from_node(node: &Node) -> Result<Self, String> {
        let value = node.to_json();
        texts(&value).into_iter().try_for_each(|text| pieces(text).map(drop))?;
        Ok(Self(value))
    }
}
