//! Small errands on an enrolled minion, which leave it running as it is.

use crate::error::{Code, Error};
use crate::lifecycle::phases::acquire::acquire;
use crate::lifecycle::phases::connect::{connect, probe};
use crate::lifecycle::policy::{Goal, via};
use crate::lifecycle::tx::{Flow, Tx};
use crate::model::{Outcome, PublicPem};

#[derive(Debug, Clone)]
pub enum Errand {
    /// Only see that we can become root on the machine that holds the key.
    Look,
    StageSigningKey(PublicPem),
    UnstageSigningKey,
}

pub async fn visit(tx: &mut Tx<'_>, errand: &Errand) -> Flow<Outcome> {
    // It refuses Salt as the way, before the master is touched.
    via::minions_key(tx.plan, Goal::Trust, &tx.cx.options, tx.known.record.as_ref())?;
    let found = acquire(tx, Goal::Trust).await?;
    let machine = connect(tx, &found, Goal::Trust).await?;
    let identity = probe(tx, &machine).await?.identity;
    let accepted = tx.cx.master().await?.keys(&tx.plan.id).await?.accepted;
    if accepted.is_none() || identity.public_key != accepted || identity.drop_in.is_none() {
        let error = Error::new(Code::IdTaken, "the machine is no longer the minion that provision enrolled");
        return Err(error.hint("enrol it again with -p PROFILE").into());
    }
    match errand {
        Errand::Look => return Ok(Outcome::Unchanged),
        Errand::StageSigningKey(key) => machine.stage_signing_key(Some(key)).await?,
        Errand::UnstageSigningKey => machine.stage_signing_key(None).await?,
    }
    Ok(Outcome::Updated)
}
