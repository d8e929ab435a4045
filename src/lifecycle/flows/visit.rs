//! Small errands on an enrolled minion, which leave it running as it is.

use super::enrol::reach;
use crate::error::{Code, Error};
use crate::lifecycle::policy::{Goal, masters, via};
use crate::lifecycle::tx::{Flow, Tx};
use crate::machine::{Init, MasterLink, MinionConfig};
use crate::model::{Outcome, PublicPem, Trust};

#[derive(Debug, Clone)]
pub enum Errand {
    /// Only see that we can become root on the machine that holds the key.
    Look,
    /// Over Salt, the machine also begins to follow the master.
    StageSigningKey(PublicPem),
    UnstageSigningKey,
    /// Only for a machine that is reached over Salt.
    StopFollowing,
}

pub async fn visit(tx: &mut Tx<'_>, errand: &Errand) -> Flow<Outcome> {
    let is_by_ssh = via::minions_key(tx.plan, Goal::Trust, &tx.cx.options, tx.known.record.as_ref())?.is_none();
    if is_by_ssh && matches!(errand, Errand::StopFollowing) {
        return Ok(Outcome::Unchanged);
    }
    let ((machine, facts), master) = (reach(tx, Goal::Trust).await?, tx.cx.master().await?);
    let (identity, accepted) = (&facts.identity, master.keys(&tx.plan.id).await?.accepted);
    let has_config = identity.drop_in.is_some() || tx.known.record.as_ref().is_some_and(|it| it.adopted.is_some());
    if accepted.is_none() || identity.public_key != accepted || !has_config {
        let error = Error::new(Code::IdTaken, "the machine is no longer the minion that provision enrolled");
        return Err(error.hint("enrol it again with -p PROFILE").into());
    } else if !is_by_ssh && facts.init != Init::Systemd {
        let error = Error::new(Code::UnsupportedMachine, "it needs systemd to follow the master by itself");
        return Err(error.hint("add --via ssh").into());
    }
    match errand {
        Errand::Look => return Ok(Outcome::Unchanged),
        Errand::StageSigningKey(key) => {
            machine.stage_signing_key(Some(key)).await?;
            if !is_by_ssh {
                let signing = MasterLink { trust: Trust::Signed, anchor: key, ..masters::link(&master.links) };
                machine.post_follower(signing.publish_port, &MinionConfig::retrusted(identity, &signing)).await?;
            }
        }
        Errand::UnstageSigningKey | Errand::StopFollowing => machine.stage_signing_key(None).await?,
    }
    Ok(Outcome::Updated)
}
