//! What every driver must do when its cloud misbehaves. Each runs on its fake.

use std::collections::HashSet;

use rustix::process::Signal;

use crate::kit::cloud::{Fake, SECRET};
use crate::kit::ocean::Fault;
use crate::kit::*;

const MAKE: &str = "-p cloud web-1 --keep-on-failure -vv";
const DESTROY: &str = "-d -y web-1 -vv";

/// A fake whose machines are only records, and an admin who has no need of a master.
pub struct Trial<F> {
    fake: F,
    admin: Admin,
    /// A plugin is asked once, and has no lists of images.
    is_plugin: bool,
}

impl<F: Fake> Trial<F> {
    pub fn of(fake: F) -> Self {
        // It never gets as far as a login.
        let admin = fake.serve(&Admin::without_master(), "deploy = false").with_fault("fail:create");
        Self { is_plugin: fake.create_request() == "create", fake, admin }
    }

    #[track_caller]
    fn run(&self, line: &str) -> Ran {
        self.admin.run(line).never_says(&SECRET[..10]).never_says("PRIVATE KEY")
    }

    #[track_caller]
    fn make(&self) {
        self.run(MAKE).says("injected fault");
        assert_eq!(
            (self.fake.machines("web-1"), self.admin.record("web-1")["created"].take()),
            (vec![true], true.into())
        );
        assert_eq!(self.admin.sh("grep -rl MARKER state || :"), "");
    }

    #[track_caller]
    fn has_only(&self, machines: &[&str], after: &str) {
        assert_eq!(self.fake.leftovers(), machines, "after {after}");
        assert_eq!(
            self.admin.sh("find state/machines state/journal state/login-keys -type f 2>/dev/null || :"),
            "",
            "after {after}"
        );
    }

    #[track_caller]
    fn destroy(&self) {
        self.run(DESTROY).is("destroyed");
        self.has_only(&[], "-d");
    }

    /// `false` if it has ended with fewer requests.
    fn kill_at(&self, line: &str, mut is_last: impl FnMut(&str) -> bool + Send + 'static) -> bool {
        let (stalled, has_stalled) = std::sync::mpsc::channel();
        self.fake.sabotage(Box::new(move |request| is_last(request).then(|| stalled.send(())).and(Some(Fault::Stall))));
        let (mut running, mut is_stalled) = (self.admin.start(line), false);
        eventually("it stalls or ends", || {
            is_stalled = has_stalled.try_recv().is_ok();
            is_stalled || running.has_ended()
        });
        running.signal(Signal::KILL);
        self.fake.sabotage(Box::new(|_| None));
        is_stalled
    }

    fn kill_after(&self, line: &str, mut requests: usize) -> bool {
        self.kill_at(line, move |_| {
            requests = requests.wrapping_sub(1);
            requests == 0
        })
    }

    pub fn a_kill_after_each_call(&self) {
        let mut kills = 0;
        while self.kill_after(MAKE, kills + 1) {
            kills += 1;
            self.run("recover").exits(0);
            self.has_only(&[], &format!("a kill at request {kills}"));
        }
        assert!(kills >= 4, "{kills}");
        for kills in 1.. {
            if !self.kill_after(DESTROY, kills) {
                return self.has_only(&[], "-d");
            }
            self.run("recover").exits(0);
            self.has_only(&[], &format!("a kill at request {kills} of -d"));
            self.make();
        }
    }

    pub fn a_lost_reply(&self) {
        for fault in [Fault::DropReply, Fault::FailAfter, Fault::FailBefore] {
            let (create, mut fault) = (self.fake.create_request(), Some(fault));
            self.fake.sabotage(Box::new(move |request| fault.take_if(|_| request == create)));
            if self.is_plugin {
                self.run(MAKE).fails(1, "provider");
                self.has_only(&[], "a lost reply");
            }
            self.make();
            self.destroy();
        }
    }

    pub fn throttling(&self) {
        let mut met = HashSet::new();
        // The first of each kind, up to a number that keeps the test short.
        let mut kinds = move |request: &str| met.len() < 12 && met.insert(request.replace(char::is_numeric, ""));
        self.fake.sabotage(Box::new(move |request| kinds(request).then_some(Fault::Throttle)));
        if self.is_plugin {
            self.run(MAKE).fails(75, "provider_unavailable");
            return self.has_only(&[], "throttling");
        }
        self.make();
        self.fake.sabotage(Box::new(|_| None));
        self.destroy();
    }

    pub fn a_bad_credential(&self) {
        let wrong = self.admin.with("CLOUD_SECRET", "wrong_CANARY");
        wrong.run(MAKE).fails(1, "provider").never_says("CANARY");
        self.has_only(&[], "a bad credential");
        self.make();
        wrong.run(DESTROY).fails(1, "provider").never_says("CANARY");
        assert!(!self.admin.record("web-1").is_null());
        self.destroy();
    }

