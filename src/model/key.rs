use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A public key in PEM, in the form in which Salt compares keys: trimmed, with LF line ends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct PublicPem(String);

impl From<String> for PublicPem {
    fn from(text: String) -> Self {
        Self(text.trim().lines().flat_map(|line| [line, "\n"]).collect())
    }
}

impl PublicPem {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The fingerprint that `salt-call key.finger` prints.
    pub fn fingerprint(&self) -> String {
        let body: String = self.0.split_inclusive('\n').filter(|line| !line.starts_with("-----")).collect();
        Sha256::digest(body).iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
    }
}

/// One id's keys on the master. It can be in several states at once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    pub accepted: Option<PublicPem>,
    pub pending: Option<PublicPem>,
    pub rejected: Option<PublicPem>,
    pub denied: Option<PublicPem>,
}

impl Keys {
    /// Nothing else may stay: on 3008 a pending key outranks an accepted one.
    pub fn only(accepted: &PublicPem) -> Self {
        Self { accepted: Some(accepted.clone()), ..Self::default() }
    }

    /// `accepted`, `rejected`, `pending`, `denied` or `none`: whichever counts.
    pub fn state(&self) -> &'static str {
        let states = [
            ("rejected", &self.rejected),
            ("accepted", &self.accepted),
            ("pending", &self.pending),
            ("denied", &self.denied),
        ];
        states.iter().find(|(_, key)| key.is_some()).map_or("none", |(state, _)| state)
    }

    pub fn include(&self, key: &PublicPem) -> bool {
        [&self.accepted, &self.pending, &self.rejected, &self.denied].into_iter().flatten().any(|held| held == key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_do_not_make_another_key() {
        let unix = PublicPem::from("-----BEGIN-----\nQUJD\n-----END-----\n".to_owned());
        assert_eq!(PublicPem::from(" -----BEGIN-----\r\nQUJD\r\n-----END-----".to_owned()), unix);
        assert_ne!(PublicPem::from("-----BEGIN-----\nQU\nJD\n-----END-----\n".to_owned()), unix);
    }
}
