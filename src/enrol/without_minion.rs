//! `--agent-only` and `--no-deploy`: the first stages of an enrolment, with no key and no master.

use super::agent::NewAgent;
use super::goal::Goal;
use super::run::Run;
use crate::bootstrap::Facts;
use crate::config::{AgentChoice, Role};
use crate::error::Result;
use crate::model::{Outcome, Stage};

pub async fn stages(run: &mut Run<'_>) -> Result<Outcome> {
    (run.masterless, run.journal.record.master) = (true, None);
    run.plan.check_id_pattern()?;
    run.claim_id().await?;
    run.settle_earlier_run().await?;
    let Some(target) = run.acquire(Goal::Enrol).await? else { return Ok(Outcome::Planned) };
    let is_new = !run.report.changes.is_empty();
    run.connect(&target).await?;
    run.keep_recorded_minion()?;
    let facts = run.probe().await?;

    let agent = if run.plan.role == Role::Agent { run.agent_alone(&facts).await? } else { None };
    if let Some(agent) = &agent {
        agent.check_fits(&facts, run.plan.agent.transfer)?;
        run.report.changes.push(format!("install Salt {}, with no minion", agent.version()));
        if run.context.options.dry_run {
            return Ok(Outcome::Planned);
        }
        run.enter(Stage::Push).await?;
        run.begin_with(&facts, Some(agent), true).await?;
        run.enter(Stage::Preflight).await?;
        let events = run.events.clone();
        run.report.agent_version = run.machine().preflight(&[], &events).await?;
        run.enter(Stage::Configure).await?;
        run.machine().install_agent().await?;
    } else if !is_new {
        return Ok(Outcome::Unchanged);
    }
    run.enter(Stage::Commit).await?;
    Ok(Outcome::Updated)
}

impl Run<'_> {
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
