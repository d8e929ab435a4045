//! The bridge's failures, in words for the user.

use serde::Deserialize;

use super::location::Location;
use crate::error::{Code, Error};

#[derive(Debug, Deserialize)]
pub struct Fault {
    code: String,
    message: String,
}

impl Fault {
    pub fn explain(self, location: &Location) -> Error {
        let Self { code, message } = self;
        let machine = location.remote.as_ref().map_or("this machine", |target| &target.destination.host);
        let (code, message, hint) = match (code.as_str(), &location.python) {
            ("no_python", Some(python)) => (
                Code::NoMaster,
                format!("master_python, {}, is not a program", python.display()),
                "correct or remove that setting",
            ),
            ("no_python", None) => (
                Code::NoMaster,
                format!("no Salt master is installed on {machine}"),
                "run this on the master, or add --master ssh://USER@HOST; if salt-master is not on PATH, set master_python",
            ),
            ("no_salt", _) => (
                Code::NoMaster,
                format!("Salt can't be loaded by {message}"),
                "set master_python to the interpreter that runs salt-master",
            ),
            ("no_master", _) => (
                Code::NoMaster,
                format!("no Salt master is set up in {location}"),
                "name the master's config folder with -c, or its machine with --master ssh://USER@HOST",
            ),
            ("stopped", _) => (
                Code::MasterStopped,
                format!("the Salt master of {location} is not running"),
                "start it, as with `systemctl start salt-master`, then try again",
            ),
            ("privilege", _) => (
                Code::MasterPrivilege,
                format!("this user may not manage the Salt master of {location}: {message}"),
                "run provision with sudo, or as the master's own user",
            ),
            ("no_signing_key", _) => (
                Code::Master,
                format!("the master is set to sign, but has no {message}"),
                "restart salt-master, which then makes it",
            ),
            ("disk_full", _) => {
                (Code::Master, format!("the master's disk on {machine} is full"), "free some space there")
            }
            ("no_gpg", _) => (Code::Master, format!("gpg is not installed on {machine}"), "install gnupg there"),
            ("no_pillar_store", _) => (
                Code::PillarNotSetUp,
                format!("the master of {location} can't keep this machine's pillar: {message}"),
                "run `provision master setup-pillar`",
            ),
            ("setup_by_hand", _) => {
                (Code::Master, format!("the master of {location}: {message}"), "then run this again")
            }
            ("bad_target", _) => (Code::Usage, message, "choose the minions in another way"),
            ("unresponsive", _) => {
                (Code::TimedOut, format!("the master took no job: {message}"), "check its load and its log")
            }
            _ => (
                Code::Master,
                format!("the master of {location} failed: {message}"),
                "see whether `salt-key -L` works there",
            ),
        };
        Error::new(code, message).hint(hint)
    }
}
