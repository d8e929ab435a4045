//! `--apply` and `start_action`, with real states.

use serde_json::json;

use crate::kit::*;

const SLOW: &str = "slow: {cmd.run: [name: 'echo start >>/root/ran; sleep 9; echo end >>/root/ran']}";

/// One state fails, and then 16 succeed.
fn seventeen() -> String {
    let fine = String::from_iter((0..16).map(|n| format!("fine{n}: test.succeed_with_changes\n")));
    format!("broken: {{test.fail_without_changes: [comment: 'no {{{{ pillar.get(\"password\") }}}}']}}\n{fine}")
}

fn each_ending_gets_a_true_answer(version: &str) {
    let host = if version == VERSION { Host::ready("") } else { Host::bare() };
    let scene = Scene::new(Master::signing(version, &[]), host);
    let Scene { master, host, .. } = &scene;
    let fails = |flags: &str| scene.enrol(flags).fails(4, "states_failed");
    master.write_state("many", &seventeen());
    master.write_state("unsound", "a: {{ 'hunter2' }}: [");
    master.write_state("slow", SLOW);
    master.write_state("quick", "quick: {cmd.run: [name: 'echo quick >>/root/ran']}\nsame: test.nop");

    assert_eq!(fails("--apply").says("no top file gives it any state").report()["outcome"], "enrolled");
    let states = fails("--apply=many").says("broken (SLS many): no None").report()["states"].take();
    assert_eq!(
        states,
        json!({"changed": 16, "unchanged": 0, "failed": [{"id": "broken", "sls": "many", "comment": "no None"}]})
    );
    fails("--apply=unsound,absent")
        .says("SLS unsound: Rendering")
        .says("SLS absent: No matching")
        .never_says("hunter2");

    master.write_state("top", "base: {'*': [slow]}");
    let applied = scene.enrol("--apply=quick --set minion.startup_states=highstate").is("updated").report();
    assert_eq!(applied["states"], json!({"changed": 1, "unchanged": 1, "failed": []}));
    assert_eq!(host.sh("cat /root/ran"), "start\nend\nquick");
}

#[test]
#[ignore = "needs the lab"]
fn failures_are_named_and_a_run_waits_for_the_minions_own() {
    each_ending_gets_a_true_answer(VERSION);
}

#[test]
#[ignore = "needs the lab"]
fn full_states_on_the_oldest_and_the_newest_salt() {
    [VERSIONS[0], VERSIONS[2]].into_iter().for_each(each_ending_gets_a_true_answer);
}

#[test]
#[ignore = "needs the lab"]
fn a_state_may_restart_the_minion_or_reboot_the_machine() {
    let (scene, [restart, reboot]) = (Scene::ready(""), ["restart", "reboot"].map(unique));
    scene.master.write_state(&restart, "restart: {cmd.run: [name: systemctl restart salt-minion, bg: True]}");
    scene.master.write_state(&reboot, "reboot: {cmd.run: [name: 'systemctl reboot --force; sleep 600']}");
    assert_eq!(scene.enrol(&format!("--apply={restart}")).is("enrolled").report()["states"]["changed"], 1);
    scene.master.hears_again(scene.id());
    scene.enrol(&format!("--apply={reboot}")).fails(4, "states_unknown").says("restarted before they were reported");
    scene.master.hears(scene.id());
}

#[test]
#[ignore = "needs the lab"]
fn start_action_waits_its_turn_names_what_failed_and_its_undo_keeps_the_log() {
    let (scene, [slow, many]) = (Scene::ready(""), ["slow", "many"].map(unique));
    scene.master.write_state(&slow, SLOW);
    scene.master.write_state(&many, &seventeen());
    scene.admin.set(&format!(
        "start_action = 'state.apply {many} queue=True'\nminion = {{ startup_states = 'sls', sls_list = ['{slow}'] }}"
    ));
    let failed = scene.enrol("").fails(1, "command_failed").says("waits for a state run").says("--apply");
    let failed = failed.says("1 of 17 states failed").says(&format!("broken (SLS {many}): no None"));
    assert_eq!(scene.host.sh("cat /root/ran"), "start\nend");
    assert!(read(failed.report()["saved_log"].as_str().unwrap()).contains("no None"));
    assert!(scene.master.accepted(scene.id()).is_none() && scene.host.denies("[ -e /var/log/salt ]"));
}

#[test]
#[ignore = "needs the lab"]
fn a_join_and_a_proxy_get_their_states_and_dependants_wait_for_them() {
    let (Scene { master, host, admin }, sls) = (Scene::ready(""), unique("gated"));
    master.write_state(&sls, "gate: {file.exists: [name: /root/open]}");
    let service = Service::of(&admin);
    let token = service.token(&format!("--name {} --apply={sls}", host.name));
    host.run(&token.line).exits(4).says("enrolled").says(&format!("gate (SLS {sls})"));
    assert_eq!((master.accepted(&host.name), service.decisions("unapplied").len()), (Some(host.public_key()), 1));

    let [first, second] = ["Router", "Router"].map(unique);
    admin.write(
        "settings/profiles/r.toml",
        &format!("[r]\nprovider = 'saltify'\nproxy.proxytype = 'dummy'\napply = '{sls}'"),
    );
    admin.write(
        "map.toml",
        &format!("[r]\n{second} = {{ host = '{0}', requires = '{first}' }}\n{first}.host = '{0}'", host.name),
    );
    admin.run("-m map.toml").exits(4).says(&format!("it requires {first}, which failed"));
    admin.run("-d -y -m map.toml --retry-failed").fails(2, "usage");

    host.sh("touch /root/open");
    assert_eq!(
        admin.run(&format!("-m map.toml --retry-failed {first}")).is("unchanged").report()["states"]["unchanged"],
        1
    );
    assert_eq!(admin.run("-m map.toml --retry-failed --dry-run").is("planned").reports().len(), 1);
    host.run(&token.line).exits(0).says("states: 0 changed, 1 unchanged");
}
