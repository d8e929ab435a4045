//! Kills provision, or cuts its link, at seeded steps. After `recover`, a machine is wholly old or wholly new.

use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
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
    let is_current = state.as_ref().is_none_or(|(_, version)| version == VERSION);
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

#[derive(Debug, Clone, Copy)]
enum Break {
    KillBefore,
    /// The machine or the master goes on with the request.
    KillDuring,
    Cut,
}

/// The steps that a run takes whatever its pace: of those that are repeated while it waits, only the first.
fn steps(ran: &Ran) -> Vec<String> {
    let all = ran.stderr.lines().filter_map(|line| line.strip_prefix("step "));
    let is_sure = |step: &&str| {
        !step.starts_with("read the minion's log") && (!step.starts_with("publish") || step.ends_with("#1"))
    };
    let mut steps = Vec::from_iter(all.filter(is_sure).map(String::from));
    steps.sort();
    steps
}

fn sweep(seed: u64, moments: usize) {
    let scene = Scene::new(Master::signing(VERSION, &[]), Host::bare());
    let Scene { host, admin, .. } = &scene;
    admin.set("ssh.idle_timeout = '6s'");
    // The cache is filled now, since that takes steps of its own.
    scene.enrol(&format!("--agent {}", VERSIONS[0])).is("enrolled");
    scene.run(&format!("upgrade --agent {VERSION}")).is("updated");
    scene.run("-d -y --purge").is("destroyed");
    let steps = ACTS.map(|act| steps(&admin.with_fault("stop:").run(&command(&scene, act, &None)).exits(0)));
    let (mut random, mut state) = (StdRng::seed_from_u64(seed), whole_state(&scene));
    for moment in 0..moments {
        let (act, step) = (ACTS[moment % 4], steps[moment % 4].choose(&mut random).unwrap());
        let how = [Break::KillBefore, Break::KillDuring, Break::Cut].choose(&mut random).unwrap();
        let what = format!("seed {seed} moment {moment}: {act:?}, {how:?} at {step}");
        if state.is_some() == (act == Act::Enrol) {
            admin.run(&command(&scene, if state.is_some() { Act::Destroy } else { Act::Enrol }, &state)).exits(0);
            state = whole_state(&scene);
        }
        let mut running = admin.with_fault(&format!("stop:{step}")).start(&command(&scene, act, &state));
        assert!(running.stops(), "{what} never came: {}", running.finish());
        let ran = match how {
            Break::KillBefore => running.signal(Signal::KILL),
            Break::KillDuring => {
                running.resume();
                std::thread::sleep(Duration::from_millis(20));
                running.signal(Signal::KILL)
            }
            Break::Cut => {
                host.filter("tcp sport 22 drop");
                running.resume();
                let ran = running.finish();
                host.unfilter();
                ran
            }
        };
        println!("{what}, exit {:?}", ran.status);
        admin.run("recover").exits(0);
        let after = whole_state(&scene);
        assert!(is_done(act, &state, &after) || (after == state && ran.status != Some(0)), "{what}: {ran}");
        state = after;
    }
}

#[test]
#[ignore = "needs the lab"]
fn full_a_short_part() {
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
