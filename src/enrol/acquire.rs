//! The first stages: find or create the machine, log in, and look around.

use serde_json::{Value, json};

use super::decide::Goal;
use super::run::Run;
use super::{standing, target};
use crate::bootstrap::{Facts, Machine};
use crate::error::{Code, Error, Result};
use crate::journal::{Record, Step};
use crate::model::{Attempt, Instance, Stage};
use crate::provider::Access;
use crate::ssh::{Connection, Target};

impl Run<'_> {
    /// `None` if a dry run ends here, having no machine to look at.
    pub async fn acquire(&mut self, goal: Goal) -> Result<Option<Target>> {
        self.announce(Stage::Acquire);
        // A secret that is missing must stop the run before a machine is paid for.
        self.context.credentials.passwords(&self.plan.ssh).await?;
        if let Some(target) = self.locate().await? {
            return Ok(Some(target));
        }
        if goal != Goal::Enrol {
            return Err(Error::new(Code::Provider, "the machine no longer exists")
                .hint(format!("`provision -d {}` revokes its key", self.plan.id)));
        }

        let (provider, name) = (self.provider().await?, self.plan.id.as_str());
        let master = self.context.master().await?;
        standing::check_master(&master.facts, &self.events)?;
        standing::check_id_is_free(&master.keys(&self.plan.id).await?, &self.context.options)?;
        let draft = provider.draft(name).await?;
        self.report.changes.push(format!("create {}", draft.summary));
        if self.context.options.dry_run {
            self.report.changes.push("enrol it".into());
            return Ok(None);
        }

        self.fire("creating", "starting create", Value::Null).await?;
        self.fire("requesting", "requesting instance", json!({"kwargs": {"name": name}})).await?;
        let attempt = Attempt::new(draft.notes);
        self.will(Step::Create { attempt: attempt.clone() })?;
        let instance = provider.create(name, &attempt, &self.events).await.inspect_err(|error| {
            if error.code == Code::ProviderRefused {
                self.journal.steps.clear();
            }
        })?;
        (self.journal.record.instance, self.journal.record.created) = (Some(instance.clone()), true);
        self.context.store.save_journal(&self.journal)?;
        let access = provider.reach(&instance).await?;
        let access = access.ok_or_else(|| {
            Error::new(Code::Provider, format!("the new machine {} vanished", instance.id)).hint("try again")
        })?;
        Ok(Some(target::target(self.plan, access, None, true)))
    }

    /// The recorded machine if it still exists, or else the one of this name.
    pub async fn locate(&mut self) -> Result<Option<Target>> {
        let provider = self.provider().await?;
        let recorded = self.recorded.clone();
        if let Some(Record { instance: Some(instance), login, created, driver, provider: made_by, .. }) = recorded {
            if created && (driver != self.plan.driver.name() || made_by != self.plan.provider) {
                return Err(Error::new(
                    Code::IdTaken,
                    format!("this id is the machine {} that `{made_by}` created", instance.id),
                )
                .hint(format!(
                    "use a profile of that provider, or destroy it first with `provision -d {}`",
                    self.plan.id
                )));
            }
            if driver == self.plan.driver.name()
                && let Some(access) = provider.reach(&instance).await?
            {
                return Ok(Some(self.found(instance, created, access, login.as_ref())));
            }
        }
        let Some(instance) = provider.find(self.plan.id.as_str()).await? else { return Ok(None) };
        Ok(provider.reach(&instance).await?.map(|access| self.found(instance, false, access, None)))
    }

    fn found(
        &mut self,
        instance: Instance,
        created: bool,
        access: Access,
        login: Option<&crate::journal::Login>,
    ) -> Target {
        (self.journal.record.instance, self.journal.record.created) = (Some(instance), created);
        target::target(self.plan, access, login, false)
    }

    pub async fn connect(&mut self, target: &Target) -> Result<()> {
        self.enter(Stage::Connect).await?;
        self.report.host = Some(target.destination.host.clone());
        let connection = match Connection::open(target, &self.context.credentials, &self.events).await {
            Ok(connection) => connection,
            // With no master, no mending of SSH would help.
            Err(error) => return self.context.master().await.and(Err(error)),
        };
        self.journal.record.login = Some(target::login_of(target, &connection));
        self.machine = Some(Machine::new(connection));
        Ok(())
    }

    pub async fn probe(&mut self) -> Result<Facts> {
        self.enter(Stage::Probe).await?;
        let tidy = !self.context.options.dry_run;
        self.machine().probe(tidy).await
    }
}
