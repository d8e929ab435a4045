//! Compares what is with what is asked, and settles what a run will do to a minion.

use super::agent::{self, NewAgent};
use super::asked::{Goal, Options};
use super::standing::{self, Answer, Standing};
use super::{differences, masters};
use crate::config::{AgentChoice, Plan, Requirement};
use crate::error::{Code, Error, Result};
use crate::keygen::KeyPair;
use crate::machine::{Damage, Facts, Init, MinionConfig, Packaging, Service};
use crate::master::{Holdings, Locations, Master, PillarChange};
use crate::model::{AgentFolder, Install, Outcome, PublicPem, Version};
use crate::state::{ConfigMark, Record};

/// By the master's name.
pub type PillarChanges = Vec<(String, PillarChange)>;

/// All that was found out before the first change.
pub struct Seen<'a> {
    pub facts: &'a Facts,
    pub master: &'a Master,
    pub standing: Standing,
    pub agent: Option<NewAgent>,
    pub packaging: Option<Packaging>,
    /// To the agent that is there, for which it is sent again.
    pub damage: Option<Damage>,
    pub pillar: PillarChanges,
    pub given_key: Option<KeyPair>,
    /// The record that this run would write, and the one that it would replace.
    pub here: Record,
    pub recorded: Option<Record>,
    /// That of the other id which the machine says it has.
    pub former: Option<Record>,
}

pub struct Work {
    pub outcome: Outcome,
    /// In words. None if the minion is as asked, and has proved it.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
    pub agent: Option<NewAgent>,
    pub packaging: Option<Packaging>,
    /// To the agent that is there, for which it is sent again.
    pub damage: Option<Damage>,
    /// Of the agent that it will run.
    pub version: Option<Version>,
    /// Of the agent that it has, if that is another.
    pub former_version: Option<Version>,
    /// The key that the machine keeps; `None` to mint one.
    pub kept_key: Option<PublicPem>,
    /// The user's own key pair, in place of a new one.
    pub given_key: Option<KeyPair>,
    /// No job has shown yet that this machine is the kept key's holder.
    pub key_in_doubt: bool,
    pub config: Option<MinionConfig>,
    /// Of the config that it will have, unless this run has no say in that.
    pub config_mark: Option<ConfigMark>,
    pub extensions: Vec<Requirement>,
    pub pillar: PillarChanges,
    pub take_over: bool,
    pub keys_before: Holdings,
}

impl Work {
    /// For a minion that keeps its key and its agent.
    pub fn keeping(key: Option<PublicPem>, keys_before: Holdings) -> Self {
        Self {
            outcome: Outcome::Updated,
            changes: Vec::new(),
            warnings: Vec::new(),
            agent: None,
            packaging: None,
            damage: None,
            version: None,
            former_version: None,
            kept_key: key,
            given_key: None,
            key_in_doubt: false,
            config: None,
            config_mark: None,
            extensions: Vec::new(),
            pillar: Vec::new(),
            take_over: false,
            keys_before,
        }
    }
}

