//! What a token allows, and what has become of it. The token itself is this record's id and a signature.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::config::{IdPattern, Overrides};
use crate::error::{Code, Error, Result};
use crate::model::{MinionId, seconds_since_1970};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terms {
    pub id: String,
    pub profile: String,
    #[serde(flatten)]
    pub scope: Scope,
    pub uses: usize,
    /// Empty allows any.
    pub networks: Vec<IpNet>,
    /// With no final slash, and nothing that a shell would read.
    pub url: String,
    /// As for `--set`.
    pub set: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takeover: bool,
    /// Both in seconds since 1970.
    pub created: u64,
    pub expires: u64,
    pub revoked: bool,
    pub spent: Vec<Use>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Name(MinionId),
    Pattern(IdPattern),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Use {
    pub id: MinionId,
    pub fingerprint: String,
}

impl Use {
    /// For any further use of an instance's identity.
    pub(super) fn refusal(&self) -> Error {
        Error::new(Code::ProofSpent, format!("this instance has joined before, as {}, and can do so only once", self.id))
            .hint("if this machine never did, somebody else has used its proof: revoke that id. Then replace the machine, or ask for a token")
    }
}

fn refusal(code: Code, message: &str) -> Error {
    Error::new(code, message).hint("ask for a new token")
}

impl Terms {
    /// For any request at all. One that only ends a join may come after the token has expired.
    pub fn check_valid(&self, from: IpAddr, ends_a_join: bool) -> Result<()> {
        if !self.networks.is_empty() && !self.networks.iter().any(|network| network.contains(&from)) {
            return Err(refusal(Code::BadToken, &format!("the token is not for a machine at {from}")));
        }
        self.check_usable().or_else(|error| match error.code {
            Code::TokenSpent if !self.has_expired() || ends_a_join => Ok(()),
            Code::TokenExpired if ends_a_join => Ok(()),
            _ => Err(error),
        })
    }

    fn has_expired(&self) -> bool {
        self.expires <= seconds_since_1970()
    }

    /// For a request that would take a use.
    pub fn check_usable(&self) -> Result<()> {
        if self.revoked {
            Err(refusal(Code::TokenRevoked, "the token has been revoked"))
        } else if self.spent.len() >= self.uses {
            Err(refusal(Code::TokenSpent, "the token has been used"))
        } else if self.has_expired() {
            Err(refusal(Code::TokenExpired, "the token has expired"))
        } else {
            Ok(())
        }
    }

    pub fn state(&self) -> &'static str {
        self.check_usable().map_or_else(|error| error.code.name().trim_start_matches("token_"), |()| "open")
    }

    /// The id for a machine that asks for `name`, or for none in particular.
    pub fn id_for(&self, name: Option<&str>, host_name: Option<&str>) -> Result<MinionId> {
        let parse = |text: &str| {
            let hint = "put the id that you want at the end of the line";
            text.parse::<MinionId>().map_err(|why| Error::new(Code::BadId, why).hint(hint))
        };
        match &self.scope {
            Scope::Name(id) if name.is_none_or(|name| name == id.as_str()) => Ok(id.clone()),
            Scope::Name(_) => Err(refusal(Code::BadToken, "the token is for another id")),
            Scope::Pattern(pattern) => match parse(name.or(host_name).unwrap_or_default())? {
                id if pattern.matches(&id) => Ok(id),
                id => Err(Error::new(
                    Code::IdOutsidePattern,
                    format!("the token is for ids that match `{pattern}`, not {id}"),
                )
                .hint("put a matching id at the end of the line")),
            },
        }
    }

    pub fn overrides(&self) -> Result<Overrides> {
        let mut overrides = Overrides::default();
        self.set.iter().try_for_each(|assignment| overrides.assign(assignment)).map(|()| overrides)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// It stands for what users have stored: it must open whole in every release.
    pub const FORMAT_1: &str = r#"{"format":1,"id":"0123456789abcdef","profile":"web","pattern":"web-[0-9]+","uses":2,"networks":["10.0.0.0/8"],"url":"https://salt:4507","set":["grains.a=1"],"created":1,"expires":99999999999,"revoked":false,"spent":[{"id":"web-1","fingerprint":"aa"}]}"#;

    fn terms() -> Terms {
        serde_json::from_str(FORMAT_1).unwrap()
    }

    #[test]
    fn only_the_end_of_a_join_outlives_the_token_and_nothing_its_revocation() {
        let verdicts = |terms: Terms, from: &str| {
            [false, true].map(|ends| terms.check_valid(from.parse().unwrap(), ends).err().map(|error| error.code))
        };
        assert_eq!(verdicts(terms(), "10.1.2.3"), [None, None]);
        assert_eq!(verdicts(terms(), "11.1.2.3"), [Some(Code::BadToken); 2]);
        assert_eq!(verdicts(Terms { uses: 1, ..terms() }, "10.1.2.3"), [None, None]);
        assert_eq!(verdicts(Terms { expires: 2, ..terms() }, "10.1.2.3"), [Some(Code::TokenExpired), None]);
        assert_eq!(verdicts(Terms { expires: 2, uses: 1, ..terms() }, "10.1.2.3"), [Some(Code::TokenSpent), None]);
        assert_eq!(verdicts(Terms { revoked: true, ..terms() }, "10.1.2.3"), [Some(Code::TokenRevoked); 2]);
    }

    #[test]
    fn a_name_outranks_the_host_name_and_must_match_whole() {
        let id = |name, host| terms().id_for(name, host).map(|id| id.to_string()).map_err(|error| error.code);
        assert_eq!(id(None, Some("web-2")), Ok("web-2".into()));
        assert_eq!(id(Some("web-3"), Some("web-2")), Ok("web-3".into()));
        assert_eq!(id(Some("web-3.prod"), None), Err(Code::IdOutsidePattern));
        assert_eq!(id(Some("../web-3"), None), Err(Code::BadId));
    }
}
