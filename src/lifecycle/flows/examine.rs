//! `doctor`'s look at a machine over SSH. It changes nothing, so the id is not locked.

use crate::config::Plan;
use crate::error::Result;
use crate::lifecycle::context::{Context, target};
use crate::lifecycle::phases::agent::find_damage;
use crate::lifecycle::policy::diagnosis::Look;
use crate::machine::{Facts, Machine};
use crate::state::Record;

pub async fn examine(cx: &Context, plan: &Plan, record: Option<&Record>) -> Look {
    cx.interruptible(plan, log_in_and_look(cx, plan, record)).await.unwrap_or_else(Look::Failed)
}

async fn log_in_and_look(cx: &Context, plan: &Plan, record: Option<&Record>) -> Result<Look> {
    let (events, login) = (cx.events.about(&plan.id), record.and_then(|record| record.login.as_ref()));
    let mut target = match record.filter(|_| login.is_some() && !cx.overrides.sets("host")) {
        Some(record) => match cx.recorded_target(plan, record).await? {
            Some(target) => target,
            None => return Ok(Look::Gone),
        },
        None => target(plan, Default::default(), login, false),
    };
    cx.distrust_guessed_address(plan, login, &mut target);
    let session = cx.network.log_in(&target, &events).await?;
    let machine = Machine::new(session.channel, record.and_then(Record::proxy_id), &plan.agent.folder);
    let looked = async {
        let mut found = machine.examine(cx.master().await?.facts.publish_port).await?;
        let is_ours = |facts: &Facts| facts.installed.as_ref().is_some_and(|salt| salt.is_ours);
        // The manifest names the files, and finds those that the minion needs only later.
        if let Some(facts) = machine.probe().await.ok().filter(is_ours) {
            found.damage = find_damage(cx, &machine, &facts, &events).await?.or(found.damage);
        }
        Ok(Look::Examined(Box::new(found)))
    };
    let looked = looked.await;
    machine.close().await;
    looked
}
