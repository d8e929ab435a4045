//! `prune`: revokes the minions that have been gone for long. It visits no machine, and destroys none.

use std::time::Duration;

use super::remove::previewed;
use super::rollout::Job;
use super::targets::Chosen;
use crate::config::Entry;
use crate::error::{Error, Result};
use crate::lifecycle::policy::prune::{Absence, hold_back};
use crate::lifecycle::{Context, Linger, Task};
use crate::model::{MinionId, PublicPem, seconds_since_1970, shown_time};

pub struct Pruning {
    pub silent_for: Duration,
    /// How long a minion gets to answer.
    pub patience: Duration,
    pub most_removals: usize,
    pub allow_empty: bool,
}

pub struct Gone {
    pub id: MinionId,
    key: PublicPem,
    /// In seconds since 1970.
    since: u64,
}

impl Gone {
    pub fn line(&self) -> String {
        format!("{}: revoke its key, since it has been silent from {}", self.id, shown_time(self.since))
    }
}

impl Pruning {
    /// Those that are to go, the longest gone first; and why any more are held back.
    pub async fn survey(&self, context: &Context, chosen: &Chosen) -> Result<(Vec<Gone>, Option<Error>)> {
        let master = context.master().await?;
        master.check_all_reached()?;
        let chosen = chosen.by_id(context)?;
        let holdings = master.holdings_of(&Vec::from_iter(chosen.keys().map(MinionId::to_string))).await?;
        let keyed = chosen.into_keys().zip(holdings).filter_map(|(id, held)| Some((id, held.merged().accepted?)));
        let mut keyed = Vec::from_iter(keyed);
        // All are asked, since only the others can show that the silence is not the master's own fault.
        let accepted = Vec::from_iter(master.accepted_ids().await?);
        let census = context.census(&accepted, &Default::default(), self.patience, Linger::Briefly).await?;
        let notes = context.store.seen(&context.masters.to_string())?;
        context.note_seen(&accepted, &census, |_| false).await;

        keyed.retain(|(id, _)| !census.contains_key(id.as_str()));
        let silent = Vec::from_iter(keyed.iter().map(|(id, _)| id.to_string()));
        let times = master.cached_at(&silent).await?.into_iter().zip(master.accepted_at(&silent).await?);
        let (now, mut gone) = (seconds_since_1970(), Vec::new());
        for ((id, key), (cached, accepted)) in keyed.into_iter().zip(times) {
            let absence = Absence {
                has_answered_us: notes.answered.contains_key(id.as_str()),
                found_silent: notes.silent_since.get(id.as_str()).copied(),
                known_to_master: cached.max(accepted),
            };
            // A run that is unfinished may be what keeps it silent, and a damaged file may hide one.
            let is_settled = context.store.known(&id).is_ok_and(|known| known.journal.is_none());
            let since =
                absence.since().filter(|since| is_settled && since.saturating_add(self.silent_for.as_secs()) <= now);
            gone.extend(since.map(|since| Gone { id, key, since }));
        }
        if silent.len() > gone.len() {
            context.events.note(format!(
                "{} more are silent, but are not known to have been so for that long",
                silent.len() - gone.len()
            ));
        }
        gone.sort_by_key(|gone| gone.since);
        let held_back = hold_back(&mut gone, census.len(), self.most_removals, self.allow_empty);
        Ok((gone, held_back))
    }

    /// Each is asked once more, since the admin may have been long over the list.
    pub async fn removals(&self, context: &Context, gone: Vec<Gone>) -> Result<Vec<Job>> {
        let ids = Vec::from_iter(gone.iter().map(|gone| gone.id.to_string()));
        let (back, mut jobs) =
            (context.census(&ids, &Default::default(), self.patience, Linger::Briefly).await?, Vec::new());
        for Gone { id, key, .. } in gone {
            if back.contains_key(id.as_str()) {
                context.events.about(&id).note("it has just answered, and stays");
                continue;
            }
            let work = async {
                let mut plan = context.plan_removal(&Entry::new(id.clone(), None)).await?;
                (plan.actions.remove_config_on_destroy, plan.actions.shutdown_on_destroy) = (false, false);
                let (plan, mut task) = previewed(context, plan).await?;
                if let Task::Remove(removal) = &mut task {
                    removal.only_key = Some(key);
                }
                Ok((plan, task))
            };
            jobs.push(Job { work: work.await, id });
        }
        Ok(jobs)
    }
}
