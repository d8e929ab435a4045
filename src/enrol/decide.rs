//! Compares what is with what is asked, and settles what this run will do.

use super::prove::Answer;
use super::run::Run;
use super::standing;
use crate::agent::Agent;
use crate::bootstrap::{Facts, Init, MasterLink, MinionConfig};
use crate::config::AgentChoice;
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::journal::Minion;
use crate::master::Facts as MasterFacts;
use crate::model::{Keys, Outcome, PublicPem, Trust, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Make the machine as its profile says.
    Enrol,
    /// Change the key of an enrolled minion, and nothing else.
    Rekey,
    /// Change the agent of an enrolled minion, and nothing else.
    Upgrade,
}

pub enum NewAgent {
    Cached(Box<Agent>),
    Release(Version),
}

pub struct Work {
    pub outcome: Outcome,
    pub agent: Option<NewAgent>,
    /// The key that the machine keeps; `None` to mint one.
    pub kept_key: Option<PublicPem>,
    /// No job has shown yet that this machine is the kept key's holder.
    pub key_in_doubt: bool,
    pub config: Option<MinionConfig>,
    pub take_over: bool,
    pub keys_before: Keys,
}

impl NewAgent {
    pub fn version(&self) -> &Version {
        match self {
            Self::Cached(agent) => &agent.version,
            Self::Release(version) => version,
        }
    }
}

impl Run<'_> {
    /// `None` if the minion is as asked, and has proved it.
    pub async fn decide(&mut self, facts: &Facts, goal: Goal) -> Result<Option<Work>> {
        let master = self.context.master().await?;
        let (master, keys) = (&master.facts, master.keys(&self.plan.id).await?);
        let (options, identity) = (&self.context.options, &facts.identity);
        standing::check_master(master, &self.events)?;

        let (own_key, answer) = self.own_key(facts, &keys, master).await?;
        if own_key.is_none() {
            if goal != Goal::Enrol {
                return Err(Error::new(Code::IdTaken, "the machine does not hold this id's accepted key")
                    .hint("enrol it with -p PROFILE"));
            }
            standing::check_id_is_free(&keys, options)?;
            standing::check_machine_is_free(standing::other_identity(&self.plan.id, identity, &keys, master), options)?;
        }

        let enrolled = own_key.is_some();
        let config = if goal == Goal::Enrol { Some(self.minion_config(facts, master, enrolled)?) } else { None };
        let config = config.filter(|config| !enrolled || !differences(config, facts).is_empty());
        let has_salt_files = identity.has_foreign_config
            || (!enrolled && (identity.has_private_key || identity.configured_id.is_some()));
        let work = Work {
            outcome: if enrolled { Outcome::Updated } else { Outcome::Enrolled },
            agent: self.new_agent(facts, &master.version, enrolled, goal).await?,
            kept_key: own_key.filter(|_| goal != Goal::Rekey),
            key_in_doubt: enrolled && answer != Answer::Here,
            take_over: options.takeover && has_salt_files && config.is_some(),
            config,
            keys_before: keys,
        };

        let changes = changes(&work, facts, answer);
        let version = work
            .agent
            .as_ref()
            .map(NewAgent::version)
            .or(facts.installed.as_ref().and_then(|salt| salt.version.as_ref()));
        if let Some(version) = version.filter(|version| version.is_newer_than(&master.version)) {
            let risk = format!(
                "the agent, Salt {version}, is newer than the master, {}; Salt does not support that",
                master.version
            );
            self.events.once(Event::Warning, risk);
        }
        (self.report.trust, self.report.agent_version) = (Some(master.trust()), version.cloned());
        if let Some(key) = &work.kept_key {
            self.record_minion(key, master.trust());
        }
        if changes.is_empty() {
            return Ok(None);
        }
        facts.check_config_is_writable()?;
        self.report.changes.extend(changes);
        Ok(Some(work))
    }

    pub fn record_minion(&mut self, public_key: &PublicPem, trust: Trust) {
        self.report.fingerprint = Some(public_key.fingerprint());
        self.journal.record.minion =
            Some(Minion { public_key: public_key.clone(), trust, agent_version: self.report.agent_version.clone() });
    }

    /// The accepted key, if this machine is its holder as far as a job through the master can tell.
    async fn own_key(
        &mut self,
        facts: &Facts,
        keys: &Keys,
        master: &MasterFacts,
    ) -> Result<(Option<PublicPem>, Answer)> {
        let Some(key) = standing::claimed_key(&self.plan.id, &facts.identity, keys, master) else {
            return Ok((None, Answer::Silent));
        };
        let host_key =
            |record: &crate::journal::Record| record.login.as_ref().and_then(|login| login.host_keys.machine.clone());
        let ours = self
            .recorded
            .as_ref()
            .filter(|record| record.minion.as_ref().is_some_and(|minion| minion.public_key == *key));
        let on_record = ours.map(|record| host_key(record) == host_key(&self.journal.record));
        let familiar = on_record == Some(true);

        let answer =
            if familiar && !facts.service.running { Answer::Silent } else { self.who_answers(familiar).await? };
        let refusal = match answer {
            Answer::Elsewhere => "another machine answers to this id; this one only has a copy of its key",
            Answer::Silent if on_record == Some(false) => {
                "this id's key is on record for another machine; this one has a copy of it"
            }
            _ => return Ok((Some(key.clone()), answer)),
        };
        if self.context.options.replace { Ok((None, answer)) } else { Err(standing::id_taken(refusal)) }
    }

    fn minion_config(&self, facts: &Facts, master: &MasterFacts, enrolled: bool) -> Result<MinionConfig> {
        let remote = self.context.location.remote.as_ref().map(|target| target.destination.host.as_str());
        let link = MasterLink {
            trust: master.trust(),
            anchor: master.trust_anchor(),
            address: master.address().or(remote),
            publish_port: master.publish_port,
            return_port: master.return_port,
            transport: &master.transport,
        };
        MinionConfig::new(
            self.plan,
            &link,
            facts,
            enrolled && !(self.context.options.takeover && facts.identity.has_foreign_config),
        )
    }

    async fn new_agent(
        &self,
        facts: &Facts,
        masters: &Version,
        enrolled: bool,
        goal: Goal,
    ) -> Result<Option<NewAgent>> {
        let settings = &self.plan.agent;
        let by_default = settings.choice == AgentChoice::MastersVersion;
        if facts.packaged {
            let packaged = |message: &str, hint: &str| Err(Error::new(Code::UnsupportedMachine, message).hint(hint));
            return match &facts.installed {
                None => {
                    packaged("a package owns /opt/saltstack/salt, but has no minion", "install the salt-minion package")
                }
                Some(_) if goal == Goal::Upgrade => {
                    packaged("its Salt comes from a package", "upgrade it with the package manager")
                }
                Some(_) => {
                    if !by_default && goal == Goal::Enrol {
                        self.events.warn("its Salt comes from a package, which is used instead of the agent asked for");
                    }
                    Ok(None)
                }
            };
        }
        // Upgrading the master must not make the next run upgrade a fleet.
        if enrolled && facts.installed.is_some() && (goal == Goal::Rekey || (goal == Goal::Enrol && by_default)) {
            return Ok(None);
        }

        let arch = facts.arch()?;
        let installed = facts.installed.as_ref().filter(|salt| salt.is_onedir());
        let version = match &settings.choice {
            AgentChoice::MastersVersion => masters.upstream(),
            AgentChoice::Version(version) => version.clone(),
            AgentChoice::File(path) => {
                let agent = self.context.agents.local(path, &settings.sha256, true, &self.events).await?;
                if agent.arch != arch {
                    let message = format!("{} is for {}, and the machine is {arch}", path.display(), agent.arch);
                    return Err(Error::new(Code::UnsupportedMachine, message).hint(format!("give the {arch} tarball")));
                }
                let is_there = installed.is_some_and(|salt| salt.sha256.as_ref() == Some(&agent.sha256));
                return Ok((!is_there).then(|| NewAgent::Cached(Box::new(agent))));
            }
        };
        let is_there = installed.is_some_and(|salt| {
            let pinned = settings.sha256.is_empty()
                || salt.sha256.as_ref().is_some_and(|digest| settings.sha256.contains(digest));
            pinned && salt.version == Some(version.upstream())
        });
        Ok((!is_there).then_some(NewAgent::Release(version)))
    }
}

