//! A machine's own pillar on the master.

use crate::config::Plan;
use crate::error::{Error, Result};
use crate::lifecycle::context::{Context, asker};
use crate::lifecycle::policy::decide::PillarChanges;
use crate::lifecycle::tx::Tx;
use crate::master::PillarChange;
use crate::state::Step;

pub async fn changes(cx: &Context, plan: &Plan) -> Result<PillarChanges> {
    let (wanted, mut changes) = (cx.credentials.secrets.fill(&plan.pillar).await?, Vec::new());
    for link in &cx.master().await?.links {
        changes.extend(link.pillar_change(&plan.id, &wanted).await?.map(|change| (link.name.clone(), change)));
    }
    Ok(changes)
}

/// Only once the id's key is ours, or while it has none.
pub async fn store(tx: &mut Tx<'_>, changes: &PillarChanges) -> Result<()> {
    for (name, PillarChange { before, after }) in changes {
        tx.will([Step::Pillar { at: name.clone(), before: before.clone() }])?;
        tx.cx.master().await?.link(Some(name))?.put_pillar(&tx.plan.id, after.as_deref()).await?;
    }
    Ok(())
}

/// For a dry run, which fails for it only if it is interrupted.
pub async fn summarise(tx: &mut Tx<'_>) -> Result<()> {
    let rules = async { tx.cx.master().await?.first().pillar_rules(&asker(tx.plan)).await };
    match tx.cx.cancel.run_until_cancelled(rules).await.ok_or_else(Error::interrupted)? {
        Ok(all) => {
            tx.report.pillar = all.into_iter().filter(|it| !it.rules.is_empty() || !it.errors.is_empty()).collect()
        }
        Err(error) => tx.events.warn(format!("its pillar can't be shown: {error}")),
    }
    Ok(())
}
