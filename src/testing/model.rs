//! Random sequences of commands, kills and changes to the settings. `tests/mutants` shows what they can find.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::admin::BREAKS;
use super::invariants::Watched;

/// `ID` is one of two. One that stands twice comes twice as often.
const LINES: [&str; 29] = [
    "-p web ID",
    "-p web ID",
    "-p web ID",
    "-p web ID grains.role=db pillar.role=db",
    "-p web ID --replace",
    "-p web ID --keep-on-failure",
    "-p web ID --dry-run",
    "-p saltify ID host=metal",
    "adopt ID",
    "rekey ID",
    "upgrade ID agent.version=3006.29",
    "-d ID",
    "-d ID",
    "-d ID --keep-machine",
    "recover",
    "sync",
    "sync",
    "join ID spare",
    "half-join ID spare",
    "join ID spare --again grains.role=db",
    "half-join ID spare --again grains.role=mail",
    "serve",
    "wait",
    "launch ID",
    "terminate ID",
    "delete-key ID",
    "reject-key ID",
    PROVIDERS[0],
    PROVIDERS[1],
];
const PROVIDERS: [&str; 2] = ["provider one", "provider two"];

/// `PROVISION_MODEL_SEEDS` asks for a longer search.
#[test]
fn no_sequence_breaks_an_invariant() {
    let mut watched = Watched::new();
    let start = watched.snapshot();
    for seed in 0..std::env::var("PROVISION_MODEL_SEEDS").map_or(400, |seeds| seeds.parse().unwrap()) {
        let mut random = StdRng::seed_from_u64(seed);
        watched.restore(&start);
        watched.history.lines.push(format!("seed {seed}"));
        watched.run("provider one", None);
        for _ in 0..14 {
            let line = LINES
                .choose(&mut random)
                .unwrap()
                .replace("ID", if random.random_bool(0.85) { "web-1" } else { "web-2" });
            let broken = random.random_bool(0.4).then(|| {
                // A step that it does reach.
                let (before, steps) = (watched.snapshot(), watched.run(&line, None).steps);
                watched.restore(&before);
                (*BREAKS.choose(&mut random).unwrap(), random.random_range(1..=steps.max(1)))
            });
            watched.run(&line, broken);
            // What an admin does after a failure, and chance alone seldom would.
            if broken.is_some() && random.random_bool(0.3) {
                watched.run(PROVIDERS.choose(&mut random).unwrap(), None);
                watched.run(&line, None);
            }
        }
        watched.settle();
    }
}
