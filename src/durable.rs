//! Files that must survive a crash: private, versioned, and replaced whole.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Code, Error, OrFail, Result, causes};

/// What is kept as a JSON file with a `format` number.
pub trait Stored: Serialize + DeserializeOwned {
    /// The first turns format 1 into format 2, and so on. So there is no new format without its migration.
    const MIGRATIONS: &[fn(&mut Map<String, Value>)] = &[];
}

fn format_of<T: Stored>() -> usize {
    T::MIGRATIONS.len() + 1
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: usize,
    #[serde(flatten)]
    content: T,
}

fn at<T>(path: &Path, doing: &str, result: io::Result<T>) -> Result<T> {
    result
        .or_fail(Code::State, || format!("can't {doing} {}", path.display()))
        .map_err(|error| error.hint("check that this user owns the folder, or choose another with --state or --cache"))
}

pub fn make_folder(path: &Path) -> Result<()> {
    let new = Vec::from_iter(path.ancestors().take_while(|folder| !Path::new(".").join(folder).exists()));
    at(path, "create", DirBuilder::new().recursive(true).mode(0o700).create(path))?;
    new.into_iter().try_for_each(flush_name)
}

/// Until this returns, a power cut may undo that `path` was made, moved or removed.
pub fn flush_name(path: &Path) -> Result<()> {
    at(path, "flush", File::open(Path::new(".").join(parent(path))).and_then(|folder| folder.sync_all()))
}

fn parent(path: &Path) -> &Path {
    path.parent().expect("our files are in folders")
}

/// Replaces `path` in one step, with mode 0600.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_all(&[(path, bytes)])
}

/// The files are of one folder. All are written before any is flushed, so that the disk can take them together.
fn write_all(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Result<()> {
    let Some((first, _)) = files.first() else { return Ok(()) };
    crate::fault::step("write a file")?;
    make_folder(parent(first.as_ref()))?;
    let mut staged = Vec::new();
    for (path, bytes) in files.iter().map(|(path, bytes)| (path.as_ref(), bytes.as_ref())) {
        let file = tempfile::NamedTempFile::new_in(parent(path));
        staged.push((path, at(path, "write", file.and_then(|mut file| file.write_all(bytes).map(|()| file)))?));
    }
    staged.iter().try_for_each(|(path, file)| at(path, "write", file.as_file().sync_all()))?;
    for (path, file) in staged {
        at(path, "write", file.persist(path).map_err(Into::into))?;
    }
    flush_name(first.as_ref())
}

pub fn save<T: Stored>(path: &Path, content: &T) -> Result<()> {
    save_all([(path.to_owned(), content)])
}

/// For files of one folder.
pub fn save_all<'a, T: Stored + 'a>(files: impl IntoIterator<Item = (PathBuf, &'a T)>) -> Result<()> {
    let mut texts = Vec::new();
    for (path, content) in files {
        let versioned = Versioned { format: format_of::<T>(), content };
        let json = serde_json::to_string_pretty(&versioned).or_fail(Code::State, || path.display())?;
        texts.push((path, json + "\n"));
    }
    write_all(&texts)
}

/// An older format is migrated in memory. The file changes only when it is next saved.
pub fn load<T: Stored>(path: &Path) -> Result<Option<T>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => at(path, "read", read)?,
    };
    let Versioned::<Map<_, _>> { format, mut content } =
        serde_json::from_slice(&bytes).map_err(|error| damaged(path, causes(&error)))?;
    let passed = format.checked_sub(1).ok_or_else(|| damaged(path, "there is no format 0"))?;
    let due = T::MIGRATIONS.get(passed..).ok_or_else(|| {
        let newest = format_of::<T>();
        Error::new(
            Code::State,
            format!("{} has format {format}, and this release reads up to {newest}", path.display()),
        )
        .hint("upgrade provision")
    })?;
    due.iter().for_each(|migrate| migrate(&mut content));
    serde_json::from_value(content.into()).map(Some).map_err(|error| damaged(path, causes(&error)))
}

