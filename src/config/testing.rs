//! For tests: a folder that is both the settings and Salt's config, and the plans that come of it.

use std::path::PathBuf;

use super::{Entry, Inventory, Overrides, Plan, Rendered, Resolved, Settings};
use crate::error::Result;

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = folder.path(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn resolve(&self, profile: &str, assignments: &[&str]) -> Result<Resolved> {
        let mut overrides = Overrides::default();
        assignments.iter().try_for_each(|assignment| overrides.assign(assignment))?;
        self.settings()?.resolve(&Entry::new("web-1".parse().unwrap(), Some(profile)), &overrides)
    }

    pub fn plan(&self, profile: &str, assignments: &[&str]) -> Result<Plan> {
        self.resolve(profile, assignments)?.into_plan(&Default::default())
    }

    /// The file's name says its kind.
    pub fn listed(&self, file: &str, names: &[&str]) -> Result<Vec<Plan>> {
        let kind = match file {
            "roster" => Inventory::Roster,
            "hosts" => Inventory::Hosts,
            _ => Inventory::Map,
        };
        let (inventory, names) = (kind(self.path(file)), Vec::from_iter(names.iter().map(ToString::to_string)));
        let contents = inventory.read(self.0.path(), &|_| Rendered::Unavailable("there is none".into()))?;
        let (entries, _) = inventory.select(contents, &names)?;
        let settings = self.settings()?;
        entries.iter().map(|entry| settings.resolve(entry, &Overrides::default())?.into_outline()).collect()
    }

    fn settings(&self) -> Result<Settings> {
        Settings::load(self.0.path(), self.0.path())
    }
}

/// The message and the hint.
pub fn complaint_of<T>(result: Result<T>) -> String {
    let error = result.err().expect("it is refused");
    format!("{} / {}", error.message, error.hint.unwrap_or_default())
}
