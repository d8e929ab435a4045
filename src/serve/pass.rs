//! What a machine gets for a good proof, and then shows in place of a token.

use serde::{Deserialize, Serialize};

use super::keys::Sealed;
use crate::error::{Code, Error, Result};
use crate::lifecycle::join::Voucher;
use crate::model::{MinionId, seconds_since_1970};

/// From the first proof, which comes before `preflight_cmds` and the agent's download.
const LIFETIME: u64 = 7200;
/// From the proof that names the key, which comes just before the claim.
const TIME_TO_CLAIM: u64 = 600;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pass {
    /// The same for all proofs of one instance, and for no other.
    pub name: String,
    pub profile: String,
    pub id: MinionId,
    /// The fingerprint of the one key that it can have accepted.
    pub key: Option<String>,
    pub voucher: Voucher,
    pub host: String,
    pub takeover: bool,
    /// When this run of the line showed its first proof, and its latest. In seconds since 1970.
    pub began: u64,
    pub issued: u64,
}

impl Sealed for Pass {
    const PREFIX: &str = "pvp1_";
}

fn refusal(why: &str) -> Result<()> {
    Err(Error::new(Code::BadProof, why).hint("run the line again"))
}

impl Pass {
    pub fn expires(&self) -> u64 {
        self.began + LIFETIME
    }

    /// A request that only ends a join may come later.
    pub fn check_valid(&self, ends_a_join: bool) -> Result<()> {
        if ends_a_join || self.expires() > seconds_since_1970() {
            Ok(())
        } else {
            refusal("its proof is over two hours old")
        }
    }

    pub fn check_is_for(&self, fingerprint: &str, resuming: bool) -> Result<()> {
        if self.key.as_deref() != Some(fingerprint) {
            refusal("its proof is for another key")
        } else if !resuming && self.issued + TIME_TO_CLAIM <= seconds_since_1970() {
            refusal("its proof for this key is over ten minutes old")
        } else {
            self.check_valid(resuming)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Vouched;

    #[test]
    fn a_pass_ages_but_can_still_end_its_join() {
        let aged = |began: u64, issued: u64| Pass {
            name: String::new(),
            profile: String::new(),
            id: "web".parse().unwrap(),
            key: Some("key".into()),
            voucher: Voucher { vouched: Vouched { claims: Default::default(), sole_name: None }, instance: None },
            host: String::new(),
            takeover: false,
            began: seconds_since_1970() - began,
            issued: seconds_since_1970() - issued,
        };
        let allows = |pass: Pass| {
            [pass.check_valid(false), pass.check_is_for("key", false), pass.check_is_for("key", true)]
                .map(|it| it.is_ok())
        };
        assert_eq!(allows(aged(7000, 0)), [true, true, true]);
        assert_eq!(allows(aged(7000, 600)), [true, false, true]);
        assert_eq!(allows(aged(7200, 0)), [false, false, true]);
    }
}