pub fn decide(plan: &Plan, goal: Goal, options: &Options, seen: Seen<'_>) -> Result<Work> {
    let (facts, identity, enrolled) = (seen.facts, &seen.facts.identity, seen.standing.own_key.is_some());
    if seen.here.proxy && facts.init != Init::Systemd {
        return Err(Error::new(Code::UnsupportedMachine, "a proxy minion needs systemd")
            .hint("name another machine with --host"));
    }
    // Moving an id with the key that it has would leave its old machine trusted.
    if seen.given_key.as_ref().is_some_and(|key| seen.standing.holdings.accepted().any(|old| *old == key.public)) {
        return Err(Error::new(Code::IdTaken, "`priv_key` is the key that would be revoked")
            .hint("remove pub_key and priv_key, or first remove the id with -d"));
    }
    let (link, drops_master) = (masters::link(&seen.master.links), !dropped_masters(&seen).is_empty());
    let listed = plan.minion.get("master").and_then(|master| master.as_array()).map_or(0, Vec::len);
    if drops_master && goal == Goal::Enrol && listed > seen.master.links.len() {
        return Err(Error::new(
            Code::Settings,
            format!("a master is left out, but `minion.master` still lists {listed}"),
        )
        .hint("take that master's address out of it, or the minion goes on obeying that master"));
    }
    let loses_address = drops_master || (options.takeover && !identity.foreign_config.is_empty());
    let config = match goal {
        Goal::Enrol => Some(MinionConfig::new(plan, &link, facts, enrolled && !loses_address)?),
        Goal::Trust => Some(MinionConfig::retrusted(identity, &link)),
        Goal::Rekey | Goal::Upgrade | Goal::Relocate => None,
    };
    let config_mark = config.as_ref().map(|config| ConfigMark::of(&config.drop_in));
    let config = config.filter(|config| !enrolled || !config_changes(plan, config, facts, false).is_empty());
    let has_salt_files = !identity.foreign_config.is_empty()
        || (!enrolled && (identity.has_private_key || identity.configured_id.is_some()));
    let replaces_unit = facts.service.foreign && facts.service_misses(seen.agent.is_some());
    let warnings = warnings(plan, goal, options, &seen);
    let Standing { holdings, own_key, answer } = seen.standing;
    let installed = facts.installed.as_ref().and_then(|salt| salt.version.as_ref());
    let mut work = Work {
        outcome: if enrolled { Outcome::Updated } else { Outcome::Enrolled },
        changes: Vec::new(),
        warnings,
        extensions: agent::missing_extensions(plan, goal, facts, seen.agent.is_some())?,
        version: seen.agent.as_ref().map(NewAgent::version).or(installed).cloned(),
        former_version: installed
            .map(Version::upstream)
            .filter(|old| seen.agent.as_ref().is_some_and(|new| new.version().upstream() != *old)),
        agent: seen.agent,
        packaging: seen.packaging,
        damage: seen.damage,
        kept_key: own_key.filter(|_| goal != Goal::Rekey),
        given_key: seen.given_key,
        key_in_doubt: enrolled && answer != Answer::Here,
        take_over: options.takeover && (has_salt_files || replaces_unit) && config.is_some(),
        config,
        config_mark,
        pillar: seen.pillar,
        keys_before: holdings,
    };
    work.changes = changes(plan, &work, facts, answer);
    if !work.changes.is_empty() {
        check_service(facts, work.agent.is_some(), work.take_over)?;
        facts.check_config_is_writable()?;
        work.agent.iter().try_for_each(|agent| agent.check_fits(facts, plan.agent.transfer))?;
    }
    Ok(work)
}

/// A mask or a unit that the admin wrote is theirs.
pub fn check_service(facts: &Facts, new_agent: bool, take_over: bool) -> Result<()> {
    check_not_masked(facts.service, "minion")?;
    if facts.service.foreign && facts.service_misses(new_agent) && !take_over {
        return Err(Error::new(
            Code::MachineTaken,
            "the minion's service is not provision's, and would not run the new agent",
        )
        .hint(format!("have it start {}/salt-minion, or remove it and provision writes one", facts.agent_folder)));
    }
    Ok(())
}

fn check_not_masked(service: Service, daemon: &str) -> Result<()> {
    if service.masked {
        return Err(Error::new(Code::MachineTaken, format!("the {daemon}'s service is masked on the machine"))
            .hint("if it may run there, lift that with `systemctl unmask`"));
    }
    Ok(())
}

fn config_changes(plan: &Plan, config: &MinionConfig, Facts { identity, .. }: &Facts, take_over: bool) -> Vec<String> {
    let mut changes = Vec::new();
    if !config.is_trusted_by(identity) {
        changes.push(format!("make it verify the master ({})", config.trust));
    }
    if identity.drop_in.as_ref() != Some(&config.drop_in) {
        changes.push("write the minion's config".into());
        changes.extend(differences::of_options(plan, config, identity, take_over));
    }
    if let Some(grains) = &config.grains {
        changes.push("write its grains".into());
        changes.extend(differences::of_grains(plan, grains, identity));
    }
    changes
}

fn changes(plan: &Plan, work: &Work, facts: &Facts, answer: Answer) -> Vec<String> {
    let mut changes = Vec::new();
    if work.take_over {
        changes.push("back up its Salt keys and config".into());
        changes.extend(facts.identity.foreign_config.iter().map(|file| format!("move {file} into that backup")));
        changes.push("clear its cache and schedule".into());
    }
    let reason = match work.damage.as_ref().map(|damage| &damage.files[..]) {
        None => String::new(),
        Some([]) => ", since the one there does not load".into(),
        Some([only]) => format!(", since {only:.200} is damaged or changed"),
        Some([first, others @ ..]) => format!(", since {first:.200} and {} more are damaged or changed", others.len()),
    };
    changes.extend(work.agent.as_ref().map(|agent| agent.change(facts) + &reason));
    changes.extend(work.packaging.iter().flat_map(|packaging| packaging.changes.clone()));
    changes.extend(facts.service_misses(work.agent.is_some()).then(|| "replace the minion's service".into()));
    changes.extend(work.config.iter().flat_map(|config| config_changes(plan, config, facts, work.take_over)));
    let extensions = Vec::from_iter(work.extensions.iter().map(Requirement::as_str));
    changes.extend((!extensions.is_empty()).then(|| format!("install {}", extensions.join(", "))));
    changes.extend(work.pillar.first().map(|(_, change)| {
        if change.after.is_some() { "store its pillar" } else { "remove its stored pillar" }.into()
    }));
    if work.kept_key.is_none() {
        let replacing = work.keys_before.accepted().next().is_some();
        changes.push(if replacing { "accept a new key, and revoke the old one" } else { "accept a new key" }.into());
    } else {
        changes.extend(work.keys_before.lacking().map(|master| format!("accept its key at {master}")));
    }
    let survives_reboot = facts.service.enabled || facts.init == Init::None;
    if !changes.is_empty() || answer != Answer::Here || !survives_reboot {
        changes.push(if facts.service.running { "restart the minion" } else { "start the minion" }.into());
    }
    changes
}