    pub fn a_strangers_machine(&self) {
        self.make();
        self.fake.remove("web-1");
        self.fake.add("web-1");
        self.run("power stop web-1").fails(1, "provider");
        self.run(DESTROY).is("destroyed");
        assert_eq!(self.fake.machines("web-1"), [true]);
        self.has_only(&["web-1"], "-d");
        self.fake.remove("web-1");

        let create = self.fake.create_request();
        assert!(self.kill_at(MAKE, move |request| request == create));
        self.fake.remove("web-1");
        self.fake.add("web-1");
        self.run("recover");
        assert_eq!(self.fake.machines("web-1"), [true]);
        self.fake.remove("web-1");
        self.run("recover").exits(0);
        self.has_only(&[], "recover");
    }

    pub fn a_protected_machine(&self) {
        self.make();
        self.fake.protect("web-1", true);
        self.run(DESTROY).fails(1, "provider");
        assert!(self.fake.machines("web-1") == [true] && !self.admin.record("web-1").is_null());
        self.fake.protect("web-1", false);
        self.destroy();
    }

    pub fn power(&self) {
        self.make();
        for (action, outcome, is_on) in [
            ("start", "unchanged", true),
            ("stop --dry-run", "planned", true),
            ("reboot", "updated", true),
            ("stop", "updated", false),
            ("stop", "unchanged", false),
        ] {
            self.run(&format!("power {action} web-1")).is(outcome);
            assert_eq!(self.fake.machines("web-1"), [is_on], "{action}");
        }
        self.run("power reboot web-1").exits(75);
        self.run("-a start web-1").is("updated");
        self.fake.ignore_shutdown();
        self.run(&format!("power stop web-1 {}", if self.is_plugin { "" } else { "--set wait_for_ip_timeout=1s" }))
            .exits(75)
            .says("has not shut down");
        assert_eq!(self.fake.machines("web-1"), [true]);
        self.destroy();
    }

    pub fn lists(&self) {
        for list in ["images", "sizes", "locations"].iter().filter(|_| !self.is_plugin) {
            assert!(!self.run(&format!("--list-{list} sky")).exits(0).reports().is_empty());
        }
        (0..25).for_each(|number| self.fake.add(&format!("filler{number}")));
        self.make();
        let standings = || {
            let (ours, others): (Vec<_>, Vec<_>) =
                self.run("instances").exits(0).reports().into_iter().partition(|row| row["name"] == "web-1");
            assert!(others.len() == 25 && others.iter().all(|row| row["standing"] == "foreign"));
            Vec::from_iter(ours.into_iter().map(|mut row| row["standing"].take()))
        };
        assert_eq!(standings(), ["tracked"]);
        self.admin.sh("mv state/machines aside");
        assert_eq!(standings(), ["lost"]);
        self.admin.sh("mv -T aside state/machines");
        self.fake.remove("web-1");
        assert_eq!(standings(), ["gone"]);
    }
}

fn from_nothing_to_a_ping_and_back(fake: impl Fake) {
    let (master, name) = (Master::shared(), &unique("made"));
    let (admin, enrol) = (fake.serve(&Admin::of(&master), ""), format!("-p cloud {name} -vv"));
    fake.boot("--init none");
    admin.run(&format!("{enrol} --dry-run")).is("planned").says("create ");
    assert_eq!(fake.leftovers(), [""; 0]);
    admin.run(&enrol).is("enrolled").never_says("trusting").never_says(SECRET).never_says("PRIVATE KEY");
    master.hears(name);
    admin.run(&enrol).is("unchanged");
    admin.run(&format!("-d -y {name}")).is("destroyed");
    assert!(fake.leftovers().is_empty() && master.keys(name).is_empty() && admin.record(name).is_null());
}

macro_rules! suite {
    ($($driver:ident: $fake:expr,)*) => {$(
        mod $driver {
            use super::Trial;
            use crate::kit::*;

            #[test]
            #[ignore = "needs the lab"]
            fn goes_from_nothing_to_a_ping_and_back() {
                super::from_nothing_to_a_ping_and_back($fake);
            }

            #[test]
            #[ignore = "needs the lab"]
            fn leaks_nothing_after_a_kill_at_any_call() {
                Trial::of($fake).a_kill_after_each_call();
            }

            #[test]
            #[ignore = "needs the lab"]
            fn bears_lost_replies_throttling_and_a_bad_credential() {
                Trial::of($fake).a_lost_reply();
                Trial::of($fake).throttling();
                Trial::of($fake).a_bad_credential();
            }

            #[test]
            #[ignore = "needs the lab"]
            fn spares_a_stranger_and_a_protected_machine() {
                Trial::of($fake).a_strangers_machine();
                Trial::of($fake).a_protected_machine();
            }

            #[test]
            #[ignore = "needs the lab"]
            fn lists_and_switches_its_machines() {
                Trial::of($fake).lists();
                Trial::of($fake).power();
            }
        }
    )*};
}

suite! {
    digitalocean: ocean::Ocean::new(ocean::Boot::Hollow),
    ec2: cloud::Cloud::new(&cloud::ec2::KIND),
    hetzner: cloud::Cloud::new(&cloud::hetzner::KIND),
    proxmox_qemu: cloud::Cloud::new(&cloud::proxmox::QEMU),
    proxmox_lxc: cloud::Cloud::new(&cloud::proxmox::LXC),
    libvirt: cloud::Cloud::new(&cloud::virsh::KIND),
    plugin: cloud::Cloud::new(&cloud::plugin::KIND),
}
