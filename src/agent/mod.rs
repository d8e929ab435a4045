//! The agent is Salt's onedir build. It is fetched and verified once, on the admin's side, and cached.

mod archive;
mod bytecode;
mod cache;
mod delta;
mod description;
mod download;
mod manifest;
mod pack;
mod repository_key;

use std::collections::HashMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use tokio::sync::Mutex;

#[cfg(any(test, feature = "fuzz"))]
pub use self::archive::normalise;
use self::cache::Cache;
pub use self::cache::{damaged, digest_of};
pub use self::description::{Agent, Encoding, Packing, Payload};
use self::download::Download;
pub use self::download::{LARGEST_TARBALL, release_url, shown};
#[cfg(any(test, feature = "fuzz"))]
pub use self::repository_key::RepositoryKey;
use crate::config::{AgentSettings, PackageSettings, Transfer};
use crate::error::{Code, Error, OrFail, Result};
use crate::event::Events;
use crate::model::{Arch, Sha256Digest, Version};

pub struct Agents {
    cache: Cache,
    /// Each outcome is kept for the run, so that a fleet reads a file or fails a download only once.
    settled: Mutex<HashMap<String, Result<Agent>>>,
    repository_keys: Mutex<HashMap<String, Result<String>>>,
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.expect("cache work does not panic")
}

impl Agents {
    pub fn new(cache_folder: &Path) -> Self {
        Self { cache: Cache::new(cache_folder), settled: Mutex::default(), repository_keys: Mutex::default() }
    }

    pub fn renewed(&self) -> Self {
        Self { cache: self.cache.clone(), settled: Mutex::default(), repository_keys: Mutex::default() }
    }

    pub fn list(&self, events: &Events) -> Result<Vec<Agent>> {
        self.cache.list(events)
    }

    /// What `obtain` gives, with each of its files checked. If the cache had it damaged, it is obtained anew.
    pub async fn sound(&self, obtain: impl AsyncFn(&Self) -> Result<Agent>, events: &Events) -> Result<Agent> {
        let (agent, writer) = (obtain(self).await?, self.cache.writer(events).await?);
        let checked = agent.clone();
        if blocking(move || writer.discard_damaged(checked)).await? {
            events.note(format!("the cached Salt {} was damaged, and is made anew", agent.version));
            return obtain(&self.renewed()).await;
        }
        Ok(agent)
    }

    async fn once(&self, key: String, obtain: impl Future<Output = Result<Agent>>) -> Result<Agent> {
        let mut settled = self.settled.lock().await;
        if !settled.contains_key(&key) {
            settled.insert(key.clone(), obtain.await);
        }
        settled[&key].clone()
    }

    /// From the cache, or else from the mirror.
    pub async fn release(
        &self,
        settings: &AgentSettings,
        version: &Version,
        arch: Arch,
        events: &Events,
    ) -> Result<Agent> {
        let cached = || {
            let wanted = |agent: &Agent| {
                (settings.transfer == Transfer::Push || agent.is_as_published())
                    && agent.is_release(version)
                    && agent.arch == arch
                    && check_pin(&settings.sha256, &agent.sha256).is_ok()
            };
            Ok::<_, Error>(self.cache.list(events)?.into_iter().rfind(wanted))
        };
        if let Some(agent) = cached()? {
            return Ok(agent);
        }
        self.once(format!("{version} {arch} {} {:?}", settings.mirror, settings.sha256), async {
            let writer = self.cache.writer(events).await?;
            // Another process may have fetched it while we waited.
            if let Some(agent) = cached()? {
                return Ok(agent);
            }
            let download = Download::new(release_url(&settings.mirror, version, arch))?;
            events.note(format!("downloading {}", download.source()));
            let sha256 = download.save_verified(settings, &writer.scratch_file(), events).await?;
            let version = version.clone();
            blocking(move || {
                writer.import(&writer.scratch_file(), sha256, download.source(), false, |agent| {
                    if (agent.version.upstream(), agent.arch) == (version.upstream(), arch) {
                        return Ok(());
                    }
                    let message = format!("{} holds Salt {} for {}", agent.source, agent.version, agent.arch);
                    Err(Error::new(Code::Agent, message).hint("the mirror has the wrong file under that name"))
                })
            })
            .await
        })
        .await
    }

