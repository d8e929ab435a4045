//! What a `-d` does. It is listed first, and then no more than that is done.

use super::asked::{Goal, Options};
use super::via;
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::master::Locations;
use crate::model::PublicPem;
use crate::state::{Journal, Record};

#[derive(Debug, Clone, PartialEq)]
pub struct Removal {
    pub revoke: bool,
    provider: String,
    /// The provider's id of the machine.
    pub destroy: Option<String>,
    /// An unfinished run, whose undoing destroys the machine that it made.
    pub half_made: Option<String>,
    /// Where the minion is, if the machine stays.
    host: Option<String>,
    /// The machine is told through its minion, and so before the key goes.
    pub over_salt: bool,
    pub remove_files: bool,
    pub purge: bool,
    pub shut_down: bool,
    /// It was listed for the silence of this very key.
    pub only_key: Option<PublicPem>,
}

impl Removal {
    /// `is_minion` is false for a machine that only has an agent or a master.
    pub fn of(
        plan: &Plan,
        options: &Options,
        record: Option<&Record>,
        left: Option<&Journal>,
        is_minion: bool,
    ) -> Self {
        let revoke = is_minion && !options.no_revoke;
        let created = record.filter(|record| record.created).and_then(Record::instance_id);
        let doomed = left.and_then(Journal::doomed_machine).or(created).filter(|_| !options.keep_machine);
        let destroy = options.instance.as_ref().or(doomed).cloned();
        let named = plan.host.as_ref().map(|host| &host.host);
        let host = named.or(record.and_then(|record| Some(&record.login.as_ref()?.host))).filter(|_| destroy.is_none());
        let key = via::minions_key(plan, Goal::Rekey, options, record).ok().flatten();
        let over_salt = key.is_some() && revoke && destroy.is_none();
        // A proxy's machine is not its own.
        let is_proxy = record.map_or(plan.proxy.is_some(), |record| record.proxy);
        Self {
            revoke,
            provider: record.map_or(&plan.provider, |record| &record.provider).clone(),
            half_made: left
                .filter(|left| left.has_half_made_machine() && !options.keep_machine)
                .map(|left| left.run.clone()),
            remove_files: destroy.is_none() && (options.purge || (revoke && plan.actions.remove_config_on_destroy)),
            purge: options.purge,
            shut_down: destroy.is_none() && revoke && plan.actions.shutdown_on_destroy && !is_proxy,
            host: if over_salt { Some("its machine, over Salt".into()) } else { host.cloned() },
            over_salt,
            destroy,
            only_key: None,
        }
    }

    pub fn steps(&self) -> Vec<String> {
        let mut steps = vec![if self.revoke { "revoke its key" } else { "forget it" }.to_owned()];
        steps
            .extend(self.destroy.as_ref().map(|machine| format!("DESTROY the machine {machine} at {}", self.provider)));
        steps.extend(self.half_made.as_ref().map(|_| "DESTROY any machine that an unfinished run has made".into()));
        let what = match (self.revoke, self.purge) {
            (true, true) => "the minion and the agent",
            (true, false) => "the minion",
            (false, _) => "the agent",
        };
        if let Some(host) = &self.host {
            steps.extend(self.remove_files.then(|| format!("remove {what} from {host}")));
            steps.extend(self.shut_down.then(|| format!("SHUT DOWN {host}")));
        }
        steps
    }

    /// Another run may have changed the id while this one waited for an answer, or for the lock.
    pub fn check_within(&self, listed: &Self) -> Result<()> {
        let is_same_machine = self.destroy == listed.destroy && self.provider == listed.provider;
        let visits = self.host.is_some() && (self.remove_files || self.shut_down);
        let is_same_visit =
            self.host == listed.host && self.remove_files <= listed.remove_files && self.shut_down <= listed.shut_down;
        if self.revoke <= listed.revoke && (self.destroy.is_none() || is_same_machine) && (!visits || is_same_visit) {
            return Ok(());
        }
        let message = format!("it has changed since it was listed: this would now {}", self.steps().join(", and "));
        Err(Error::new(Code::Busy, message).hint("run this again, if that is what you want"))
    }

    pub fn check_key(&self, accepted: Option<&PublicPem>) -> Result<()> {
        if self.only_key.as_ref().zip(accepted).is_some_and(|(listed, accepted)| listed != accepted) {
            return Err(
                Error::new(Code::Busy, "it has been given another key since it was listed").hint("run this again")
            );
        }
        Ok(())
    }

    /// Whether a machine that stays must be remembered: `sync` may list it, or it has things that only we know of.
    pub fn is_to_remember(plan: &Plan, record: &Record) -> bool {
        let may_be_member = (record.token.is_some() || record.adopted.is_some()) && plan.id_pattern.is_some();
        record.driver != "saltify" && (record.instance.is_some() || may_be_member)
    }

    /// `others` are the records that may be about the same machine.
    pub fn check_dependants(&self, own: &Record, others: &[Record]) -> Result<()> {
        others.iter().find(|other| self.destroy.is_some() && shares_machine(own, other)).map_or(Ok(()), |other| {
            let (relation, first) = if other.proxy {
                ("runs the proxy minion", "remove that first, or ")
            } else {
                ("is now on record as", "")
            };
            Err(Error::new(Code::MachineTaken, format!("its machine {relation} {}", other.id))
                .hint(format!("{first}add --keep-machine to revoke only this id")))
        })
    }

    /// Whether `other` is about the machine of `own`, or about the master on it.
    pub fn concerns(own: &Record, other: &Record) -> bool {
        other.id != own.id && (shares_machine(own, other) || is_master_of(own, other))
    }

    pub fn orphans_warning(&self, own: &Record, others: &[Record]) -> Option<String> {
        let minions = Vec::from_iter(others.iter().filter(|other| is_master_of(own, other)).map(|it| it.id.as_str()));
        (!minions.is_empty() && (self.destroy.is_some() || !self.revoke))
            .then(|| format!("it is the master of {}; without it, -d needs --no-revoke for those", minions.join(", ")))
    }
}

fn shares_machine(own: &Record, other: &Record) -> bool {
    own.login.as_ref().zip(other.login.as_ref()).is_some_and(|(own, other)| own.host == other.host)
        && own.has_host_key_of(other)
}

fn is_master_of(own: &Record, other: &Record) -> bool {
    let mut masters = other.master.iter().flat_map(|masters| Locations::names_in(masters));
    own.runs_master && masters.any(|master| master.starts_with(&format!("{}:", own.id)))
}
