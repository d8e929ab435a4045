//! `-d`: revokes an id, and destroys its machine or takes the minion off it.

use serde_json::Value;

use super::context::Context;
use super::report::Report;
use super::run::Run;
use super::standing::{self, is_gone};
use crate::config::{Driver, Plan};
use crate::error::{Class, Code, Error, Result};
use crate::machine::Settlement;
use crate::master::{Holdings, Locations};
use crate::model::{Keys, Outcome, PublicPem, Stage};
use crate::ssh::Target;
use crate::state::{Record, Step};

/// What `remove` will do.
pub async fn describe_removal(context: &Context, plan: &Plan) -> Result<Vec<String>> {
    let mut record = context.store.record(&plan.id)?;
    if let Some(record) = &mut record
        && is_minion_by_other_means(context, record).await?
    {
        record.master = Some(context.masters.to_string());
    }
    Ok(removal_steps(context, plan, record.as_ref()))
}

/// We may have given it only an agent, while something else made it a minion.
async fn is_minion_by_other_means(context: &Context, record: &Record) -> Result<bool> {
    if record.master.is_some() || record.runs_master {
        return Ok(false);
    }
    let Ok(master) = context.master().await else { return Ok(false) };
    Ok(master.keys(&record.id).await?.accepted.is_some())
}

fn removal_steps(context: &Context, plan: &Plan, record: Option<&Record>) -> Vec<String> {
    let options = &context.options;
    let is_minion = record.is_none_or(|record| record.master.is_some()) && !options.no_revoke;
    let mut steps = vec![if is_minion { "revoke its key" } else { "forget it" }.to_owned()];
    let created = record.filter(|record| record.created && !options.keep_machine);
    let doomed = options.instance.as_ref().or(created.and_then(|record| Some(&record.instance.as_ref()?.id)));
    let host =
        plan.host.as_ref().map(|host| &host.host).or(record.and_then(|record| Some(&record.login.as_ref()?.host)));
    let what = if options.purge { "the minion and the agent" } else { "the minion" };
    match (doomed, host) {
        (Some(instance), _) => steps.push(format!("DESTROY the machine {instance} at {}", plan.provider)),
        (_, Some(host)) if is_minion => {
            steps.extend(removes_files(plan, options.purge).then(|| format!("remove {what} from {host}")));
            steps.extend(shuts_down(plan, record).then(|| format!("SHUT DOWN {host}")));
        }
        (_, Some(host)) if options.purge => steps.push(format!("remove the agent from {host}")),
        _ => {}
    }
    steps
}

/// A proxy's machine is not its own.
fn shuts_down(plan: &Plan, record: Option<&Record>) -> bool {
    plan.actions.shutdown_on_destroy && !record.map_or(plan.proxy.is_some(), |record| record.proxy)
}

fn removes_files(plan: &Plan, purge: bool) -> bool {
    purge || plan.actions.remove_config_on_destroy
}

pub async fn remove(context: &Context, plan: &Plan) -> Report {
    let mut run = Run::new(context, plan);
    let result = context.interruptible(plan, run.remove()).await;
    run.finish(result).await
}

