//! Verified agents on disk: `agents/<digest>/` holds a description, the tar, and what is made from that.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::description::{Agent, Packing, Payload};
use super::{archive, manifest, pack};
use crate::durable::{self, Lock};
use crate::error::{Code, Error, OrFail, Result};
use crate::event::{Event, Events};
use crate::model::Sha256Digest;

const SCRATCH_PREFIX: &str = ".scratch-";
const MANIFEST: &str = "manifest-1.sha256";

pub fn damaged() -> Error {
    Error::new(Code::BadDigest, "the cached agent is damaged")
        .hint("`provision agent add FILE` or `provision agent fetch` mends it")
}

pub fn digest_of(path: &Path) -> io::Result<Sha256Digest> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.into()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
}

/// The right to change the cache, with a folder to work in.
pub struct Writer {
    cache: Cache,
    scratch: TempDir,
    _lock: Lock,
}

impl Cache {
    pub fn new(cache_folder: &Path) -> Self {
        Self { folder: cache_folder.join("agents") }
    }

    fn home(&self, sha256: &Sha256Digest) -> PathBuf {
        self.folder.join(sha256.to_string())
    }

    pub fn path(&self, agent: &Agent, packing: &Packing) -> PathBuf {
        self.home(&agent.sha256).join(packing.file_name())
    }

    pub fn get(&self, sha256: &Sha256Digest) -> Result<Option<Agent>> {
        durable::load(&self.home(sha256).join("agent.json"))
    }

    fn digests(&self) -> Result<Vec<Sha256Digest>> {
        Ok(durable::list(&self.folder)?.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect())
    }

    /// By version and architecture; among equals, the preferred one last.
    pub fn list(&self, events: &Events) -> Result<Vec<Agent>> {
        let passed_over = |error: &Error| events.once(Event::Warning, format!("an agent is passed over: {error}"));
        let mut agents =
            Vec::from_iter(self.digests()?.iter().filter_map(|it| self.get(it).inspect_err(passed_over).ok()?));
        agents.sort_by_key(|agent| (agent.version.clone(), agent.arch, !agent.one_off, agent.added.clone()));
        Ok(agents)
    }

    pub async fn writer(&self, events: &Events) -> Result<Writer> {
        let lock = durable::lock(&self.folder.join("lock"), || events.debug("waiting for the agent cache")).await?;
        for path in durable::list(&self.folder)? {
            if path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(SCRATCH_PREFIX)) {
                std::fs::remove_dir_all(&path).or_fail(Code::State, || format!("can't remove {}", path.display()))?;
            }
        }
        let scratch =
            TempDir::with_prefix_in(SCRATCH_PREFIX, &self.folder).or_fail(Code::State, || self.folder.display())?;
        Ok(Writer { cache: self.clone(), scratch, _lock: lock })
    }
}

impl Writer {
    pub fn scratch_file(&self) -> PathBuf {
        self.scratch.path().join("source")
    }

    /// Checks and keeps `tarball`, unless `acceptable` objects to what it holds.
    pub fn import(
        &self,
        tarball: &Path,
        sha256: Sha256Digest,
        source: String,
        one_off: bool,
        acceptable: impl FnOnce(&Agent) -> Result<()>,
    ) -> Result<Agent> {
        if let Ok(Some(mut agent)) = self.cache.get(&sha256) {
            acceptable(&agent)?;
            if !one_off {
                (agent.one_off, agent.added) = (false, now());
                self.save(&agent)?;
            }
            return Ok(agent);
        }
        let staged = self.scratch.path().join("agent");
        durable::make_folder(&staged)?;
        let (contents, payload) = write_payload(&staged, Packing::TAR, |output| {
            archive::normalise(archive::decompress(File::open(tarball)?)?, output)
        })
        .or_fail(Code::Agent, || format!("{source} can't be used as an agent"))
        .map_err(|error| {
            error.hint("an agent is Salt's onedir tarball, such as salt-3007.16-onedir-linux-x86_64.tar.xz")
        })?;
        let archive::Contents { version, arch, installed_bytes } = contents;
        let (added, payloads, special_payloads) = (now(), vec![payload], Vec::new());
        let agent =
            Agent { version, arch, sha256, source, one_off, added, installed_bytes, payloads, special_payloads };
        acceptable(&agent)?;
        durable::save(&staged.join("agent.json"), &agent)?;
        self.remove(&agent.sha256)?;
        std::fs::rename(staged, self.cache.home(&agent.sha256)).or_fail(Code::State, || self.cache.folder.display())?;
        durable::flush_name(&self.cache.home(&agent.sha256)).map(|()| agent)
    }

