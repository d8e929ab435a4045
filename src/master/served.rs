//! A file that is on the masters' file servers for as long as one minion needs it.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tokio::io::{AsyncRead, AsyncReadExt};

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

    pub async fn serve(&self, id: &MinionId, bytes: &mut (dyn AsyncRead + Unpin + Send)) -> Result<Served> {
        self.file_roots()?;
        let (mut served, mut content) = (self.served_for(id), Vec::new());
        bytes.read_to_end(&mut content).await.or_fail(Code::Agent, || "can't read the file to send")?;
        let write = move || {
            served.sha256 = Sha256Digest::of(&content).to_string();
            for path in &served.paths {
                put(path, &content)
                    .or_fail(Code::Master, || format!("can't write {}", path.display()))
                    .map_err(|error| error.hint(PULL))?;
            }
            Ok(served)
        };
        tokio::task::spawn_blocking(write).await.expect("writing does not panic")
    }
}

/// The master's user must be able to read it, whatever our umask.
fn put(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().expect("it is in a folder");
    let mut file = {
        let _turn = FOLDER_TURN.lock();
        if !folder.exists() {
            std::fs::create_dir(folder)?;
            std::fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        // The folder may be the master's user's, who must not get a file of ours written through a link.
        let _ = std::fs::remove_file(path);
        std::fs::File::create_new(path)?
    };
    file.set_permissions(Permissions::from_mode(0o644))?;
    std::io::Write::write_all(&mut file, content)
}
