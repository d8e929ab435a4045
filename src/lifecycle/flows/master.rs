//! `master install`: the phases of an enrolment, with a master in place of the minion.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Code, Error, Result};
use crate::lifecycle::phases::agent;
use crate::lifecycle::phases::equip::{deliver_and_try, look};
use crate::lifecycle::policy::agent::is_open_for_master;
use crate::lifecycle::policy::decide::master_changes;
use crate::lifecycle::tx::{Flow, Tx};
use crate::machine::{Init, Machine, master_config};
use crate::master::Location;
use crate::model::{Outcome, Stage};
use crate::state::Step;

pub async fn install(tx: &mut Tx<'_>) -> Flow<Outcome> {
    tx.record_mut().runs_master = true;
    let (machine, facts) = &look(tx).await?;
    let agent = if is_open_for_master(tx.plan, facts)? { agent::missing(tx, facts, None).await? } else { None };
    let agent = agent::or_again(tx, facts, agent)?;
    let config = master_config(tx.plan);
    let changes = master_changes(tx.plan, facts, agent.as_ref(), &config)?;
    if changes.is_empty() {
        prove(tx, machine).await?;
        return Ok(tx.has_proved(Outcome::Unchanged));
    }
    tx.propose(changes.clone())?;
    if facts.master.service.running {
        tx.cx.confirm_restart(&tx.plan.id, &format!("in order to {}", changes.join("; "))).await?;
    }

    let is_first = facts.master.drop_in.is_none();
    deliver_and_try(tx, machine, facts, agent.as_ref(), is_first).await?;
    tx.enter(Stage::Configure).await?;
    machine.configure_master(&config, facts, &tx.events).await?;
    tx.enter(Stage::Start).await?;
    tx.will([Step::Start])?;
    machine.start_master().await?;
    prove(tx, machine).await?;
    if facts.init == Init::None {
        tx.events.warn("the machine has no init system that we know, so the master will not survive a restart");
    }
    tx.events.note(format!("enrol minions into it with --master ssh://{}", tx.plan.id));
    Ok(tx.has_proved(if is_first { Outcome::Enrolled } else { Outcome::Updated }))
}

/// It must take a job, and sign.
async fn prove(tx: &mut Tx<'_>, machine: &Machine) -> Result<()> {
    tx.enter(Stage::Prove).await?;
    let remote = tx.cx.recorded_target(tx.plan, tx.record()).await?;
    let remote = remote.ok_or_else(|| Error::new(Code::Provider, "the machine vanished").hint("try again"))?;
    let location = Location { config_dir: "/etc/salt".into(), python: None, remote: Some(remote) };
    let deadline = Instant::now() + tx.plan.answer_timeout;
    let facts = loop {
        let error = match tx.cx.await_master(&location, Duration::from_secs(8)).await {
            Ok(master) => break master.facts,
            Err(error) => error,
        };
        let diagnosis = machine.diagnose_master().await?;
        if !diagnosis.running || Instant::now() >= deadline {
            let error = Error::new(Code::NoAnswer, format!("the master did not come up: {error}"));
            return Err(diagnosis.explain(error.hint("see its log, and check master_config")));
        }
    };
    if facts.signing_key.is_none() {
        return Err(Error::new(Code::MachineTaken, "other config in /etc/salt on the machine turns signing off")
            .hint("remove master_sign_pubkey from it"));
    }
    (tx.report.trust, tx.report.fingerprint) = (Some(facts.trust()), Some(facts.trust_anchor().fingerprint()));
    tx.report.agent_version = Some(facts.version);
    tx.enter(Stage::Commit).await
}
