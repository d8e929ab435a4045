//! What `sync` notes about an id without a visit to its machine.

use crate::config::Plan;
use crate::error::Result;
use crate::lifecycle::context::Context;
use crate::lifecycle::policy::sync::is_to_track;
use crate::lifecycle::policy::unsettled::Intent;
use crate::lifecycle::tx::Tx;
use crate::model::Instance;
use crate::state::Record;

/// Has the record take up `member`. If another run has the id, that is left to the next pass.
pub async fn track(cx: &Context, plan: &Plan, member: &Instance, revoke_only: bool) -> Result<()> {
    let mut tx = Tx::new(cx, plan, "sync");
    tx.try_open(Intent::Resume).await?;
    let Some(record) = tx.known.record.take().filter(|it| is_to_track(plan, it, member, revoke_only)) else {
        return Ok(());
    };
    if !record.synced {
        tx.events.note(format!("it is the machine {}, and will be revoked when that has gone", member.id));
    }
    cx.store.save_record(&Record { instance: Some(member.clone()), synced: true, ..record })
}

/// Forgets the revocation of a machine that has gone, unless it has been replaced by another meanwhile.
pub async fn forget_revoked(cx: &Context, plan: &Plan, gone: &Record) -> Result<()> {
    let mut tx = Tx::new(cx, plan, "sync");
    tx.try_open(Intent::Resume).await?;
    if tx.known.revoked.as_ref() == Some(gone) { cx.store.remove_revoked(&gone.id) } else { Ok(()) }
}
