//! Kills provision, or cuts a link or the power, at seeded steps. After `recover`, a machine is wholly old or wholly new.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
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
pub fn whole_state(scene: &Scene) -> State {
    let Scene { master, host, admin } = scene;
    assert_eq!(admin.sh("ls state/journal 2>/dev/null || :"), "");
    assert_eq!(host.sh("find /etc /opt /usr/bin -maxdepth 5 -name '*.provision-[nor][elu][wdn]'"), "");
    let private_keys = host.sh("grep -rls 'BEGIN RSA PRIVATE' /etc/salt /tmp /var/tmp /root /run --devices=skip || :");
    let record = admin.record(scene.id());
    if record.is_null() {
        assert_eq!((master.keys(scene.id()), private_keys.as_str()), ([].into(), ""));
        assert!(!host.snapshot().contains("a minion runs"));
        assert!(host.denies("[ -e /opt/saltstack ]"));
        return None;
    }
    let key = host.public_key();
    assert_eq!(private_keys, "/etc/salt/pki/minion/minion.pem");
    assert_eq!(master.keys(scene.id()), [("minions", key.clone())].into());
    assert_eq!(record["minion"]["public_key"].as_str().unwrap().trim(), key);
    let status = scene.run("status --timeout 2m").exits(0).report();
    let version = status["agent_version"].as_str().unwrap().to_owned();
    host.has_whole_agent(&version);
    Some((key, version))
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
    Kill,
    LinkCut,
    MachinesPowerCut,
    /// The master is on the admin's side too.
    AdminsPowerCut,
}

#[derive(Debug)]
enum When {
    Before(String),
    /// The machine or the master is at work on the step, or on a later one.
    After(String, Duration),
    AfterExit,
}

/// The steps that a run takes whatever its pace: of those that are repeated while it waits, only the first.
pub fn steps(ran: &Ran) -> Vec<String> {
    let all = ran.stderr.lines().filter_map(|line| line.strip_prefix("step "));
    let is_sure = |step: &&str| {
        !step.starts_with("read the minion's log")
            && !step.starts_with("withdraw")
            && (!step.starts_with("publish") || step.ends_with("#1"))
    };
    let mut steps = Vec::from_iter(all.filter(is_sure).map(String::from));
    steps.sort();
    steps
}

/// The first use of an agent takes steps of its own, and so does the first upgrade in each direction.
pub fn enrol_and_fill_cache(scene: &Scene) {
    scene.enrol("").is("enrolled");
    for version in [VERSIONS[0], VERSION] {
        scene.run(&format!("upgrade --agent {version}")).is("updated");
    }
}

struct Sweep {
    scene: Scene,
    admins_disk: Disk,
    state: State,
}

impl Sweep {
    fn new() -> Self {
        let scene = Scene::new(Master::signing(VERSION, &[]), Host::up("--disk", ""));
        scene.admin.set("ssh.idle_timeout = '15s'");
        scene.master.control("stop");
        let admins_disk = Disk::beneath(&[scene.master.path("etc"), scene.admin.path("state")]);
        scene.master.control("start");
        Self { scene, admins_disk, state: None }
    }

    fn stopped_before(&mut self, act: Act, step: &str) -> Running {
        if self.state.is_some() == (act == Act::Enrol) {
            let opposite = if self.state.is_some() { Act::Destroy } else { Act::Enrol };
            self.scene.admin.run(&command(&self.scene, opposite, &self.state)).exits(0);
            self.state = whole_state(&self.scene);
        }
        let admin = self.scene.admin.with_fault(&format!("stop:{step}"));
        let mut running = admin.start(&command(&self.scene, act, &self.state));
        assert_eq!(running.stops(), !step.is_empty(), "{step} of {act:?} never came: {}", running.finish());
        running
    }

    fn strike(&self, how: Break, running: Running) -> Ran {
        let Scene { master, host, .. } = &self.scene;
        match how {
            Break::Kill => running.signal(Signal::KILL),
            Break::LinkCut => {
                host.filter("tcp sport 22 drop");
                let ran = running.resumed().finish();
                host.unfilter();
                ran
            }
            Break::MachinesPowerCut => {
                host.control("cut");
                let ran = running.resumed().finish();
                host.control("start");
                ran
            }
            Break::AdminsPowerCut => {
                let ran = running.signal(Signal::KILL);
                self.admins_disk.control("cut");
                master.control("stop");
                self.admins_disk.control("mend");
                master.control("start");
                ran
            }
        }
    }

