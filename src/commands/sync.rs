//! `sync`: compares a provider's group with the master, to enrol what is new and revoke what has gone.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::time::Instant;

use super::recover::forget_revoked;
use super::remove::previewed;
use super::rollout::{self, Job, Pace};
use crate::config::{Entry, Plan, Role};
use crate::error::{Class, Code, Error, Result};
use crate::event::Event;
use crate::lifecycle::policy::sync::{self as policy, Members};
use crate::lifecycle::{Context, Goal, Report, Task, member};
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
    /// Its waves are for the enrolments and the removals of each pass.
    pub pace: Pace,
    pub setbacks: Setbacks,
}

/// When to try again, and the last pause, for each instance whose failure a retry is unlikely to mend.
#[derive(Default)]
pub struct Setbacks(HashMap<String, (Instant, Duration)>);

struct Survey {
    group: Plan,
    provider: Arc<dyn Provider>,
    /// The ids of the machines that their autoscaler holds back until they are minions.
    waiting: Vec<String>,
    members: Members,
    /// The records of those that no longer exist.
    gone: Vec<Record>,
    /// Each master's name, and the ids that it has accepted.
    accepted: Vec<(String, HashSet<String>)>,
}

impl Follower {
    pub async fn check(&self, context: &Context) -> Result<Plan> {
        let plan = self.plan(context, MinionId::sample()).await?;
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
        let pace = self.pace;
        rollout::run(context, self.recoveries(context).await?.into(), Pace::of(pace.at_once), &mut finished).await;
        let mut survey =
            context.cancel.run_until_cancelled(self.survey(context)).await.ok_or_else(Error::interrupted)??;

        let held_back = policy::hold_back(&survey.members, &mut survey.gone, self.most_removals, self.allow_empty);
        let mut removals = Vec::new();
        for record in &survey.gone {
            let work = async { previewed(context, plan_of(context, record).await?).await };
            removals.push(Job { id: record.id.clone(), work: work.await });
        }
        // Removals come first, since a new machine may have the name of one that has gone.
        rollout::run(context, removals.into(), pace, &mut finished).await;

        let (members, mut enrolments) = (&survey.members, Vec::new());
        for (id, instance) in BTreeMap::from_iter(members) {
            let work = self.enrolment(context, &survey, id, instance).await.transpose();
            enrolments.extend(work.map(|work| Job { id: id.clone(), work }));
        }
        let (ready, mut to_admit) = tokio::sync::mpsc::unbounded_channel();
        let enrolling = async {
            let ready = ready;
            let noted = |report: Report| {
                self.setbacks.note(&members[&report.id], &report);
                report.error.is_none().then(|| ready.send(&members[&report.id]));
                finished(report);
            };
            rollout::run(context, enrolments.into(), pace, noted).await;
        };
        // One that is slow to boot must not keep the others out of service.
        let admitting = async {
            while let Some(instance) = to_admit.recv().await {
                survey.admit(context, instance).await;
            }
        };
        tokio::join!(enrolling, admitting);
        self.setbacks.0.retain(|id, _| members.values().any(|member| member.id == *id));
        let is_unlisted =
            |it: &Record| members.get(&it.id).is_none_or(|now| it.instance_id().is_some_and(|own| *own != now.id));
        forget_revoked(context, |record| record.profile == self.profile && is_unlisted(record)).await?;
        held_back.map_or(Ok(()), Err)
    }

