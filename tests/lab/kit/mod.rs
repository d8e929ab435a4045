//! What the tests are made of: masters, hosts, and an admin who runs `provision`.

mod admin;
pub mod cloud;
mod disk;
mod host;
mod master;
pub mod ocean;
mod platform;
mod repository;
mod service;
pub mod vagrant;
mod web;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use admin::{Admin, NO_MIRROR, PROVISION, Ran, Running};
pub use disk::Disk;
pub use host::{Host, INSTALL_PACKAGE};
pub use master::Master;
pub use platform::Platform;
pub use repository::{Kind, Repository};
pub use service::{Posted, Service, public_key};
pub use web::{Proxy, Server};

pub const LAB: &str = "/run/lab";
pub const GATEWAY: &str = "10.77.0.1";
pub const VERSIONS: [&str; 3] = ["3006.29", "3007.16", "3008.4"];
/// The version of the shared master, and of the agent that ready hosts have.
pub const VERSION: &str = VERSIONS[1];
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn cached(path: &str) -> PathBuf {
    Path::new(&std::env::var("LAB_CACHE").expect("run this under tests/lab/bin/sandbox")).join(path)
}

pub fn script(name: &str) -> Command {
    Command::new(repository("tests/lab/bin").join(name))
}

pub fn unique(prefix: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// What a command that must succeed printed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.trim_end().to_owned()
}

#[track_caller]
pub fn sh(script: &str) -> String {
    output(Command::new("sh").args(["-ec", script]))
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// One host, and an admin who knows its host key.
pub struct Scene {
    pub master: Arc<Master>,
    pub host: Host,
    pub admin: Admin,
}

impl Scene {
    pub fn new(master: Arc<Master>, host: Host) -> Self {
        let admin = Admin::of(&master);
        admin.knows(&host);
        Self { master, host, admin }
    }

    pub fn bare() -> Self {
        Self::new(Master::shared(), Host::bare())
    }

    /// The agent is on the host already, which saves the upload.
    pub fn ready(prepare: &str) -> Self {
        Self::new(Master::shared(), Host::ready(prepare))
    }

    pub fn enrolled() -> Self {
        let scene = Self::ready("");
        scene.enrol("").is("enrolled");
        scene
    }

    pub fn id(&self) -> &str {
        &self.host.name
    }

    pub fn enrol(&self, flags: &str) -> Ran {
        self.admin.run(&self.enrolment(flags))
    }

    /// Goes as far as a root shell and the probe.
    pub fn try_login(&self, flags: &str) -> Ran {
        self.enrol(&format!("--dry-run {flags}"))
    }

    pub fn enrolment(&self, flags: &str) -> String {
        format!("-p saltify {} {flags}", self.id())
    }

    /// Runs a command that takes the id last.
    pub fn run(&self, command: &str) -> Ran {
        self.admin.run(&format!("{command} {}", self.id()))
    }

    /// Everything that a failed run must leave as it was.
    pub fn state(&self) -> String {
        let admins =
            sh(&format!("cd {} && grep -r '' state/machines state/journal 2>/dev/null || :", self.admin.path("")));
        format!("{}\n{:?}\n{admins}", self.host.snapshot(), self.master.keys(self.id()))
    }

    #[track_caller]
    pub fn unharmed_by(&self, act: impl FnOnce()) {
        let before = self.state();
        act();
        let after = self.state();
        let only_in = |a: &str, b: &str| {
            a.lines().filter(|line| !b.lines().any(|other| other == *line)).take(30).collect::<Vec<_>>().join("\n")
        };
        assert!(before == after, "gone:\n{}\nnew:\n{}", only_in(&before, &after), only_in(&after, &before));
    }
}
