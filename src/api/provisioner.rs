use std::path::PathBuf;
use std::sync::Arc;

use super::provider::Adapter;
use super::{Error, Provider};
use crate::commands::Opening;
use crate::commands::remove::previewed;
use crate::config::{Entry, Remarks, Role};
use crate::error::{self as inner, Code};
use crate::event::{Event, Observer};
use crate::lifecycle::{self, Context, Goal, Report, Task};
use crate::model::{MinionId, Outcome};

/// Enrols and removes machines, with the same settings, records and cache as the `provision` command.
///
/// It needs a Tokio runtime, and never prints or prompts. Each call reads the settings and opens its own link to the
/// master. A call that is dropped half way is like a command that was killed: the next for that id settles it.
#[derive(Clone)]
pub struct Provisioner {
    opening: Opening,
    assignments: Vec<String>,
    notes: Arc<dyn Observer>,
}

/// A minion that has answered a job through the master.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Minion {
    /// Its id, which the profile may have made longer than the name.
    pub id: String,
    /// Of its key, as `salt-key -F` prints it.
    pub fingerprint: String,
    /// False if it was as asked already.
    pub changed: bool,
}

struct Notes<F>(F);

impl<F: Fn(&str) + Send + Sync> Observer for Notes<F> {
    fn observe(&self, machine: Option<&MinionId>, event: Event) {
        let text = match event {
            Event::Stage(stage) => stage.to_string(),
            Event::Warning(text) => format!("warning: {text}"),
            Event::Note(text) => format!("note: {text}"),
            Event::Transfer { .. } | Event::Debug(_) => return,
        };
        self.0(&inner::harmless(&machine.map_or(text.clone(), |id| format!("{id}: {text}"))));
    }
}

impl Default for Provisioner {
    fn default() -> Self {
        Self::new()
    }
}

impl Provisioner {
    /// With the command's folders, which `PROVISION_SETTINGS`, `PROVISION_STATE`, `PROVISION_CACHE` and
    /// `SALT_CONFIG_DIR` change.
    pub fn new() -> Self {
        let named = |variable| std::env::var_os(variable).map(PathBuf::from);
        let opening = Opening {
            settings: named("PROVISION_SETTINGS"),
            state: named("PROVISION_STATE"),
            cache: named("PROVISION_CACHE"),
            config_dir: named("SALT_CONFIG_DIR").unwrap_or_else(|| "/etc/salt".into()),
            ..Opening::default()
        };
        Self { opening, assignments: Vec::new(), notes: Arc::new(Notes(|_: &str| {})) }
    }

    /// The folder of `provision.toml`, `providers/` and `profiles/`, as `--settings`.
    #[must_use]
    pub fn settings(mut self, folder: impl Into<PathBuf>) -> Self {
        self.opening.settings = Some(folder.into());
        self
    }

    /// The folder of records and the journal, as `--state`.
    #[must_use]
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.opening.state = Some(folder.into());
        self
    }

    /// The folder of verified agents, as `--cache`.
    #[must_use]
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.opening.cache = Some(folder.into());
        self
    }

    /// Any setting as `KEY=VALUE`, over those of the profile, as `--set`. `masters=ssh://salt` names the master.
    #[must_use]
    pub fn set(mut self, assignment: impl Into<String>) -> Self {
        self.assignments.push(assignment.into());
        self
    }

    /// Adds a provider, and a profile of the same name that uses it. Profiles in the settings can name it too.
    #[must_use]
    pub fn provider(mut self, name: impl Into<String>, provider: impl Provider) -> Self {
        self.opening.custom.insert(name.into(), Arc::new(Adapter(provider)));
        self
    }

    /// Gives `show` a line for people at each stage, note and warning. Their wording may change.
    #[must_use]
    pub fn progress(mut self, show: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.notes = Arc::new(Notes(show));
        self
    }

    /// As `provision -p PROFILE NAME`. After a failure, all is as it was but for [`Error::left`].
    ///
    /// If the profile has `apply`, the codes `states_failed`, `states_unknown` and `minion_lost` leave it enrolled.
    pub async fn enrol(&self, profile: &str, name: &str) -> Result<Minion, Error> {
        let work = async {
            let (context, entry) = self.open(name, Some(profile))?;
            let resolved = context.settings.resolve(&entry, &context.overrides)?;
            let mut remarks = Remarks::beside(context.settings.library.mistakes());
            remarks.add(&resolved.remarks);
            remarks.tell(&context.events);
            let plan = context.plan(resolved).await?;
            if plan.role != Role::Minion {
                return Err(inner::Error::new(Code::Settings, format!("profile `{profile}` makes no minion"))
                    .hint("use the command for make_master, agent_only or deploy = false"));
            }
            let report = lifecycle::run(&context, &plan, &Task::Enrol(Goal::Enrol)).await;
            context.mention_pending_rotation().await;
            Ok(report)
        };
        let Report { id, fingerprint, outcome, .. } = succeeded(name, work.await)?;
        let fingerprint = fingerprint.expect("a minion that has answered has a key");
        Ok(Minion { id: id.to_string(), fingerprint, changed: outcome != Outcome::Unchanged })
    }

    /// As `provision -d -y ID`: revokes the key, and destroys the machine if `enrol` created it. Safe to repeat,
    /// and a repeat finishes one that failed.
    ///
    /// A minion that is still connected can run jobs until the master rotates its session key, by default within a minute.
    pub async fn remove(&self, id: &str) -> Result<(), Error> {
        let work = async {
            let (context, entry) = self.open(id, None)?;
            let (plan, task) = previewed(&context, context.plan_removal(&entry).await?).await?;
            let report = lifecycle::run(&context, &plan, &task).await;
            context.mention_pending_rotation().await;
            Ok(report)
        };
        succeeded(id, work.await).map(drop)
    }

    fn open(&self, name: &str, profile: Option<&str>) -> inner::Result<(Arc<Context>, Entry)> {
        let entry = Entry::typed(name, profile)?;
        let mut opening = self.opening.clone();
        self.assignments.iter().try_for_each(|assignment| opening.overrides.assign(assignment))?;
        Ok((opening.open(self.notes.clone())?, entry))
    }
}

fn succeeded(name: &str, ended: inner::Result<Report>) -> Result<Report, Error> {
    match ended {
        Err(error) => Err(Error::of((error.code != Code::BadId).then_some(name), error, Vec::new())),
        Ok(Report { error: Some(error), left, id, .. }) => Err(Error::of(Some(id.as_str()), error, left)),
        Ok(report) => Ok(report),
    }
}
