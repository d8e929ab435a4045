//! A machine that has joined has its own key revoked.

use super::visit::{Listen, has_signed, who_answers};
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::lifecycle::context::Context;
use crate::lifecycle::phases::prove::RUNNING_MINION_TIMEOUT;
use crate::lifecycle::policy::standing::Answer;
use crate::lifecycle::policy::unsettled::Intent;
use crate::lifecycle::settle::{self, removal};
use crate::lifecycle::tx::Tx;
use crate::machine::{self, join};
use crate::master::Pace;
use crate::model::{Outcome, PublicPem};
use crate::ssh::Reply;
use crate::state::{Record, Removing, Step, Store};

/// A machine that has signed with the key of a minion that joined.
pub struct Leaver {
    pub record: Record,
    pub key: PublicPem,
}

fn refusal(why: &str) -> Error {
    Error::new(Code::BadProof, why).hint("have the admin remove it with `provision -d`")
}

impl Leaver {
    /// Takes no lock, and does not tell a stranger which ids there are.
    pub fn of(store: &Store, said: &Reply) -> Result<Self> {
        let id = said.get("name").and_then(|name| name.parse().ok());
        let record = id.map(|id| store.record(&id)).transpose()?.flatten().filter(|record| record.joined.is_some());
        let leaver = record.and_then(|record| Some(Self { key: record.minion.as_ref()?.public_key.clone(), record }));
        (leaver.filter(|leaver| has_signed(said, "leave", &leaver.key)))
            .ok_or_else(|| refusal("this machine does not hold the key of a minion that has joined"))
    }
}

/// The machine's orders, or `None` if another run has the id.
pub async fn leave(cx: &Context, plan: &Plan, leaver: &Leaver, said: &Reply) -> Result<Option<String>> {
    let mut tx = Tx::new(cx, plan, "leave");
    if !tx.try_open(Intent::Resume).await? || tx.known.record.as_ref() != Some(&leaver.record) {
        return Ok(None);
    }
    let key = Some(leaver.key.clone());
    let removing =
        Removing { purge: false, destroy: false, key, other_keys: Vec::new(), keep_files: true, by_order: false };
    tx.report.changes = vec!["revoke its key, as the machine itself has asked".into()];
    let left = match tx.known.journal.take() {
        None => {
            check_is_itself(&tx, &leaver.record, said).await?;
            revoke(&mut tx, &leaver.record, &removing).await
        }
        Some(earlier) if earlier.removing() == Some(&removing) => {
            tx.run().journal = earlier;
            tx.has_begun();
            settle::replay(tx.run()).await.map(drop)
        }
        Some(_) => return Err(refusal("a run for this id is unfinished")),
    };
    let report = tx.close(left.map(|()| Outcome::Destroyed)).await;
    report.error.map_or(Ok(Some(join::has_left(&format!("{}: left", plan.id)))), Err)
}

/// Until the machine has heard that it has left, its minion may offer the key again.
pub async fn dismiss(cx: &Context, plan: &Plan, key: &PublicPem) -> Result<()> {
    let mut tx = Tx::new(cx, plan, "leave");
    for link in &cx.master().await?.links {
        settle::dismiss_at(tx.run(), key, Some(&link.name)).await?;
    }
    Ok(())
}

/// A copy of the machine has its key too.
async fn check_is_itself(tx: &Tx<'_>, record: &Record, said: &Reply) -> Result<()> {
    if !tx.plan.leaves_at_shutdown || record.created || record.runs_master {
        return Err(refusal("its profile does not let it leave by itself"));
    }
    tx.cx.masters.check_cover(record.master.as_ref())?;
    let (own, limit) = (machine::claims_of_joiner(said, None), RUNNING_MINION_TIMEOUT);
    if record.claims().is_some_and(|recorded| recorded.machine_id != own.machine_id) {
        return Err(refusal("this id is on record for another machine, of which this one is a copy"));
    }
    match who_answers(tx, said, Listen::ForACopy, Pace::at_once(limit), limit).await?.0 {
        Answer::Here => Ok(()),
        Answer::Elsewhere => Err(refusal("another machine answers to this id")),
        Answer::Silent => Err(refusal("its minion does not answer, so it may be a copy")),
    }
}

async fn revoke(tx: &mut Tx<'_>, record: &Record, removing: &Removing) -> Result<()> {
    *tx.record_mut() = record.clone();
    tx.run().journal.proved = true;
    tx.will([Step::Remove(removing.clone())])?;
    removal::destroy(tx.run(), removing, true).await?;
    removal::revoke(tx.run(), removing).await?;
    removal::close(tx.run(), removing, Ok(())).await.map(drop)
}
