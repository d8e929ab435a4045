//! Breaks each flow at each of its steps, in each way, and then runs each command on what is left.

use std::collections::HashSet;

use regex::Regex;

use super::admin::BREAKS;
use super::invariants::Watched;

const LATER: [&str; 16] = [
    "recover",
    "-p web web-1",
    "-p saltify web-1 host=metal",
    "-p saltify web-1 host=spare --replace",
    "-p saltify web-1 host=metal agent_only=true",
    "-p saltify another host=metal deploy=false",
    "-p web web-1 provider=two",
    "adopt web-1",
    "rekey web-1",
    "upgrade web-1 agent.version=3006.29",
    "-d web-1",
    "-d web-1 --keep-machine",
    "-d web-1 --dry-run",
    "sync",
    "join web-1 metal",
    "serve",
];

/// `history` leads up to `flow`.
fn check(history: &[&str], flow: &str) {
    assert!(states_left_by(history, flow) >= 4);
}

fn states_left_by(history: &[&str], flow: &str) -> usize {
    let mut watched = Watched::new();
    history.iter().for_each(|line| drop(watched.run(line, None).succeeds()));
    let start = watched.snapshot();
    let steps = watched.run(flow, None).succeeds().steps;
    // Most steps only look, and leave what the step before them left.
    let (mut seen, random) =
        (HashSet::new(), Regex::new(r#"[0-9a-f]{16,}|[0-9]{10}|[A-Za-z0-9+/]{64}|owner: Some\(\d+"#).unwrap());
    for (step, how) in (1..=steps).flat_map(|step| BREAKS.map(|how| (step, how))) {
        watched.restore(&start);
        watched.run(flow, Some((how, step)));
        let left = watched.snapshot();
        if seen.insert(random.replace_all(&format!("{:?}", (&left.0, &left.1)), "").into_owned()) {
            for line in LATER {
                watched.restore(&left);
                watched.run(line, None);
                watched.settle();
            }
        }
    }
    seen.len()
}

const CREATED: &[&str] = &["-p web web-1 pillar.role=web"];
const ENROLLED: &[&str] = &["-p saltify web-1 host=metal pillar.role=web"];

#[test]
fn creating() {
    check(&[], CREATED[0]);
}

#[test]
fn enrolling() {
    check(&[], ENROLLED[0]);
}

#[test]
fn converging() {
    check(ENROLLED, "-p saltify web-1 grains.role=db pillar.role=db");
}

#[test]
fn replacing() {
    check(ENROLLED, "-p saltify web-1 host=spare --replace pillar.role=db");
}

#[test]
fn rekeying() {
    check(CREATED, "rekey web-1");
}

#[test]
fn upgrading() {
    check(ENROLLED, "upgrade web-1 agent.version=3006.29");
}

#[test]
fn moving_to_signing() {
    check(&["signing off", ENROLLED[0], "signing on"], "retrust web-1");
}

#[test]
fn destroying() {
    check(CREATED, "-d web-1");
}

#[test]
fn removing_from_a_machine_that_stays() {
    check(CREATED, "-d web-1 --keep-machine");
    check(ENROLLED, "-d web-1 --purge");
    check(&["launch web-1", "sync"], "-d web-1");
}

#[test]
fn syncing() {
    check(&["launch web-1"], "sync");
    check(&["launch web-1", "sync", "terminate web-1"], "sync");
}

#[test]
fn joining() {
    check(&["serve"], "join web-1 metal pillar.role=web");
}

#[test]
fn joining_again_and_in_anothers_place() {
    let joined = &["join web-1 metal pillar.role=web"];
    check(joined, "join web-1 spare --replace pillar.role=db");
    // It swaps no key, and its machine asks again after most breaks.
    assert!(states_left_by(joined, "join web-1 metal --again grains.role=db pillar.role=db") >= 3);
}

#[test]
fn installing_no_minion() {
    check(&[], "-p saltify web-1 host=metal agent_only=true");
    check(&[], "master-install web-1 host=metal");
}

const ADOPTED: &[&str] = &[ENROLLED[0], "lose-records", "adopt web-1"];

#[test]
fn rekeying_over_salt() {
    check(ADOPTED, "rekey web-1");
}

#[test]
fn upgrading_and_converging_over_salt() {
    check(ADOPTED, "upgrade web-1 agent.version=3006.29");
    check(ADOPTED, "-p saltify web-1 grains.role=db pillar.role=db");
}

#[test]
fn changing_what_was_adopted() {
    check(ADOPTED, "rekey web-1 host=metal");
    check(ADOPTED, "-d web-1");
}
