//! Files that must survive a crash: private, versioned, and replaced whole.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, OrFail, Result};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

fn at<T>(path: &Path, doing: &str, result: io::Result<T>) -> Result<T> {
    result
        .or_fail(Code::State, || format!("can't {doing} {}", path.display()))
        .map_err(|error| error.hint("check that this user owns the folder, or choose another with --state or --cache"))
}

pub fn make_folder(path: &Path) -> Result<()> {
    at(path, "create", DirBuilder::new().recursive(true).mode(0o700).create(path))
}

fn parent(path: &Path) -> &Path {
    path.parent().expect("our files are in folders")
}

/// Replaces `path` in one step, with mode 0600.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    make_folder(parent(path))?;
    let replace = || {
        let mut staged = tempfile::NamedTempFile::new_in(parent(path))?;
        staged.write_all(bytes)?;
        staged.as_file().sync_all()?;
        staged.persist(path)?;
        File::open(parent(path))?.sync_all()
    };
    at(path, "write", replace())
}

pub fn write_json(path: &Path, format: u32, content: &impl Serialize) -> Result<()> {
    let mut json = serde_json::to_vec_pretty(&Versioned { format, content }).or_fail(Code::State, || path.display())?;
    json.push(b'\n');
    write(path, &json)
}

pub fn read_json<T: DeserializeOwned>(path: &Path, format: u32) -> Result<Option<T>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => at(path, "read", read)?,
    };
    let damaged = |error| {
        Error::new(Code::State, format!("{} is damaged: {error}", path.display())).hint("restore it, or move it away")
    };
    let found = serde_json::from_slice::<Versioned<serde_json::Map<_, _>>>(&bytes).map_err(damaged)?;
    if found.format != format {
        let message = format!("{} has format {}, and this release reads format {format}", path.display(), found.format);
        return Err(Error::new(Code::State, message).hint("upgrade provision"));
    }
    serde_json::from_value(found.content.into()).map(Some).map_err(damaged)
}

pub fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => at(path, "remove", removed),
    }
}

/// A folder's entries in order; none if it does not exist.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => at(folder, "list", entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()))?,
    };
    paths.sort();
    Ok(paths)
}

/// Held until it is dropped or the process ends, however that happens.
pub struct Lock {
    file: File,
}

impl Lock {
    /// A handle that keeps the lock held in the child process that is given it.
    pub fn share(&self) -> Result<File> {
        self.file.try_clone().or_fail(Code::State, || "can't share a lock")
    }
}

/// `None` if another has it.
pub fn try_lock(path: &Path) -> Result<Option<Lock>> {
    make_folder(parent(path))?;
    let file = at(path, "open", File::options().create(true).read(true).append(true).open(path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock { file })),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => at(path, "lock", Err(error)),
    }
}

/// Waits for the lock, calling `waiting` first if another process has it.
pub async fn lock(path: &Path, waiting: impl FnOnce()) -> Result<Lock> {
    let mut waiting = Some(waiting);
    loop {
        if let Some(lock) = try_lock(path)? {
            return Ok(lock);
        }
        waiting.take().into_iter().for_each(|announce| announce());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
