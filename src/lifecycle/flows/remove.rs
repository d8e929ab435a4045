//! `-d`: revokes an id, and destroys its machine or takes the minion off it.

use tokio::time::{Instant, timeout_at};

use crate::config::{Driver, Plan};
use crate::error::{Class, Code, Error, Result};
use crate::lifecycle::context::Context;
use crate::lifecycle::phases::acquire::{chosen_instance, locate, spared};
use crate::lifecycle::phases::over_salt;
use crate::lifecycle::phases::prove::RUNNING_MINION_TIMEOUT;
use crate::lifecycle::policy::Removal;
use crate::lifecycle::settle::removal::{self, Visit};
use crate::lifecycle::tx::{Flow, Tx};
use crate::master::Holdings;
use crate::model::{Keys, Outcome};
use crate::state::{Journal, Record, Removing, Step};

/// What `remove` would do, for the user to confirm.
pub async fn preview(cx: &Context, plan: &Plan) -> Result<Removal> {
    let known = cx.store.known(&plan.id)?;
    let is_minion = is_minion(cx, known.to_remove()).await?;
    Ok(Removal::of(plan, &cx.options, known.to_remove(), known.journal.as_ref(), is_minion))
}

pub async fn remove(tx: &mut Tx<'_>, listed: &Removal) -> Flow<Outcome> {
    let (cx, plan) = (tx.cx, tx.plan);
    let pending = tx.known.journal.clone().filter(|left| left.removing().is_some());
    let record = tx.known.record.clone().or(pending.as_ref().map(|left| left.record.clone()));
    // Its id may have gone to a new machine since the group was listed.
    if plan.member.is_some() && record.as_ref().is_none_or(|record| record.instance != plan.member) {
        return Ok(Outcome::Unchanged);
    }
    let removal =
        Removal::of(plan, &cx.options, record.as_ref(), pending.as_ref(), is_minion(cx, record.as_ref()).await?);
    removal.check_within(listed)?;
    take_up(tx, &removal, record.as_ref(), pending.as_ref()).await?;
    let holdings = if removal.revoke { cx.master().await?.holdings(&plan.id).await? } else { Holdings::default() };
    listed.check_key(holdings.merged().accepted.as_ref())?;
    let has_key = (Keys { rejected: None, ..holdings.merged() }) != Keys::default();
    if record.is_none() && !has_key && removal.destroy.is_none() && !cx.overrides.sets("host") {
        return Ok(remove_nothing(tx, &removal).await?);
    }
    let removing = announce(tx, &removal, &holdings).await?;

    // Only now does the journal of a removal that was cut short become this one's.
    if let Some(left) = &pending {
        tx.run().journal.run.clone_from(&left.run);
    }
    tx.run().journal.proved = true;
    tx.will([Step::Remove(removing.clone())])?;
    removal::destroy(tx.run(), &removing, pending.is_none()).await?;
    let is_untold = removing.by_order && !Box::pin(tell_minion(tx, &removal)).await;
    removal::revoke(tx.run(), &removing).await?;
    let visited = if removal.over_salt { Ok(()) } else { visit(tx, &removal).await };
    if !removal::close(tx.run(), &removing, visited).await? || is_untold {
        tx.report.changes.truncate(1);
    }
    if !removing.destroy && plan.member.is_none() {
        mention_spared_machine(tx).await;
    }
    Ok(Outcome::Destroyed)
}

/// We may have given it only an agent, while something else made it a minion.
async fn is_minion(cx: &Context, record: Option<&Record>) -> Result<bool> {
    let Some(record) = record.filter(|record| record.master.is_none()) else { return Ok(true) };
    if record.runs_master || cx.options.no_revoke {
        return Ok(false);
    }
    match cx.master().await {
        Ok(master) => Ok(master.keys(&record.id).await?.accepted.is_some()),
        Err(error) if error.class() == Class::Temporary => Err(error),
        Err(_) => Ok(false),
    }
}

/// Makes the run be about the machine on record, or that of a removal that was cut short.
async fn take_up(tx: &mut Tx<'_>, removal: &Removal, record: Option<&Record>, pending: Option<&Journal>) -> Result<()> {
    if let Some(record) = record {
        *tx.record_mut() = record.clone();
    }
    let master = tx.record().master.clone().or(Some(tx.cx.masters.to_string())).filter(|_| removal.revoke);
    tx.cx.masters.check_cover(master.as_ref())?;
    tx.record_mut().master = master;
    if let Some(left) = pending {
        match left.doomed_machine() {
            Some(_) if left.doomed_machine() == removal.destroy.as_ref() => {
                tx.record_mut().instance.clone_from(&left.record.instance)
            }
            Some(machine) => tx
                .events
                .warn(format!("a `-d` that was to destroy the machine {machine} was cut short; this one does not")),
            None => {}
        }
    }
    if let Some(chosen) = chosen_instance(tx).await?.filter(|_| tx.plan.member.is_none()) {
        let login = tx.record().login.clone().or(spared(tx, &chosen.id).and_then(|kept| kept.login.clone()));
        (tx.record_mut().instance, tx.record_mut().login) = (Some(chosen), login);
    }
    Ok(())
}

