//! Which agent and extensions a machine is to get.

use super::asked::Goal;
use super::standing::{Answer, Standing};
use crate::agent::Agent;
use crate::config::{AgentChoice, AgentSettings, Plan, Requirement, Transfer};
use crate::error::{Code, Error, Result};
use crate::machine::Facts;
use crate::model::{Install, Version};
use crate::state::Record;

/// The newest release of each line that provision has been tested with.
const LATEST_KNOWN: [&str; 3] = ["3006.29", "3007.16", "3008.4"];

pub enum NewAgent {
    Cached(Box<Agent>),
    Release(Version),
    /// Salt's deb or rpm packages, in place of a onedir.
    Packages(Version),
}

impl NewAgent {
    /// A release's size is known only once it has been fetched.
    pub fn check_fits(&self, facts: &Facts, transfer: Transfer) -> Result<()> {
        if transfer == Transfer::Pull && !matches!(self, Self::Packages(_)) {
            facts.check_can_pull()?;
            if matches!(self, Self::Cached(agent) if !agent.is_as_published()) {
                return Err(Error::new(Code::Settings, "only a .tar.xz that the mirror has can be pulled")
                    .hint("name a version with --agent, or add --set agent.transfer=push"));
            }
        }
        facts.check_room_for_agent(if let Self::Cached(agent) = self { agent.installed_bytes } else { 0 })
    }

    /// As a line of a plan.
    pub fn change(&self, facts: &Facts) -> String {
        let replaced = facts.installed.as_ref().and_then(|salt| salt.version.as_ref());
        let way = match (self, facts.packaged) {
            (Self::Packages(_), _) => ", from packages",
            (_, true) => ", as a onedir",
            _ => "",
        };
        let change = match replaced {
            Some(old) if old == self.version() => format!("install Salt {old} again"),
            Some(old) if old > self.version() => format!("downgrade Salt from {old} to {}", self.version()),
            Some(old) => format!("upgrade Salt from {old} to {}", self.version()),
            None => format!("install Salt {}", self.version()),
        };
        change + way
    }

    pub fn version(&self) -> &Version {
        match self {
            Self::Cached(agent) => &agent.version,
            Self::Release(version) | Self::Packages(version) => version,
        }
    }
}

/// What there is to choose from.
pub enum Shelf {
    Cache(Vec<Agent>),
    /// The one that `agent.file` names.
    Given(Box<Agent>),
}

pub(super) fn unsupported<T>(why: &str, hint: &str) -> Result<T> {
    Err(Error::new(Code::UnsupportedMachine, why).hint(hint))
}

/// A minion goes from one to the other only in an `upgrade` whose own flags ask for that.
pub fn install_for_minion(plan: &Plan, goal: Goal, facts: &Facts, enrolled: bool, is_asked_now: bool) -> Install {
    let may_convert = if goal == Goal::Upgrade { is_asked_now } else { !enrolled && !facts.packaged };
    plan.agent.install.filter(|_| may_convert).unwrap_or(if facts.packaged {
        Install::Package
    } else {
        Install::Onedir
    })
}

/// `false` if the Salt that is there stays, whatever its version.
pub fn is_open_for_minion(plan: &Plan, goal: Goal, facts: &Facts, enrolled: bool) -> Result<bool> {
    let by_default = plan.agent.choice == AgentChoice::MastersVersion;
    match (facts.packaged, &facts.installed, goal) {
        (true, installed, Goal::Enrol) if plan.agent.install == Some(Install::Package) => {
            Ok(installed.is_none() || !by_default)
        }
        (true, None, _) => unsupported(
            &format!("a package owns {}, but has no minion", facts.agent_folder),
            "install the salt-minion package",
        ),
        (true, _, Goal::Upgrade) => Ok(true),
        (true, ..) => Ok(false),
        (_, None, _) | (.., Goal::Upgrade) => Ok(true),
        (.., Goal::Rekey | Goal::Trust | Goal::Relocate) => Ok(false),
        // Upgrading the master must not make the next run upgrade a fleet.
        (.., Goal::Enrol) => Ok(plan.proxy.is_none() && !(by_default && (enrolled || facts.master.service.defined))),
    }
}

