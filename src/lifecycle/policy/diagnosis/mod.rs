//! Why a minion is silent, or will be, and what mends that.

mod case;
mod keys;
mod machine;

pub use self::case::{Case, Finding, Look};
use super::drift::{Presence, unfinished};
use crate::error::Code;
use crate::ssh::found_no_machine;

/// None if it is healthy.
pub fn findings(case: &Case<'_>) -> Vec<Finding> {
    let (id, mut all) = (case.word(), Vec::new());
    match case.known {
        Ok(known) => all.extend(
            known
                .journal
                .as_ref()
                .map(|left| Finding::new("run_unfinished", unfinished(left), format!("run `provision recover {id}`"))),
        ),
        Err(error) => all.push(Finding::of("record_damaged", error)),
    }
    if let Some(why) = case.presence.and_then(Presence::clones) {
        let hint = format!(
            "give the copy another id, with `provision -p PROFILE NEW_ID --host ADDRESS --takeover`; then run `provision rekey {id}`"
        );
        all.push(Finding::new("clone", why, hint));
    }
    all.extend(keys::of_minion(case));
    all.extend(keys::of_master(case));
    match case.look {
        Look::Examined(found) => all.extend(machine::findings(case, found)),
        Look::Gone => all.push(Finding::new(
            "machine_gone",
            "its provider no longer has the machine",
            format!("run `provision -d {id}`"),
        )),
        Look::Failed(error) if case.is_silent() && found_no_machine(error) => all.push(Finding::new(
            "machine_off",
            format!("the machine is off, or cut off from the network: {error}"),
            format!("start it; if it has gone for good, `provision -d {id}` revokes its key"),
        )),
        Look::Failed(_) | Look::NotTried => {}
    }
    if all.is_empty() && case.is_silent() {
        all.push(unexplained(case));
    }
    all
}

fn unexplained(case: &Case<'_>) -> Finding {
    let again = format!("give its address with `provision doctor {} --host USER@HOST`", case.word());
    match case.look {
        Look::Failed(error) => {
            let hint = error.hint.clone().filter(|_| error.code != Code::Unreachable).unwrap_or(again);
            Finding::new("not_examined", format!("it does not answer, and SSH can't show why: {error}"), hint)
        }
        Look::Examined(found) if found.config.is_none() => Finding::new(
            "not_examined",
            "it does not answer, though it runs; its config, keys and ports could not be checked",
            "see /var/log/salt/minion there, and what `salt-call -l debug test.ping` says",
        ),
        Look::Examined(_) => Finding::new(
            "no_answer",
            "it does not answer, though it runs and nothing is found amiss",
            "see /var/log/salt/minion there, and restart it; a slow machine needs a longer --timeout",
        ),
        Look::Gone | Look::NotTried => Finding::new("not_examined", "it does not answer, and no login is known", again),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_code_is_in_the_manual() {
        let sources = [
            include_str!("mod.rs"),
            include_str!("keys.rs"),
            include_str!("machine.rs"),
            include_str!("../../../commands/checkup.rs"),
        ];
        let pattern = regex::Regex::new(r#"(?:Finding::new|Finding::of|found)\(\s*"([a-z_]+)""#).unwrap();
        let codes =
            Vec::from_iter(sources.iter().flat_map(|text| pattern.captures_iter(text)).map(|it| it[1].to_owned()));
        assert!(codes.len() > 30, "{codes:?}");
        for code in codes {
            assert!(include_str!("../../../../docs/doctor.md").contains(&format!("`{code}`")), "{code}");
        }
    }
}
