//! Errors that say what went wrong, what to do, and whether trying again can help.

use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

use crate::model::Stage;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const FULL_DISK: &str = "the disk is full";
const FREE_SOME_SPACE: &str = "free some space, or choose another disk with --state or --cache";

/// What a caller can do about an error. Each class has its own exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    Failed,
    Usage,
    Refused,
    /// The minion is enrolled, but its states are not known to hold.
    Unapplied,
    Temporary,
    Interrupted,
}

impl Class {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Refused => 3,
            Self::Unapplied => 4,
            Self::Temporary => 75,
            Self::Interrupted => 130,
        }
    }
}

macro_rules! codes {
    ($($code:ident $name:literal $class:ident,)*) => {
        /// The stable name of a kind of error; docs/errors.md explains each.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Code { $($code,)* }

        impl Code {
            #[cfg(test)]
            pub const ALL: &[Code] = &[$(Code::$code,)*];

            pub fn name(self) -> &'static str {
                match self { $(Code::$code => $name,)* }
            }

            pub fn class(self) -> Class {
                match self { $(Code::$code => Class::$class,)* }
            }
        }
    };
}

codes! {
    Usage "usage" Usage,
    Settings "settings" Usage,
    BadId "bad_id" Usage,
    NoMatch "no_match" Usage,
    Secret "secret" Usage,
    HostKeyUnknown "host_key_unknown" Refused,
    HostKeyChanged "host_key_changed" Refused,
    HostKeyRevoked "host_key_revoked" Refused,
    IdTaken "id_taken" Refused,
    IdOutsidePattern "id_outside_pattern" Refused,
    MachineTaken "machine_taken" Refused,
    BadDigest "bad_digest" Refused,
    MasterNotTrusted "master_not_trusted" Refused,
    WouldLockOut "would_lock_out" Refused,
    EmptyGroup "empty_group" Refused,
    BadToken "bad_token" Refused,
    TokenExpired "token_expired" Refused,
    TokenRevoked "token_revoked" Refused,
    TokenSpent "token_spent" Refused,
    BadProof "bad_proof" Refused,
    ProofSpent "proof_spent" Refused,
    StatesFailed "states_failed" Unapplied,
    StatesUnknown "states_unknown" Unapplied,
    MinionLost "minion_lost" Unapplied,
    Unreachable "unreachable" Temporary,
    ConnectionLost "connection_lost" Temporary,
    TimedOut "timed_out" Temporary,
    Busy "busy" Temporary,
    DownloadUnavailable "download_unavailable" Temporary,
    ProviderUnavailable "provider_unavailable" Temporary,
    MasterStopped "master_stopped" Temporary,
    Interrupted "interrupted" Interrupted,
    Ssh "ssh" Failed,
    LoginFailed "login_failed" Failed,
    NoRoot "no_root" Failed,
    UnsupportedMachine "unsupported_machine" Failed,
    Machine "machine" Failed,
    Agent "agent" Failed,
    AgentWontRun "agent_wont_run" Failed,
    NoMaster "no_master" Failed,
    MasterPrivilege "master_privilege" Failed,
    MasterUnreachable "master_unreachable" Failed,
    Master "master" Failed,
    PillarNotSetUp "pillar_not_set_up" Failed,
    Extension "extension" Failed,
    NoAnswer "no_answer" Failed,
    State "state" Failed,
    Provider "provider" Failed,
    ProviderRefused "provider_refused" Failed,
    Ambiguous "ambiguous" Refused,
    CommandFailed "command_failed" Failed,
    CheckFailed "check_failed" Failed,
    Skipped "skipped" Failed,
    Internal "internal" Failed,
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Error {
    pub code: Code,
    pub stage: Option<Stage>,
    pub message: String,
    pub hint: Option<String>,
    /// What the machine or the master said, such as the end of the minion's log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, stage: None, message: message.into(), hint: None, log: Vec::new() }
    }

    /// The advice for a full disk stands, whatever the caller expected to go wrong.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        if self.hint.as_deref() != Some(FREE_SOME_SPACE) {
            self.hint = Some(hint.into());
        }
        self
    }

    pub fn log(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.log = lines.into_iter().collect();
        self
    }

    /// Puts `what` before the message.
    pub fn about(mut self, what: impl Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }

    pub fn interrupted() -> Self {
        Self::new(Code::Interrupted, "interrupted")
    }

    /// The panic has printed its own message, which is not known to be free of secrets.
    pub fn panicked() -> Self {
        Self::new(Code::Internal, "provision has met a bug of its own")
            .hint("run `provision recover`, and report the message of the panic")
    }

    pub fn during(mut self, stage: Stage) -> Self {
        self.stage.get_or_insert(stage);
        self
    }

    pub fn class(&self) -> Class {
        self.code.class()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into ours, keeping its chain of causes in the message.
pub trait OrFail<T> {
    fn or_fail<D: Display>(self, code: Code, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> OrFail<T> for Result<T, E> {
    fn or_fail<D: Display>(self, code: Code, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| match format!("{}: {}", doing(), causes(&error)) {
            message if message.ends_with(FULL_DISK) => Error::new(code, message).hint(FREE_SOME_SPACE),
            message => Error::new(code, message),
        })
    }
}

pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for said in std::iter::successors(Some(error), |error| error.source()).map(plainly) {
        if text.is_empty() || said == FULL_DISK {
            text = said;
        } else if !text.contains(&said) && text != FULL_DISK {
            text = format!("{text}: {said}");
        }
    }
    text
}

/// Without the names of Rust's types, or the system's numbers.
fn plainly(error: &(dyn std::error::Error + 'static)) -> String {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    let said = error.to_string();
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| [StorageFull, QuotaExceeded].contains(&error.kind()))
    {
        FULL_DISK.into()
    } else if error.is::<serde_json::Error>() && said.starts_with("invalid ") {
        "a value in it is not of the kind that belongs there".into()
    } else {
        said.split(" (os error ").next().unwrap_or_default().to_owned()
    }
}

fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of JSON that is as safe on a terminal as [`harmless`] text, and has the same value.
pub fn harmless_json(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("our types serialise");
    if !json.contains(steers) {
        return json;
    }
    json.chars().map(|c| if steers(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

/// Text from a machine or a file must not move the cursor, recolour or reorder what is shown.
pub fn harmless(text: &str) -> String {
    if !text.contains(steers) {
        return text.to_owned();
    }
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The candidate that `typed` was most likely meant to be, if any is close.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_breaks_are_shown_and_not_obeyed() {
        assert_eq!(harmless("é\x1b[2J\r\nok\u{9b}\u{202e}"), "é\\u{1b}[2J\\r\\nok\\u{9b}\\u{202e}");
    }

    #[test]
    fn json_is_harmless_and_keeps_its_value() {
        let (text, json) = ("é\u{9b}\u{7f}\u{202e}\n", r#""é\u009b\u007f\u202e\n""#);
        assert_eq!(harmless_json(&text), json);
        assert_eq!(serde_json::from_str::<String>(json).unwrap(), text);
    }

    #[test]
    fn a_full_disk_is_called_that_and_no_type_is_named() {
        let full = std::fs::write("/dev/full", "x").or_fail(Code::State, || "can't write").unwrap_err();
        let full = full.hint("check the folder's owner");
        assert_eq!((&*full.message, full.hint.as_deref()), ("can't write: the disk is full", Some(FREE_SOME_SPACE)));
        for text in ["\"a\"", "70000", "[]"] {
            assert!(!causes(&serde_json::from_str::<u16>(text).unwrap_err()).contains("u16"));
        }
    }

    #[test]
    fn every_code_is_in_the_manual() {
        let manual = include_str!("../docs/errors.md");
        for code in Code::ALL {
            assert!(manual.contains(&format!("| `{}` |", code.name())), "{} is missing", code.name());
        }
    }
}
