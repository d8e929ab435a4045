//! Finds the machine, or has its provider create it.

use serde_json::{Value, json};

use super::wake::wake;
use super::{pillar, survey};
use crate::config::Role;
use crate::error::{Code, Error, Result};
use crate::lifecycle::context::target;
use crate::lifecycle::policy::{Goal, admission, standing};
use crate::lifecycle::tx::{Flow, Tx};
use crate::machine::{FileCopy, wheels_in};
use crate::model::{Attempt, Instance, Stage};
use crate::provider::{Access, Vouch};
use crate::ssh::{HostKey, Target};
use crate::state::{Login, Record, Step};

pub struct Found {
    pub target: Target,
    /// A host key of this machine that others may know.
    pub seeded_key: Option<HostKey>,
}

pub async fn acquire(tx: &mut Tx<'_>, goal: Goal) -> Flow<Found> {
    let (cx, plan) = (tx.cx, tx.plan);
    admission::admit(plan, goal, &cx.options, tx.known.record.as_ref(), tx.needs_master().then_some(&cx.masters))?;
    tx.run().announce(Stage::Acquire);
    // A secret that is missing must stop the run before a machine is paid for.
    if goal == Goal::Enrol {
        cx.check_secrets(plan).await?;
    } else if let Some(Record { profile, proxy, .. }) = tx.known.record.clone() {
        (tx.record_mut().profile, tx.record_mut().proxy) = (profile, proxy);
        cx.credentials.passwords(&plan.ssh).await?;
    }
    let gone = match locate(tx).await? {
        Some(mut found) => {
            if let Some(record) = tx.known.record.as_ref().filter(|it| goal != Goal::Enrol || it.adopted.is_some()) {
                cx.distrust_guessed_address(plan, record.login.as_ref(), &mut found.target);
            }
            if let Some(how) = plan.wake.as_ref().filter(|_| goal == Goal::Enrol && !cx.options.dry_run) {
                found.target.wait = plan.wait.unwrap_or(how.boot_time);
                // It may well be awake.
                wake(tx, how).await.unwrap_or_else(|error| tx.events.warn(error.message));
            }
            if cx.options.reimaged {
                // known_hosts then decides, and nothing else may: whoever is believed gets the id.
                (found.target.moved, found.target.settings.accept_new_host_key) = (true, false);
            }
            return Ok(found);
        }
        None if plan.member.is_some() => {
            Error::new(Code::Unreachable, "the machine has gone since it was listed").hint("the next pass settles it")
        }
        None if goal == Goal::Enrol => return create(tx).await,
        None => Error::new(Code::Provider, "the machine no longer exists")
            .hint(format!("`provision -d {}` revokes its key", plan.id)),
    };
    Err(gone.into())
}

async fn create(tx: &mut Tx<'_>) -> Flow<Found> {
    let (cx, plan, provider, name) = (tx.cx, tx.plan, tx.provider().await?, tx.plan.id.as_str());
    plan.check_id_pattern()?;
    if tx.needs_master() {
        standing::check_id_is_free(&survey::fit_master(cx, plan).await?.keys(&plan.id).await?, &cx.options)?;
        pillar::changes(cx, plan).await?;
    }
    plan.extensions.wheels.as_deref().map(wheels_in).transpose()?;
    FileCopy::list(&plan.actions.files)?;
    let draft = provider.draft(name).await?;
    let then = match plan.role {
        Role::Minion => "enrol it",
        Role::Master => "install a master on it",
        Role::Agent => "install the agent on it",
        Role::Bare => "log in to it",
    };
    tx.propose([format!("create {}", draft.summary)].into_iter().chain(cx.options.dry_run.then(|| then.into())))?;
    // What went with a machine that was destroyed behind our back, such as its DNS record, would be orphaned.
    if let Some(Record { created: true, instance: Some(gone), .. }) = &tx.known.record {
        provider.destroy(gone).await?;
    }

    if tx.needs_master() {
        tx.run().fire("creating", "starting create", Value::Null).await?;
        tx.run().fire("requesting", "requesting instance", json!({"kwargs": {"name": name}})).await?;
    }
    let attempt = Attempt::new(draft.notes);
    tx.will([Step::Create { attempt: attempt.clone() }])?;
    tx.run().announce(Stage::Create);
    let instance = provider.create(name, &attempt).await.inspect_err(|error| {
        if error.code == Code::ProviderRefused {
            tx.run().journal.steps.clear();
        }
    })?;
    (tx.record_mut().instance, tx.record_mut().created) = (Some(instance.clone()), true);
    tx.will([])?;
    let vanished = || Error::new(Code::Provider, format!("the new machine {} vanished", instance.id)).hint("try again");
    Ok(approach(tx, provider.reach(&instance).await?.ok_or_else(vanished)?, None, true))
}