async fn remove_nothing(tx: &mut Tx<'_>, removal: &Removal) -> Result<Outcome> {
    let (cx, id) = (tx.cx, &tx.plan.id);
    if tx.has_settled_a_run() {
        return tx.run().forget().map(|()| Outcome::Destroyed);
    } else if removal.revoke {
        let master = cx.master().await?;
        master.check_all_reached()?;
        // Salt's own commands may have deleted the key.
        for link in master.links.iter().filter(|_| !cx.options.dry_run) {
            link.put_pillar(id, None).await?;
        }
    }
    tx.events.note("there is no key and no record of this id, so nothing to remove");
    mention_spared_machine(tx).await;
    Ok(Outcome::Unchanged)
}

/// Every refusal has come by the end of this.
async fn announce(tx: &mut Tx<'_>, removal: &Removal, holdings: &Holdings) -> Flow<Removing> {
    let (own, keys) = (tx.record().clone(), holdings.merged());
    if removal.destroy.is_some() || own.runs_master {
        let others = tx.cx.records_where(|other| Removal::concerns(&own, other))?;
        removal.check_dependants(&own, &others)?;
        removal.orphans_warning(&own, &others).into_iter().for_each(|warning| tx.events.warn(warning));
    }
    if keys.rejected.is_some() {
        tx.events.note("a key of this id is rejected at the master, and stays so");
    }
    tx.report.fingerprint = keys.accepted.as_ref().map(|key| key.fingerprint());
    tx.propose(removal.steps())?;
    tx.report.host = own.login.map(|login| login.host);
    if removal.destroy.is_some() {
        tx.provider().await?;
    }
    let other_keys = holdings.accepted().filter(|key| Some(*key) != keys.accepted.as_ref()).cloned().collect();
    let (purge, destroy) = (removal.purge, removal.destroy.is_some());
    // Once its key has gone, Salt no longer leads to the machine.
    let by_order = removal.over_salt && (removal.remove_files || removal.shut_down);
    let keep_files = removal.over_salt || (!destroy && !removal.remove_files);
    Ok(Removing { purge, destroy, key: keys.accepted, other_keys, keep_files, by_order })
}

/// Whether the machine has taken the order to remove its minion. Nothing that it does holds up the revocation for long.
async fn tell_minion(tx: &mut Tx<'_>, &Removal { remove_files, purge, shut_down, .. }: &Removal) -> bool {
    let Some(minion) = tx.record().minion.clone() else { return false };
    let (run, patience) = (tx.run().journal.run.clone(), RUNNING_MINION_TIMEOUT.min(tx.plan.answer_timeout));
    let tell = async {
        let machine = over_salt::connect(tx, &minion.public_key, patience).await?;
        tx.run().probe(&machine).await?.check_can_be_guarded()?;
        machine.order_removal(&run, remove_files.then_some(purge), shut_down).await.map(|()| machine)
    };
    let deadline = Instant::now() + patience * 2;
    let slow = |_| Err(Error::new(Code::TimedOut, "it was too slow"));
    match timeout_at(deadline, tell).await.unwrap_or_else(slow) {
        // A minion that outlives its key offers it again, and that would stay as a pending key.
        Ok(machine) if remove_files && matches!(timeout_at(deadline, machine.await_stop()).await, Ok(Ok(()))) => {
            tx.events.note("the machine has stopped its minion; with its key revoked, it can't report on the rest")
        }
        Ok(_) => tx.events.note("the machine has taken the order; with its key revoked, it can't report back"),
        Err(error) => {
            let remedy = "to take the minion off it, run this again with --host";
            tx.events.warn(format!("the machine is left as it is, since {}; {remedy}", error.message));
            return false;
        }
    }
    true
}

async fn visit(tx: &mut Tx<'_>, &Removal { remove_files, purge, shut_down, .. }: &Removal) -> Result<()> {
    let record = tx.record().clone();
    if !remove_files && !shut_down {
        return Ok(());
    } else if record.login.is_none() && tx.plan.host.is_none() {
        tx.events.note("there is no record of its machine; to take the minion off it too, run this again with --host");
        return Ok(());
    }
    tx.known.record = Some(record.clone()).filter(|record| record.login.is_some());
    let found = locate(tx).await?;
    // Ours may have gone, and another taken its name.
    let is_ours = record.instance.is_none() || record.instance == tx.record().instance;
    let Some(found) = found.filter(|_| is_ours) else { return Ok(()) };
    tx.report.host = Some(found.target.destination.host.clone());
    removal::uninstall(tx.run(), &found.target, Visit { remove_files, purge, shut_down }).await
}

async fn mention_spared_machine(tx: &mut Tx<'_>) {
    let billing = match tx.plan.driver {
        Driver::Saltify | Driver::Vagrant(_) => return,
        Driver::DigitalOcean(_) | Driver::Ec2(_) | Driver::Hetzner(_) => "is still billed",
        Driver::Proxmox(_) | Driver::Libvirt(_) => "still takes up room",
        Driver::Plugin(_) | Driver::Custom => "may still be billed",
    };
    let (Plan { id, profile, .. }, ours) = (tx.plan, tx.known.record.as_ref().and_then(Record::instance_id).cloned());
    match async { tx.provider().await?.find(id.as_str()).await }.await {
        // Another that has taken its name is not for us to point at.
        Ok(Some(found)) if ours.is_none_or(|ours| ours == found.id) => tx.events.warn(format!(
            "the machine {0} is not destroyed, and {billing}; `provision -d -p {profile} {id} --instance {0}` destroys it",
            found.id
        )),
        Ok(_) => {}
        Err(error) => tx.events.warn(format!("no machine was destroyed, and any of this name {billing}: {error}")),
    }
}
