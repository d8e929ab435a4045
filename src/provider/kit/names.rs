//! What the settings mean by a name in one of a cloud's lists.

use serde_json::{Map, Value};

use crate::error::{Code, Error, Result};

pub struct Listing {
    pub cloud: &'static str,
    pub kind: &'static str,
    /// Where the user can see them all.
    pub listed_by: &'static str,
}

impl Listing {
    /// Of an item's `names`, the first is the one to suggest, and the second is unique if the first is not.
    pub fn choose<'a, T>(&self, all: &'a [T], wanted: &str, names: impl Fn(&T) -> Vec<String>) -> Result<&'a T> {
        let Self { cloud, kind, listed_by } = self;
        let is_wanted = |item: &&T| names(item).iter().any(|name| name.eq_ignore_ascii_case(wanted.trim()));
        match Vec::from_iter(all.iter().filter(is_wanted))[..] {
            [one] => Ok(one),
            [] => {
                let mut names = Vec::from_iter(all.iter().filter_map(|item| names(item).into_iter().next()));
                names.sort_by_key(|name| strsim::damerau_levenshtein(&wanted.to_lowercase(), &name.to_lowercase()));
                names.truncate(3);
                let nearest =
                    if names.is_empty() { String::new() } else { format!("did you mean {}? ", names.join(", ")) };
                Err(Error::new(Code::Settings, format!("{cloud} has no {kind} `{wanted}`"))
                    .hint(format!("{nearest}{listed_by} shows them all")))
            }
            ref several => {
                let ids = Vec::from_iter(several.iter().filter_map(|item| names(item).into_iter().nth(1)));
                Err(Error::new(Code::Settings, format!("more than one {kind} is called `{wanted}`"))
                    .hint(format!("give one of these ids: {}", ids.join(", "))))
            }
        }
    }

    /// For items whose names are in these fields.
    pub fn pick<'a>(&self, all: &'a [Value], wanted: &str, fields: &[&str]) -> Result<&'a Value> {
        let shown = |value: &Value| value.as_str().map(str::to_owned).or(value.as_u64().map(|id| id.to_string()));
        self.choose(all, wanted, |item| fields.iter().filter_map(|field| shown(&item[field])).collect())
    }
}

/// For a setting that only a new machine needs.
pub fn required<'a, T>(value: &'a Option<T>, key: &str, meaning: &str) -> Result<&'a T> {
    value
        .as_ref()
        .ok_or_else(|| Error::new(Code::Settings, format!("`{key}` is not set")).hint(format!("set it to {meaning}")))
}

pub fn rows(objects: impl IntoIterator<Item = Value>) -> Vec<Map<String, Value>> {
    objects.into_iter().filter_map(|row| row.as_object().cloned()).collect()
}

/// For a cloud that makes a server's name its host name.
pub fn check_host_name(name: &str) -> Result<()> {
    let is_label =
        |label: &str| (1..=63).contains(&label.len()) && !label.contains('_') && label.trim_matches('-') == label;
    name.split('.').all(is_label).then_some(()).ok_or_else(|| {
        Error::new(Code::BadId, "its name must be a host name: no '_', and no part that is empty or has '-' at an end")
            .hint("choose another id")
    })
}