fn differences(config: &MinionConfig, facts: &Facts) -> Vec<String> {
    let identity = &facts.identity;
    let all = [
        (!config.is_trusted_by(identity), format!("make it verify the master ({})", config.trust)),
        (identity.drop_in.as_ref() != Some(&config.drop_in), "write the minion's config".into()),
        (identity.applied_grains.as_deref().unwrap_or_default() != config.grains, "write its grains".into()),
    ];
    all.into_iter().filter_map(|(differs, change)| differs.then_some(change)).collect()
}

fn changes(work: &Work, facts: &Facts, answer: Answer) -> Vec<String> {
    let mut changes = Vec::new();
    if work.take_over {
        changes.push("back up its Salt keys and config".into());
    }
    changes.extend(work.agent.as_ref().map(|agent| format!("install Salt {}", agent.version())));
    changes.extend(work.config.iter().flat_map(|config| differences(config, facts)));
    if work.kept_key.is_none() {
        let replacing = work.keys_before.accepted.is_some();
        changes.push(if replacing { "accept a new key, and revoke the old one" } else { "accept a new key" }.into());
    }
    let survives_reboot = facts.service.enabled || facts.init == Init::None;
    if !changes.is_empty() || answer != Answer::Here || !survives_reboot {
        changes.push(if facts.service.running { "restart the minion" } else { "start the minion" }.into());
    }
    changes
}
