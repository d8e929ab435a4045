//! `sync`: compares a provider's group with the master, to enrol what is new and revoke what has gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::time::Instant;

use super::rollout::{self, Rollout, Task};
use crate::config::{Entry, Plan, Role};
use crate::error::{Class, Code, Error, Result};
use crate::event::Event;
use crate::lifecycle::{Context, Goal, Report};
use crate::model::{Instance, MinionId};
use crate::provider::Provider;
use crate::state::Record;

/// A machine that needs longer is left to the next pass, so that it does not hold up the removals.
const BOOT_WAIT: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(900);

pub struct Follower {
    pub profile: String,
    pub most_removals: usize,
    pub allow_empty: bool,
    /// The machines join by token, so they are only watched.
    pub revoke_only: bool,
    pub at_once: usize,
    pub setbacks: Setbacks,
}

/// When to try again, and the last pause, for each instance whose failure a retry is unlikely to mend.
#[derive(Default)]
pub struct Setbacks(HashMap<String, (Instant, Duration)>);

type Members = HashMap<MinionId, Instance>;

impl Follower {
    pub async fn check(&self, context: &Context) -> Result<Plan> {
        let plan = self.plan(context, "any".parse().expect("a valid id")).await?;
        let unfit =
            |why: &str, hint| Err(Error::new(Code::Settings, format!("profile `{}` {why}", self.profile)).hint(hint));
        if plan.id_pattern.is_none() {
            unfit(
                "has no id_pattern",
                "set one: whoever can name a machine there would choose its id, and so its pillar",
            )
        } else if plan.role != Role::Minion {
            unfit("makes no minions", "choose another profile")
        } else if plan.host.is_some() || plan.private_key.is_some() || plan.driver.name() == "saltify" {
            unfit(
                "is not for a group of machines",
                "choose one whose provider lists machines, with no `host` or `priv_key`",
            )
        } else {
            Ok(plan)
        }
    }

    /// An error is about the pass as a whole; each machine's own goes to `finished`.
    pub async fn pass(&mut self, context: &Arc<Context>, mut finished: impl FnMut(Report)) -> Result<()> {
        self.recover(context, &mut finished).await?;
        let survey = context.cancel.run_until_cancelled(self.survey(context)).await;
        let (members, mut gone, accepted) = survey.ok_or_else(|| Error::new(Code::Interrupted, "interrupted"))??;

        let held_back = self.hold_back(&members, &mut gone);
        let mut removals = Vec::new();
        for record in gone {
            removals.push(plan_of(context, &record).await?);
        }
        // Removals come first, since a new machine may have the name of one that has gone.
        rollout::run(context, Task::Remove, Rollout::of(removals, self.at_once), &mut finished).await;

        let enrolments = self.enrolments(context, &members, &accepted).await?;
        let noted = |report: Report| {
            self.setbacks.note(&members[&report.id], &report);
            finished(report);
        };
        rollout::run(context, Task::Enrol(Goal::Enrol), Rollout::of(enrolments, self.at_once), noted).await;
        self.setbacks.0.retain(|id, _| members.values().any(|member| member.id == *id));
        held_back.map_or(Ok(()), Err)
    }

    /// A pass that was killed may have left a key for a machine that has gone since.
    async fn recover(&self, context: &Arc<Context>, finished: impl FnMut(Report)) -> Result<()> {
        let mut plans = Vec::new();
        for id in context.store.unsettled_ids()? {
            let record = context.store.journal(&id)?.map(|journal| journal.record);
            if let Some(record) = record.filter(|record| record.synced && record.profile == self.profile) {
                plans.push(plan_of(context, &record).await?);
            }
        }
        rollout::run(context, Task::Recover, Rollout::of(plans, self.at_once), finished).await;
        Ok(())
    }

    async fn plan(&self, context: &Context, id: MinionId) -> Result<Plan> {
        context.plan(context.settings.resolve(&Entry::new(id, Some(&self.profile)), &context.overrides)?).await
    }

    /// The members, the records of those that have gone, and the ids that every master has accepted.
    async fn survey(&self, context: &Context) -> Result<(Members, Vec<Record>, HashSet<String>)> {
        let group = self.check(context).await?;
        let provider = context.providers.open(&group, &context.credentials.secrets, &context.events).await?;
        // Read before the listing, so that a machine that is enrolled meanwhile is not missing from it.
        let mut ours = context.own_records()?;
        ours.retain(|record| record.profile == self.profile && record.provider == group.provider);
        let listed = provider.members().await?;
        for Record { id, .. } in ours.iter().filter(|it| self.revoke_only && it.token.is_some() && !it.synced) {
            if listed.iter().all(|instance| instance.name != id.as_str()) {
                let doubt = format!(
                    "{id} joined by token, and was never seen in the group; if it has gone, `provision -d {id}` revokes it"
                );
                context.events.once(Event::Warning, doubt);
            }
        }
        let is_unlisted = |own: &Instance| listed.iter().all(|other| other.id != own.id);
        ours.retain(|record| record.synced && record.instance.as_ref().is_some_and(is_unlisted));
        let gone = stream::iter(ours).map(|record| if_gone(context, &*provider, record)).buffered(8);
        let mut gone: Vec<Record> = gone.filter_map(std::future::ready).collect().await;

        let (master, mut each) = (context.master().await?, Vec::new());
        for link in &master.links {
            each.push(HashSet::<String>::from_iter(link.accepted_ids().await?));
        }
        // Those that only wait for a master that is down must not fill the cap.
        gone.retain(|record| master.missed.is_empty() || each.iter().any(|ids| ids.contains(record.id.as_str())));
        master.missed.iter().for_each(|error| context.events.warn(&error.message));
        let accepted = each.into_iter().reduce(|all, more| &all & &more).unwrap_or_default();
        Ok((members(context, &group, listed), gone, accepted))
    }

