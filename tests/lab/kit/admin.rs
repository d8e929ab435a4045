use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Once;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use super::{Host, LAB, Master, SYSTEM_PATH, VERSIONS, cached, eventually, output, read, sh, unique};

pub const PROVISION: &str = env!("CARGO_BIN_EXE_provision");
/// Nothing listens there. It keeps a test from the real download server even outside the sandbox.
pub const NO_MIRROR: &str = "agent.mirror = \"http://127.0.0.1:1/onedir\"\n";

/// A user of `provision`, with a home, settings and state of their own.
#[derive(Clone)]
pub struct Admin {
    folder: String,
    variables: Vec<(String, String)>,
}

impl Admin {
    pub fn without_master() -> Self {
        let admin = Self { folder: format!("{LAB}/tmp/{}", unique("admin")), variables: Vec::new() };
        admin.write("settings/provision.toml", NO_MIRROR);
        sh(&format!("cp -r {LAB}/home/.ssh {0} && touch {0}/.ssh/known_hosts", admin.folder));
        let admin = (admin.with("HOME", &admin.folder).with("PATH", SYSTEM_PATH))
            .with("SALT_CONFIG_DIR", &admin.path("no-salt"))
            .with("PROVISION_SETTINGS", &admin.path("settings"))
            .with("PROVISION_STATE", &admin.path("state"))
            .with("PROVISION_CACHE", &format!("{LAB}/tmp/cache"));
        static WARM: Once = Once::new();
        WARM.call_once(|| {
            for version in VERSIONS {
                output(&mut admin.command(&[
                    "agent",
                    "add",
                    cached(&format!("salt-{version}/agent.tar")).to_str().unwrap(),
                ]));
            }
        });
        admin
    }

    pub fn of(master: &Master) -> Self {
        Self::without_master()
            .with("PATH", &format!("{}:{SYSTEM_PATH}", master.path("salt")))
            .with("SALT_CONFIG_DIR", &master.path("etc/salt"))
    }

    pub fn with(&self, variable: &str, value: &str) -> Self {
        let mut admin = self.clone();
        admin.variables.push((variable.into(), value.into()));
        admin
    }

    /// Lets what they run use the lab's scripts.
    pub fn in_the_lab(&self) -> Self {
        self.with("LAB_CGROUP", &std::env::var("LAB_CGROUP").unwrap())
            .with("PROVISION_LAB_CACHE", cached("").to_str().unwrap())
    }

    pub fn with_fault(&self, fault: &str) -> Self {
        self.with("PROVISION_TEST_FAULT", fault)
    }

    pub fn with_empty_cache(&self) -> Self {
        self.with("PROVISION_CACHE", &self.path("cache"))
    }

    pub fn path(&self, path: &str) -> String {
        format!("{}/{path}", self.folder)
    }

