//! Where each thing is in the state folder.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::history::History;
use super::journal::Journal;
use super::last_run::LastRun;
use super::master_change::MasterChange;
use super::record::Record;
use super::rekeying::{OldKey, Rekeying};
use super::seen::Seen;
use crate::durable::{self, Lock, Stored};
use crate::error::{Error, Result};
use crate::event::{Event, Events};
use crate::model::{MinionId, Sha256Digest};

const LOG_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// All that the state folder has on one id.
#[derive(Debug, Clone, Default)]
pub struct Known {
    pub record: Option<Record>,
    pub journal: Option<Journal>,
    /// Its last record, if a `-d` left the machine at its provider.
    pub revoked: Option<Record>,
}

impl Known {
    /// The record that a removal goes by.
    pub fn to_remove(&self) -> Option<&Record> {
        let left = self.journal.as_ref().filter(|left| !left.is_only_uninstall());
        match (left, &self.record) {
            (Some(left), _) if left.proved && left.removing().is_none() => Some(&left.record),
            (_, Some(record)) => Some(record),
            _ => left.map(|left| &left.record),
        }
    }
}

/// The files of one kind. One that is damaged stands in the way of its own id alone.
pub struct Scan<T> {
    pub whole: Vec<T>,
    pub damaged: Vec<(MinionId, Error)>,
}

impl<T> Scan<T> {
    /// For a command that can do without the damaged ones.
    pub fn passing_over(self, events: &Events) -> Vec<T> {
        for (id, error) in self.damaged {
            events.once(Event::Warning, format!("{id} is passed over: {error}"));
        }
        self.whole
    }
}

#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
}

impl Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.display().fmt(f)
    }
}

impl Store {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    fn path(&self, kind: &str, id: &MinionId) -> PathBuf {
        self.folder.join(kind).join(format!("{id}.json"))
    }

