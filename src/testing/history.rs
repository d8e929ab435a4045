//! What the history has after each command.

use super::admin::{Admin, Break, OLD_VERSION};
use crate::event::Events;
use crate::state::Deed;

fn deeds(admin: &Admin) -> Vec<Deed> {
    admin.store().history().read(|_| true, &Events::discarded()).unwrap()
}

fn told(admin: &Admin) -> Vec<String> {
    deeds(admin).iter().map(|deed| format!("{} {}", deed.command, deed.outcome)).collect()
}

#[test]
fn each_change_is_there_with_from_and_to_and_outlives_the_record() {
    let admin = Admin::new();
    admin.run("-p saltify web-1 host=metal --dry-run").succeeds();
    admin.run("-p saltify web-1 host=metal minion.innocent=hunter2 pillar.password=hunter2 apply=web").succeeds();
    admin.run("-p saltify web-1 minion.innocent=hunter2 pillar.password=hunter2").succeeds();
    admin.run(&format!("upgrade web-1 agent.version={OLD_VERSION}")).succeeds();
    admin.run_until("rekey web-1", Break::Fail, |step| step == "start the minion");
    admin.run("status").succeeds();
    admin.run("-d web-1").succeeds();
    admin.run("join web-1 spare").succeeds();
    admin.lose_records();
    admin.run("adopt web-1").succeeds();
    let expected = [
        "enrol enrolled",
        "apply updated",
        "upgrade updated",
        "rekey failed",
        "remove removed",
        "join enrolled",
        "adopt adopted",
    ];
    assert_eq!(told(&admin), expected);

    let all = deeds(&admin);
    let versions = [&all[2].from, &all[2].to].map(|it| it.clone().unwrap().agent_version.unwrap().to_string());
    assert_eq!(versions, ["3007.16", OLD_VERSION]);
    assert!(all[3].from == all[3].to && all[3].error.is_some() && all[4].from.is_some() && all[4].to.is_none());
    assert!(all[0].changes.contains(&"set minion.innocent".into()), "{:?}", all[0]);
    assert!(!std::fs::read_to_string(admin.path("state/history.jsonl")).unwrap().contains("hunter2"));
}

#[test]
fn a_run_that_was_killed_is_there_and_so_is_whoever_settled_it() {
    for (later, expected) in
        [("recover", &["recover updated"][..]), ("-p web web-1", &["recover updated", "enrol enrolled"])]
    {
        let admin = Admin::new();
        admin.run_until("-p web web-1", Break::Kill, |step| step == "start the minion");
        admin.run(later).succeeds();
        assert_eq!(told(&admin), [&["enrol unfinished"], expected].concat());
        assert!(deeds(&admin)[1].changes.iter().any(|change| change.contains("DESTROY")));
    }
}

#[test]
fn a_history_that_can_not_be_written_fails_nothing() {
    let admin = Admin::new();
    std::fs::create_dir_all(admin.path("state/history.jsonl")).unwrap();
    admin.run("-p saltify web-1 host=metal").succeeds().says("missing from the history");
}