    /// From a tarball or an installed onedir, trusted as given unless `pins` has digests.
    pub async fn local(&self, path: &Path, pins: &[Sha256Digest], one_off: bool, events: &Events) -> Result<Agent> {
        self.once(format!("{path:?} {pins:?}"), async {
            let writer = self.cache.writer(events).await?;
            let (path, pins) = (path.to_owned(), pins.to_vec());
            blocking(move || {
                let unusable = || format!("{} can't be used as an agent", path.display());
                let mut tarball = path.clone();
                if path.is_dir() {
                    tarball = writer.scratch_file();
                    File::create(&tarball)
                        .and_then(|file| archive::pack_folder(&path, BufWriter::new(file)))
                        .or_fail(Code::Agent, unusable)?;
                }
                let sha256 = digest_of(&tarball)
                    .or_fail(Code::Settings, unusable)
                    .map_err(|error| error.hint("name a onedir tarball or folder, or a version such as 3007.16"))?;
                check_pin(&pins, &sha256)?;
                writer.import(&tarball, sha256, path.display().to_string(), one_off, |_| Ok(()))
            })
            .await
        })
        .await
    }

    /// The file to upload, which is made on first use.
    pub async fn payload(&self, agent: &Agent, packing: &Packing, events: &Events) -> Result<(PathBuf, Payload)> {
        let agent = self.pack(agent, packing, events).await?;
        let payload = agent.payload(packing).expect("it has been packed").clone();
        Ok((self.cache.path(&agent, &payload.packing), payload))
    }

    pub async fn pack(&self, agent: &Agent, packing: &Packing, events: &Events) -> Result<Agent> {
        if agent.payload(packing).is_some() {
            return Ok(agent.clone());
        }
        let (sha256, packing) = (agent.sha256.clone(), packing.clone());
        self.once(format!("{sha256} {packing:?}"), async {
            let writer = self.cache.writer(events).await?;
            blocking(move || writer.pack(&sha256, packing)).await
        })
        .await
    }

    /// Armoured. It is read or fetched once for a command.
    pub async fn repository_key(&self, settings: &PackageSettings) -> Result<String> {
        let (mut keys, name) =
            (self.repository_keys.lock().await, format!("{} {:?}", settings.repository, settings.key));
        if !keys.contains_key(&name) {
            keys.insert(name.clone(), repository_key::obtain(settings).await);
        }
        keys[&name].clone()
    }

    pub async fn manifest(&self, agent: &Agent, events: &Events) -> Result<Vec<u8>> {
        let (writer, agent) = (self.cache.writer(events).await?, agent.clone());
        blocking(move || writer.manifest(&agent)).await
    }

    /// The file that `payload` has made, if the two words name one.
    pub fn packed(&self, sha256: &str, unpacker: &str) -> Result<Option<PathBuf>> {
        let agent = sha256.parse().map_or(Ok(None), |sha256| self.cache.get(&sha256))?;
        let encoding = Encoding::ALL.into_iter().find(|encoding| encoding.unpacker() == unpacker);
        let Some((agent, encoding)) = agent.zip(encoding) else { return Ok(None) };
        Ok(agent.payload(&Packing::whole(encoding)).map(|payload| self.cache.path(&agent, &payload.packing)))
    }

    pub async fn prune(&self, keep: impl Fn(&Agent) -> bool, events: &Events) -> Result<Vec<Agent>> {
        self.cache.writer(events).await?.prune(keep)
    }
}

pub fn check_pin(pins: &[Sha256Digest], found: &Sha256Digest) -> Result<()> {
    if pins.is_empty() || pins.contains(found) {
        return Ok(());
    }
    Err(Error::new(Code::BadDigest, format!("the agent has the SHA-256 {found}, which is not in agent.sha256"))
        .hint("check the file, or correct the setting"))
}