    fn moment(&mut self, act: Act, how: Break, when: &When) {
        let running = match when {
            When::Before(step) => self.stopped_before(act, step),
            When::After(step, delay) => {
                let running = self.stopped_before(act, step).resumed();
                std::thread::sleep(*delay);
                running
            }
            When::AfterExit => self.stopped_before(act, ""),
        };
        let ran = self.strike(how, running);
        let what = format!("{}: {act:?}, {how:?} {when:?}", self.scene.id());
        println!("{what}, exit {:?}", ran.status);
        assert_ne!(ran.status, Some(1), "a break is a failure that may pass: {ran}");
        if matches!(when, When::AfterExit) {
            assert_eq!(ran.status, Some(0), "{ran}");
        } else {
            self.scene.admin.run("recover").exits(0);
        }
        let after = whole_state(&self.scene);
        assert!(is_done(act, &self.state, &after) || (after == self.state && ran.status != Some(0)), "{what}: {ran}");
        self.state = after;
    }
}

fn sweep(seed: u64, moments: usize, breaks: &[Break]) {
    let (mut sweep, mut random) = (Sweep::new(), StdRng::seed_from_u64(seed));
    let scene = &sweep.scene;
    enrol_and_fill_cache(scene);
    scene.run("-d -y --purge").is("destroyed");
    let steps = ACTS.map(|act| steps(&scene.admin.with_fault("stop:").run(&command(scene, act, &None)).exits(0)));
    for moment in 0..moments {
        let (step, how) =
            (steps[moment % 4].choose(&mut random).unwrap().clone(), *breaks.choose(&mut random).unwrap());
        let when = match random.random_range(0..10) {
            0 if !matches!(how, Break::Kill | Break::LinkCut) => When::AfterExit,
            ..5 => When::Before(step),
            _ => When::After(step, Duration::from_millis(1 << random.random_range(2..12))),
        };
        sweep.moment(ACTS[moment % 4], how, &when);
    }
}

fn hundred_moments(first_seed: u64, breaks: &[Break]) {
    std::thread::scope(|scope| {
        for (seed, moments) in (first_seed..).zip([32, 32, 36]) {
            scope.spawn(move || sweep(seed, moments, breaks));
        }
    });
}

const COMMIT: &str = "remove what was replaced #1";

#[test]
#[ignore = "needs the lab"]
fn the_machines_power_is_cut_after_exit_0() {
    let mut sweep = Sweep::new();
    [Act::Enrol, Act::Rekey, Act::Destroy]
        .iter()
        .for_each(|act| sweep.moment(*act, Break::MachinesPowerCut, &When::AfterExit));
}

#[test]
#[ignore = "needs the lab"]
fn the_machines_power_is_cut_once_an_upgrade_is_proved() {
    Sweep::new().moment(Act::Upgrade, Break::MachinesPowerCut, &When::Before(COMMIT.into()));
}

#[test]
#[ignore = "needs the lab"]
fn the_admins_power_is_cut_after_a_removal() {
    Sweep::new().moment(Act::Destroy, Break::AdminsPowerCut, &When::AfterExit);
}

#[test]
#[ignore = "needs the lab"]
fn full_a_reboot_starts_the_minion_with_a_key_that_was_never_accepted() {
    let mut sweep = Sweep::new();
    let running = sweep.stopped_before(Act::Rekey, "swap_keys #1");
    running.signal(Signal::KILL);
    let Scene { master, host, admin } = &sweep.scene;
    host.sh("sync -f /etc");
    ["cut", "start"].iter().for_each(|verb| host.control(verb));
    eventually("it has offered that key", || master.keys(&host.name).len() == 2);
    admin.run("recover").exits(0);
    assert_eq!(whole_state(&sweep.scene), sweep.state);
}

#[test]
#[ignore = "needs the lab"]
fn full_an_upgrade_that_the_first_release_proved_without_a_flush_is_undone_after_a_cut() {
    let mut sweep = Sweep::new();
    let running = sweep.stopped_before(Act::Upgrade, COMMIT);
    sweep.scene.host.sh("rm /etc/.provision-run/secured; : >/opt/saltstack/salt/salt-call; sync -f /etc");
    sweep.strike(Break::MachinesPowerCut, running);
    // A first try that gets no further than to take the run over must not hide the reboot from the second.
    sweep
        .scene
        .host
        .sh(r"printf '#!/bin/sh\nrm $0; kill -KILL $PPID' >/usr/local/bin/touch; chmod +x /usr/local/bin/touch");
    assert_ne!(sweep.scene.admin.run("recover").status, Some(0));
    sweep.scene.admin.run("recover").fails(1, "no_answer").says("no longer has");
    assert_eq!(whole_state(&sweep.scene), sweep.state);
}

#[test]
#[ignore = "needs the lab"]
fn full_a_short_part() {
    sweep(0, 8, &[Break::Kill, Break::LinkCut, Break::MachinesPowerCut, Break::AdminsPowerCut]);
}

#[test]
#[ignore = "needs the lab"]
fn whole_sweep_of_kills() {
    hundred_moments(1, &[Break::Kill, Break::Kill, Break::LinkCut]);
}

#[test]
#[ignore = "needs the lab"]
fn whole_sweep_of_power_cuts() {
    hundred_moments(4, &[Break::MachinesPowerCut, Break::MachinesPowerCut, Break::AdminsPowerCut]);
}
