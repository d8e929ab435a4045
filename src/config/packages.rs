//! Where Salt's packages come from.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use super::node::Node;
use super::read::FromNode;
use crate::error::Result;

const OFFICIAL_REPOSITORY: &str = "https://packages.broadcom.com/artifactory";
const OFFICIAL_FINGERPRINT: &str = "10857FFDD3F91EAE577A21D664CBBC8173D76B3F";

#[derive(Debug, Clone)]
pub struct PackageSettings {
    /// The folder above `saltproject-deb` and `saltproject-rpm`.
    pub repository: Url,
    pub names_repository: bool,
    pub key: KeyChoice,
    /// A folder of packages to send, in place of any repository.
    pub folder: Option<PathBuf>,
    pub lock_timeout: Duration,
}

/// The key that signs the repository.
#[derive(Debug, Clone)]
pub enum KeyChoice {
    /// Of the one that the repository serves.
    Fingerprint(String),
    File(PathBuf),
}

struct Repository(Url);

impl PackageSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let repository = node.get("agent.repository")?.map(|Repository(url)| url);
        Ok(Self {
            names_repository: repository.is_some(),
            repository: repository.unwrap_or_else(|| OFFICIAL_REPOSITORY.parse().expect("a valid URL")),
            key: node.get("agent.repository_key")?.unwrap_or(KeyChoice::Fingerprint(OFFICIAL_FINGERPRINT.into())),
            folder: node.get("agent.packages")?,
            lock_timeout: node.get("agent.lock_timeout")?.unwrap_or(Duration::from_secs(300)),
        })
    }

    /// `path` beneath the repository.
    pub fn url_of(&self, path: &str) -> Url {
        let mut url = self.repository.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path.split('/'));
        url
    }
}

impl FromNode for Repository {
    /// It goes into a file that every user of the machine can read, and in which dnf expands `$`.
    fn from_node(node: &Node) -> Result<Self, String> {
        let url = Url::from_node(node)?;
        let is_plain = url.username().is_empty() && url.password().is_none() && !url.as_str().contains(['?', '#', '$']);
        is_plain.then_some(Self(url)).ok_or_else(|| {
            "must have no login, `?`, `#` or `$`; set such a repository up on the machine, and it is used".into()
        })
    }
}

impl FromNode for KeyChoice {
    fn from_node(node: &Node) -> Result<Self, String> {
        let digits = String::from_node(node)?.replace(' ', "").to_uppercase();
        if digits.len() == 40 && digits.chars().all(|digit| digit.is_ascii_hexdigit()) {
            Ok(Self::Fingerprint(digits))
        } else {
            PathBuf::from_node(node).map(Self::File)
        }
    }
}
