//! The phases that differ when a machine is reached through the very minion that is changed.

use super::install::{files, warn_of_start};
use super::prove::{RUNNING_MINION_TIMEOUT, prove_pillar};
use super::{pillar, preseed};
use crate::error::{Code, Error, Result};
use crate::lifecycle::policy::decide::Work;
use crate::lifecycle::policy::{Goal, admission, via};
use crate::lifecycle::tx::Tx;
use crate::machine::{Facts, Machine, NewKey};
use crate::model::{PublicPem, Stage, seconds_since_1970};
use crate::state::{Record, Step};

/// `None` if the machine is to be reached by SSH.
pub async fn reach(tx: &mut Tx<'_>, goal: Goal) -> Result<Option<(Machine, Facts)>> {
    let (cx, plan, recorded) = (tx.cx, tx.plan, tx.known.record.clone());
    let key = via::minions_key(plan, goal, &cx.options, recorded.as_ref())?;
    let Some((key, record)) = key.zip(recorded.as_ref()) else { return Ok(None) };
    admission::admit(plan, goal, &cx.options, Some(record), Some(&cx.masters))?;
    admission::check_not_orphaning(plan, record)?;
    if goal == Goal::Enrol {
        cx.check_secrets(plan).await?;
    }
    // `-p` is also how a minion that is down is mended, and only SSH can do that.
    let may_log_in = goal == Goal::Enrol && plan.via.is_none();
    let patience = if may_log_in { RUNNING_MINION_TIMEOUT.min(plan.answer_timeout) } else { plan.answer_timeout };
    let looked = async {
        let machine = connect(tx, key, patience).await?;
        tx.enter(Stage::Probe).await?;
        let facts = tx.run().probe(&machine).await?;
        facts.check_can_be_guarded().map(|()| (machine, facts))
    };
    match looked.await {
        Err(error) if may_log_in && [Code::Unreachable, Code::UnsupportedMachine].contains(&error.code) => {
            tx.events.note(format!("trying SSH, since {}", error.message));
            tx.run().close().await;
            Ok(None)
        }
        Err(error) => Err(error),
        Ok((machine, facts)) => {
            machine.be_patient(plan.answer_timeout);
            tx.run().journal.goes_back_by = Some(0);
            keep_record(tx, goal, record);
            Ok(Some((machine, facts)))
        }
    }
}

pub async fn connect(tx: &mut Tx<'_>, key: &PublicPem, patience: std::time::Duration) -> Result<Machine> {
    tx.enter(Stage::Connect).await?;
    if tx.cx.master().await?.keys(tx.answers_as()).await?.accepted.as_ref() != Some(key) {
        return Err(Error::new(Code::Unreachable, "the master does not accept the key that is on record for it")
            .hint(format!("`provision doctor {}` says why", tx.answers_as())));
    }
    tx.run().reach_over_salt(key, patience).await
}

/// Salt shows nothing of which machine it is, so all that stays as it was.
fn keep_record(tx: &mut Tx<'_>, goal: Goal, record: &Record) {
    let own = tx.record().clone();
    let (provider, driver) = match record.instance {
        None if goal == Goal::Enrol => (own.provider, own.driver),
        _ => (record.provider.clone(), record.driver.clone()),
    };
    let profile = if goal == Goal::Enrol { own.profile } else { record.profile.clone() };
    *tx.record_mut() = Record { profile, provider, driver, master: own.master, listing: own.listing, ..record.clone() };
}

/// Takes the place of `configure`, `preseed`, `start` and `prove`: once the minion stops, nothing more can be said to it.
pub async fn restart(tx: &mut Tx<'_>, machine: &Machine, facts: &Facts, work: &Work) -> Result<()> {
    tx.enter(Stage::Configure).await?;
    let (plan, master, run) = (tx.plan, tx.cx.master().await?, tx.run().journal.run.clone());
    let bits = work.kept_key.is_none().then_some(plan.key_bits);
    let minted = machine.prepare_restart(bits, master.facts.publish_port, plan.confirm_timeout, &tx.events).await?;
    let key = minted.as_ref().or(work.kept_key.as_ref()).expect("a key is kept or minted");

    tx.enter(Stage::Preseed).await?;
    preseed::record_minion(tx, key, tx.report.trust.expect("the work has been announced"));
    tx.will(preseed::steps(&work.keys_before, key))?;
    if minted.is_none() {
        preseed::accept(tx).await?;
    }
    pillar::store(tx, &work.pillar).await?;

    tx.enter(Stage::Start).await?;
    tx.run().journal.goes_back_by = Some(seconds_since_1970() + plan.confirm_timeout.as_secs());
    tx.will([Step::Start])?;
    machine.order_restart(&run, &files(plan, work, minted.as_ref().map(|_| &NewKey::Waiting)), facts).await?;
    if minted.is_some() {
        // Any sooner, and the old minion could not have taken that order.
        preseed::accept(tx).await?;
    }
    machine.expect(&plan.id, key);
    tx.run().answers_as = plan.id.clone();
    warn_of_start(tx, facts);

    tx.enter(Stage::Prove).await?;
    if work.packaging.is_some() {
        // The minion is stopped while they are installed.
        machine.be_patient(plan.confirm_timeout.max(plan.answer_timeout));
    }
    let began = std::time::Instant::now();
    machine.await_restart(&run, &tx.events).await.map_err(|error| match error.code {
        Code::Unreachable => Error::new(Code::NoAnswer, error.message)
            .hint("see its log; a slow machine needs a longer answer_timeout and confirm_timeout"),
        _ => error,
    })?;
    if work.pillar.is_empty() { Ok(()) } else { prove_pillar(tx, Some(machine), began.elapsed()).await }
}
