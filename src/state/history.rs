//! Who changed what, and when: a line of JSON for each, appended to one file. It holds no secrets.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::durable;
use crate::error::{Code, Error, OrFail, Result};
use crate::event::{Event, Events};
use crate::model::{MinionId, Trust, Version, random_token};

const FORMAT: u32 = 1;
const NAME: &str = "history.jsonl";
const LONGEST_LINE: u64 = 1 << 20;
/// The outcome of a run that has begun. A later line of the same run takes its place.
pub const UNFINISHED: &str = "unfinished";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deed {
    format: u32,
    pub run: String,
    /// In RFC 3339 and UTC, so that it sorts as text.
    pub time: String,
    /// Behind sudo, if that was used.
    pub user: String,
    pub command: String,
    /// `None` for a change to a master, a token or the cache.
    pub id: Option<MinionId>,
    pub master: Option<String>,
    pub outcome: String,
    pub changes: Vec<String>,
    /// `None` if there was no record, or is none.
    pub from: Option<Snapshot>,
    pub to: Option<Snapshot>,
    pub error: Option<Failure>,
}

/// The part of a record that tells what became of a machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub profile: String,
    pub host: Option<String>,
    pub instance: Option<String>,
    pub fingerprint: Option<String>,
    pub agent_version: Option<Version>,
    pub trust: Option<Trust>,
}

/// Without what a machine has logged, which is not known to be free of secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: String,
    pub message: String,
}

impl From<&Record> for Snapshot {
    fn from(record: &Record) -> Self {
        let minion = record.minion.as_ref();
        Self {
            profile: record.profile.clone(),
            host: record.login.as_ref().map(|login| login.host.clone()),
            instance: record.instance_id().filter(|_| record.driver != "saltify").cloned(),
            fingerprint: minion.map(|minion| minion.public_key.fingerprint()),
            agent_version: minion.and_then(|minion| minion.agent_version.clone()),
            trust: minion.map(|minion| minion.trust),
        }
    }
}

impl Deed {
    /// By this user, just now.
    pub fn new(command: &str, outcome: impl ToString, changes: impl IntoIterator<Item = String>) -> Self {
        let named = ["SUDO_USER", "DOAS_USER", "LOGNAME", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
        Self {
            format: FORMAT,
            run: random_token(),
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            user: named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw())),
            command: command.into(),
            id: None,
            master: None,
            outcome: outcome.to_string(),
            changes: changes.into_iter().take(200).map(|change| format!("{change:.600}")).collect(),
            from: None,
            to: None,
            error: None,
        }
    }

    pub fn between(self, from: Option<Snapshot>, to: Option<Snapshot>) -> Self {
        Self { from, to, ..self }
    }

    pub fn about(self, id: &MinionId) -> Self {
        Self { id: Some(id.clone()), ..self }
    }

    pub fn at(self, master: impl ToString) -> Self {
        Self { master: Some(master.to_string()), ..self }
    }

    pub fn with_error(self, error: Option<&Error>) -> Self {
        let failure =
            |error: &Error| Failure { code: error.code.name().into(), message: format!("{:.600}", error.message) };
        Self { error: error.map(failure), ..self }
    }
}

pub struct History {
    pub(super) folder: PathBuf,
}

impl History {
    /// What is done stays done, so a failure here only warns.
    pub fn add(&self, deeds: &[Deed], events: &Events) {
        if let Some(Err(error)) = (!deeds.is_empty()).then(|| self.append(deeds)) {
            events.once(Event::Warning, format!("this is missing from the history: {error}"));
        }
    }

