//! `doctor NAME`: looks from the master, then over Salt, and over SSH at those that are silent. It changes nothing.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use serde::Serialize;
use tokio::time::Instant;

use super::targets::{Chosen, entry_for};
use crate::config::Entry;
use crate::error::Result;
use crate::lifecycle::policy::diagnosis::{Case, Finding, Look, findings};
use crate::lifecycle::{Census, Context, Linger, examine};
use crate::machine::{Examination, examination_script, running, said_in};
use crate::master::{Holdings, Master, Roll};
use crate::model::MinionId;
use crate::state::Known;

/// It starts Python twice, and waits for ports that are blocked.
const TIME_TO_EXAMINE: Duration = Duration::from_secs(60);
const LOGINS_AT_ONCE: usize = 30;

#[derive(Debug, Serialize)]
pub struct Verdict {
    /// `None` for the master and our own set-up.
    pub id: Option<String>,
    pub healthy: bool,
    /// The machine itself was looked at, over Salt or SSH; with no `id`, the master was.
    pub examined: bool,
    pub findings: Vec<Finding>,
}

impl Verdict {
    pub fn new(id: Option<String>, examined: bool, findings: Vec<Finding>) -> Self {
        Self { id, healthy: findings.is_empty(), examined, findings }
    }
}

/// `patience` is how long a minion gets to answer.
pub async fn doctor(context: &Context, chosen: &Chosen, patience: Duration, finished: impl Fn(Verdict)) -> Result<()> {
    let (master, ids) = (context.master().await?, chosen.all_ids(context)?);
    master.check_all_reached()?;
    let known = Vec::from_iter(ids.iter().map(|id| context.store.known_by_name(id)));
    for record in known.iter().flatten().filter_map(|known| known.record.as_ref()).filter(|_| !chosen.by_pattern) {
        context.masters.check_cover(record.master.as_ref())?;
    }
    let holdings = master.holdings_of(&ids).await?;
    let accepted = ids.iter().zip(&holdings).filter(|(_, held)| held.accepted().next().is_some());
    let accepted = Vec::from_iter(accepted.map(|(id, _)| id.clone()));
    let mut census = context.census(&accepted, &Default::default(), patience, Linger::ToBeSure).await?;

    let (asked, checkup) = (Instant::now(), &master.first().checkup().await?);
    let masters_time = || checkup.time + asked.elapsed().as_secs();
    let mut examined = examine_over_salt(master, &mut census, patience).await?;
    let over_salt = checkup.time..=masters_time();
    let entries = chosen.by_id(context)?;

    let cases = ids.iter().zip(&known).zip(&holdings).map(|((id, known), holdings)| {
        let (presence, found, entry) =
            (census.get(id), examined.remove(id), id.parse::<MinionId>().ok().and_then(|id| entries.get(&id).copied()));
        let mut looked_at = over_salt.clone();
        async move {
            let look = match found {
                Some(found) => Look::Examined(Box::new(found)),
                None if presence.is_some() => Look::NotTried,
                None => {
                    let (began, look) = (masters_time(), over_ssh(context, entry, known, holdings).await);
                    looked_at = began..=masters_time();
                    look
                }
            };
            let case = Case { id, known, holdings, master, checkup, presence, look: &look, looked_at };
            Verdict::new(Some(id.clone()), matches!(look, Look::Examined(_)), findings(&case))
        }
    });
    stream::iter(cases).buffered(LOGINS_AT_ONCE).for_each(async |verdict| finished(verdict)).await;
    Ok(())
}

/// A minion that answers now may not come up again. One that has fallen silent since is taken out of the `census`.
async fn examine_over_salt(
    master: &Master,
    census: &mut Census,
    patience: Duration,
) -> Result<HashMap<String, Examination>> {
    let able = census.iter().filter(|(_, presence)| presence.sighting.obstacle().is_none() && presence.twin.is_none());
    let (ids, mut examined) = (Vec::from_iter(able.map(|(id, _)| id.clone())), HashMap::new());
    let functions = vec![running(&examination_script(master.facts.publish_port))];
    let patience = patience.max(TIME_TO_EXAMINE);
    let roll = Roll { ids: &ids, functions: &functions, patience, pause: TIME_TO_EXAMINE / 3, linger: Duration::ZERO };
    let mut silent = HashSet::<_>::from_iter(&ids);
    let heard = |id: &str, answer: Option<_>| {
        silent.remove(&id.to_owned());
        let found = answer.and_then(|answer| Examination::read(&said_in(&answer)));
        examined.extend(found.map(|found| (id.to_owned(), found)));
    };
    master.call_roll(roll, heard).await?;
    census.retain(|id, _| !silent.contains(id));
    Ok(examined)
}

async fn over_ssh(context: &Context, entry: Option<&Entry>, known: &Result<Known>, holdings: &Holdings) -> Look {
    let (Some(entry), record) = (entry, known.as_ref().ok().and_then(Known::to_remove)) else { return Look::NotTried };
    let plan = match record {
        Some(record) => context.plan_to_settle(record, entry_for(record, entry)).await,
        None => async { context.plan(context.settings.resolve(entry, &context.overrides)?.for_removal()).await }.await,
    };
    match plan {
        // Whoever reaches the master can choose a pending id, and so the name that we would call on.
        Ok(plan) if plan.host.is_none() && record.is_none() && holdings.accepted().next().is_none() => Look::NotTried,
        Ok(plan) => examine(context, &plan, record).await,
        Err(error) => Look::Failed(error),
    }
}