    pub fn write(&self, path: &str, text: &str) -> String {
        let path = self.path(path);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn write_program(&self, path: &str, text: &str) -> String {
        let path = self.write(path, text);
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    pub fn append(&self, path: &str, line: &str) {
        self.write(path, &format!("{}{line}\n", read(self.path(path))));
    }

    /// Adds to provision.toml.
    pub fn set(&self, lines: &str) {
        self.append("settings/provision.toml", lines);
    }

    pub fn knows(&self, host: &Host) {
        self.append(".ssh/known_hosts", &format!("{},{} {}", host.name, host.address, host.host_key()));
    }

    /// Runs shell lines in their home.
    #[track_caller]
    pub fn sh(&self, lines: &str) -> String {
        output(self.program("sh").args(["-ec", lines]))
    }

    pub fn record(&self, id: &str) -> Value {
        std::fs::read(self.path(&format!("state/machines/{id}.json")))
            .map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.clone()).env("PROVISION", PROVISION).current_dir(&self.folder);
        command
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = self.program(PROVISION);
        command.args(words);
        command
    }

    /// Starts `provision` with `--json`. The line is split at spaces.
    pub fn start(&self, line: &str) -> Running {
        let [stdout, stderr] = ["out", "err"].map(|name| format!("{LAB}/tmp/{}", unique(name)));
        let mut command = self.command(&Vec::from_iter(line.split_whitespace().chain(["--json"])));
        command
            .stdin(Stdio::null())
            .stdout(std::fs::File::create(&stdout).unwrap())
            .stderr(std::fs::File::create(&stderr).unwrap());
        Running { child: command.process_group(0).spawn().unwrap(), line: line.into(), stdout, stderr }
    }

    pub fn run(&self, line: &str) -> Ran {
        self.start(line).finish()
    }

    /// The run must get as far as `stage`, and fail there for no other reason.
    #[track_caller]
    pub fn fail_after(&self, stage: &str, line: &str) -> Ran {
        let ran = self.with_fault(&format!("fail:{stage}")).run(line).exits(1).says("injected fault");
        assert!(ran.reports().iter().any(|report| report["error"]["stage"] == stage), "not in {stage}: {ran}");
        ran
    }

    /// Returns once the run has done all of `stage`, and waits there.
    #[track_caller]
    pub fn hold_after(&self, stage: &str, line: &str) -> Running {
        self.with_fault(&format!("hang:{stage}")).start(line).until_it_says(&format!("holding after {stage}"))
    }

    /// Runs it on a terminal, typing each answer when its prompt appears. `stdout` is the whole screen.
    pub fn run_on_terminal(&self, line: &str, answers: &[(&str, &str)]) -> Ran {
        let mut script = self.program("script");
        script
            .args(["-qec", &format!("stty cols 100 rows 30; exec {PROVISION} {line}"), "/dev/null"])
            .env("TERM", "xterm");
        let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut keyboard, mut screen, mut answers) =
            (child.stdin.take().unwrap(), Vec::new(), answers.iter().peekable());
        for byte in std::io::BufReader::new(child.stdout.take().unwrap()).bytes() {
            screen.push(byte.unwrap());
            if let Some((_, answer)) = answers.next_if(|(prompt, _)| screen.ends_with(prompt.as_bytes())) {
                writeln!(keyboard, "{answer}").unwrap();
            }
        }
        let stdout = String::from_utf8_lossy(&screen).into_owned();
        assert_eq!(answers.next(), None, "a prompt did not come:\n{stdout}");
        Ran { line: line.into(), status: child.wait().unwrap().code(), stdout, stderr: String::new() }
    }
}

pub struct Running {
    child: Child,
    line: String,
    stdout: String,
    stderr: String,
}

impl Running {
    pub fn peak_mib(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? >> 10)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn until_it_says(mut self, text: &str) -> Self {
        eventually(&format!("it says {text}"), || self.has_ended() || read(&self.stderr).contains(text));
        assert!(read(&self.stderr).contains(text), "it never said {text}:\n{}", read(&self.stderr));
        self
    }

    /// With the fault `stop:`. `false` if it has ended instead.
    pub fn stops(&mut self) -> bool {
        let stat = format!("/proc/{}/stat", self.child.id());
        eventually("it stops", || self.has_ended() || read(&stat).contains(") T "));
        !self.has_ended()
    }

    pub fn resumed(mut self) -> Self {
        if !self.has_ended() {
            kill_process_group(Pid::from_child(&self.child), Signal::CONT).unwrap();
        }
        self
    }

    /// Signals its process group, as a terminal does.
    pub fn signal(mut self, signal: Signal) -> Ran {
        if !self.has_ended() {
            kill_process_group(Pid::from_child(&self.child), signal).unwrap();
        }
        self.finish()
    }

    pub fn finish(mut self) -> Ran {
        let status = self.child.wait().unwrap().code();
        Ran { line: self.line, status, stdout: read(self.stdout), stderr: read(self.stderr) }
    }
}

pub struct Ran {
    line: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "provision {}: exit {:?}\n{}{}", self.line, self.status, self.stderr, self.stdout)
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { line: format!("{command:?}"), status: output.status.code(), stdout, stderr }
    }

    pub fn reports(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn report(&self) -> Value {
        self.reports().pop().unwrap_or_default()
    }

    /// One field of each report.
    pub fn column(&self, name: &str) -> Value {
        self.reports().into_iter().map(|mut report| report[name].take()).collect()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self}");
        self
    }

    /// It succeeded, and every machine had this outcome.
    #[track_caller]
    pub fn is(self, outcome: &str) -> Self {
        assert!(
            !self.stdout.is_empty() && self.reports().iter().all(|report| report["outcome"] == outcome),
            "not {outcome}: {self}"
        );
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self, status: i32, code: &str) -> Self {
        assert!(self.report()["error"]["code"] == code, "not {code}: {self}");
        self.exits(status)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text) || self.stdout.contains(text), "no {text:?} in {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.stderr.contains(text) && !self.stdout.contains(text), "{text:?} in {self}");
        self
    }
}