    /// Takes out of `gone` those that this pass may not revoke, and says why.
    fn hold_back(&self, members: &Members, gone: &mut Vec<Record>) -> Option<Error> {
        let count = gone.len();
        if members.is_empty() && count > 0 && !self.allow_empty {
            gone.clear();
            let message = format!("the group is listed as empty, so nobody is revoked; {count} on record would be");
            return Some(Error::new(Code::EmptyGroup, message).hint("if it is meant to be empty, add --allow-empty"));
        }
        gone.truncate(self.most_removals);
        (count > gone.len()).then(|| {
            Error::new(Code::Busy, format!("{} more have gone, and wait for the next pass", count - gone.len()))
                .hint("run this again, or raise --max-removals")
        })
    }

    async fn enrolments(&self, context: &Context, members: &Members, accepted: &HashSet<String>) -> Result<Vec<Plan>> {
        let mut plans = Vec::new();
        for (id, instance) in members {
            let record = context.store.record(id)?.filter(|record| record.minion.is_some());
            let is_this_machine = |record: &Record| record.instance.as_ref().is_none_or(|own| own.id == instance.id);
            self.track(context, id, instance)?;
            if !self.revoke_only
                && self.setbacks.is_due(instance)
                && !(accepted.contains(id.as_str()) && record.as_ref().is_some_and(is_this_machine))
            {
                let plan = self.plan(context, id.clone()).await?;
                plans.push(Plan { member: Some(instance.clone()), wait: plan.wait.or(Some(BOOT_WAIT)), ..plan });
            }
        }
        plans.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(plans)
    }

    /// Ties a minion that joined by token to the member of its name, and keeps the provider's notes of ours current.
    fn track(&self, context: &Context, id: &MinionId, instance: &Instance) -> Result<()> {
        let is_due = |record: &Record| match &record.instance {
            _ if record.profile != self.profile || record.created || context.options.dry_run => false,
            Some(own) => record.synced && own.id == instance.id && own != instance,
            None => self.revoke_only && record.token.is_some(),
        };
        if context.store.record(id)?.is_some_and(|record| is_due(&record))
            && let Some(_lock) = context.store.try_lock(id)?
            && let Some(record) = context.store.record(id)?.filter(is_due)
        {
            if !record.synced {
                context
                    .events
                    .about(id)
                    .note(format!("it is the machine {}, and will be revoked when that has gone", instance.id));
            }
            context.store.save_record(&Record { instance: Some(instance.clone()), synced: true, ..record })?;
        }
        Ok(())
    }
}

/// Its machine has gone, so there is nothing to visit.
async fn plan_of(context: &Context, record: &Record) -> Result<Plan> {
    let resolved = context.resolve_record(record, None, &context.overrides);
    let mut plan = context.plan_to_settle(record, resolved.map(|resolved| resolved.for_removal())).await?;
    (plan.actions.remove_config_on_destroy, plan.actions.shutdown_on_destroy) = (false, false);
    Ok(Plan { member: record.instance.clone(), ..plan })
}

/// Being left out of a listing proves nothing: the provider must say that this very machine does not exist.
async fn if_gone(context: &Context, provider: &dyn Provider, record: Record) -> Option<Record> {
    let asked = tokio::time::timeout(Duration::from_secs(60), provider.has_gone(record.instance.as_ref()?)).await;
    let doubt = match asked {
        Ok(Ok(true)) => return Some(record),
        Ok(Err(error)) => error.message,
        _ => "its machine still exists".into(),
    };
    context.events.once(Event::Warning, format!("{} is not listed, but is not revoked: {doubt}", record.id));
    None
}

/// Those whose names are ids of this profile, and theirs alone.
fn members(context: &Context, group: &Plan, listed: Vec<Instance>) -> Members {
    let (mut members, mut doubled) = (Members::new(), HashSet::new());
    for instance in listed {
        match instance.name.parse().ok().filter(|id| group.id_pattern.iter().all(|pattern| pattern.matches(id))) {
            Some(id) => doubled.extend(members.insert(MinionId::clone(&id), instance).map(|_| id)),
            None => context.events.debug(format!("{} is outside id_pattern", instance.name)),
        }
    }
    for id in doubled {
        members.remove(&id);
        context.events.once(Event::Warning, format!("several machines are named {id}, so none is enrolled as that"));
    }
    members
}

impl Setbacks {
    fn is_due(&self, instance: &Instance) -> bool {
        self.0.get(&instance.id).is_none_or(|(due, _)| *due <= Instant::now())
    }

    fn note(&mut self, instance: &Instance, report: &Report) {
        let earlier = self.0.remove(&instance.id);
        if report.error.as_ref().is_some_and(|error| error.class() != Class::Temporary) {
            let pause = earlier.map_or(Duration::from_secs(30), |(_, pause)| LONGEST_PAUSE.min(pause * 2));
            self.0.insert(instance.id.clone(), (Instant::now() + pause, pause));
        }
    }
}