impl Run<'_> {
    async fn remove(&mut self) -> Result<Outcome> {
        self.claim_id().await?;
        let (options, id) = (&self.context.options, &self.plan.id);
        let was_cut_short = self.context.store.journal(id)?.is_some() && !options.dry_run;
        match self.settle_earlier_run().await {
            // A machine that has gone must not make its id impossible to remove.
            Err(error) if is_gone(&error) && self.recorded.is_some() => self.events.warn(error.message),
            settled => settled?,
        }
        // Its id may have gone to a new machine since the group was listed.
        if self.plan.member.is_some() && self.recorded.as_ref().is_none_or(|record| record.instance != self.plan.member)
        {
            return Ok(Outcome::Unchanged);
        }
        if let Some(record) = &self.recorded {
            self.journal.record = record.clone();
        }
        if is_minion_by_other_means(self.context, &self.journal.record).await? {
            self.journal.record.master = Some(self.context.masters.to_string());
            self.recorded = Some(self.journal.record.clone());
        }
        self.journal.record.master.take_if(|_| options.no_revoke);
        self.context.check_master(self.journal.record.master.as_ref())?;
        let chosen = self.chosen_instance().await?.filter(|_| self.plan.member.is_none());
        let destroy = chosen.is_some() || (self.journal.record.created && !options.keep_machine);
        self.journal.record.instance = chosen.or(self.journal.record.instance.take());
        let holdings = match self.journal.record.master {
            Some(_) => self.context.master().await?.holdings(id).await?,
            None => Holdings::default(),
        };
        let keys = holdings.merged();

        let is_unknown = self.recorded.is_none() && keys == Keys::default() && !destroy;
        if is_unknown && was_cut_short {
            return self.context.store.remove_journal(id).map(|()| Outcome::Destroyed);
        } else if is_unknown && !self.context.overrides.sets("host") {
            if !options.no_revoke {
                let master = self.context.master().await?;
                master.check_all_reached()?;
                // Salt's own commands may have deleted the key.
                for link in master.links.iter().filter(|_| !options.dry_run) {
                    link.put_pillar(id, None).await?;
                }
            }
            self.events.note("there is no key and no record of this id, so nothing to remove");
            self.mention_spared_machine().await;
            return Ok(Outcome::Unchanged);
        }
        self.check_dependants(destroy)?;
        self.report.changes = removal_steps(self.context, self.plan, self.recorded.as_ref());
        self.report.fingerprint = keys.accepted.as_ref().map(|key| key.fingerprint());
        if options.dry_run {
            return Ok(Outcome::Planned);
        }

        self.journal.proved = true;
        let accepted = Vec::from_iter(holdings.accepted().cloned());
        let other_keys = Vec::from_iter(holdings.accepted().filter(|key| Some(*key) != accepted.first()).cloned());
        self.will(Step::Remove { purge: options.purge, destroy, key: keys.accepted, other_keys })?;
        self.carry_out_removal(options.purge, destroy, &accepted).await.map(|()| Outcome::Destroyed)
    }

    /// Other records that are about this machine, or about the master on it.
    fn check_dependants(&self, destroy: bool) -> Result<()> {
        let (own, mut others) = (&self.journal.record, self.context.store.records()?);
        others.retain(|record| record.id != own.id);
        let machine =
            |record: &Record| record.login.as_ref().map(|login| (login.host.clone(), login.host_keys.machine.clone()));
        if let Some(other) =
            others.iter().find(|other| destroy && own.login.is_some() && machine(other) == machine(own))
        {
            let (relation, first) = if other.proxy {
                ("runs the proxy minion", "remove that first, or ")
            } else {
                ("is now on record as", "")
            };
            return Err(Error::new(Code::MachineTaken, format!("its machine {relation} {}", other.id))
                .hint(format!("{first}add --keep-machine to revoke only this id")));
        }
        let is_its_minion = |other: &&Record| {
            let mut masters = other.master.iter().flat_map(|masters| Locations::names_in(masters));
            masters.any(|master| master.starts_with(&format!("{}:", own.id)))
        };
        let minions = Vec::from_iter(others.iter().filter(is_its_minion).map(|other| other.id.as_str()));
        if own.runs_master && (destroy || own.master.is_none()) && !minions.is_empty() {
            self.events.warn(format!(
                "it is the master of {}; without it, -d needs --no-revoke for those",
                minions.join(", ")
            ));
        }
        Ok(())
    }

    /// Each part is safe to repeat, so this also finishes a removal that was killed.
    pub async fn carry_out_removal(&mut self, purge: bool, destroy: bool, keys: &[PublicPem]) -> Result<()> {
        let (store, id, record) = (&self.context.store, &self.plan.id, self.journal.record.clone());
        let is_own_master = (self.context.masters.0.iter())
            .all(|master| master.remote.as_ref().is_some_and(|master| master.destination.host == id.as_str()));
        self.masterless = record.master.is_none() || (destroy && is_own_master);
        self.report.host = record.login.as_ref().map(|login| login.host.clone());
        self.fire("destroying", "destroying instance", Value::Null).await?;
        // The machine goes first: if the provider fails, it is still a working minion.
        if destroy && let Err(error) = self.destroy_instance().await {
            return store.remove_journal(id).and(Err(error));
        }
        let missed = if self.masterless { Vec::new() } else { self.revoke(keys).await? };
        // The record stays, so that the same command takes up what is left.
        if let Some(first) = missed.first() {
            store.remove_journal(id)?;
            let causes = Vec::from_iter(missed.iter().map(Error::to_string)).join("; ");
            return Err(Error::new(first.code, format!("its key is not revoked at every master: {causes}"))
                .hint("run this again when that master is back; if it has gone for good, add --no-revoke"));
        }

        let mut try_again = false;
        let needs_visit = match self.masterless {
            true => purge,
            false => removes_files(self.plan, purge) || shuts_down(self.plan, Some(&record)),
        };
        match if needs_visit && !destroy { self.uninstall(purge).await } else { Ok(()) } {
            Err(error) if is_gone(&error) => {
                try_again = error.code == Code::Unreachable;
                let remedy =
                    if try_again { "; if it comes back, `provision recover` takes the minion off it" } else { "" };
                self.events.warn(format!("its key is revoked, but the machine was left as it is: {error}{remedy}"));
                self.report.changes.truncate(1);
            }
            Err(error) => {
                if error.class() != Class::Temporary {
                    store.remove_journal(id)?;
                }
                let message = format!("its key is revoked, but the minion is still on the machine: {error}");
                return Err(Error { message, ..error });
            }
            Ok(()) => {}
        }
        if record.runs_master && !destroy && !self.masterless {
            store.save_record(&Record { master: None, minion: None, ..record })?;
        } else {
            store.remove_record(id)?;
        }
        if try_again {
            self.journal.steps.clear();
            self.will(Step::Uninstall { purge })?;
        } else {
            store.remove_journal(id)?;
        }
        if !destroy && self.plan.member.is_none() {
            self.mention_spared_machine().await;
        }
        self.fire("destroyed", "destroyed instance", Value::Null).await
    }

    /// The last try: a machine that is still silent is taken to have gone for good.
    pub async fn retry_uninstall(&mut self, purge: bool) -> Result<()> {
        match self.uninstall(purge).await {
            Err(error) if error.class() == Class::Temporary && !is_gone(&error) => return Err(error),
            Err(error) => self.events.warn(format!("the revoked minion stays on its machine: {error}")),
            Ok(()) => {}
        }
        self.context.store.remove_journal(&self.plan.id)
    }

    async fn destroy_instance(&mut self) -> Result<()> {
        self.announce(Stage::Remove);
        let instance = self.journal.record.instance.clone().expect("only an instance is destroyed");
        self.provider().await?.destroy(&instance).await
    }

    async fn mention_spared_machine(&mut self) {
        let billing = match self.plan.driver {
            Driver::Saltify | Driver::Vagrant(_) => return,
            Driver::DigitalOcean(_) => "is still billed",
            Driver::Plugin(_) | Driver::Custom => "may still be billed",
        };
        let Plan { id, profile, .. } = self.plan;
        let found = async { self.provider().await?.find(id.as_str()).await };
        match found.await {
            Ok(Some(instance)) => self.events.warn(format!(
                "the machine {0} is not destroyed, and {billing}; `provision -d -p {profile} {id} --instance {0}` destroys it",
                instance.id
            )),
            Ok(None) => {}
            Err(error) => self.events.warn(format!("no machine was destroyed, and any of this name {billing}: {error}")),
        }
    }

    /// `None` if there is no machine to visit.
    async fn target_of_removal(&mut self, record: &Record) -> Result<Option<Target>> {
        self.recorded = Some(record.clone()).filter(|record| record.login.is_some());
        // The flags of a later command may be about another machine.
        if self.is_replay {
            return self.context.recorded_target(self.plan, record).await;
        }
        if self.recorded.is_none() && self.plan.host.is_none() {
            self.events
                .note("there is no record of its machine; to take the minion off it too, run this again with --host");
            return Ok(None);
        }
        let target = self.locate().await?;
        // Ours may have gone, and another taken its name.
        Ok(target.filter(|_| record.instance.is_none() || record.instance == self.journal.record.instance))
    }

    async fn uninstall(&mut self, purge: bool) -> Result<()> {
        let record = self.journal.record.clone();
        let Some(target) = self.target_of_removal(&record).await? else { return Ok(()) };
        self.masterless = record.master.is_none();
        self.connect(&target).await?;
        let run = self.journal.run.clone();
        if self.is_replay {
            // The machine may still be at work on the call of the run that was killed.
            self.machine().settle(&run, Settlement::Undo).await?;
        }
        let (facts, events) = (self.probe().await?, self.events.clone());

        self.announce(Stage::Remove);
        if self.masterless && facts.service.defined {
            return Err(Error::new(Code::MachineTaken, "it now runs a minion"));
        } else if self.masterless {
            return self.machine().remove_agent(&run, &events).await;
        }
        let (master, id) = (self.context.master().await?, &self.plan.id);
        let ours = Keys { accepted: record.minion.map(|minion| minion.public_key), ..Keys::default() };
        let accepted_since =
            master.keys(id).await?.accepted.filter(|key| facts.identity.public_key.as_ref() == Some(key));
        let other = standing::other_identity(id, &facts.identity, &ours, &master.facts);
        if let Some(other) = other.or(accepted_since.map(|_| "enrolled again".into())) {
            return Err(Error::new(Code::MachineTaken, format!("it is now {other}")));
        }
        if removes_files(self.plan, purge) {
            self.machine().remove_minion(&run, purge, &events).await?;
        }
        // Much later, and by a command that didn't list it, this would be a nasty surprise.
        if shuts_down(self.plan, Some(&self.journal.record)) && !self.is_replay {
            self.machine().shut_down().await?;
        }
        // It may have asked to be let in again before it was stopped.
        for link in &master.links {
            link.swap_keys(id, &Keys::default(), &[None]).await?;
        }
        Ok(())
    }
}
