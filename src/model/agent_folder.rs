//! Where on a machine the agent is.

use std::fmt;
use std::str::FromStr;

/// `salt` beneath a prefix. It has no character that a unit file or an init script would have to quote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentFolder(String);

/// Beneath each of these, Salt has another use for the name `salt`.
const TAKEN: [&str; 9] =
    ["/etc", "/run", "/srv", "/usr/bin", "/usr/local/bin", "/var/cache", "/var/lib", "/var/log", "/var/run"];

impl AgentFolder {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for AgentFolder {
    fn default() -> Self {
        Self("/opt/saltstack/salt".into())
    }
}

impl fmt::Display for AgentFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// From the prefix.
impl FromStr for AgentFolder {
    type Err = String;

    fn from_str(prefix: &str) -> Result<Self, String> {
        let parts = Vec::from_iter(prefix.split('/').filter(|part| !["", "."].contains(part)));
        let is_plain = prefix.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
        if !prefix.starts_with('/') || !is_plain || prefix.len() > 200 || parts.is_empty() || parts.contains(&"..") {
            return Err("must be an absolute path of up to 200 letters, digits, dots, dashes and underscores, such as /var/opt/saltstack".into());
        }
        let folder = format!("/{}/salt", parts.join("/"));
        match TAKEN.iter().find(|taken| format!("{folder}/").starts_with(&format!("{taken}/salt/"))) {
            Some(taken) => Err(format!("would put the agent in {taken}/salt, for which Salt has another use")),
            None => Ok(Self(folder)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_a_plain_path_that_is_not_salts_own() {
        for prefix in ["/opt/saltstack", "/opt//saltstack/", "/opt/./saltstack"] {
            assert_eq!(prefix.parse(), Ok(AgentFolder::default()));
        }
        assert_eq!("/srv/saltstack".parse::<AgentFolder>().unwrap().as_str(), "/srv/saltstack/salt");
        for prefix in
            ["", "/", "opt", "/a b", "/a%i", "/a$b", "/a\n", "/a/../etc", "/srv", "/etc/", "/var/cache/salt/x"]
        {
            assert!(prefix.parse::<AgentFolder>().is_err(), "{prefix:?}");
        }
    }
}
