//! Each finding's severity, why it matters and the fix. `{}` stands for what it is about.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use self::Severity::{High, Low, Medium};
use crate::error::nearest;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub severity: Severity,
    #[serde(rename = "where")]
    pub place: String,
    pub message: String,
    pub hint: String,
    /// The admin has named it, so it fails nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
}

/// `CODE`, or `CODE=WHERE` with wildcards.
#[derive(Debug, Clone)]
pub struct Acceptance {
    pub text: String,
    code: &'static str,
    place: WildMatch,
}

impl Acceptance {
    pub fn covers(&self, finding: &Finding) -> bool {
        finding.code == self.code && self.place.matches(&finding.place)
    }
}

impl FromStr for Acceptance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ((typed, place), codes) = (text.split_once('=').unwrap_or((text, "*")), KINDS.map(|kind| kind.0));
        let code = codes.into_iter().find(|code| *code == typed).ok_or_else(|| match nearest(typed, codes) {
            Some(meant) => format!("there is no such finding; did you mean {meant}?"),
            None => "expected a finding's code, such as not_signing, or CODE=WHERE".into(),
        })?;
        Ok(Self { text: text.to_owned(), code, place: WildMatch::new(place) })
    }
}

const NO_AUTOSIGN: &str = "remove it, and enrol with provision: by a hook, `sync` or a token";
const BY_ID: &str = "match on ids, which a minion can't forge, such as 'prod-*'";

#[rustfmt::skip]
const KINDS: [(&str, Severity, &str, &str); 22] = [
    ("auto_accept", High, "auto_accept is on, so anyone who reaches the master can take any free id, and read its pillar", NO_AUTOSIGN),
    ("open_mode", High, "open_mode is on, so anyone who reaches the master can take any id, even one that is in use", NO_AUTOSIGN),
    ("autosign_file", High, "ids such as `{}` are accepted from anyone who asks", NO_AUTOSIGN),
    ("autosign_stub", High, "the id {} is accepted from whoever asks first", NO_AUTOSIGN),
    ("autosign_grains", High, "any id is accepted from whoever knows a value of the grain {}", NO_AUTOSIGN),
    ("not_signing", Low, "the master does not sign its key, so that can't be changed without a visit to every minion", "run `provision master sign`"),
    ("bad_signature", High, "the stored signature does not verify, so minions that check it refuse the master", "make it again with `salt-key --gen-signature`, or turn master_use_pubkey_signature off"),
    ("pillar_by_claim", High, "the rule {} goes by a grain, an address or pillar, all of which a minion can claim", BY_ID),
    ("pillar_by_template", High, "the top file's template reads grains, which a minion can claim", "use grains['id'] or opts['id'] alone"),
    ("pillar_catch_all", High, "the rule {} matches every minion, and any minion can ask for any environment", BY_ID),
    ("pillar_unreadable", Medium, "a pillar top file does not render, so its rules were not checked", "see the master's log, and give grains a default with grains.get"),
    ("gpg_may_fail", Medium, "if this can't be decrypted, minions are given the ciphertext as the value", "set gpg_decrypt_must_succeed: True in the master's config"),
    ("loose_private_key", High, "this private key has mode {}, and whoever reads it can pose as the master", "chmod 400 it, and replace the key if others use the machine"),
    ("loose_key_store", High, "this has mode {}, so any user can have a key of theirs accepted", "chmod go-w it"),
    ("loose_keyring", High, "this part of the GPG keyring has mode {}, and whoever reads that can decrypt all pillar", "chmod go= it"),
    ("loose_password", High, "this file holds `{}`, and other users can read it", "chmod o= it, or move the secret to an sdb:// value"),
    ("pending_key", Low, "a machine waits for the id {}, and one `salt-key -A` would let it in", "enrol that machine with provision, or delete this file"),
    ("denied_key", Medium, "a second machine has asked for the id {}: it is a rebuilt one, or an impostor", "find out which; `provision -p PROFILE {} --replace` moves the id, and deleting this file clears the finding"),
    ("shared_key", High, "{} have one key, so each can read the others' pillar", "give each its own, with `provision rekey` or `--replace`"),
    ("clone", High, "two machines answer for {}, and each can read its pillar and run its jobs", "`provision doctor {}` says where they are, and what to do"),
    ("machine_gone", Medium, "the provider no longer has the machine of {}, and any copy of its disk can still sign in", "run `provision -d {}`"),
    ("minion_silent", Low, "{} does not answer; if its machine has gone, any copy of its disk can still sign in", "start it; if it is no longer wanted, `provision -d {} --keep-machine` revokes it"),
];

pub fn finding(code: &str, place: String, subject: &str) -> Finding {
    let (code, severity, message, hint) = *KINDS.iter().find(|kind| kind.0 == code).expect("the bridge is part of us");
    // A stranger chooses a pending id, and a hint gets pasted into a shell.
    let word = if subject.parse::<crate::model::MinionId>().is_ok() { subject } else { "ID" };
    let (message, hint) = (message.replace("{}", subject), hint.replace("{}", word));
    Finding { code, severity, place, message, hint, accepted: false }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_is_in_the_manual_with_its_severity() {
        for (code, severity, ..) in super::KINDS {
            let row = format!("| `{code}` | {} |", format!("{severity:?}").to_lowercase());
            assert!(include_str!("../../../docs/audit.md").contains(&row), "{row}");
        }
    }
}
