//! Accepts a key at every master or at none.

use super::pillar;
use crate::error::{Code, Error, Result};
use crate::lifecycle::policy::decide::Work;
use crate::lifecycle::tx::Tx;
use crate::master::Holdings;
use crate::model::{Keys, PublicPem, Stage, Trust};
use crate::state::{Minion, Step};

pub async fn preseed(tx: &mut Tx<'_>, work: &Work, key: &PublicPem) -> Result<()> {
    tx.enter(Stage::Preseed).await?;
    record_minion(tx, key, tx.report.trust.expect("the work has been announced"));
    tx.will(steps(&work.keys_before, key))?;
    accept(tx).await?;
    pillar::store(tx, &work.pillar).await
}

pub fn record_minion(tx: &mut Tx<'_>, key: &PublicPem, trust: Trust) {
    tx.report.fingerprint = Some(key.fingerprint());
    tx.record_mut().minion =
        Some(Minion { public_key: key.clone(), trust, agent_version: tx.report.agent_version.clone() });
}

/// The steps that give `key` the id, which are all journalled before the first is taken.
pub fn steps(before: &Holdings, key: &PublicPem) -> Vec<Step> {
    // A denied key beside the accepted one does no harm, and may be evidence.
    let due = before.0.iter().filter(|(_, keys)| keys.accepted.as_ref() != Some(key) || keys.pending.is_some());
    due.map(|(name, keys)| Step::Preseed { before: keys.clone(), ours: key.clone(), at: Some(name.clone()) }).collect()
}

/// Takes the journal's preseeding steps. Safe to repeat.
pub async fn accept(tx: &mut Tx<'_>) -> Result<()> {
    let (master, id) = (tx.cx.master().await?, &tx.plan.id);
    for step in &tx.run().journal.steps {
        let Step::Preseed { before, ours, at } = step else { continue };
        let (link, wanted) = (master.link(at.as_deref())?, Keys::only(ours));
        let is_rejected = link.keys(id).await?.rejected.is_some_and(|key| Some(key) != before.rejected);
        if is_rejected || !link.swap_keys(id, &wanted, &[before.accepted.as_ref(), Some(ours)]).await? {
            return Err(Error::new(Code::IdTaken, "somebody else changed this id's key on the master during the run")
                .hint(format!("`provision status {id}` shows what it is now")));
        }
        if before.accepted.as_ref() != Some(ours) {
            if before.accepted.is_some() {
                link.forget(id).await?;
            }
            link.announce_keys(id, &wanted, before.accepted.is_some()).await;
        }
    }
    Ok(())
}
