//! Python packages for the agent.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::node::Node;
use super::read::FromNode;
use crate::error::Result;

#[derive(Debug, Clone, Default)]
pub struct Extensions {
    pub wanted: Vec<Requirement>,
    /// A folder on our side. With it, the machine asks no index.
    pub wheels: Option<PathBuf>,
}

/// A name and any versions. It is no option and no URL, which could hold a password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Requirement(String);

impl Extensions {
    pub(super) fn read(node: &Node) -> Result<Self> {
        Ok(Self { wanted: node.get("extensions")?.unwrap_or_default(), wheels: node.get("extension_wheels")? })
    }

    /// The agent may serve other minions too, so what it has stays, unless another version is wanted.
    pub fn beside(&self, installed: &[Requirement]) -> Vec<Requirement> {
        let stays = |old: &&Requirement| self.wanted.iter().all(|new| new.package() != old.package());
        installed.iter().filter(stays).chain(&self.wanted).cloned().collect()
    }
}

impl Requirement {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn package(&self) -> String {
        let name = self.0.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).next();
        name.unwrap_or_default().to_lowercase().replace(['.', '_'], "-")
    }
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)^[[:alnum:]][\w.-]* *(\[[\w.,-]+\])?( *,? *[<>=!~]=?=? *[\w.*+!-]+)*$")
                .expect("a valid pattern")
        });
        match text.trim() {
            text if FORM.is_match(text) && !text.ends_with(".whl") => Ok(Self(text.replace(' ', ""))),
            _ => Err("must list packages, such as \"napalm\" or \"netmiko>=4.3\"; files go in extension_wheels".into()),
        }
    }
}

impl FromNode for Requirement {
    fn from_node(node: &Node) -> Result<Self, String> {
        String::from_node(node)?.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(texts: &[&str]) -> Vec<Requirement> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn another_version_replaces_a_package_and_others_stay() {
        let extensions = Extensions { wanted: list(&["saltext-vault >= 1.2, <2"]), wheels: None };
        assert_eq!(
            extensions.beside(&list(&["Saltext.Vault==1.0", "napalm[x]"])),
            list(&["napalm[x]", "saltext-vault>=1.2,<2"])
        );
        for text in
            ["", "--pre", "a b", "a @ https://jo:pass@host/a.whl", "./a.whl", "a-1-py3-none-any.whl", "a;b", "a\nb"]
        {
            assert!(text.parse::<Requirement>().is_err(), "{text}");
        }
    }
}
