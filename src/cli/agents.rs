//! `provision agent …`

use indicatif::HumanBytes;
use serde_json::json;

use super::args::AgentCommand;
use super::terminal::Terminal;
use crate::agent::{Agent, Packing};
use crate::config::AgentChoice;
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::lifecycle::Context;
use crate::model::{Arch, Outcome, Version};
use crate::state::Deed;

pub async fn run(command: &AgentCommand, context: &Context, terminal: &Terminal) -> Result<()> {
    let settings = context.settings.agent_settings(&context.overrides)?;
    let (agents, events) = (&context.agents, &context.events);
    let before = agents.list(&Events::discarded()).unwrap_or_default();
    let (mut shown, if_none) = match command {
        AgentCommand::Fetch { version, arch, .. } => {
            let version = match (version, &settings.choice) {
                (Some(version), _) | (None, AgentChoice::Version(version)) => version.clone(),
                _ => context
                    .master()
                    .await
                    .map_err(|error| error.hint("name a version: provision agent fetch 3007.16"))?
                    .facts
                    .version
                    .upstream(),
            };
            let mut fetched = Vec::new();
            for arch in if arch.is_empty() { vec![own_arch()?] } else { arch.clone() } {
                fetched.push(
                    agents
                        .sound(async |agents| agents.release(&settings, &version, arch, events).await, events)
                        .await?,
                );
            }
            (fetched, "")
        }
        AgentCommand::Add { path, .. } => {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            (
                vec![
                    agents
                        .sound(async |agents| agents.local(&path, &settings.sha256, false, events).await, events)
                        .await?,
                ],
                "",
            )
        }
        AgentCommand::List => (agents.list(events)?, "the cache has no agents"),
        AgentCommand::Remove { agents } => (remove(context, agents).await?, "there is nothing to remove"),
        AgentCommand::Prune { all } => (prune(context, *all).await?, "there is nothing to remove"),
    };
    terminal.end_progress(None);
    add_to_history(command, &before, &shown, context);
    if let AgentCommand::Fetch { tight: true, .. } | AgentCommand::Add { tight: true, .. } = command {
        for agent in shown.iter_mut().filter(|agent| agent.payload(&Packing::TIGHT).is_none()) {
            events.note(format!("packing Salt {} for {} tightly", agent.version, agent.arch));
            *agent = agents.pack(agent, &Packing::TIGHT, events).await?;
        }
    }
    match shown.as_slice() {
        [] => events.note(if_none),
        _ if terminal.json => shown.iter().for_each(|agent| {
            let Agent { version, arch, sha256, source, added, .. } = agent;
            terminal.print_json(&json!({"version": version, "arch": arch, "sha256": sha256, "bytes": agent.cached_bytes(), "source": source, "added": added}));
        }),
        _ => terminal.print_table(&["VERSION", "ARCH", "SIZE", "SHA-256", "SOURCE"], &shown.iter().map(row).collect::<Vec<_>>()),
    }
    Ok(())
}

fn add_to_history(command: &AgentCommand, before: &[Agent], shown: &[Agent], context: &Context) {
    let (name, adds) = match command {
        AgentCommand::Fetch { .. } => ("agent fetch", true),
        AgentCommand::Add { .. } => ("agent add", true),
        AgentCommand::Remove { .. } => ("agent remove", false),
        AgentCommand::Prune { .. } => ("agent prune", false),
        AgentCommand::List => return,
    };
    let changed = shown.iter().filter(|agent| !adds || before.iter().all(|old| old.sha256 != agent.sha256));
    let verb = if adds { "add" } else { "remove" };
    let changes =
        Vec::from_iter(changed.map(|it| format!("{verb} Salt {} for {}, {}", it.version, it.arch, it.sha256)));
    if !changes.is_empty() {
        context.add_to_history(Deed::new(name, Outcome::Updated, changes));
    }
}

fn own_arch() -> Result<Arch> {
    std::env::consts::ARCH.parse().map_err(|why: String| Error::new(Code::Usage, why).hint("name one with --arch"))
}

async fn prune(context: &Context, all: bool) -> Result<Vec<Agent>> {
    let (mut in_use, mut cached): (Vec<Version>, Vec<Agent>) = Default::default();
    if !all {
        let records = context.store.records()?.passing_over(&context.events);
        in_use.extend(records.into_iter().filter_map(|record| record.minion?.agent_version));
        cached = context.agents.list(&context.events)?;
    }
    let is_newest = |agent: &Agent| {
        cached.iter().rfind(|other| other.arch == agent.arch).is_some_and(|newest| newest.sha256 == agent.sha256)
    };
    keep_only(context, |agent| in_use.contains(&agent.version) || is_newest(agent)).await
}

/// One that is not there has been removed already.
async fn remove(context: &Context, names: &[String]) -> Result<Vec<Agent>> {
    // A shorter start, such as 3007, is rather a line of Salt.
    let is_digest = |name: &str| name.len() >= 8 && name.chars().all(|c| c.is_ascii_hexdigit());
    let is_named = |agent: &Agent, name: &String| match name.parse::<Version>() {
        Ok(version) => agent.is_release(&version),
        Err(_) => agent.sha256.to_string().starts_with(&name.to_lowercase()),
    };
    if let Some(wrong) = names.iter().find(|name| name.parse::<Version>().is_err() && !is_digest(name)) {
        return Err(Error::new(
            Code::Usage,
            format!("{wrong:?} is neither a version nor 8 or more digits of a SHA-256"),
        )
        .hint("`provision agent list` shows both"));
    }
    keep_only(context, |agent| !names.iter().any(|name| is_named(agent, name))).await
}

async fn keep_only(context: &Context, keep: impl Fn(&Agent) -> bool) -> Result<Vec<Agent>> {
    let removed = context.agents.prune(keep, &context.events).await?;
    if !removed.is_empty() {
        context
            .events
            .note(format!("freed {} by removing:", HumanBytes(removed.iter().map(Agent::cached_bytes).sum())));
    }
    Ok(removed)
}

fn row(agent: &Agent) -> Vec<String> {
    let size = HumanBytes(agent.cached_bytes()).to_string();
    vec![agent.version.to_string(), agent.arch.to_string(), size, format!("{:.12}", agent.sha256), agent.source.clone()]
}
