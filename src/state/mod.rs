//! The state folder: a record per machine, and a journal per unsettled run.

mod record;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::record::{Login, Minion, Record};
use crate::durable::{self, Lock};
use crate::error::Result;
use crate::event::Events;
use crate::model::{Attempt, Keys, MinionId, PublicPem, seconds_since_1970};

/// A change that a run is about to make, written down first so that it can be undone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// A provider was asked for a machine.
    Create {
        attempt: Attempt,
    },
    /// Files and services were changed; the machine has the list.
    Install,
    Preseed {
        before: Keys,
        ours: PublicPem,
        /// At which master; `None` is the only one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<String>,
    },
    /// What is left of a `Preseed` that was taken back. Until the minion is stopped, it may offer `ours` again.
    Dismiss {
        ours: PublicPem,
        at: Option<String>,
    },
    /// The id's stored pillar was changed at this master. `before` is encrypted.
    Pillar {
        at: String,
        before: Option<String>,
    },
    Start,
    /// The whole of a `-d`, which is finished and never undone.
    Remove {
        purge: bool,
        destroy: bool,
        /// The accepted key at the time. One that was accepted since is somebody else's.
        key: Option<PublicPem>,
        /// Any others that further masters had accepted.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        other_keys: Vec<PublicPem>,
    },
    /// What is left of a `-d` whose machine did not answer. It is tried once more.
    Uninstall {
        purge: bool,
    },
}

/// A change to a master that is under way. If it is found later, it is taken back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MasterChange {
    pub master: String,
    #[serde(flatten)]
    pub kind: ChangeKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum ChangeKind {
    Sign { minions: Vec<MinionId>, switched: bool },
    Rotate { pki_dir: String },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Journal {
    /// Names the run on the machine.
    pub run: String,
    /// What becomes the record if the run succeeds.
    pub record: Record,
    pub steps: Vec<Step>,
    /// The minion answered: from here on the run is finished, never undone.
    pub proved: bool,
    /// A join has no process of its own. Until this time, in seconds since 1970, it may still prove itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<u64>,
}

impl durable::Stored for Record {}
impl durable::Stored for Journal {}
impl durable::Stored for MasterChange {}

impl Journal {
    pub fn is_joining(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline > seconds_since_1970())
    }
}

#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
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
        durable::load(&self.path("machines", id))
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        self.ids("machines")?.iter().filter_map(|id| self.record(id).transpose()).collect()
    }

    pub fn save_record(&self, record: &Record) -> Result<()> {
        durable::save(&self.path("machines", &record.id), record)
    }

    pub fn remove_record(&self, id: &MinionId) -> Result<()> {
        durable::remove(&self.path("machines", id))
    }

    pub fn journal(&self, id: &MinionId) -> Result<Option<Journal>> {
        durable::load(&self.path("journal", id))
    }

    pub fn unsettled_ids(&self) -> Result<Vec<MinionId>> {
        self.ids("journal")
    }

    pub fn save_journal(&self, journal: &Journal) -> Result<()> {
        durable::save(&self.path("journal", &journal.record.id), journal)
    }

    pub fn remove_journal(&self, id: &MinionId) -> Result<()> {
        durable::remove(&self.path("journal", id))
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