    fn ids(&self, kind: &str) -> Result<Vec<MinionId>> {
        let id = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".json")?.parse().ok();
        Ok(durable::list(&self.folder.join(kind))?.iter().filter_map(id).collect())
    }

    /// A file that was copied to another name would have us act on the wrong machine.
    fn load<T: Stored>(&self, kind: &str, id: &MinionId, id_of: fn(&T) -> &MinionId) -> Result<Option<T>> {
        let path = self.path(kind, id);
        match durable::load(&path)? {
            Some(found) if id_of(&found) != id => {
                Err(durable::damaged(&path, format!("it is about {}", id_of(&found))))
            }
            found => Ok(found),
        }
    }

    fn scan<T>(&self, kind: &str, load: fn(&Self, &MinionId) -> Result<Option<T>>) -> Result<Scan<T>> {
        let mut scan = Scan { whole: Vec::new(), damaged: Vec::new() };
        for id in self.ids(kind)? {
            match load(self, &id) {
                Ok(found) => scan.whole.extend(found),
                Err(error) => scan.damaged.push((id, error)),
            }
        }
        Ok(scan)
    }

    pub fn known(&self, id: &MinionId) -> Result<Known> {
        Ok(Known { record: self.record(id)?, journal: self.journal(id)?, revoked: self.revoked(id)? })
    }

    /// The master may have an id of which there can be no record.
    pub fn known_by_name(&self, name: &str) -> Result<Known> {
        name.parse().map_or(Ok(Known::default()), |id| self.known(&id))
    }

    pub fn recorded_ids(&self) -> Result<Vec<MinionId>> {
        self.ids("machines")
    }

    /// Removes the lock files that nobody holds, such as those of runs that were killed.
    pub fn tidy_locks(&self) -> Result<()> {
        let mut waiting = vec![self.folder.join("locks")];
        while let Some(path) = waiting.pop() {
            if path.is_dir() {
                waiting.extend(durable::list(&path)?);
            } else if path.is_file() {
                durable::try_lock(&path)?;
            }
        }
        Ok(())
    }

    /// One run at a time for an id.
    pub async fn lock(&self, id: &MinionId, events: &Events) -> Result<Lock> {
        let waiting = || events.note("waiting for another run of provision that has this id");
        durable::lock(&self.folder.join("locks").join(id.as_str()), waiting).await
    }

    pub fn try_lock(&self, id: &MinionId) -> Result<Option<Lock>> {
        durable::try_lock(&self.folder.join("locks").join(id.as_str()))
    }

    /// One run at a time for a machine, which may have many proxy minions.
    pub async fn machine_lock(&self, name: &str, waiting: impl FnOnce()) -> Result<Lock> {
        durable::lock(&self.folder.join("locks/.machines").join(name), waiting).await
    }

    /// For something that a provider must do one call at a time.
    pub async fn provider_lock(&self, name: &str, waiting: impl FnOnce()) -> Result<Lock> {
        durable::lock(&self.folder.join("locks/.providers").join(name), waiting).await
    }

    /// Only for a name that is never used again.
    pub fn remove_provider_lock(&self, name: &str) -> Result<()> {
        durable::remove(&self.folder.join("locks/.providers").join(name))
    }

    pub fn record(&self, id: &MinionId) -> Result<Option<Record>> {
        self.load("machines", id, |record: &Record| &record.id)
    }

    pub fn records(&self) -> Result<Scan<Record>> {
        self.scan("machines", Self::record)
    }

    pub fn save_record(&self, record: &Record) -> Result<()> {
        durable::save(&self.path("machines", &record.id), record)
    }

    pub fn save_records(&self, records: &[Record]) -> Result<()> {
        durable::save_all(records.iter().map(|record| (self.path("machines", &record.id), record)))
    }

    pub fn remove_record(&self, id: &MinionId) -> Result<()> {
        durable::remove(&self.path("machines", id))
    }

    pub fn journal(&self, id: &MinionId) -> Result<Option<Journal>> {
        self.load("journal", id, |journal: &Journal| &journal.record.id)
    }

    pub fn journals(&self) -> Result<Scan<Journal>> {
        self.scan("journal", Self::journal)
    }

    pub fn save_journal(&self, journal: &Journal) -> Result<()> {
        durable::save(&self.path("journal", &journal.record.id), journal)
    }

    pub fn remove_journal(&self, id: &MinionId) -> Result<()> {
        durable::remove(&self.path("journal", id))
    }

    fn revoked(&self, id: &MinionId) -> Result<Option<Record>> {
        self.load("revoked", id, |record: &Record| &record.id)
    }

    pub fn all_revoked(&self) -> Result<Scan<Record>> {
        self.scan("revoked", Self::revoked)
    }

    pub fn save_revoked(&self, record: &Record) -> Result<()> {
        durable::save(&self.path("revoked", &record.id), record)
    }

    pub fn remove_revoked(&self, id: &MinionId) -> Result<()> {
        durable::remove(&self.path("revoked", id))
    }

    pub async fn lock_master_change(&self, events: &Events) -> Result<Lock> {
        let waiting = || events.note("waiting for another run of provision that is changing the master");
        durable::lock(&self.folder.join("locks/.master-change"), waiting).await
    }

    pub fn master_change(&self) -> Result<Option<MasterChange>> {
        durable::load(&self.folder.join("master-change.json"))
    }

    pub fn set_master_change(&self, change: Option<&MasterChange>) -> Result<()> {
        let path = self.folder.join("master-change.json");
        change.map_or_else(|| durable::remove(&path), |change| durable::save(&path, change))
    }

    /// Replaces the id's last one. Ids come and go, so old ones are removed.
    pub fn save_log(&self, id: &MinionId, log: &str) -> Result<PathBuf> {
        let path = self.folder.join("logs").join(format!("{id}.log"));
        durable::write(&path, log.as_bytes())?;
        let age = |path: &PathBuf| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        let all = durable::list(&self.folder.join("logs"))?;
        all.iter().filter(|path| age(path) > Some(LOG_LIFETIME)).try_for_each(|path| durable::remove(path))?;
        Ok(path)
    }

    fn last_run_path(&self, file: &Path) -> PathBuf {
        self.folder.join("last-runs").join(format!("{}.json", Sha256Digest::of(file.as_os_str().as_encoded_bytes())))
    }

    pub fn last_run(&self, file: &Path) -> Result<Option<LastRun>> {
        durable::load(&self.last_run_path(file))
    }

    /// One that is damaged is replaced, since it is only a reminder.
    pub async fn update_last_run(&self, file: &Path, update: impl FnOnce(Option<LastRun>) -> LastRun) -> Result<()> {
        let _lock = durable::lock(&self.folder.join("locks/.last-runs"), || {}).await?;
        durable::save(&self.last_run_path(file), &update(self.last_run(file).ok().flatten()))
    }

    pub fn history(&self) -> History {
        History { folder: self.folder.clone() }
    }

    fn masters_path(&self, kind: &str, master: &str) -> PathBuf {
        self.folder.join(kind).join(format!("{}.json", Sha256Digest::of(master)))
    }

    pub fn seen(&self, master: &str) -> Result<Seen> {
        Ok(durable::load(&self.masters_path("seen", master))?.unwrap_or_default())
    }

    pub async fn update_seen(&self, master: &str, update: impl FnOnce(&mut Seen)) -> Result<()> {
        let _lock = durable::lock(&self.folder.join("locks/.seen"), || {}).await?;
        let mut seen = Seen { master: master.into(), ..self.seen(master)? };
        update(&mut seen);
        durable::save(&self.masters_path("seen", master), &seen)
    }

    pub fn rekeying(&self, master: &str) -> Result<BTreeMap<MinionId, OldKey>> {
        Ok(durable::load::<Rekeying>(&self.masters_path("rekeying", master))?.map(|it| it.old_keys).unwrap_or_default())
    }

    pub async fn update_rekeying(
        &self,
        master: &str,
        update: impl FnOnce(&mut BTreeMap<MinionId, OldKey>),
    ) -> Result<()> {
        let _lock = durable::lock(&self.folder.join("locks/.rekeying"), || {}).await?;
        let (path, mut old_keys) = (self.masters_path("rekeying", master), self.rekeying(master)?);
        update(&mut old_keys);
        if old_keys.is_empty() {
            durable::remove(&path)
        } else {
            durable::save(&path, &Rekeying { master: master.into(), old_keys })
        }
    }

    /// Whether this user can write there, or make the folder.
    pub fn is_writable(&self) -> bool {
        let nearest = self.folder.ancestors().find(|folder| folder.exists());
        nearest.is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok())
    }

    /// The host keys for a roster that we wrote.
    pub fn roster_known_hosts(&self) -> PathBuf {
        self.folder.join("roster-known-hosts")
    }

    /// The join service's keys, tokens and audit log.
    pub fn join_folder(&self) -> PathBuf {
        self.folder.join("join")
    }

    pub async fn join_lock(&self, name: &str) -> Result<Lock> {
        durable::lock(&self.folder.join("locks/.join").join(name), || {}).await
    }

    /// Where providers keep the login keys that they mint.
    pub fn login_keys(&self) -> PathBuf {
        self.folder.join("login-keys")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::ChangeKind;

    fn store_with(kind: &str, text: &str) -> (tempfile::TempDir, Store) {
        let folder = tempfile::tempdir().unwrap();
        durable::write(&folder.path().join(kind).join("web.json"), text.as_bytes()).unwrap();
        let store = Store::new(folder.path());
        (folder, store)
    }

    /// The fixture stands for what users have stored: it must open whole in every release.
    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("../../tests/fixtures/journal-1.json");
        let (folder, store) = store_with("journal", stored);
        let id = "web".parse().unwrap();
        let journal = store.journal(&id).unwrap().unwrap();
        store.save_journal(&journal).unwrap();
        let as_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(as_json(&std::fs::read_to_string(folder.path().join("journal/web.json")).unwrap()), as_json(stored));

        let mut record = as_json(stored)["record"].take();
        record["format"] = 1.into();
        let (_folder, store) = store_with("machines", &record.to_string());
        assert_eq!(store.record(&id).unwrap(), Some(journal.record));
    }

    /// These files were written by the first release, in runs on the lab.
    #[test]
    fn what_the_first_release_wrote_opens_whole() {
        let store = Store::new(&crate::testing::fixture("state"));
        let ids = |kind| store.ids(kind).unwrap();
        assert_eq!((ids("machines").len(), ids("journal").len()), (4, 3));
        ids("machines").iter().for_each(|id| crate::testing::assert_opens_whole::<Record>(&store.path("machines", id)));
        ids("journal").iter().for_each(|id| crate::testing::assert_opens_whole::<Journal>(&store.path("journal", id)));
    }

    #[test]
    fn a_master_change_of_format_1_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        let sign = ChangeKind::Sign { minions: vec!["web".parse().unwrap()], switched: true };
        for (stored, kind) in [
            (r#""change": "sign", "minions": ["web"], "switched": true"#, sign),
            (r#""change": "rotate", "pki_dir": "/pki""#, ChangeKind::Rotate { pki_dir: "/pki".into() }),
        ] {
            let text = format!(r#"{{"format": 1, "master": "/etc/salt", {stored}}}"#);
            std::fs::write(folder.path().join("master-change.json"), text).unwrap();
            let expected = MasterChange { master: "/etc/salt".into(), kind };
            assert_eq!(Store::new(folder.path()).master_change().unwrap(), Some(expected));
        }
    }

    #[test]
    fn a_newer_or_damaged_record_is_an_error_and_not_an_absence() {
        for (text, expected) in [("{\"format\": 2}", "has format 2"), ("{\"format\": 1", "damaged"), ("", "damaged")] {
            let (_folder, store) = store_with("machines", text);
            assert!(store.record(&"web".parse().unwrap()).unwrap_err().message.contains(expected));
        }
    }
}