/// A warning, if settings that are older than an `upgrade` would take that back. salt-cloud's maps often name a version.
pub fn reverts_upgrade(plan: &Plan, agent: &NewAgent, facts: &Facts, record: &Record) -> Option<String> {
    let (change, installed) = (record.agent_change.as_ref()?, facts.installed.as_ref()?.version.as_ref()?);
    let is_upgraded =
        change.by_upgrade && change.to.is_newer_than(&change.from) && change.to.upstream() == installed.upstream();
    let (id, wanted) = (&plan.id, agent.version());
    (is_upgraded && plan.agent.choice != AgentChoice::MastersVersion && installed.is_newer_than(wanted)).then(|| {
        format!("its settings ask for Salt {wanted}, but it keeps the {installed} that `upgrade` gave it; correct script_args or agent.version, or run `provision rollback {id}`")
    })
}

pub fn check_minion_can_swap(plan: &Plan, facts: &Facts) -> Result<()> {
    if facts.master.service.defined && facts.installed.is_some() {
        let hint = match facts.packaged {
            true => "change both with the package manager".into(),
            false => format!("change both with `provision master install {}`, and --agent or --reinstall", plan.id),
        };
        return unsupported("a master on the machine runs from the same Salt", &hint);
    }
    Ok(())
}

/// Whether to look for damage, which takes seconds. A master that runs from the agent is not ours to restart.
pub fn is_suspect(goal: Goal, facts: &Facts, standing: &Standing) -> bool {
    let is_silent = standing.own_key.is_some() && standing.answer != Answer::Here;
    let is_ours = facts.installed.as_ref().is_some_and(|salt| salt.is_onedir && salt.is_ours);
    matches!(goal, Goal::Enrol | Goal::Upgrade) && is_silent && is_ours && !facts.master.service.defined
}

/// The very agent that the machine was sent, if it is at hand.
pub fn source_of(facts: &Facts, cached: Vec<Agent>) -> Option<Agent> {
    let digest = facts.installed.as_ref()?.sha256.as_ref()?;
    cached.into_iter().find(|agent| agent.sha256 == *digest)
}

/// What replaces the installed agent with no change of version. Damage may have left only `recorded` to go by.
pub fn same_again(
    settings: &AgentSettings,
    facts: &Facts,
    cached: Vec<Agent>,
    recorded: Option<&Version>,
) -> Result<NewAgent> {
    let Some(installed) = facts.installed.as_ref().filter(|salt| salt.is_onedir && !facts.packaged) else {
        return unsupported("its Salt is no agent that provision can replace", "reinstall it with the package manager");
    };
    let is_allowed = |agent: &Agent| settings.sha256.is_empty() || settings.sha256.contains(&agent.sha256);
    match (source_of(facts, cached).filter(is_allowed), installed.version.as_ref().or(recorded)) {
        (Some(agent), _) => Ok(NewAgent::Cached(Box::new(agent))),
        (_, Some(version)) => Ok(NewAgent::Release(version.clone())),
        _ => unsupported("its agent is too damaged to tell its version", "name one with --agent"),
    }
}

pub fn is_open_for_master(plan: &Plan, facts: &Facts) -> Result<bool> {
    let master = &facts.master;
    // Making it sign would lock its minions out.
    if master.drop_in.is_none() && (master.has_key || master.service.defined) {
        return Err(Error::new(Code::MachineTaken, "the machine has a master that provision did not install")
            .hint("use it as it is, with --master ssh://USER@HOST"));
    } else if facts.packaged {
        return unsupported("its Salt comes from a package", "install the salt-master package instead");
    }
    Ok(!master.has_launcher || plan.agent.choice != AgentChoice::MastersVersion)
}

