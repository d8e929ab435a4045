//! Since when a silent minion has been gone, and how many may be revoked for that at once.

use crate::error::{Code, Error};

/// All times are in seconds since 1970.
pub struct Absence {
    pub has_answered_us: bool,
    /// When we first missed it, if it has not answered us since.
    pub found_silent: Option<u64>,
    /// When the master last had its grains, or accepted its key.
    pub known_to_master: Option<u64>,
}

impl Absence {
    /// A minion that has answered us may have worked until the very moment at which we first missed it.
    pub fn since(&self) -> Option<u64> {
        match (self.has_answered_us, self.found_silent) {
            (true, None) => None,
            (true, missed) => missed.max(self.known_to_master),
            (false, missed) => self.known_to_master.or(missed),
        }
    }
}

/// Takes out of `gone` those that this run may not revoke, and says why.
pub fn hold_back<T>(gone: &mut Vec<T>, answering: usize, most: usize, allow_empty: bool) -> Option<Error> {
    let count = gone.len();
    if answering == 0 && count > 0 && !allow_empty {
        gone.clear();
        let message = format!("no minion at all answers, so nobody is revoked; {count} would be");
        let hint = "check the master with `provision doctor`; if they have all gone, add --allow-empty";
        return Some(Error::new(Code::EmptyGroup, message).hint(hint));
    }
    gone.truncate(most);
    (count > gone.len()).then(|| {
        Error::new(Code::Busy, format!("{} more have gone, and wait for the next run", count - gone.len()))
            .hint("run this again, or raise --max-removals")
    })
}