    /// The file is opened each time, so it can be rotated at any time.
    fn append(&self, deeds: &[Deed]) -> Result<()> {
        crate::fault::step("add to the history")?;
        durable::make_folder(&self.folder)?;
        let path = self.folder.join(NAME);
        let write = || {
            let mut file = File::options().create(true).read(true).append(true).mode(0o600).open(&path)?;
            let (length, mut last) = (file.metadata()?.len(), [b'\n']);
            file.read_at(&mut last, length.saturating_sub(1))?;
            // A line that a power cut has torn must not take the next one with it.
            let mut lines = String::from(if last == [b'\n'] { "" } else { "\n" });
            lines.extend(deeds.iter().map(|deed| format!("{}\n", serde_json::json!(deed))));
            file.write_all(lines.as_bytes())?;
            // Until it has ended, a run has its journal.
            let has_ended = deeds.iter().any(|deed| deed.outcome != UNFINISHED);
            has_ended.then(|| file.sync_data()).transpose().map(|_| length == 0)
        };
        let is_new = write().or_fail(Code::State, || format!("can't write {}", path.display()))?;
        if is_new { durable::flush_name(&path) } else { Ok(()) }
    }

    /// The oldest first, with those in the files that rotation has left beside it.
    pub fn read(&self, wanted: impl Fn(&Deed) -> bool, events: &Events) -> Result<Vec<Deed>> {
        let is_ours = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(NAME));
        let mut deeds = Vec::new();
        for path in durable::list(&self.folder)?.into_iter().filter(is_ours) {
            let damaged = read_file(&path, |deed| deeds.extend(wanted(&deed).then_some(deed)))?;
            if let [first, ..] = damaged[..] {
                let place = format!("{}:{first}", path.display());
                events.warn(format!(
                    "{place} is damaged, or has a newer format; {} such lines are left out",
                    damaged.len()
                ));
            }
        }
        deeds.sort_by(|a, b| a.time.cmp(&b.time));
        let last: HashMap<_, _> = deeds.iter().enumerate().map(|(place, deed)| (deed.run.clone(), place)).collect();
        let is_overtaken = |(place, deed): &(usize, Deed)| deed.outcome == UNFINISHED && last[&deed.run] != *place;
        Ok(deeds.into_iter().enumerate().filter(|it| !is_overtaken(it)).map(|(_, deed)| deed).collect())
    }
}

/// Returns the numbers of the lines that it could not read.
fn read_file(path: &Path, mut found: impl FnMut(Deed)) -> Result<Vec<usize>> {
    let mut read = || {
        let (file, mut damaged) = (File::open(path)?, Vec::new());
        let is_packed = path.extension().is_some_and(|extension| extension == "gz");
        let bytes: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let mut bytes = BufReader::new(bytes);
        for number in 1.. {
            let mut line = Vec::new();
            if (&mut bytes).take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            match serde_json::from_slice::<Deed>(line) {
                Ok(deed) if deed.format == FORMAT => found(deed),
                _ => damaged.extend((!line.is_empty()).then_some(number)),
            }
        }
        std::io::Result::Ok(damaged)
    };
    read().or_fail(Code::State, || format!("can't read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_across_rotations_and_torn_lines() {
        let folder = tempfile::tempdir().unwrap();
        let (history, events, path) =
            (History { folder: folder.path().into() }, Events::discarded(), folder.path().join(NAME));
        let add = |second: u8, run: &str, outcome: &str| {
            let time = format!("2027-01-01T00:00:0{second}.000Z");
            history.add(&[Deed { time, run: run.into(), ..Deed::new("rekey", outcome, []) }], &events);
        };
        add(1, "a", UNFINISHED);
        add(2, "b", UNFINISHED);
        let mut packed =
            flate2::write::GzEncoder::new(File::create(path.with_extension("jsonl.2.gz")).unwrap(), Default::default());
        packed.write_all(&std::fs::read(&path).unwrap()).and_then(|()| packed.finish()).unwrap();
        std::fs::write(&path, "{\"format\": 1, \"ru").unwrap();
        add(3, "a", "updated");
        std::fs::rename(&path, path.with_extension("jsonl.1")).unwrap();
        add(4, "c", "failed");
        let read = history.read(|_| true, &events).unwrap();
        let told = Vec::from_iter(read.iter().map(|deed| format!("{} {}", deed.run, deed.outcome)));
        assert_eq!(told, ["b unfinished", "a updated", "c failed"]);
    }
}
