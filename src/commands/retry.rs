//! `--retry-failed`: what each run of a file has left undone.

use std::path::PathBuf;

use super::opening::absolute;
use super::rollout::Job;
use crate::config::{Entry, Inventory};
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Context, Task};
use crate::model::MinionId;
use crate::state::{Asked, LastRun};

pub struct Tally<'a> {
    context: &'a Context,
    file: PathBuf,
}

/// A machine of this run: its name in the file, its id, and what is asked of it.
pub struct Taken(MinionId, MinionId, Asked);

impl<'a> Tally<'a> {
    /// `None` for a pipe, which is never the same twice.
    pub fn of(context: &'a Context, inventory: &Inventory) -> Option<Self> {
        let path = inventory.path();
        let file = absolute(path).ok().filter(|file| file.is_file() && path != "-" && !file.starts_with("/dev"))?;
        Some(Self { context, file: file.canonicalize().unwrap_or(file) })
    }

    pub fn keep_unfinished(&self, entries: &mut Vec<Entry>, is_removal: bool) -> Result<()> {
        let Context { store, settings, overrides, .. } = self.context;
        let never = || Error::new(Code::Usage, format!("{} has not been run yet", self.file.display()));
        let last = store.last_run(&self.file)?.ok_or_else(|| never().hint("leave out --retry-failed"))?;
        entries.retain(|entry| last.unfinished.contains_key(&entry.name));
        for entry in entries.iter() {
            let lacks_states = || settings.resolve(entry, overrides)?.into_outline().map(|plan| plan.apply.is_none());
            let (was, hint) = match (last.unfinished[&entry.name], is_removal) {
                (Asked::Removal, false) => ("removed", "add -d, or name the machines that you mean"),
                (Asked::Enrolment | Asked::States, true) => ("enrolled", "name the machines that are to be removed"),
                (Asked::States, _) if !overrides.sets("apply") && lacks_states()? => {
                    ("given its states", "add --apply again, or --set apply=false to go without them")
                }
                _ => continue,
            };
            return Err(Error::new(Code::Usage, format!("in its last run, {} was to be {was}", entry.name)).hint(hint));
        }
        Ok(())
    }

    /// `jobs` are those of `entries`. All count as unfinished, in case this run is killed.
    pub async fn begin(&self, entries: &[Entry], jobs: &[Job], is_removal: bool) -> Vec<Taken> {
        let asked = |job: &Job| match &job.work {
            _ if is_removal => Asked::Removal,
            Ok((plan, Task::Enrol(_))) if plan.apply.is_some() => Asked::States,
            _ => Asked::Enrolment,
        };
        let taken = Vec::from_iter(
            entries.iter().zip(jobs).map(|(entry, job)| Taken(entry.name.clone(), job.id.clone(), asked(job))),
        );
        self.note(&taken, |_| false).await;
        taken
    }

    /// A machine that this run did not take stays as the last run left it.
    pub async fn note(&self, taken: &[Taken], is_done: impl Fn(&MinionId) -> bool) {
        let update = |last: Option<LastRun>| {
            let mut unfinished = last.map(|last| last.unfinished).unwrap_or_default();
            for Taken(name, id, asked) in taken {
                if is_done(id) {
                    unfinished.remove(name)
                } else {
                    unfinished.insert(name.clone(), *asked)
                };
            }
            LastRun { file: self.file.to_string_lossy().into_owned(), unfinished }
        };
        if !self.context.options.dry_run
            && let Err(error) = self.context.store.update_last_run(&self.file, update).await
        {
            self.context.events.warn(format!("--retry-failed will not know of this run: {error}"));
        }
    }
}
