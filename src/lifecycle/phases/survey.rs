//! Finds out all that a decision about a minion needs, and says what was decided.

use super::{actions, agent, packages, pillar, preseed, prove};
use crate::config::{Plan, Transfer, read_text};
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::keygen::KeyPair;
use crate::lifecycle::context::Context;
use crate::lifecycle::policy::agent::NewAgent;
use crate::lifecycle::policy::decide::{Seen, Work};
use crate::lifecycle::policy::standing::{self, Answer, Standing};
use crate::lifecycle::policy::{Goal, masters, sync};
use crate::lifecycle::tx::{Flow, Tx};
use crate::machine::{Facts, Machine, wheels_in};
use crate::master::{Facts as MasterFacts, Master};
use crate::model::{MinionId, Outcome, PublicPem};
use crate::state::{AgentChange, Record};

/// The master, if minions of `plan` can be enrolled into it.
pub async fn fit_master<'a>(cx: &'a Context, plan: &Plan) -> Result<&'a Master> {
    let (master, path) = (cx.master().await?, plan.signing_key_file.as_deref());
    let (key, name) = (path.map(read_text).transpose()?.map(PublicPem::from), path.map(|path| path.to_string_lossy()));
    master.check_all_reached()?;
    let warnings = masters::check(&master.links, key.as_ref().zip(name.as_deref()))?;
    warnings
        .into_iter()
        .chain(masters::misspelt_options(plan, master))
        .for_each(|warning| cx.events.once(Event::Warning, warning));
    Ok(master)
}

pub async fn survey<'a, 'f>(tx: &Tx<'a>, machine: &Machine, facts: &'f Facts, goal: Goal) -> Result<Seen<'f>>
where
    'a: 'f,
{
    let (cx, plan) = (tx.cx, tx.plan);
    let master = fit_master(cx, plan).await?;
    let standing = identify(tx, machine, facts, master, goal).await?;
    let enrolled = standing.own_key.is_some();
    let (agent, damage) = agent::or_repair(tx, machine, facts, goal, &standing).await?;
    let packaging = Box::pin(packages::survey(tx, machine, facts, agent.as_ref())).await?;
    let sends_onedir =
        matches!(agent, Some(NewAgent::Cached(_) | NewAgent::Release(_))) && plan.agent.transfer == Transfer::Push;
    if machine.is_over_salt() && (sends_onedir || packaging.as_ref().is_some_and(|it| !it.files.is_empty())) {
        master.file_roots()?;
    }
    Ok(Seen {
        facts,
        master,
        standing,
        agent,
        packaging,
        damage,
        pillar: if goal == Goal::Enrol { pillar::changes(cx, plan).await? } else { Vec::new() },
        given_key: if enrolled { None } else { given_key(cx, plan).await? },
        here: tx.record().clone(),
        recorded: tx.known.record.clone(),
        former: former(tx, facts),
    })
}

/// The record of the other id that the machine says it has.
pub fn former(Tx { cx, plan, .. }: &Tx<'_>, facts: &Facts) -> Option<Record> {
    let id = facts.identity.configured_id.as_ref()?.parse::<MinionId>().ok().filter(|id| *id != plan.id)?;
    cx.store.record(&id).ok()?.filter(|record| cx.owns(record))
}

