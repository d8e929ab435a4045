//! Kills provision, or cuts its link, at seeded moments. After `recover`, a machine is wholly old or wholly new.

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::kit::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Act {
    Enrol,
    Rekey,
    Upgrade,
    Destroy,
}
const ACTS: [Act; 4] = [Act::Enrol, Act::Rekey, Act::Upgrade, Act::Destroy];

/// A minion's key and agent version; `None` for a machine that is no minion.
type State = Option<(String, String)>;

/// Fails unless the master, the machine and the record all tell one story.
fn whole_state(scene: &Scene) -> State {
    let Scene { master, host, admin } = scene;
    assert_eq!(admin.sh("ls state/journal 2>/dev/null || :"), "");
    assert_eq!(host.sh("find /etc /opt /usr/bin -maxdepth 5 -name '*.provision-[nor][elu][wdn]'"), "");
    let private_keys = host.sh("grep -rls 'BEGIN RSA PRIVATE' /etc/salt /tmp /var/tmp /root /run --devices=skip || :");
    let record = admin.record(scene.id());
    if record.is_null() {
        assert_eq!((master.keys(scene.id()), private_keys.as_str()), ([].into(), ""));
        assert!(!host.snapshot().contains("a minion runs"));
        return None;
    }
    let key = host.public_key();
    assert_eq!(private_keys, "/etc/salt/pki/minion/minion.pem");
    assert_eq!(master.keys(scene.id()), [("minions", key.clone())].into());
    assert_eq!(record["minion"]["public_key"].as_str().unwrap().trim(), key);
    let status = scene.run("status --timeout 2m").exits(0).report();
    Some((key, status["agent_version"].as_str().unwrap().to_owned()))
}

fn command(scene: &Scene, act: Act, state: &State) -> String {
    let is_current = state.as_ref().is_some_and(|(_, version)| version == VERSION);
    let verb = match act {
        Act::Enrol => "-p saltify".into(),
        Act::Rekey => "rekey".into(),
        Act::Upgrade => format!("upgrade --agent {}", if is_current { VERSIONS[0] } else { VERSION }),
        Act::Destroy => "-d -y --purge".into(),
    };
    format!("{verb} {}", scene.id())
}

fn is_done(act: Act, before: &State, after: &State) -> bool {
    match (act, before, after) {
        (Act::Enrol, None, Some(_)) | (Act::Destroy, Some(_), None) => true,
        (Act::Rekey, Some(old), Some(new)) => old.0 != new.0 && old.1 == new.1,
        (Act::Upgrade, Some(old), Some(new)) => old.0 == new.0 && old.1 != new.1,
        _ => false,
    }
}

fn sweep(seed: u64, moments: usize) {
    let scene = Scene::new(Master::signing(VERSION, &[]), Host::bare());
    let Scene { host, admin, .. } = &scene;
    admin.set("ssh.idle_timeout = '6s'");
    // A moment is a share of the time that the act last took when it was left alone.
    let (mut random, mut lengths, mut state) = (StdRng::seed_from_u64(seed), [Duration::from_secs(600); 4], None);
    for moment in 0..moments {
        let (act, share, kill) = (ACTS[moment % 4], random.random_range(0.1..1.0), random.random_bool(0.5));
        // A run that ends before its moment does not count.
        let running = loop {
            if state.is_some() == (act == Act::Enrol) {
                admin.run(&command(&scene, if state.is_some() { Act::Destroy } else { Act::Enrol }, &state)).exits(0);
                state = whole_state(&scene);
            }
            let (mut running, began) = (admin.start(&command(&scene, act, &state)), Instant::now());
            while !running.has_ended() && began.elapsed() < lengths[moment % 4].mul_f64(share) {
                std::thread::sleep(Duration::from_millis(2));
            }
            if !running.has_ended() {
                break running;
            }
            lengths[moment % 4] = began.elapsed();
            running.finish().exits(0);
            state = whole_state(&scene);
        };
        let ran = if kill {
            running.signal(Signal::KILL)
        } else {
            host.filter("tcp sport 22 drop");
            let ran = running.finish();
            host.unfilter();
            ran
        };
        let stage = ran
            .stderr
            .lines()
            .rev()
            .filter_map(|line| line.strip_prefix('[')?.split(": ").nth(1))
            .find(|stage| *stage != "undo");
        let what = format!(
            "seed {seed} moment {moment}: {act:?} {} in {}",
            if kill { "killed" } else { "cut" },
            stage.unwrap_or("start-up")
        );
        println!("{what}, exit {:?}", ran.status);
        admin.run("recover").exits(0);
        let after = whole_state(&scene);
        assert!(is_done(act, &state, &after) || (after == state && ran.status != Some(0)), "{what}: {ran}");
        state = after;
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_short_part() {
    sweep(0, 8);
}

#[test]
#[ignore = "needs the lab"]
fn whole_sweep() {
    std::thread::scope(|scope| {
        for (seed, moments) in [(1, 32), (2, 32), (3, 36)] {
            scope.spawn(move || sweep(seed, moments));
        }
    });
}
