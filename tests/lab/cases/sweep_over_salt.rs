//! Breaks changes over Salt at seeded steps. Each machine must answer again by itself, before any `recover`.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::over_salt::is_settled;
use super::sweep::{enrol_and_fill_cache, steps, whole_state};
use crate::kit::*;

const CONFIRM_TIMEOUT: u64 = 40;

#[derive(Debug, Clone, Copy)]
enum Break {
    Kill,
    MasterRestart,
    /// For longer than the machine waits.
    LinkCut,
    PowerCut,
    KillAndPowerCut,
}
const BREAKS: [Break; 5] = [Break::Kill, Break::MasterRestart, Break::LinkCut, Break::PowerCut, Break::KillAndPowerCut];

/// The key, the version and the grain that the three kinds of change each replace.
fn state(scene: &Scene) -> [String; 3] {
    is_settled(&scene.master, &scene.host, scene.id());
    let (key, version) = whole_state(scene).unwrap();
    [key, version, scene.host.sh("grep turn /etc/salt/grains || :")]
}

fn command(scene: &Scene, kind: usize, before: &[String; 3], turn: usize) -> String {
    let verb = match kind {
        0 => "rekey".into(),
        1 => format!("upgrade --agent {}", if before[1] == VERSION { VERSIONS[0] } else { VERSION }),
        _ => format!("-p saltify --set grains.turn={turn}"),
    };
    format!("{verb} {} --via salt", scene.id())
}

fn strike(Scene { master, host, .. }: &Scene, how: Break, running: Running) -> Ran {
    let cut_power = || ["cut", "start"].iter().for_each(|verb| host.control(verb));
    match how {
        Break::Kill | Break::KillAndPowerCut => {
            let ran = running.signal(Signal::KILL);
            if matches!(how, Break::KillAndPowerCut) {
                cut_power();
            }
            return ran;
        }
        Break::MasterRestart => ["stop", "start"].iter().for_each(|verb| master.control(verb)),
        Break::PowerCut => cut_power(),
        Break::LinkCut => {
            host.filter("tcp dport { 4505, 4506 } drop");
            let running = running.resumed();
            std::thread::sleep(Duration::from_secs(CONFIRM_TIMEOUT + 10));
            host.unfilter();
            return running.finish();
        }
    }
    running.resumed().finish()
}

fn sweep(seed: u64, moments: usize) {
    let scene = &Scene::new(Master::signing(VERSION, &[]), Host::up("--disk", ""));
    scene.admin.set(&format!("confirm_timeout = '{CONFIRM_TIMEOUT}s'"));
    enrol_and_fill_cache(scene);
    let (mut now, mut random) = (state(scene), StdRng::seed_from_u64(seed));
    let steps = [0, 1, 2].map(|kind| {
        let ran = scene.admin.with_fault("stop:").run(&command(scene, kind, &now, moments)).is("updated");
        now = state(scene);
        Vec::from_iter(steps(&ran).into_iter().filter(|step| !step.starts_with("listen")))
    });
    for turn in 0..moments {
        let (kind, how) = (turn % 3, *BREAKS.choose(&mut random).unwrap());
        // Most steps only look, so half of the moments are in the restart.
        let step = if random.random() { "order the restart #1" } else { steps[kind].choose(&mut random).unwrap() };
        let delay = random.random_bool(0.7).then(|| Duration::from_millis(1 << random.random_range(6..14)));
        let what = format!("seed {seed}: {}, {how:?} at {step} and {delay:?}", command(scene, kind, &now, turn));
        let mut running = scene.admin.with_fault(&format!("stop:{step}")).start(&command(scene, kind, &now, turn));
        assert!(running.stops(), "{what} never came: {}", running.finish());
        if let Some(delay) = delay {
            running = running.resumed();
            std::thread::sleep(delay);
        }
        let ran = strike(scene, how, running);
        println!("{what}, exit {:?}", ran.status);
        eventually(&format!("it is settled: {what}"), || scene.host.test("[ ! -e /etc/.provision-run ]"));
        scene.master.hears_again(scene.id());
        // It fails once if it finds that a proved change has been taken back.
        scene.admin.run("recover");
        scene.admin.run("recover").exits(0);
        let after = state(scene);
        let changed = Vec::from_iter((0..3).filter(|part| after[*part] != now[*part]));
        assert!(changed == [kind] || (changed.is_empty() && ran.status != Some(0)), "{what}: {ran}");
        now = after;
    }
}

#[test]
#[ignore = "needs the lab"]
fn whole_sweep_of_salt_faults() {
    let moments = std::env::var("SWEEP_MOMENTS").map_or(100, |count| count.parse().unwrap());
    let only: Option<u64> = std::env::var("SWEEP_SEED").ok().map(|seed| seed.parse().unwrap());
    std::thread::scope(|scope| {
        for (part, seed) in (7..11).enumerate().filter(|(_, seed)| only.is_none_or(|only| only == *seed)) {
            scope.spawn(move || sweep(seed, (moments + part) / 4));
        }
    });
}
