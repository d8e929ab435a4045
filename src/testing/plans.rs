//! What a plan says.

use super::admin::{Admin, OLD_VERSION};

fn plan(admin: &Admin, settings: &str) -> Vec<String> {
    admin.run(&format!("-p saltify web-1 host=metal --dry-run {settings}")).succeeds().reports.remove(0).changes
}

#[test]
fn each_change_is_shown_as_from_and_to_and_no_secret_is() {
    let admin = Admin::new();
    admin.run("-p saltify web-1 host=metal grains.role=web grains.db.port=1 minion.db_password=hunter2 minion.old=hunter2").succeeds();
    let settings = format!(
        "grains.db.port=2 minion.db_password=sesame minion.proxy=http://a:sesame@b agent.version={OLD_VERSION}"
    );
    let expected = [
        "downgrade Salt from 3007.16 to 3006.29",
        "write the minion's config",
        "remove minion.old",
        "change minion.db_password from ******** to ********",
        "set minion.proxy to \"********\"",
        "write its grains",
        "remove grains.role, which is \"web\"",
        "change grains.db.port from 1 to 2",
        "restart the minion",
    ];
    assert_eq!(plan(&admin, &settings), expected);
    assert!(plan(&admin, "+b --takeover").contains(&"change minion.master from \"10.0.0.1\" to \"10.0.0.2\"".into()));
}

#[test]
fn only_a_machine_that_goes_is_said_to_be_destroyed() {
    for (enrolment, removal, word) in [
        ("-p saltify web-1 host=metal", "-d web-1", "removed"),
        ("-p web web-1", "-d web-1 --keep-machine", "removed"),
        ("-p web web-1", "-d web-1", "destroyed"),
    ] {
        let admin = Admin::new();
        admin.run(enrolment).succeeds();
        let report = admin.run(removal).succeeds().reports.remove(0);
        assert_eq!((report.word(), report.outcome.to_string()), (word.into(), "destroyed".into()));
    }
}
