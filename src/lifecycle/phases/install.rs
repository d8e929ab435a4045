//! Changes the machine. Each step is journalled first.

use futures_util::future::BoxFuture;
use serde_json::json;

use super::delivery::deliver;
use crate::config::{Keygen, Plan};
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::lifecycle::policy::decide::Work;
use crate::lifecycle::tx::Tx;
use crate::machine::{Facts, Files, Init, Machine, NewKey, Packaging};
use crate::master::Watch;
use crate::model::{Outcome, PublicPem, Stage, Trust};
use crate::state::Step;

/// Any new key is minted while the agent travels and is tried.
pub async fn push(
    tx: &mut Tx<'_>,
    machine: &Machine,
    facts: &Facts,
    work: &Work,
) -> Result<BoxFuture<'static, Option<NewKey>>> {
    tx.enter(Stage::Push).await?;
    let (bits, turns, is_first) = (tx.plan.key_bits, tx.cx.turns.clone(), work.outcome == Outcome::Enrolled);
    let needs_key = work.kept_key.is_none() && work.given_key.is_none() && !machine.is_over_salt();
    let minting =
        (needs_key && tx.plan.keygen == Keygen::Local).then(|| tokio::spawn(async move { turns.mint(bits).await }));
    if let Some(login) = tx.record().login.as_ref().filter(|_| is_first) {
        let kwargs = json!({"name": tx.plan.id, "host": login.host, "port": login.port, "username": login.user});
        let (tag, data) = tx.run().event("deploying", "executing deploy script", json!({"kwargs": kwargs}));
        tx.cx.master().await?.fire_in_passing(&tag, &data);
    }
    deliver(tx, machine, facts, work.agent.as_ref(), is_first).await?;
    if let Some(packaging) = &work.packaging {
        let staging = Box::pin(machine.stage_packages(packaging, &tx.events));
        if packaging.files.is_empty() { staging.await? } else { tx.cx.turns.upload(staging).await? }
    }
    let other = work.given_key.clone().map(NewKey::Minted).or(needs_key.then_some(NewKey::OnMachine { bits }));
    Ok(Box::pin(async move {
        let Some(minting) = minting else { return other };
        Some(NewKey::Minted(minting.await.expect("key generation does not panic")))
    }))
}

pub async fn preflight(tx: &mut Tx<'_>, machine: &Machine, work: &Work) -> Result<()> {
    tx.enter(Stage::Preflight).await?;
    let masters = work.config.as_ref().map_or(&[][..], |config| &config.masters);
    // Packages can be tried only once they are installed.
    let can_be_tried = !work.packaging.as_ref().is_some_and(Packaging::installs);
    let version = match if can_be_tried { machine.preflight(masters, &tx.events).await } else { Ok(None) } {
        // A restart of the master closes its ports too, so only a trial after it has taken a job counts.
        Err(error) if error.code == Code::MasterUnreachable => {
            tx.cx.master().await?.check_takes_jobs().await?;
            machine.preflight(masters, &tx.events).await?
        }
        tried => tried?,
    };
    tx.report.agent_version = version.or(tx.report.agent_version.take());
    if work.key_in_doubt && !machine.holds_its_key().await? {
        return Err(Error::new(Code::IdTaken, "the machine has this id's public key, but not its private key")
            .hint("if it is a copy, enrol it under another id with --takeover; otherwise remove minion.pub on it, and add --replace"));
    }
    if !work.extensions.is_empty() {
        machine.send_wheels(tx.plan.extensions.wheels.as_deref()).await?;
        if can_be_tried {
            machine.extend_agent(&work.extensions).await?;
        }
    }
    Ok(())
}

/// Returns the public key that the minion will have.
pub async fn configure(
    tx: &mut Tx<'_>,
    machine: &Machine,
    facts: &Facts,
    work: &Work,
    key: Option<NewKey>,
) -> Result<PublicPem> {
    tx.enter(Stage::Configure).await?;
    if let (Some(NewKey::Minted(key)), true) = (&key, facts.service.enabled) {
        // From here on, a reboot would have the minion offer that key.
        let dismissal = |(at, _): &(String, _)| Step::Dismiss { ours: key.public.clone(), at: Some(at.clone()) };
        tx.will(work.keys_before.0.iter().map(dismissal))?;
    }
    let files = files(tx.plan, work, key.as_ref());
    Ok(machine.configure(&files, facts, &tx.events).await?.or(work.kept_key.clone()).expect("a key is kept or minted"))
}

pub fn files<'a>(plan: &'a Plan, work: &'a Work, key: Option<&'a NewKey>) -> Files<'a> {
    Files {
        id: &plan.id,
        take_over: work.take_over,
        new_agent: work.agent.is_some(),
        packaging: work.packaging.as_ref(),
        extensions: &work.extensions,
        keep_edits: work.damage.is_some(),
        key,
        config: work.config.as_ref(),
    }
}

/// Listens for the minion before it is started.
pub async fn start(tx: &mut Tx<'_>, machine: &Machine, facts: &Facts) -> Result<Watch> {
    tx.enter(Stage::Start).await?;
    let master = tx.cx.master().await?;
    let watch = master.watch_start(&tx.plan.id).await?;
    tx.will([Step::Start])?;
    machine.start_minion().await?;
    warn_of_start(tx, facts);
    Ok(watch)
}

pub fn warn_of_start(tx: &Tx<'_>, facts: &Facts) {
    if facts.init == Init::None {
        tx.events.warn("the machine has no init system that we know, so the minion will not survive a restart");
    }
    if tx.report.trust == Some(Trust::Pinned) {
        let advice = "the master does not sign, so its key is pinned; signing would let that key change without a visit to each minion";
        tx.events.once(Event::Note, advice);
    }
}
