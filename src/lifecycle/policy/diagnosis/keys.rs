//! Whether the master lets the minion in, and the minion believes the master.

use super::case::{Case, Finding};
use crate::machine::LoadedConfig;
use crate::model::{Keys, Trust};

pub fn of_minion(case: &Case<'_>) -> Vec<Finding> {
    let (id, Keys { accepted, pending, rejected, denied }) = (case.word(), case.holdings.merged());
    let held = case.config().and_then(|config| config.public_key.as_ref());
    let replace = format!("if the machine was rebuilt, {} gives it the id", case.enrolment(" --replace"));
    let mut all = Vec::new();
    let mut found = |code, message: &str, hint: String| all.push(Finding::new(code, message, hint));
    if rejected.is_some() {
        let hint = format!("if that was a mistake, {} lets it in", case.enrolment(" --replace"));
        found("key_rejected", "the master has rejected its key", hint);
    }
    // On 3008, even the accepted key keeps its minion out while it is pending too.
    if let Some(key) = pending.as_ref().filter(|key| case.is_silent() || Some(*key) != accepted.as_ref()) {
        let hint = format!(
            "run {}; or, if `salt-call --local key.finger` on the machine prints {}, run `salt-key -a {id}`",
            case.enrolment(if accepted.is_some() { " --replace" } else { "" }),
            key.fingerprint()
        );
        found("key_pending", "its key waits to be accepted", hint);
    }
    if denied.is_some() && denied != accepted {
        let (message, hint) = match case.is_silent() {
            true => ("the master has denied a key for this id, since it knows another", replace.clone()),
            false => (
                "another machine has asked for this id, and was denied",
                "find that machine in the master's log, stop it, and delete the id's file in minions_denied".into(),
            ),
        };
        found("key_denied", message, hint);
    }
    let recorded = case.record().and_then(|record| record.minion.as_ref()).map(|minion| &minion.public_key);
    match &accepted {
        None if pending.is_none() && rejected.is_none() && denied.is_none() => {
            found("key_missing", "the master has no key for this id", format!("run {}", case.enrolment("")))
        }
        None => {}
        Some(key) if held.is_some_and(|held| held != key) => {
            found("key_replaced", "the machine's key is not the one that the master has accepted", replace)
        }
        Some(key) if recorded.is_some_and(|recorded| recorded != key) || case.holdings.disagree() => {
            let hint = format!("find out who changed it; {} proves that the machine holds it", case.enrolment(""));
            found(
                "key_replaced",
                "a master has accepted another key than the one on record, or than the others have",
                hint,
            )
        }
        Some(_) => case.holdings.lacking().for_each(|master| {
            found(
                "key_missing",
                &format!("the master at {master} lacks its key"),
                format!("run {}", case.enrolment("")),
            )
        }),
    }
    all
}

pub fn of_master(case: &Case<'_>) -> Option<Finding> {
    let recorded = case.record().and_then(|record| record.minion.as_ref()).map(|minion| minion.trust == Trust::Signed);
    let signs = case.master.facts.trust() == Trust::Signed;
    if case.config().map(|config| config.verifies).or(recorded)? != signs {
        let message = match signs {
            true => "the master signs its key, and the minion does not verify that, so it refuses the master",
            false => "the minion wants a signature, and the master does not sign",
        };
        let hint = match case.record().is_some_and(|record| record.adopted.is_none()) {
            true => format!("run {}", case.enrolment("")),
            false if signs => "copy the master's master_sign.pub into the minion's pki folder, set verify_master_pubkey_sign: True, and restart it".into(),
            false => "set verify_master_pubkey_sign: False on the minion, and restart it".into(),
        };
        return Some(Finding::new("signing_mismatch", message, hint));
    }
    let why = distrust(case, case.config()?)?;
    let hint =
        format!("if you changed the master's key, {} gives it the new one", case.enrolment(" --replace --takeover"));
    Some(Finding::new("master_key_changed", why, hint))
}

/// Of several masters, it need only believe one.
fn distrust(case: &Case<'_>, config: &LoadedConfig) -> Option<&'static str> {
    let masters = || case.master.links.iter().map(|link| &link.facts);
    let is_pinned = masters().any(|master| config.master_key.as_ref() == Some(&master.public_key));
    let has_signer = masters().any(|master| master.signing_key == config.signing_key);
    if config.master_finger.as_ref().is_some_and(|finger| masters().all(|it| it.public_key.fingerprint() != *finger)) {
        Some("its master_finger is not that of the master's key")
    } else if config.verifies {
        (!has_signer && (config.always_verifies || !is_pinned)).then_some("it does not have the master's signing key")
    } else {
        (config.master_key.is_some() && !is_pinned).then_some("it has pinned another key than the master has now")
    }
}
