//! What names one build of Salt.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A Salt version such as `3007.16`, `3008.0rc1` or `3006.9-1`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Version {
    major: u32,
    minor: u32,
    suffix: String,
}

impl Version {
    pub fn line(&self) -> u32 {
        self.major
    }

    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.major, self.minor) > (other.major, other.minor)
    }

    /// The version without a packager's `+ds` or `-1`, which is how Salt reports its own.
    pub fn upstream(&self) -> Self {
        let suffix = self.suffix.split(['+', '-']).next().unwrap_or_default();
        Self { suffix: suffix.to_owned(), ..*self }
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (major, rest) = text.split_once('.')?;
            let (minor, suffix) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
            let plain = suffix.len() <= 32 && suffix.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            let major = major.parse().ok().filter(|major| *major >= 3000 && plain)?;
            Some(Self { major, minor: minor.parse().ok()?, suffix: suffix.to_owned() })
        };
        parse().ok_or_else(|| format!("{text:?} is not a Salt version such as 3007.16"))
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}{}", self.major, self.minor, self.suffix))
    }
}

/// The architectures for which Salt publishes a onedir, by the names in its file names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arch {
    X86_64,
    Arm64,
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "x86_64" | "amd64" => Ok(Self::X86_64),
            "aarch64" | "arm64" => Ok(Self::Arm64),
            _ => Err(format!("Salt has agents for x86_64 and arm64, but none for {text:?}")),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Sha256Digest([u8; 32]);

impl Sha256Digest {
    pub fn of(text: impl AsRef<[u8]>) -> Self {
        <sha2::Sha256 as sha2::Digest>::new_with_prefix(text).into()
    }
}

impl From<sha2::Sha256> for Sha256Digest {
    fn from(hasher: sha2::Sha256) -> Self {
        Self(sha2::Digest::finalize(hasher).into())
    }
}

impl FromStr for Sha256Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut digest = [0; 32];
        hex::decode_to_slice(text.trim(), &mut digest).map_err(|_| "a SHA-256 digest is 64 hexadecimal digits")?;
        Ok(Self(digest))
    }
}

impl Display for Sha256Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

serde_as_text!(Version);
serde_as_text!(Sha256Digest);

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn compares_by_number() {
        assert!(version("3006.10").is_newer_than(&version("3006.9")));
        assert!(!version("3006.9-1").is_newer_than(&version("3006.9")));
        assert_eq!(version("3007.1+ds").upstream(), version("3007.1"));
        assert_eq!(version("3008.0rc1").upstream().to_string(), "3008.0rc1");
    }

    #[test]
    fn refuses_what_would_change_a_url_or_a_path() {
        for text in ["3007", "latest", "3007.1/../x", "3007.1?x", "1.2", "3007."] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