    fn verified_tar(&self, agent: &Agent) -> Result<PathBuf> {
        let tar = self.cache.path(agent, &Packing::TAR);
        let is_sound = digest_of(&tar).ok().as_ref() == agent.payload(&Packing::TAR).map(|payload| &payload.sha256);
        if is_sound { Ok(tar) } else { Err(damaged()) }
    }

    /// It is made on first use.
    pub fn manifest(&self, agent: &Agent) -> Result<Vec<u8>> {
        let path = self.cache.home(&agent.sha256).join(MANIFEST);
        if !path.exists() {
            let tar = self.verified_tar(agent)?;
            let sums = File::open(&tar).and_then(|tar| manifest::of(BufReader::new(tar)));
            durable::write(&path, sums.or_fail(Code::State, || format!("can't read {}", tar.display()))?.as_bytes())?;
        }
        std::fs::read(&path).or_fail(Code::State, || format!("can't read {}", path.display()))
    }

    /// Adds a copy to upload.
    pub fn pack(&self, sha256: &Sha256Digest, packing: Packing) -> Result<Agent> {
        let mut agent = self.cache.get(sha256)?.ok_or_else(damaged)?;
        if agent.payload(&packing).is_some() {
            return Ok(agent);
        }
        let tar = self.verified_tar(&agent)?;
        let base = packing.base.as_ref().map(|base| self.cache.home(base).join(Packing::TAR.file_name()));
        let fill = |output: &mut BufWriter<File>| pack::write(&tar, agent.arch, base.as_deref(), &packing, output);
        let failure = || format!("can't pack {}", tar.display());
        let ((), payload) = write_payload(self.scratch.path(), packing.clone(), fill).or_fail(Code::State, failure)?;
        std::fs::rename(self.scratch.path().join(packing.file_name()), self.cache.path(&agent, &packing))
            .or_fail(Code::State, failure)?;
        agent.add_payload(payload);
        self.save(&agent).map(|()| agent)
    }

    /// Drops each copy that is not as it was made, and the whole agent if that is its tar. `false` if none is.
    pub fn discard_damaged(&self, mut agent: Agent) -> Result<bool> {
        let home = self.cache.home(&agent.sha256);
        let damaged = agent.remove_payloads(|payload| {
            !digest_of(&home.join(payload.packing.file_name())).is_ok_and(|digest| digest == payload.sha256)
        });
        match agent.payload(&Packing::TAR) {
            None => self.remove(&agent.sha256).map(|()| true),
            Some(_) if damaged.is_empty() => Ok(false),
            Some(_) => self.save(&agent).map(|()| true),
        }
    }

    fn save(&self, agent: &Agent) -> Result<()> {
        durable::save(&self.cache.home(&agent.sha256).join("agent.json"), agent)
    }

    /// Removes all but those that `keep` wants, and any whose description can't be read.
    pub fn prune(&self, keep: impl Fn(&Agent) -> bool) -> Result<Vec<Agent>> {
        let mut removed = Vec::new();
        for digest in self.cache.digests()? {
            let agent = self.cache.get(&digest).unwrap_or(None);
            if !agent.as_ref().is_some_and(&keep) {
                self.remove(&digest)?;
                removed.extend(agent);
            }
        }
        self.remove_idle_deltas().map(|()| removed)
    }

    /// A delta is only chosen while its base is in the cache.
    fn remove_idle_deltas(&self) -> Result<()> {
        let digests = self.cache.digests()?;
        for mut agent in digests.iter().filter_map(|digest| self.cache.get(digest).ok()?) {
            let idle = agent.remove_payloads(|it| it.packing.base.as_ref().is_some_and(|base| !digests.contains(base)));
            if !idle.is_empty() {
                self.save(&agent)?;
            }
            idle.iter().try_for_each(|delta| durable::remove(&self.cache.path(&agent, &delta.packing)))?;
        }
        Ok(())
    }

    /// Moves it to the scratch folder, so that it goes whole or not at all.
    fn remove(&self, sha256: &Sha256Digest) -> Result<()> {
        match std::fs::rename(self.cache.home(sha256), self.scratch.path().join(sha256.to_string())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            moved => moved.or_fail(Code::State, || self.cache.folder.display()),
        }
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

fn write_payload<T>(
    folder: &Path,
    packing: Packing,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>,
) -> io::Result<(T, Payload)> {
    let path = folder.join(packing.file_name());
    let mut output = BufWriter::with_capacity(1 << 18, File::create(&path)?);
    let made = fill(&mut output)?;
    output.flush()?;
    output.get_ref().sync_all()?;
    Ok((made, Payload { packing, bytes: output.stream_position()?, sha256: digest_of(&path)? }))
}