/// Whether the machine is the id's minion already, or else may become it.
pub async fn identify(tx: &Tx<'_>, machine: &Machine, facts: &Facts, master: &Master, goal: Goal) -> Result<Standing> {
    let (id, options) = (tx.answers_as(), &tx.cx.options);
    let (holdings, mut own_key, mut answer) = (master.holdings(id).await?, None, Answer::Silent);
    if let Some(member) = &tx.plan.member {
        // The admin may have revoked it since the group was listed.
        let masters = Vec::from_iter(holdings.0.iter().map(|(name, keys)| (name.as_str(), keys.accepted.is_some())));
        sync::is_due(member, &tx.known, &masters)?;
    }
    let here = &Record { id: id.clone(), ..tx.record().clone() };
    if let Some(claim) = standing::claim(here, tx.known.record.as_ref(), facts, &holdings, &master.facts) {
        if machine.is_over_salt() {
            // Nobody else could have answered the probe.
            answer = Answer::Here;
        } else if !claim.is_mute {
            answer = prove::who_answers(tx, machine, claim.is_familiar).await?;
        }
        own_key = standing::own_key(id, claim, answer, options)?;
    }
    if own_key.is_none() {
        standing::check_newcomer(id, goal, options, &facts.identity, &holdings.merged(), &master.facts)?;
    }
    Ok(Standing { holdings, own_key, answer })
}

async fn given_key(cx: &Context, plan: &Plan) -> Result<Option<KeyPair>> {
    let fail = |why| {
        Error::new(Code::Settings, format!("`priv_key` {why}"))
            .hint("remove pub_key and priv_key, and a new pair is made")
    };
    let public = plan.public_key.as_deref();
    match cx.credentials.secrets.resolve_optional("priv_key", plan.private_key.as_ref()).await? {
        Some(private) => KeyPair::read(&private, public).map(Some).map_err(fail),
        None => public.map_or(Ok(None), |_| Err(fail("is not set, but `pub_key` is"))),
    }
}

/// Every refusal has come by the end of this.
pub async fn announce(tx: &mut Tx<'_>, work: &Work, goal: Goal, master: &MasterFacts) -> Flow<()> {
    if let Some(version) = work.version.as_ref().filter(|version| version.is_newer_than(&master.version)) {
        let risk = format!(
            "the agent, Salt {version}, is newer than the master, {}; Salt does not support that",
            master.version
        );
        tx.events.once(Event::Warning, risk);
    }
    work.warnings.iter().for_each(|warning| tx.events.warn(warning));
    (tx.report.trust, tx.report.agent_version) = (Some(master.trust()), work.version.clone());
    let earlier = tx.known.record.as_ref().and_then(|record| record.agent_change.clone());
    let change = work.former_version.clone().zip(work.version.clone()).filter(|_| !tx.cx.options.rollback);
    let change = change.map(|(from, to)| AgentChange { from, to, by_upgrade: goal == Goal::Upgrade });
    // A new holder of the id has no past.
    tx.record_mut().agent_change = change.or(earlier).filter(|_| work.outcome != Outcome::Enrolled);
    if work.outcome != Outcome::Enrolled {
        tx.record_mut().joined = tx.known.record.as_ref().and_then(|record| record.joined.clone());
    } else if tx.plan.has_signed_claims {
        let hint = format!("`provision -d {}` forgets them; or add --replace", tx.plan.id);
        return Err(Error::new(Code::IdTaken, "this id has grains or pillar from its former machine's proof")
            .hint(hint)
            .into());
    }
    let former = tx.known.record.clone().filter(|_| work.config_mark.is_none());
    let (adopted, mark) = former.map_or((None, None), |record| (record.adopted, record.config));
    (tx.record_mut().adopted, tx.record_mut().config) = (adopted, work.config_mark.clone().or(mark));
    if let Some(key) = &work.kept_key {
        preseed::record_minion(tx, key, master.trust());
    }
    if work.changes.is_empty() {
        return Ok(());
    } else if !work.extensions.is_empty() {
        tx.plan.extensions.wheels.as_deref().map(wheels_in).transpose()?;
    }
    let first_actions = if work.outcome == Outcome::Enrolled { actions::listed(tx.plan)? } else { Vec::new() };
    let check = tx.cx.options.check.first().map(|function| format!("check it with {function}"));
    tx.propose(work.changes.iter().cloned().chain(first_actions).chain(check))?;
    if work.take_over {
        tx.events.note(format!("taking it over: {}", work.changes.join("; ")));
    }
    Ok(())
}