/// The agent that the settings ask for, or else `default`, or else the newest; `None` if the machine has it.
pub fn missing(
    settings: &AgentSettings,
    facts: &Facts,
    default: Option<&Version>,
    shelf: Shelf,
    install: Install,
) -> Result<Option<NewAgent>> {
    let wants_packages = install == Install::Package;
    let installed =
        facts.installed.as_ref().filter(|salt| facts.packaged == wants_packages && (salt.is_onedir || wants_packages));
    let arch = facts.arch()?;
    let mut cached = match shelf {
        Shelf::Cache(cached) => cached,
        Shelf::Given(agent) if wants_packages => {
            let why = format!("{} is a onedir, and the machine is to have packages", agent.source);
            return unsupported(&why, "name a version with --agent, or run `provision upgrade --install onedir`");
        }
        Shelf::Given(agent) if agent.arch != arch => {
            let why = format!("{} is for {}, and the machine is {arch}", agent.source, agent.arch);
            return unsupported(&why, &format!("give the {arch} tarball"));
        }
        Shelf::Given(agent) => {
            let is_there = installed.is_some_and(|salt| salt.sha256.as_ref() == Some(&agent.sha256));
            return Ok((!is_there).then_some(NewAgent::Cached(agent)));
        }
    };
    cached.retain(|agent| agent.arch == arch);
    let default = default.cloned().map_or_else(|| newest(&cached, None), Ok)?;
    let version = match &settings.choice {
        AgentChoice::Version(version) => version.clone(),
        AgentChoice::Line(line) => {
            let at_hand = installed.and_then(|salt| salt.version.as_ref()).into_iter().chain([&default]);
            let best = at_hand.filter(|version| version.line() == *line).max();
            best.map_or_else(|| newest(&cached, Some(*line)), |version| Ok(version.upstream()))?
        }
        AgentChoice::MastersVersion | AgentChoice::File(_) => default.upstream(),
    };
    if wants_packages {
        let is_there =
            installed.and_then(|salt| salt.version.as_ref()).is_some_and(|its| its.upstream() == version.upstream());
        return Ok((!is_there).then_some(NewAgent::Packages(version)));
    }
    let is_there = installed.is_some_and(|salt| {
        let pinned =
            settings.sha256.is_empty() || salt.sha256.as_ref().is_some_and(|digest| settings.sha256.contains(digest));
        pinned && salt.version == Some(version.upstream())
    });
    Ok((!is_there).then_some(NewAgent::Release(version)))
}

/// The newest in the cache, or else the newest that we know of.
fn newest(cached: &[Agent], line: Option<u32>) -> Result<Version> {
    let fits = |version: &Version| line.is_none_or(|line| version.line() == line);
    let known = LATEST_KNOWN.into_iter().map(|version| version.parse().expect("a version")).rfind(fits);
    cached.iter().map(|agent| agent.version.clone()).filter(fits).max().or(known).ok_or_else(|| {
        Error::new(Code::Agent, format!("no release of Salt {} is known", line.unwrap_or_default()))
            .hint("name a whole version, such as 3007.16")
    })
}

/// All that the agent is to have, or none if nothing is to be done. A new agent may have another Python.
pub fn missing_extensions(plan: &Plan, goal: Goal, facts: &Facts, new_agent: bool) -> Result<Vec<Requirement>> {
    let installed = facts.installed.as_ref().map_or(&[][..], |salt| &salt.extensions);
    let wanted = if goal == Goal::Enrol { plan.extensions.beside(installed) } else { installed.to_vec() };
    if wanted.is_empty() || (!new_agent && wanted.iter().all(|each| installed.contains(each))) {
        return Ok(Vec::new());
    } else if !new_agent && facts.installed.as_ref().is_some_and(|salt| !salt.is_onedir) {
        return unsupported(
            "its Salt is no onedir, so it takes no extensions",
            "install them with the machine's own packages, and remove `extensions`",
        );
    }
    Ok(wanted)
}
