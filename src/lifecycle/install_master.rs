//! `master install`: the stages of an enrolment, with a master in place of the minion.

use std::time::Duration;

use tokio::time::Instant;

use super::agent::NewAgent;
use super::run::Run;
use crate::config::AgentChoice;
use crate::error::{Code, Error, Result};
use crate::machine::{Facts, Init, master_config};
use crate::master::{Location, Master};
use crate::model::{Outcome, Stage};
use crate::state::Step;

pub async fn stages(run: &mut Run<'_>) -> Result<Outcome> {
    run.journal.record.runs_master = true;
    let Some(facts) = run.look_without_master().await? else { return Ok(Outcome::Planned) };

    let (agent, config) = (run.agent_for_master(&facts).await?, master_config(run.plan));
    let changes = changes(&facts, agent.as_ref(), &config);
    if changes.is_empty() {
        return run.prove_master().await.map(|()| Outcome::Unchanged);
    }
    facts.check_config_is_writable()?;
    agent.iter().try_for_each(|agent| agent.check_fits(&facts, run.plan.agent.transfer))?;
    run.report.changes.extend(changes);
    if run.context.options.dry_run {
        return Ok(Outcome::Planned);
    }

    let first = facts.master.drop_in.is_none();
    run.deliver_and_try(&facts, agent.as_ref(), first).await?;
    run.enter(Stage::Configure).await?;
    run.machine().configure_master(&config, &facts).await?;
    run.enter(Stage::Start).await?;
    run.will(Step::Start)?;
    run.machine().start_master().await?;
    run.prove_master().await?;
    if facts.init == Init::None {
        run.events.warn("the machine has no init system that we know, so the master will not survive a restart");
    }
    run.events.note(format!("enrol minions into it with --master ssh://{}", run.plan.id));
    Ok(if first { Outcome::Enrolled } else { Outcome::Updated })
}

fn changes(facts: &Facts, agent: Option<&NewAgent>, config: &str) -> Vec<String> {
    let mut changes = Vec::from_iter(agent.map(|agent| format!("install Salt {}", agent.version())));
    if facts.master.drop_in.as_deref() != Some(config) {
        changes.push("write the master's config".into());
    }
    let service = facts.master.service;
    if !changes.is_empty() || !service.running || !(service.enabled || facts.init == Init::None) {
        changes.push(if service.running { "restart the master" } else { "start the master" }.into());
    }
    changes
}

impl Run<'_> {
    async fn agent_for_master(&self, facts: &Facts) -> Result<Option<NewAgent>> {
        let master = &facts.master;
        // Making it sign would lock its minions out.
        if master.drop_in.is_none() && (master.has_key || master.service.defined) {
            return Err(Error::new(Code::MachineTaken, "the machine has a master that provision did not install")
                .hint("use it as it is, with --master ssh://USER@HOST"));
        }
        if facts.packaged {
            return Err(Error::new(Code::UnsupportedMachine, "its Salt comes from a package")
                .hint("install the salt-master package instead"));
        }
        if master.has_launcher && self.plan.agent.choice == AgentChoice::MastersVersion {
            return Ok(None);
        }
        self.missing_agent(facts, &self.newest_release(facts, None)?).await
    }

    /// It must take a job, and sign.
    async fn prove_master(&mut self) -> Result<()> {
        self.enter(Stage::Prove).await?;
        let remote = self.context.recorded_target(self.plan, &self.journal.record).await?;
        let remote = remote.ok_or_else(|| Error::new(Code::Provider, "the machine vanished").hint("try again"))?;
        let location = Location { config_dir: "/etc/salt".into(), python: None, remote: Some(remote) };
        let deadline = Instant::now() + self.plan.answer_timeout;
        let facts = loop {
            match Master::await_start(&location, &self.context.credentials, &self.events, Duration::from_secs(8)).await
            {
                Ok(master) => break master.facts,
                Err(error) => {
                    let diagnosis = self.machine().diagnose_master().await?;
                    if !diagnosis.running || Instant::now() >= deadline {
                        let message = format!("the master did not come up: {error}");
                        return Err(Error::new(Code::NoAnswer, message)
                            .hint("see its log, and check master_config")
                            .log(diagnosis.log));
                    }
                }
            }
        };
        if facts.signing_key.is_none() {
            return Err(Error::new(Code::MachineTaken, "other config in /etc/salt on the machine turns signing off")
                .hint("remove master_sign_pubkey from it"));
        }
        (self.report.trust, self.report.fingerprint) = (Some(facts.trust()), Some(facts.trust_anchor().fingerprint()));
        self.report.agent_version = Some(facts.version);
        self.enter(Stage::Commit).await
    }
}