fn warnings(plan: &Plan, goal: Goal, options: &Options, seen: &Seen<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    let names_agent = plan.agent.choice != AgentChoice::MastersVersion;
    match (plan.agent.install, seen.facts.packaged) {
        _ if seen.packaging.is_some() || !matches!(goal, Goal::Enrol | Goal::Upgrade) => {}
        (Some(Install::Package), false) => {
            warnings.push("it keeps its onedir; `upgrade --install package` converts it".into())
        }
        (Some(Install::Onedir), true) => {
            warnings.push("it keeps its packages; `upgrade --install onedir` converts it".into())
        }
        (None, true) if names_agent && goal == Goal::Enrol => {
            warnings.push("its Salt comes from a package, which is used instead of the agent asked for".into())
        }
        _ => {}
    }
    if ![&AgentFolder::default(), &seen.facts.agent_folder].contains(&&plan.agent.folder) {
        let folder = &seen.facts.agent_folder;
        warnings.push(format!("its agent stays in {folder}, since agent.prefix is for a machine that has none"));
    }
    if options.takeover {
        warnings.extend(former_master(seen));
        warnings.extend(seen.former.as_ref().map(|former| former_id(former, seen)));
    }
    warnings
}

/// Those on record that this command does not name.
fn dropped_masters<'a>(seen: &'a Seen<'_>) -> Vec<&'a str> {
    let is_named = |name: &&str| seen.master.links.iter().any(|link| link.name == *name);
    let recorded = seen.recorded.iter().filter(|record| record.minion.is_some()).flat_map(|record| &record.master);
    recorded.flat_map(|masters| Locations::names_in(masters)).filter(|name| !is_named(name)).collect()
}

/// We can't revoke a key at a master that is not named.
fn former_master(seen: &Seen<'_>) -> Option<String> {
    let dropped = dropped_masters(seen);
    let identity = &seen.facts.identity;
    let has_a_master = identity.master_key.is_some() || identity.signing_key.is_some();
    let master = match dropped[..] {
        [] if has_a_master && !standing::trusts(identity, &seen.master.facts) => "its former master".into(),
        [] => return None,
        _ => format!("the master at {}", dropped.join(" and ")),
    };
    Some(format!(
        "its key stays accepted at {master}; delete it there, unless that is this master under another name, or this machine is a copy of the one that has it"
    ))
}

/// A copy of a machine says that it is the original, which must not be removed for that.
fn former_id(former: &Record, seen: &Seen<'_>) -> String {
    let id = &former.id;
    if former.is_machine_of(&seen.here) {
        return format!("its former id stays accepted until `provision -d {id} --keep-machine`");
    }
    let place = former.login.as_ref().map_or(String::new(), |login| format!(", which is on record at {}", login.host));
    let doubt = if former.login.is_none() || former.has_host_key_of(&seen.here) { "may be" } else { "is" };
    format!(
        "this machine {doubt} a copy of {id}{place}; `provision rekey {id}` gives the original a key that no copy has"
    )
}

/// What `master install` has to do.
pub fn master_changes(plan: &Plan, facts: &Facts, agent: Option<&NewAgent>, config: &str) -> Result<Vec<String>> {
    let mut changes = Vec::from_iter(agent.map(|agent| agent.change(facts)));
    if facts.master.drop_in.as_deref() != Some(config) {
        changes.push("write the master's config".into());
        changes.extend(differences::of_master_config(plan, facts.master.drop_in.as_deref(), config));
    }
    let service = facts.master.service;
    if !changes.is_empty() || !service.running || !(service.enabled || facts.init == Init::None) {
        changes.push(if service.running { "restart the master" } else { "start the master" }.into());
        check_not_masked(service, "master")?;
        facts.check_config_is_writable()?;
        agent.iter().try_for_each(|agent| agent.check_fits(facts, plan.agent.transfer))?;
    }
    Ok(changes)
}