    async fn recoveries(&self, context: &Context) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for left in context.store.journals()?.passing_over(&context.events) {
            let has_record = !matches!(context.store.record(&left.record.id), Ok(None));
            if policy::is_to_recover(&self.profile, &left, has_record) {
                let work = plan_of(context, &left.record).await.map(|plan| (plan, Task::Recover));
                jobs.push(Job { id: left.record.id, work });
            }
        }
        Ok(jobs)
    }

    async fn plan(&self, context: &Context, id: MinionId) -> Result<Plan> {
        context.plan(context.settings.resolve(&Entry::new(id, Some(&self.profile)), &context.overrides)?).await
    }

    async fn survey(&self, context: &Context) -> Result<Survey> {
        let group = self.check(context).await?;
        let provider = context.providers.open(&group, &context.credentials.secrets, &context.events).await?;
        // Read before the listing, so that a machine that is enrolled meanwhile is not missing from it.
        let mut ours = context.store.records()?.passing_over(&context.events);
        ours.retain(|record| context.owns(record) && record.profile == self.profile && record.has_provider_of(&group));
        let mut waiting = Vec::new();
        if let Some(hooks) = provider.hooks() {
            if !context.options.dry_run {
                hooks
                    .release()
                    .await
                    .unwrap_or_else(|error| context.events.warn(format!("a terminate hook is not completed: {error}")));
            }
            waiting = hooks.waiting().await?;
        }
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
        let (members, doubled) = policy::members(&group, listed.clone(), &ours);
        ours.retain(|record| record.synced && record.instance.as_ref().is_some_and(is_unlisted));
        let gone = stream::iter(ours).map(|record| if_gone(context, &*provider, record)).buffered(8);
        let mut gone: Vec<Record> = gone.filter_map(std::future::ready).collect().await;

        let (master, mut accepted) = (context.master().await?, Vec::new());
        for link in &master.links {
            accepted.push((link.name.clone(), HashSet::from_iter(link.accepted_ids().await?)));
        }
        // Those that only wait for a master that is down must not fill the cap.
        gone.retain(|it| master.missed.is_empty() || accepted.iter().any(|(_, ids)| ids.contains(it.id.as_str())));
        master.missed.iter().for_each(|error| context.events.warn(&error.message));
        for id in doubled {
            context
                .events
                .once(Event::Warning, format!("several machines are named {id}, so none is enrolled as that"));
        }
        Ok(Survey { group, provider, waiting, members, gone, accepted })
    }

    /// `None` if there is nothing to do about this member now.
    async fn enrolment(
        &self,
        context: &Context,
        survey: &Survey,
        id: &MinionId,
        instance: &Instance,
    ) -> Result<Option<(Plan, Task)>> {
        if !self.setbacks.is_due(instance) {
            return Ok(None);
        }
        let known = context.store.known(id)?;
        let is_to_track = |record| policy::is_to_track(&survey.group, record, instance, self.revoke_only);
        if known.record.as_ref().is_some_and(is_to_track) && !context.options.dry_run {
            member::track(context, &self.plan(context, id.clone()).await?, instance, self.revoke_only).await?;
        }
        let masters =
            Vec::from_iter(survey.accepted.iter().map(|(name, ids)| (name.as_str(), ids.contains(id.as_str()))));
        match policy::is_due(instance, &known, &masters) {
            Ok(false) if self.revoke_only && !known.record.as_ref().is_some_and(Record::awaits_states) => {
                survey.admit(context, instance).await
            }
            _ if self.revoke_only => {}
            // One that still waits may have failed its states.
            Ok(is_new) if is_new || survey.waiting.contains(&instance.id) => {
                let plan = self.plan(context, id.clone()).await?;
                let plan = Plan { member: Some(instance.clone()), wait: plan.wait.or(Some(BOOT_WAIT)), ..plan };
                return Ok(Some((plan, Task::Enrol(Goal::Enrol))));
            }
            Ok(_) => {}
            Err(why) => {
                context.events.once(Event::Warning, format!("{id}: {why}; {}", why.hint.clone().unwrap_or_default()))
            }
        }
        Ok(None)
    }
}

impl Survey {
    /// If this fails, the next pass finds it still waiting.
    async fn admit(&self, context: &Context, instance: &Instance) {
        let Some(hooks) =
            self.provider.hooks().filter(|_| self.waiting.contains(&instance.id) && !context.options.dry_run)
        else {
            return;
        };
        match hooks.admit(instance).await {
            Ok(()) => context.events.note(format!("{}: its launch hook is completed", instance.name)),
            Err(error) => context.events.warn(format!("{}: its launch hook is not completed: {error}", instance.name)),
        }
    }
}

/// Its machine has gone, so there is nothing to visit.
async fn plan_of(context: &Context, record: &Record) -> Result<Plan> {
    let mut plan = context.plan_to_settle(record, None).await?;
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
