//! `move` and `rename`. The key is accepted in both places until the machine has committed, so it can always go back.

use serde_json::{Value, json};

use super::enrol::{carry_out, reach};
use crate::error::{Code, Error, Result};
use crate::lifecycle::phases::pillar;
use crate::lifecycle::phases::prove::check_health;
use crate::lifecycle::phases::survey::{announce, identify};
use crate::lifecycle::policy::decide::{PillarChanges, Work, check_service};
use crate::lifecycle::policy::relocation::{self as policy, Relocation};
use crate::lifecycle::policy::standing::Answer;
use crate::lifecycle::policy::{Goal, masters};
use crate::lifecycle::tx::{Flow, Tx};
use crate::machine::{Facts, MinionConfig};
use crate::master::{Link, ask_through};
use crate::model::{MinionId, Outcome, Stage};
use crate::state::{ConfigMark, Record, Step};

pub async fn relocate(tx: &mut Tx<'_>, how: &Relocation) -> Flow<Outcome> {
    let (cx, plan, master) = (tx.cx, tx.plan, tx.cx.master().await?);
    master.check_all_reached()?;
    let (former_id, from, to) = match how {
        Relocation::Move { from, to } => (&plan.id, from, to),
        Relocation::Rename { from, .. } => (from, &cx.masters, &cx.masters),
    };
    let (old, new) = (master.links_at(from), master.links_at(to));
    let busy = || Error::new(Code::Busy, format!("another run has {former_id}")).hint("wait for it to end");
    let _lock = (*former_id != plan.id).then(|| cx.store.try_lock(former_id)?.ok_or_else(busy)).transpose()?;
    let former = cx.store.known(former_id)?;
    if tx.known.record.as_ref().is_some_and(|it| how.is_done(it) && former.record.as_ref().is_none_or(|old| old == it))
    {
        return Ok(prove_at(tx, new).await.map(|()| Outcome::Unchanged)?);
    }
    let record = policy::check_record(how, former, &tx.known, &cx.masters)?;
    match how {
        Relocation::Move { .. } => policy::check_distinct(old, new)?,
        Relocation::Rename { .. } => plan.check_id_pattern()?,
    }
    masters::check(new, None)?.into_iter().for_each(|warning| tx.events.warn(warning));
    let there = master.holdings(&plan.id).await?.at(to);
    policy::check_vacant(how, &there, &record.minion.as_ref().expect("it is a minion's").public_key)?;

    tx.known.record = Some(Record { id: plan.id.clone(), ..record.clone() });
    tx.run().answers_as = former_id.clone();
    let (machine, facts) = &reach(tx, Goal::Relocate).await?;
    let standing = identify(tx, machine, facts, master, Goal::Relocate).await?;
    let (login, instance) = (tx.record().login.clone(), tx.record().instance.clone());
    let renamed = (*former_id != plan.id).then(|| former_id.clone());
    *tx.record_mut() =
        Record { id: plan.id.clone(), master: Some(to.to_string()), login, instance, former_id: renamed, ..record };

    let (config, carried) = (config(tx, how, facts, old, new)?, carried_pillar(former_id, &plan.id, old, new).await?);
    let work = &Work {
        changes: changes(tx, how, &config, &carried),
        version: facts.installed.as_ref().and_then(|salt| salt.version.clone()),
        key_in_doubt: standing.answer != Answer::Here,
        config_mark: Some(ConfigMark::of(&config.drop_in)),
        config: Some(config),
        ..Work::keeping(standing.own_key, there)
    };
    check_service(facts, false, false)?;
    facts.check_config_is_writable()?;
    announce(tx, work, Goal::Relocate, &new[0].facts).await?;

    tx.will([Step::Leave { id: former_id.clone(), masters: from.to_string() }])?;
    pillar::store(tx, &carried).await?;
    carry_out(tx, machine, facts, work).await?;
    prove_at(tx, new).await?;
    check_health(tx, machine).await?;
    tx.enter(Stage::Commit).await?;
    Ok(tx.has_proved(Outcome::Updated))
}

/// Any other job may have come through the old master.
async fn prove_at(tx: &Tx<'_>, masters: &[Link]) -> Result<()> {
    match ask_through(masters, &tx.plan.id, &["test.ping"], tx.plan.answer_timeout).await? {
        Some(Value::Bool(true)) => Ok(()),
        _ => Err(Error::new(Code::NoAnswer, format!("it does not answer through the master at {}", masters[0].name))
            .hint("see that master's log, and the minion's")),
    }
}

fn config(tx: &Tx<'_>, how: &Relocation, facts: &Facts, old: &[Link], new: &[Link]) -> Result<MinionConfig> {
    let (plan, [old, new]) = (tx.plan, [old, new].map(masters::link));
    let Relocation::Move { .. } = how else { return Ok(MinionConfig::renamed(&plan.id, &facts.identity, &new)) };
    // The settings' own address is the old master's, unless this command gives one.
    let (given, named) = (tx.cx.overrides.sets("minion.master"), plan.minion.get("master"));
    let config = MinionConfig::moved(plan, named.filter(|_| given), facts, &old, &new)?;
    if named.is_some() && !given {
        tx.events.warn("its settings have `minion.master`; correct that before the next converge");
    }
    Ok(config)
}

/// What provision has stored for the minion goes with it.
async fn carried_pillar(former_id: &MinionId, id: &MinionId, old: &[Link], new: &[Link]) -> Result<PillarChanges> {
    let (mut wanted, mut changes) = (json!({}), Vec::new());
    if let Some(sealed) = old[0].pillar_change(former_id, &wanted).await?.and_then(|change| change.before) {
        wanted = old[0].decrypt(&sealed).await?.and_then(|text| serde_json::from_str(&text).ok()).ok_or_else(|| {
            Error::new(Code::Master, "the master can't decrypt the pillar that is stored for it")
                .hint("converge it first, which stores that anew")
        })?;
    }
    for link in new {
        changes.extend(link.pillar_change(id, &wanted).await?.map(|change| (link.name.clone(), change)));
    }
    Ok(changes)
}

fn changes(tx: &Tx<'_>, how: &Relocation, config: &MinionConfig, carried: &PillarChanges) -> Vec<String> {
    let addresses = Vec::from_iter(config.masters.iter().map(|(address, _)| address.as_str())).join(" and ");
    let (mut changes, last) = match how {
        Relocation::Move { from, to } => (
            vec![
                format!("accept its key at {to}"),
                format!("have it call {addresses}, and verify that ({})", config.trust),
            ],
            format!("revoke its key at {from}"),
        ),
        Relocation::Rename { from, pillar } => {
            ([&[format!("accept the key of {from} as {}", tx.plan.id)], &pillar[..]].concat(), format!("revoke {from}"))
        }
    };
    changes.extend(carried.first().map(|(_, change)| {
        if change.after.is_some() { "carry its stored pillar over" } else { "remove a stale stored pillar" }.into()
    }));
    changes.extend(["restart the minion".into(), last]);
    changes
}
