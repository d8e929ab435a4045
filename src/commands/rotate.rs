//! `master rotate`: a new key for the master. Minions know it by its signature, so none is visited.

use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde_json::Value;

use super::master_change::Change;
use crate::error::{Code, Error, Result};
use crate::master::{Locations, Master};
use crate::model::{MinionId, Outcome, Trust};
use crate::state::ChangeKind;

const ROLL_CALL: Duration = Duration::from_secs(20);
const TIME_TO_FOLLOW: Duration = Duration::from_secs(120);

pub async fn rotate(change: &Change<'_>) -> Result<Outcome> {
    change.attempt("master rotate", forward(change)).await
}

async fn forward(change: &Change<'_>) -> Result<Outcome> {
    let context = change.context;
    let master = change.until_cancelled(context.master()).await?;
    let pki_dir = check_can_rotate(master)?;
    let control = change.control().await?;
    control.check_can_restart().await?;

    let accepted = master.first().accepted_ids().await?.iter().filter_map(|id| id.parse().ok()).collect();
    let (mut followers, mut locked_out) = (Vec::new(), Vec::new());
    for (id, finger) in
        change.until_cancelled(ask_all(master, accepted, &["config.option", "master_finger"], ROLL_CALL)).await?
    {
        match finger {
            Some(Value::String(finger)) if !finger.is_empty() => {
                locked_out.push(format!("{id}: its master_finger names the old key"))
            }
            Some(_) => followers.push(id),
            None => context
                .events
                .warn(format!("{id} does not answer, so it can't be checked; it follows when it next signs in")),
        }
    }
    let records = context.store.records()?;
    locked_out
        .extend(records.damaged.iter().map(|(id, error)| format!("{id}: it may have other masters too: {error}")));
    for record in records.whole {
        let masters = Vec::from_iter(record.master.iter().flat_map(|masters| Locations::names_in(masters)));
        if masters.len() > 1 && masters.contains(&master.first().name.as_str()) {
            locked_out.push(format!("{}: it has other masters too, and may count on one key for all", record.id));
        }
    }
    change.allow_locking_out(locked_out)?;
    if context.options.dry_run {
        context.events.note(format!(
            "would restart the master with a new key, and check that {} minions follow",
            followers.len()
        ));
        return Ok(Outcome::Planned);
    }

    context.confirm_restart(&context.masters, "with a new key").await?;
    control.discard_old_key(pki_dir).await?;
    change.will(ChangeKind::Rotate { pki_dir: pki_dir.to_owned() })?;
    let key = master.first().replace_own_key().await?;
    let renewed = change.restart(&control, false).await?;
    let renewed = renewed.master().await?;
    if renewed.facts.public_key != key {
        return Err(Error::new(Code::Master, "the master did not take up its new key").hint("see its log"));
    }
    // The key that a minion has stored shows that it did sign in again.
    let stored = ["file.read", "/etc/salt/pki/minion/minion_master.pub"];
    let answers = change.until_cancelled(ask_all(renewed, followers, &stored, TIME_TO_FOLLOW)).await?;
    let is_old = |answer: &Value| answer.as_str().is_some_and(|text| master.facts.public_key == text.to_owned().into());
    let lost: Vec<&str> =
        answers.iter().filter(|(_, answer)| answer.as_ref().is_none_or(is_old)).map(|(id, _)| id.as_str()).collect();
    if !lost.is_empty() {
        return Err(Error::new(Code::NoAnswer, format!("{} did not follow", lost.join(", ")))
            .hint("see their logs, and check that master_restart does restart the master"));
    }
    context.store.set_master_change(None)?;
    control.discard_old_key(pki_dir).await?;
    context.events.note(format!("{} minions followed; the master's key is now {}", answers.len(), key.fingerprint()));
    Ok(Outcome::Updated)
}

fn check_can_rotate(master: &Master) -> Result<&str> {
    if master.facts.trust() != Trust::Signed {
        return Err(Error::new(
            Code::WouldLockOut,
            "the master does not sign, so a new key would lock out every minion",
        )
        .hint("run `provision master sign` first"));
    }
    master.facts.own_pki_dir.as_deref().filter(|_| !master.facts.stores_signature).ok_or_else(|| {
        Error::new(Code::Master, "the master is in a cluster, keeps its keys outside files, or uses a stored signature")
            .hint("replace its key by hand, and sign the new one where the signing key is kept")
    })
}

async fn ask_all(
    master: &Master,
    ids: Vec<MinionId>,
    job: &[&str],
    limit: Duration,
) -> Result<Vec<(MinionId, Option<Value>)>> {
    let ask = async |id: MinionId| master.ask(&id, job, limit).await.map(|answer| (id, answer));
    stream::iter(ids).map(ask).buffered(200).try_collect().await
}
