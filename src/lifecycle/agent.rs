//! Which agent a machine is to get, and its way there.

use std::path::PathBuf;

use reqwest::Url;

use super::goal::Goal;
use super::run::Run;
use crate::agent::{Agent, Payload, release_url};
use crate::config::{AgentChoice, Requirement, Transfer};
use crate::error::{Code, Error, Result};
use crate::machine::{Facts, wheels_in};
use crate::model::Version;
use crate::state::Step;

/// The newest release of each line that provision has been tested with.
const LATEST_KNOWN: [&str; 3] = ["3006.29", "3007.16", "3008.4"];

pub enum NewAgent {
    Cached(Box<Agent>),
    Release(Version),
}

enum Delivery {
    Push(Agent, PathBuf, Payload),
    Pull(Agent, Url),
}

impl NewAgent {
    /// A release's size is known only once it has been fetched.
    pub fn check_fits(&self, facts: &Facts, transfer: Transfer) -> Result<()> {
        if transfer == Transfer::Pull {
            facts.check_can_pull()?;
            if matches!(self, Self::Cached(agent) if !agent.is_as_published()) {
                return Err(Error::new(Code::Settings, "only a .tar.xz that the mirror has can be pulled")
                    .hint("name a version with --agent, or add --set agent.transfer=push"));
            }
        }
        facts.check_room_for_agent(if let Self::Cached(agent) = self { agent.installed_bytes } else { 0 })
    }

    pub fn version(&self) -> &Version {
        match self {
            Self::Cached(agent) => &agent.version,
            Self::Release(version) => version,
        }
    }
}

impl Run<'_> {
    pub async fn agent_for_minion(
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
        if self.journal.record.proxy && facts.installed.is_some() && goal != Goal::Upgrade {
            return Ok(None);
        }
        // Upgrading the master must not make the next run upgrade a fleet.
        if enrolled && facts.installed.is_some() && goal != Goal::Upgrade && (goal != Goal::Enrol || by_default) {
            return Ok(None);
        }
        if !facts.master.service.defined || facts.installed.is_none() {
            return self.missing_agent(facts, masters).await;
        }
        match if by_default && goal == Goal::Enrol { None } else { self.missing_agent(facts, masters).await? } {
            Some(_) => Err(Error::new(Code::UnsupportedMachine, "a master on the machine runs from the same Salt")
                .hint(format!("change both with `provision master install --agent VERSION {}`", self.plan.id))),
            None => Ok(None),
        }
    }

    /// The agent that the settings ask for, or else `default`, unless the machine has it.
    pub async fn missing_agent(&self, facts: &Facts, default: &Version) -> Result<Option<NewAgent>> {
        let (settings, arch) = (&self.plan.agent, facts.arch()?);
        let installed = facts.installed.as_ref().filter(|salt| salt.is_onedir());
        let version = match &settings.choice {
            AgentChoice::MastersVersion => default.upstream(),
            AgentChoice::Version(version) => version.clone(),
            AgentChoice::Line(line) => {
                let at_hand = installed.and_then(|salt| salt.version.as_ref()).into_iter().chain([default]);
                match at_hand.filter(|version| version.line() == *line).max() {
                    Some(version) => version.upstream(),
                    None => self.newest_release(facts, Some(*line))?,
                }
            }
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

    /// The newest in the cache, or else the newest that we know of.
    pub fn newest_release(&self, facts: &Facts, line: Option<u32>) -> Result<Version> {
        let (arch, fits) = (facts.arch()?, |version: &Version| line.is_none_or(|line| version.line() == line));
        let cached = self
            .context
            .agents
            .list()?
            .into_iter()
            .filter(|agent| agent.arch == arch && agent.is_release(&agent.version));
        let known = LATEST_KNOWN.into_iter().map(|version| version.parse().expect("a version")).rfind(fits);
        cached.map(|agent| agent.version).filter(fits).max().or(known).ok_or_else(|| {
            Error::new(Code::Agent, format!("no release of Salt {} is known", line.unwrap_or_default()))
                .hint("name a whole version, such as 3007.16")
        })
    }

    /// All that the agent is to have, or none if nothing is to be done. A new agent may have another Python.
    pub fn missing_extensions(&self, facts: &Facts, new_agent: bool, goal: Goal) -> Result<Vec<Requirement>> {
        let installed = facts.installed.as_ref().map_or(&[][..], |salt| &salt.extensions);
        let wanted = if goal == Goal::Enrol { self.plan.extensions.beside(installed) } else { installed.to_vec() };
        if wanted.is_empty() || (!new_agent && wanted.iter().all(|each| installed.contains(each))) {
            return Ok(Vec::new());
        } else if !new_agent && facts.installed.as_ref().is_some_and(|salt| !salt.is_onedir()) {
            return Err(Error::new(Code::UnsupportedMachine, "its Salt is no onedir, so it takes no extensions")
                .hint("install them with the machine's own packages, and remove `extensions`"));
        }
        self.plan.extensions.wheels.as_deref().map(wheels_in).transpose().map(|_| wanted)
    }

    async fn verified(&self, agent: &NewAgent, facts: &Facts) -> Result<Agent> {
        let agent = match agent {
            NewAgent::Cached(agent) => *agent.clone(),
            NewAgent::Release(version) => {
                self.context.agents.release(&self.plan.agent, version, facts.arch()?, &self.events).await?
            }
        };
        facts.check_room_for_agent(agent.installed_bytes).map(|()| agent)
    }

    /// The agent, and the file to send.
    pub async fn upload_of(
        &self,
        agent: Option<&NewAgent>,
        facts: &Facts,
    ) -> Result<Option<(Agent, PathBuf, Payload)>> {
        let Some(agent) = agent else { return Ok(None) };
        let agent = self.verified(agent, facts).await?;
        let (file, payload) = self.context.agents.payload(&agent, facts.encoding(), &self.events).await?;
        Ok(Some((agent, file, payload)))
    }

    async fn delivery(&self, agent: Option<&NewAgent>, facts: &Facts) -> Result<Option<Delivery>> {
        Ok(match (self.plan.agent.transfer, agent) {
            (Transfer::Pull, Some(agent)) => {
                let url = release_url(&self.plan.agent.mirror, agent.version(), facts.arch()?);
                Some(Delivery::Pull(self.verified(agent, facts).await?, url))
            }
            _ => self.upload_of(agent, facts).await?.map(|(agent, file, payload)| Delivery::Push(agent, file, payload)),
        })
    }

    /// Opens the run on the machine, and gets any new agent there. The user's own actions are for the `first` time.
    pub async fn begin_with(&mut self, facts: &Facts, agent: Option<&NewAgent>, first: bool) -> Result<()> {
        let delivery = self.delivery(agent, facts).await?;
        self.will(Step::Install)?;
        let (run, events) = (self.journal.run.clone(), self.events.clone());
        self.machine().begin(&run, facts).await?;
        if first {
            self.act_before().await?;
        }
        match delivery {
            Some(Delivery::Push(agent, file, payload)) => {
                self.context.turns.upload(self.machine().push(&agent, &file, &payload, &events)).await
            }
            Some(Delivery::Pull(agent, url)) => self.machine().pull(&agent, &url).await,
            None => Ok(()),
        }
    }
}
