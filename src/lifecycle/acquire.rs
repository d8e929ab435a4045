//! The first stage: find the machine, or have its provider create it.

use serde_json::{Value, json};

use super::goal::Goal;
use super::run::Run;
use super::{standing, target};
use crate::config::Role;
use crate::error::{Code, Error, Result};
use crate::machine::{FileCopy, wheels_in};
use crate::model::{Attempt, Instance, Stage};
use crate::provider::{Access, Vouch};
use crate::ssh::Target;
use crate::state::{Login, Record, Step};

impl Run<'_> {
    /// `None` if a dry run ends here, having no machine to look at.
    pub async fn acquire(&mut self, goal: Goal) -> Result<Option<Target>> {
        self.announce(Stage::Acquire);
        if let Some(record) = &self.recorded {
            if record.minion.is_some() && !self.masterless && !self.context.options.takeover {
                self.context.check_master(record.master.as_ref())?;
            }
            if goal != Goal::Enrol {
                self.journal.record.profile.clone_from(&record.profile);
                self.journal.record.proxy = record.proxy;
            } else if record.minion.is_some() && record.proxy != self.plan.proxy.is_some() {
                let kind = if record.proxy {
                    "a proxy minion, and this profile has no"
                } else {
                    "an ordinary minion, and this profile has a"
                };
                return Err(Error::new(Code::IdTaken, format!("this id is on record as {kind} `proxy` table"))
                    .hint(format!("use its own profile, or first remove it with `provision -d {}`", self.plan.id)));
            }
        }
        // A secret that is missing must stop the run before a machine is paid for.
        match goal {
            Goal::Enrol => self.context.check_secrets(self.plan).await?,
            _ => drop(self.context.credentials.passwords(&self.plan.ssh).await?),
        }
        if self.journal.record.proxy && self.plan.host.is_none() && self.recorded.is_none() {
            return Err(
                Error::new(Code::Usage, "a proxy minion needs a machine to run on").hint("name one with --host")
            );
        }
        match self.locate().await? {
            None if self.plan.member.is_some() => {
                Err(Error::new(Code::Unreachable, "the machine has gone since it was listed")
                    .hint("the next pass settles it"))
            }
            None if goal == Goal::Enrol => self.create().await,
            None => Err(Error::new(Code::Provider, "the machine no longer exists")
                .hint(format!("`provision -d {}` revokes its key", self.plan.id))),
            found => Ok(found),
        }
    }

    async fn create(&mut self) -> Result<Option<Target>> {
        let (provider, name) = (self.provider().await?, self.plan.id.as_str());
        if !self.masterless {
            let master = self.context.master().await?;
            standing::check_masters(master, &self.events)?;
            standing::check_id_is_free(&master.keys(&self.plan.id).await?, &self.context.options)?;
            self.pillar_changes().await?;
        }
        self.plan.extensions.wheels.as_deref().map(wheels_in).transpose()?;
        FileCopy::list(&self.plan.actions.files)?;
        let draft = provider.draft(name).await?;
        self.report.changes.push(format!("create {}", draft.summary));
        if self.context.options.dry_run {
            self.report.changes.push(
                match self.plan.role {
                    Role::Minion => "enrol it",
                    Role::Master => "install a master on it",
                    Role::Agent => "install the agent on it",
                    Role::Bare => "log in to it",
                }
                .into(),
            );
            return Ok(None);
        }
        // What went with a machine that was destroyed behind our back, such as its DNS record, would be orphaned.
        if let Some(Record { created: true, instance: Some(gone), .. }) = &self.recorded {
            provider.destroy(gone).await?;
        }

        self.fire("creating", "starting create", Value::Null).await?;
        self.fire("requesting", "requesting instance", json!({"kwargs": {"name": name}})).await?;
        let attempt = Attempt::new(draft.notes);
        self.will(Step::Create { attempt: attempt.clone() })?;
        self.announce(Stage::Create);
        let instance = provider.create(name, &attempt).await.inspect_err(|error| {
            if error.code == Code::ProviderRefused {
                self.journal.steps.clear();
            }
        })?;
        (self.journal.record.instance, self.journal.record.created) = (Some(instance.clone()), true);
        self.context.store.save_journal(&self.journal)?;
        let access = provider.reach(&instance).await?.ok_or_else(|| {
            Error::new(Code::Provider, format!("the new machine {} vanished", instance.id)).hint("try again")
        })?;
        Ok(Some(self.approach(access, None, true)))
    }

    /// The recorded machine if it still exists, or else the one of this name.
    pub async fn locate(&mut self) -> Result<Option<Target>> {
        let (provider, chosen) = (self.provider().await?, self.chosen_instance().await?);
        if let Some(Record { instance: Some(instance), login, created, driver, provider: made_by, synced, .. }) =
            self.recorded.clone()
        {
            if created && (driver != self.plan.driver.name() || made_by != self.plan.provider) {
                let id = &self.plan.id;
                return Err(Error::new(
                    Code::IdTaken,
                    format!("this id is the machine {} that `{made_by}` created", instance.id),
                )
                .hint(format!("use a profile of that provider, or destroy it first with `provision -d {id}`")));
            }
            if created && self.plan.member.as_ref().is_some_and(|member| member.id != instance.id) {
                return Err(Error::new(Code::IdTaken, format!("this id is on record as the machine {}", instance.id))
                    .hint(format!("`provision -d {}` destroys that one, and frees the id", self.plan.id)));
            }
            if driver == self.plan.driver.name()
                && chosen.as_ref().is_none_or(|chosen| chosen.id == instance.id)
                && let Some(access) = provider.reach(&instance).await?
            {
                (self.journal.record.instance, self.journal.record.created) = (Some(instance), created);
                self.journal.record.synced |= synced;
                return Ok(Some(self.approach(access, login.as_ref(), false)));
            }
        }
        let found = if chosen.is_some() { chosen } else { provider.find(self.plan.id.as_str()).await? };
        let Some(instance) = found else { return Ok(None) };
        let Some(access) = provider.reach(&instance).await? else { return Ok(None) };
        (self.journal.record.instance, self.journal.record.created) = (Some(instance), false);
        Ok(Some(self.approach(access, None, false)))
    }

    /// The machine that `--instance` names. Its name must be the id, so that a slip can't hit another.
    pub async fn chosen_instance(&mut self) -> Result<Option<Instance>> {
        let Some(wanted) = &self.context.options.instance else { return Ok(self.plan.member.clone()) };
        let refuse = |why: String| Err(Error::new(Code::Usage, why).hint("check --instance, and the profile"));
        match &self.recorded {
            Some(Record { instance: Some(instance), .. }) if instance.id == *wanted => {
                return Ok(Some(instance.clone()));
            }
            Some(Record { instance: Some(instance), created: true, .. }) => {
                return refuse(format!("this id is on record as the machine {}, not {wanted}", instance.id));
            }
            _ => {}
        }
        match self.provider().await?.list().await?.into_iter().find(|instance| instance.id == *wanted) {
            Some(instance) if instance.name.eq_ignore_ascii_case(self.plan.id.as_str()) => Ok(Some(instance)),
            Some(instance) => refuse(format!("the machine {wanted} is named {}", instance.name)),
            None => refuse(format!("`{}` has no machine {wanted}", self.plan.provider)),
        }
    }

    fn approach(&mut self, access: Access, recorded: Option<&Login>, just_created: bool) -> Target {
        if let Vouch::Seeded(key) = &access.host_key {
            self.seeded_key = Some(key.clone());
        }
        target::target(self.plan, access, recorded, just_created)
    }
}