pub fn damaged(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::new(Code::State, format!("{} is damaged: {why}", path.display())).hint("restore it, or move it away")
}

pub fn remove(path: &Path) -> Result<()> {
    crate::fault::step("remove a file")?;
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => at(path, "remove", removed).and_then(|()| flush_name(path)),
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

/// Held until it is dropped or the process ends, however that happens. Its file goes when it is dropped.
pub struct Lock {
    file: Option<File>,
    path: PathBuf,
    is_shared: AtomicBool,
}

impl Lock {
    /// A handle that keeps the lock held in the child process that is given it.
    pub fn share(&self) -> Result<File> {
        self.is_shared.store(true, Ordering::Relaxed);
        self.file.as_ref().expect("only `drop` takes it").try_clone().or_fail(Code::State, || "can't share a lock")
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Only a holder may remove the file, and a child may still be one. A file that stays does no harm.
        if *self.is_shared.get_mut() {
            self.file = None;
            let _ = try_lock(&self.path);
        } else {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

/// `None` if another has it.
pub fn try_lock(path: &Path) -> Result<Option<Lock>> {
    make_folder(parent(path))?;
    loop {
        let file = at(path, "open", File::options().create(true).read(true).append(true).open(path))?;
        match file.try_lock() {
            // The last holder may have removed it since we opened it.
            Ok(()) if at(path, "lock", file.metadata())?.nlink() == 0 => {}
            Ok(()) => return Ok(Some(Lock { file: Some(file), path: path.to_owned(), is_shared: false.into() })),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return at(path, "lock", Err(error)),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Third {
        hosts: Vec<String>,
    }

    impl Stored for Third {
        const MIGRATIONS: &[fn(&mut Map<String, Value>)] = &[
            |json| drop(json.remove("name").map(|name| json.insert("host".into(), name))),
            |json| drop(json.remove("host").map(|host| json.insert("hosts".into(), vec![host].into()))),
        ];
    }

    #[test]
    fn each_older_format_is_migrated_and_a_newer_one_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let loaded = |text: &str| {
            std::fs::write(&file, text).unwrap();
            load::<Third>(file.path()).map_err(|error| error.message)
        };
        for text in
            [r#"{"format": 1, "name": "a"}"#, r#"{"format": 2, "host": "a"}"#, r#"{"format": 3, "hosts": ["a"]}"#]
        {
            assert_eq!(loaded(text), Ok(Some(Third { hosts: vec!["a".into()] })));
        }
        assert!(loaded(r#"{"format": 4, "hosts": []}"#).unwrap_err().contains("has format 4"));
        for text in [r#"{"format": 0, "hosts": []}"#, r#"{"format": 3}"#, r#"{"format": 1"#, ""] {
            assert!(loaded(text).unwrap_err().contains("is damaged"), "{text}");
        }
    }

    #[test]
    fn a_lock_has_one_holder_at_a_time_and_leaves_no_file() {
        let (folder, is_held) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let contend = || {
            for _lock in std::iter::repeat_with(|| try_lock(&folder.path().join("a")).unwrap()).flatten().take(300) {
                assert!(!is_held.swap(true, Ordering::SeqCst));
                std::thread::yield_now();
                is_held.store(false, Ordering::SeqCst);
            }
        };
        std::thread::scope(|scope| [(); 3].map(|()| drop(scope.spawn(contend))));
        assert_eq!(list(folder.path()).unwrap(), [] as [PathBuf; 0]);
    }

    #[test]
    fn a_lock_that_a_child_still_has_stays_held() {
        let folder = tempfile::tempdir().unwrap();
        let _childs = try_lock(&folder.path().join("a")).unwrap().unwrap().share().unwrap();
        assert!(try_lock(&folder.path().join("a")).unwrap().is_none());
    }
}
