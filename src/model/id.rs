use std::fmt::{self, Display};
use std::str::FromStr;

/// Salt 3006 fails on ids near the 255 bytes of a file name, and our own files add a suffix.
const LONGEST: usize = 200;

/// A minion id that is safe as a file name, a Salt target, a glob and a shell word.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MinionId(String);

impl MinionId {
    /// For reading a profile when no machine is meant.
    pub fn sample() -> Self {
        Self("any".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for MinionId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("a minion id has at most {LONGEST} characters, and this one has {}", text.len()));
        }
        if !text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(format!("{text:?} is not a minion id: it must start with a letter or digit"));
        }
        match text.chars().find(|c| !c.is_ascii_alphanumeric() && !".-_".contains(*c)) {
            Some(odd) => Err(format!("{text:?} is not a minion id: {odd:?} is not a letter, digit, '.', '-' or '_'")),
            None => Ok(Self(text.to_owned())),
        }
    }
}

impl Display for MinionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(MinionId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_host_names_and_ids_that_yaml_would_change() {
        for id in ["web-1.example.com", "007", "yes", "A_b"] {
            assert_eq!(id.parse::<MinionId>().unwrap().as_str(), id);
        }
    }

    #[test]
    fn refuses_what_a_path_a_glob_or_a_list_would_misread() {
        for id in ["", "..", ".hidden", "-x", "a/b", "a,b", "web*", "a b", "a\n", "wéb", &"a".repeat(201)] {
            assert!(id.parse::<MinionId>().is_err(), "{id:?}");
        }
    }
}
