//! Salt's deb and rpm packages on a machine. `bootstrap/packages.sh` does the work.

use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::handle::Machine;
use crate::config::PackageSettings;
use crate::error::{Code, OrFail, Result};
use crate::event::{Event, Events};
use crate::model::Sha256Digest;
use crate::ssh::{Call, Reply, STEP_TIMEOUT};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackageKind {
    Deb,
    Rpm,
}

impl PackageKind {
    /// Salt's own, beneath the repository.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Deb => "saltproject-deb",
            Self::Rpm => "saltproject-rpm",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Package {
    pub name: String,
    /// As the package manager spells it.
    pub version: String,
}

/// One line of a file on the machine.
#[derive(Debug, Clone, PartialEq)]
pub struct Line {
    pub file: String,
    pub number: usize,
    pub text: String,
}

#[derive(Debug, Clone, Default)]
pub struct PackageFacts {
    /// `None` without apt or dnf.
    pub kind: Option<PackageKind>,
    pub installed: Vec<Package>,
    /// One of its sources seems to be for Salt.
    pub has_salt_source: bool,
    /// One is the repository of the settings.
    pub has_repository: bool,
    /// The lines that may hold Salt to a version, file by file.
    pub pins: Vec<Vec<Line>>,
}

/// A package's file on our side.
#[derive(Debug, Clone)]
pub struct PackageFile {
    pub package: Package,
    pub path: PathBuf,
    pub sha256: Sha256Digest,
}

/// What is to become of a machine's packages.
#[derive(Debug, Clone)]
pub struct Packaging {
    pub old: Vec<Package>,
    /// Empty if an agent takes their place.
    pub new: Vec<Package>,
    /// Any that is not among these, the machine fetches.
    pub files: Vec<PackageFile>,
    /// Files of our own for the package manager, each with its path.
    pub written: Vec<(&'static str, String)>,
    /// As they are to be.
    pub pins: Vec<Line>,
    /// In words.
    pub changes: Vec<String>,
    pub lock_timeout: Duration,
}

impl PackageFacts {
    fn read(reply: &Reply) -> Self {
        let package = |line: &str| {
            let (name, version) = line.split_once(' ')?;
            let is_plain = line.chars().all(|c| c.is_ascii_alphanumeric() || " +-.:_~".contains(c));
            is_plain.then(|| Package { name: name.into(), version: version.into() })
        };
        let lines_of = |(place, file): (usize, &str)| {
            let line = |said: &str| {
                let (number, text) = said.split_once(':')?;
                Some(Line { file: file.into(), number: number.parse().ok()?, text: text.trim_end().into() })
            };
            reply.all(&format!("pin_{}", place + 1)).filter_map(line).collect()
        };
        Self {
            kind: match reply.get("package_kind") {
                Some("deb") => Some(PackageKind::Deb),
                Some("rpm") => Some(PackageKind::Rpm),
                _ => None,
            },
            installed: reply.all("package").filter_map(package).collect(),
            has_salt_source: reply.has("has_salt_source"),
            has_repository: reply.has("has_repository"),
            pins: reply.all("pin_file").take(100).enumerate().map(lines_of).collect(),
        }
    }
}

impl Packaging {
    pub fn installs(&self) -> bool {
        !self.new.is_empty()
    }

    /// For a call that may wait for the package manager's lock.
    pub(super) fn step_limit(&self) -> Duration {
        STEP_TIMEOUT * 2 + self.lock_timeout * 3
    }

    /// For a minion that is stopped.
    pub(super) fn swap(&self) -> Call {
        match self.new.first() {
            Some(package) => Call::new("install_packages", &[&package.version]),
            None => Call::new("remove_packages", &Vec::from_iter(self.old.iter().map(|package| package.name.as_str()))),
        }
    }

    fn fetch(&self, function: &'static str, packages: &[Package]) -> Call {
        let unsent = packages.iter().filter(|package| !self.files.iter().any(|file| file.package == **package));
        let words = Vec::from_iter(unsent.map(|Package { name, version }| format!("{name}={version}")));
        if words.is_empty() {
            Call::default()
        } else {
            Call::new(function, &Vec::from_iter(words.iter().map(String::as_str)))
        }
    }
}

impl Machine {
    pub async fn probe_packages(&self, settings: &PackageSettings) -> Result<PackageFacts> {
        let call = Call::new("probe_packages", &[settings.url_of("saltproject-").as_str()]);
        self.call("look at its packages", call).await.map(|reply| PackageFacts::read(&reply))
    }

    /// Gets the old and the new packages onto the machine, and changes none of them yet.
    pub async fn stage_packages(&self, packaging: &Packaging, events: &Events) -> Result<()> {
        let mut call = Call::new("stage_packages", &[&packaging.lock_timeout.as_secs().to_string()]);
        for (path, text) in &packaging.written {
            call = call.then("put_file", &[path, "644", text]);
        }
        self.call("make room for the packages", call).await?;
        for file in &packaging.files {
            self.send_package(file, if packaging.new.contains(&file.package) { "new" } else { "old" }, events).await?;
        }
        // A pin may be all that lets dnf see the old version.
        let mut call = packaging.fetch("fetch_old_packages", &packaging.old);
        for Line { file, number, text } in &packaging.pins {
            call = call.then("replace_line", &[file, &number.to_string(), text]);
        }
        call = call.and(packaging.fetch("fetch_new_packages", &packaging.new)).then("prepare_packages", &[]);
        self.call_within("fetch the packages", call, Some(packaging.step_limit())).await.map(drop)
    }

    async fn send_package(
        &self,
        PackageFile { path, sha256, .. }: &PackageFile,
        side: &str,
        events: &Events,
    ) -> Result<()> {
        let reading = || format!("can't read {}", path.display());
        let file = tokio::fs::File::open(path).await.or_fail(Code::Settings, reading)?;
        let total = file.metadata().await.or_fail(Code::Settings, reading)?.len();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let call = Call::new("receive_package", &[&total.to_string(), &sha256.to_string(), side, &name]);
        let progress = |done| events.send(Event::Transfer { verb: "upload", done, total });
        self.upload("send a package", call, file.take(total), progress).await.map(drop)
    }
}
