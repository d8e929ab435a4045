//! The user's own files and commands, on the machine.

use std::fs::Metadata;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::handle::Machine;
use crate::config::ShellLine;
use crate::error::{Code, Error, OrFail, Result};
use crate::ssh::{Call, Reply};

/// Long enough for a first highstate.
pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);
const MOST_FILES: usize = 10_000;

/// One file of a `file_map`.
pub struct FileCopy {
    pub(super) local: PathBuf,
    name: String,
    remote: String,
}

impl FileCopy {
    /// Each file, and each in a folder. All must be there and readable.
    pub fn list(file_map: &[(PathBuf, String)]) -> Result<Vec<Self>> {
        let (mut waiting, mut files) = (Vec::from_iter(file_map.iter().rev().cloned()), Vec::new());
        while let Some((local, remote)) = waiting.pop() {
            let fail = |why: &str| {
                Error::new(Code::Settings, format!("file_map: {} {why}", local.display())).hint("correct file_map")
            };
            let name = name_of(&local);
            // The machine's undo list has a path on each line.
            if [&name, &remote].iter().any(|text| text.contains(char::is_control) || text.trim() != *text) {
                return Err(fail("has a control character or an outer space in its name or destination"));
            } else if local.is_dir() {
                let inside = crate::durable::list(&local)?.into_iter().rev();
                waiting.extend(
                    inside.map(|path| (path.clone(), format!("{}/{}", remote.trim_end_matches('/'), name_of(&path)))),
                );
            } else if local.is_file() && std::fs::File::open(&local).is_ok() {
                files.push(Self { local: local.clone(), name, remote });
            } else {
                return Err(fail("is not a file that can be read"));
            }
            if files.len() + waiting.len() > MOST_FILES {
                return Err(fail("makes it over the limit of 10,000 files"));
            }
        }
        Ok(files)
    }

    /// The arguments of `receive_file`.
    pub(super) fn receiving(&self, metadata: &Metadata) -> [String; 4] {
        let mode = format!("{:o}", metadata.permissions().mode() & 0o755);
        [metadata.len().to_string(), mode, self.remote.clone(), self.name.clone()]
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub struct Ran {
    /// `None` is success.
    pub exit_status: Option<String>,
    /// Its last lines.
    pub output: Vec<String>,
    /// Of a `run_states` that failed, the standard output, which is then not in `output`.
    pub result: String,
}

impl From<&Reply> for Ran {
    fn from(reply: &Reply) -> Self {
        Self {
            exit_status: reply.get("exit_status").map(|status| format!("{status:.10}")),
            output: reply.all("output").map(str::to_owned).collect(),
            result: reply.text("result").unwrap_or_default(),
        }
    }
}

/// What is run once a new minion has answered.
pub struct SaltCall {
    /// The setting that asks for it.
    pub key: &'static str,
    pub line: ShellLine,
    /// It prints the result of a state run.
    pub runs_states: bool,
}

impl Machine {
    pub async fn copy_file(&self, copy: &FileCopy) -> Result<()> {
        let reading = || format!("can't read {}", copy.local.display());
        let file = tokio::fs::File::open(&copy.local).await.or_fail(Code::Settings, reading)?;
        let metadata = file.metadata().await.or_fail(Code::Settings, reading)?;
        let call = Call::new("receive_file", &copy.receiving(&metadata).each_ref().map(String::as_str));
        self.upload(&format!("write {}", copy.remote), call, file.take(metadata.len()), drop).await.map(drop)
    }

    pub async fn run_line(&self, line: &str) -> Result<Ran> {
        self.run(Call::new("run_line", &[line])).await
    }

    /// Only while a run is open on the machine.
    pub async fn run_states(&self, line: &str) -> Result<Ran> {
        self.run(Call::new("run_states", &[line])).await
    }

    async fn run(&self, call: Call) -> Result<Ran> {
        Ok(Ran::from(&self.call_within("run a command", call, Some(COMMAND_TIMEOUT)).await?))
    }

    pub async fn shut_down(&self) -> Result<()> {
        self.call("shut the machine down", Call::new("shut_down", &[])).await.map(drop)
    }
}