/// The recorded machine if it still exists, or else the one of this name.
pub async fn locate(tx: &mut Tx<'_>) -> Result<Option<Found>> {
    let (plan, provider, chosen) = (tx.plan, tx.provider().await?, chosen_instance(tx).await?);
    if let Some(record) = tx.known.record.clone() {
        admission::check_not_orphaning(plan, &record)?;
        let is_here = record.has_provider_of(plan) || (record.driver == "saltify" && plan.driver.name() == "saltify");
        let is_meant = |own: &Instance| is_here && chosen.as_ref().is_none_or(|chosen| chosen.id == own.id);
        if let Some(instance) = record.instance.filter(is_meant)
            && let Some(access) = provider.reach(&instance).await?
        {
            let own = tx.record_mut();
            (own.instance, own.created, own.synced) = (Some(instance), record.created, own.synced || record.synced);
            return Ok(Some(approach(tx, access, record.login.as_ref(), false)));
        }
    }
    let found = if chosen.is_some() { chosen } else { provider.find(plan.id.as_str()).await? };
    let Some(found) = found else { return Ok(None) };
    let spared = spared(tx, &found.id).cloned();
    let instance = spared.as_ref().and_then(|record| record.instance.clone()).unwrap_or(found);
    let Some(access) = provider.reach(&instance).await? else { return Ok(None) };
    (tx.record_mut().instance, tx.record_mut().created) = (Some(instance), false);
    Ok(Some(approach(tx, access, spared.filter(|it| it.created).and_then(|it| it.login).as_ref(), false)))
}

/// What we knew of a machine that `-d` left, where that is more than its provider knows: its DNS record, its keys.
pub fn spared<'t>(tx: &'t Tx<'_>, machine: &String) -> Option<&'t Record> {
    tx.known.revoked.as_ref().filter(|it| it.has_provider_of(tx.plan) && it.instance_id() == Some(machine))
}

/// The machine that `--instance` names. Its name must be the id, so that a slip can't hit another.
pub async fn chosen_instance(tx: &mut Tx<'_>) -> Result<Option<Instance>> {
    let Some(wanted) = &tx.cx.options.instance else { return Ok(tx.plan.member.clone()) };
    let refuse = |why: String| Err(Error::new(Code::Usage, why).hint("check --instance, and the profile"));
    let left = tx.known.journal.as_ref().filter(|left| left.doomed_machine().is_some()).map(|left| &left.record);
    let is_wanted = |record: &&Record| record.has_provider_of(tx.plan) && record.instance_id() == Some(wanted);
    if let Some(record) = [tx.known.record.as_ref(), left, spared(tx, wanted)].into_iter().flatten().find(is_wanted) {
        return Ok(record.instance.clone());
    } else if let Some(Record { instance: Some(instance), created: true, .. }) = &tx.known.record {
        return refuse(format!("this id is on record as the machine {}, not {wanted}", instance.id));
    }
    match tx.provider().await?.list().await?.into_iter().find(|instance| instance.id == *wanted) {
        Some(instance) if instance.name.eq_ignore_ascii_case(tx.plan.id.as_str()) => Ok(Some(instance)),
        Some(instance) => refuse(format!("the machine {wanted} is named {}", instance.name)),
        None => refuse(format!("`{}` has no machine {wanted}", tx.plan.provider)),
    }
}

fn approach(tx: &Tx<'_>, access: Access, recorded: Option<&Login>, just_created: bool) -> Found {
    let seeded_key = if let Vouch::Seeded(key) = &access.host_key { Some(key.clone()) } else { None };
    Found { target: target(tx.plan, access, recorded, just_created), seeded_key }
}
