//! `--agent-only` and `--no-deploy`: the first stages of an enrolment, with no key and no master.

use super::agent::NewAgent;
use super::goal::Goal;
use super::run::Run;
use crate::config::{AgentChoice, Role};
use crate::error::Result;
use crate::machine::Facts;
use crate::model::{Outcome, Stage, Version};

pub async fn stages(run: &mut Run<'_>) -> Result<Outcome> {
    let Some(facts) = run.look_without_master().await? else { return Ok(Outcome::Planned) };
    let is_new = !run.report.changes.is_empty();
    let agent = if run.plan.role == Role::Agent { run.agent_alone(&facts).await? } else { None };
    if let Some(agent) = &agent {
        agent.check_fits(&facts, run.plan.agent.transfer)?;
        run.report.changes.push(format!("install Salt {}, with no minion", agent.version()));
        if run.context.options.dry_run {
            return Ok(Outcome::Planned);
        }
        run.report.agent_version = run.deliver_and_try(&facts, Some(agent), true).await?;
        run.enter(Stage::Configure).await?;
        run.machine().install_agent().await?;
    } else if !is_new {
        return Ok(Outcome::Unchanged);
    }
    run.enter(Stage::Commit).await?;
    Ok(Outcome::Updated)
}

impl Run<'_> {
    /// The stages up to the probe, for work that leaves any minion as it is. `None` if a dry run has no machine.
    pub async fn look_without_master(&mut self) -> Result<Option<Facts>> {
        (self.masterless, self.journal.record.master) = (true, None);
        self.plan.check_id_pattern()?;
        self.claim_id().await?;
        self.settle_earlier_run().await?;
        let Some(target) = self.acquire(Goal::Enrol).await? else { return Ok(None) };
        self.connect(&target).await?;
        self.keep_recorded_minion()?;
        self.probe().await.map(Some)
    }

    /// The stages `push` and `preflight`. Returns the version that the agent reports.
    pub async fn deliver_and_try(
        &mut self,
        facts: &Facts,
        agent: Option<&NewAgent>,
        first: bool,
    ) -> Result<Option<Version>> {
        self.enter(Stage::Push).await?;
        self.begin_with(facts, agent, first).await?;
        self.enter(Stage::Preflight).await?;
        let events = self.events.clone();
        self.machine().preflight(&[], &events).await
    }

    async fn agent_alone(&self, facts: &Facts) -> Result<Option<NewAgent>> {
        let by_default = self.plan.agent.choice == AgentChoice::MastersVersion;
        if facts.packaged || facts.service.defined || facts.master.service.defined {
            self.events.note("its Salt is in use or comes from a package, so it stays as it is");
            return Ok(None);
        } else if by_default && facts.installed.as_ref().is_some_and(|salt| salt.is_onedir()) {
            return Ok(None);
        }
        // salt-ssh needs no master.
        let version = match self.context.master_if_any().await {
            Some(master) => master.facts.version.clone(),
            None => self.newest_release(facts, None)?,
        };
        self.missing_agent(facts, &version).await
    }
}
