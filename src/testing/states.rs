//! `apply`, and what is kept of a run that fails.

use super::admin::{Admin, Break, Ran};
use crate::error::{Class, Code};
use crate::model::Outcome;

fn apply(admin: &Admin, sls: &str) -> Ran {
    admin.run(&format!("-p saltify web-1 host=metal apply={sls}"))
}

#[test]
fn states_are_applied_at_each_run_and_a_dry_run_only_names_them() {
    let admin = Admin::new();
    for outcome in [Outcome::Enrolled, Outcome::Unchanged] {
        let report = &apply(&admin, "true").succeeds().reports[0];
        assert_eq!((report.outcome, report.states.as_ref().unwrap().changed), (outcome, 1));
    }
    let planned = &apply(&admin, "stop,web --dry-run").succeeds().reports[0];
    assert_eq!((planned.outcome, &planned.changes[..]), (Outcome::Planned, &["apply stop, web".to_owned()][..]));
    admin.run("rekey web-1 apply=stop").succeeds();
    assert!(admin.answers("web-1"));
}

#[test]
fn whatever_its_states_do_the_minion_stays_enrolled_and_the_answer_is_true() {
    for (sls, code, said) in [
        ("failing", Code::StatesFailed, "fails (SLS failing): Failure!"),
        ("absent", Code::StatesFailed, "SLS absent: No matching sls"),
        ("reboot", Code::StatesUnknown, "restarted before they were reported"),
        ("stop", Code::MinionLost, "while its states ran"),
        ("stop-later", Code::MinionLost, "after its states"),
        ("reboot apply_timeout=3", Code::StatesUnknown, "not done within 3s"),
    ] {
        let admin = Admin::new();
        let ran = apply(&admin, sls).fails(code).says(said);
        assert_eq!((code.class(), ran.reports[0].outcome), (Class::Unapplied, Outcome::Enrolled));
        assert!(admin.known("web-1").record.is_some() && admin.known("web-1").journal.is_none());
    }
}

#[test]
fn no_break_after_the_commit_takes_the_enrolment_back_or_passes_for_success() {
    let line = "-p saltify web-1 host=metal apply=true";
    let (all, enrolling) = (Admin::new().run(line).steps, Admin::new().run("-p saltify web-1 host=metal").steps);
    assert!(all > enrolling + 2);
    for (step, how) in (enrolling + 1..=all).flat_map(|step| [(step, Break::Fail), (step, Break::CtrlC)]) {
        let admin = Admin::new();
        let report = &admin.run_broken(line, how, step).reports[0];
        match &report.error {
            Some(error) => assert!([Class::Unapplied, Class::Interrupted].contains(&error.class()), "{error}"),
            None => assert_eq!(report.states.as_ref().unwrap().changed, 1),
        }
        assert!(admin.answers("web-1") && report.outcome == Outcome::Enrolled);
    }
}

#[test]
fn sync_applies_them_to_a_new_member_and_keeps_one_whose_states_fail() {
    let admin = Admin::new();
    admin.world.get().launch("one", "web-1", None);
    admin.run("sync apply=failing").fails(Code::StatesFailed);
    assert!(admin.run("sync apply=failing").succeeds().reports.is_empty() && admin.answers("web-1"));
}

#[test]
fn an_undo_saves_the_minions_log_even_when_recover_does_it() {
    let is_proving = |step: &str| step == "publish";
    let admin = Admin::new();
    let ran = admin.run_until("-p web web-1", Break::CtrlC, is_proving);
    assert_eq!(std::fs::read_to_string(ran.reports[0].saved_log.as_ref().unwrap()).unwrap(), "its log\n");

    let admin = Admin::new();
    admin.run_until("-p saltify web-1 host=metal", Break::Kill, is_proving);
    admin.run("recover").succeeds().says("logs/web-1.log");
}
