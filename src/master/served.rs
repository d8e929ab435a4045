//! A file that is on the masters' file servers for as long as one minion needs it.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::group::Master;
use crate::error::{Code, Error, OrFail, Result};
use crate::model::{MinionId, Sha256Digest};

const FOLDER: &str = "_provision";
const PULL: &str = "add --set agent.transfer=pull, and the machine fetches the agent from agent.mirror";
/// Held while the folder is made or removed.
static FOLDER_TURN: Mutex<()> = Mutex::new(());

/// It is removed when this is dropped.
pub struct Served {
    /// After `salt://`.
    pub name: String,
    pub sha256: String,
    paths: Vec<PathBuf>,
}

impl Drop for Served {
    fn drop(&mut self) {
        let _turn = FOLDER_TURN.lock();
        for path in &self.paths {
            // Either may be missing, and the folder may hold another minion's file.
            let _ = std::fs::remove_file(path);
            let _ = path.parent().map(std::fs::remove_dir);
        }
    }
}

impl Master {
    /// The first of each master's `file_roots` for `base`.
    pub fn file_roots(&self) -> Result<Vec<&Path>> {
        let each = self.links.iter().map(|link| match (&link.facts.file_root, link.is_here()) {
            (Some(root), true) => Ok(root.as_path()),
            (_, false) => Err("the master is on another machine, so its file server can't be given the agent"),
            (None, _) => Err("the master serves no folder of `file_roots` for `base`, in which to put the agent"),
        });
        each.collect::<Result<_, _>>().map_err(|why| Error::new(Code::Settings, why).hint(PULL))
    }

    /// An id has one such file, so dropping this also clears what a killed run has left.
    pub fn served_for(&self, id: &MinionId) -> Served {
        let name = format!("{FOLDER}/{}", Sha256Digest::of(id.as_str()));
        let paths = self.file_roots().into_iter().flatten().map(|root| root.join(&name)).collect();
        Served { name, sha256: String::new(), paths }
    }

    /// It is streamed, since a wave may serve an agent to hundreds at once.
    pub async fn serve(&self, id: &MinionId, bytes: &mut (dyn AsyncRead + Unpin + Send)) -> Result<Served> {
        self.file_roots()?;
        let (mut served, mut digest) = (self.served_for(id), Sha256::new());
        let unwritable = |error: std::io::Error| {
            let folders = Vec::from_iter(served.paths.iter().map(|path| path.display().to_string())).join(" or ");
            Error::new(Code::Master, format!("can't write {folders}: {error}")).hint(PULL)
        };
        // Two masters on one machine may serve the same folder.
        let paths = BTreeSet::from_iter(&served.paths);
        let mut files =
            paths.into_iter().map(|path| create(path)).collect::<Result<Vec<_>, _>>().map_err(unwritable)?;
        let mut chunks = ReaderStream::with_capacity(bytes, 1 << 20);
        while let Some(chunk) = chunks.try_next().await.or_fail(Code::Agent, || "can't read the file to send")? {
            digest.update(&chunk);
            for file in &mut files {
                file.write_all(&chunk).await.and(file.flush().await).map_err(unwritable)?;
            }
        }
        served.sha256 = hex::encode(digest.finalize());
        Ok(served)
    }
}

/// The master's user must be able to read it, whatever our umask.
fn create(path: &Path) -> std::io::Result<File> {
    let (folder, _turn) = (path.parent().expect("it is in a folder"), FOLDER_TURN.lock());
    if !folder.exists() {
        std::fs::create_dir(folder)?;
        std::fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    // The folder may be the master's user's, who must not get a file of ours written through a link.
    let _ = std::fs::remove_file(path);
    let file = std::fs::File::create_new(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(file.into())
}
