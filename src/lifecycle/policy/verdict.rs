//! When to stop waiting for a minion that was started, and what to blame.

use std::time::Duration;

use crate::error::{Code, Error};
use crate::machine::Diagnosis;

/// What a minion logs when it refuses its master, in lower case.
const REFUSALS: [&str; 3] =
    ["signature verification failed", "the master key has changed", "public key did not authenticate"];

/// What each job prints as it exits, while the minion itself runs on.
const CAN_NOT_LOG: &str = "are you running as the correct user?";

pub fn verdict(diagnosis: Diagnosis, was_running: bool, out_of_time: Option<Duration>) -> Option<Error> {
    let refuses = diagnosis.log.iter().any(|line| REFUSALS.iter().any(|refusal| line.to_lowercase().contains(refusal)));
    let error = if refuses {
        Error::new(Code::MasterNotTrusted, "the minion refused the master that it reached: its key or signature is not our master's")
            .hint("check that minion.master leads to this master, and that the master was restarted after any change to its keys")
    } else if diagnosis.log.iter().any(|line| line.contains(CAN_NOT_LOG)) {
        Error::new(Code::NoAnswer, "the minion's user may not write its log, so each of its jobs exits at once")
            .hint("let that user write there, or correct minion.user or minion.log_file")
    } else if !diagnosis.running && !was_running {
        Error::new(Code::NoAnswer, "the minion stopped soon after it started")
            .hint("see its log; --keep-on-failure leaves its files for a look, and --reinstall replaces an agent that is damaged")
    } else {
        Error::new(Code::NoAnswer, format!("the minion did not answer within {}", humantime::format_duration(out_of_time?)))
            .hint("see its log, and check that nothing filters the master's ports; a slow machine needs a longer answer_timeout")
    };
    Some(diagnosis.explain(error))
}
