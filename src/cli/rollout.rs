//! Checks that machines can be worked on together, and shows their run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Ending;
use super::args::RunArgs;
use super::results::show_among;
use super::setup::usage;
use super::summary::Summary;
use super::terminal::Terminal;
use crate::commands::{self, Rollout, Task};
use crate::config::{Entry, Plan, Role};
use crate::error::Result;
use crate::lifecycle::{Context, Report};

/// No two may be the same machine, or have the same id or key.
pub fn check_distinct(plans: &[Plan], context: &Context) -> Result<()> {
    match plans {
        [] => return Err(usage("no machine is named", "give its NAME last")),
        [_, _, ..] if context.options.instance.is_some() => {
            return Err(usage("--instance is one machine, but several are named", "run once for each"));
        }
        _ => {}
    }
    let mut seen = HashMap::new();
    for plan in plans {
        let way = (&plan.ssh.jump, &plan.ssh.options);
        let place = plan
            .host
            .as_ref()
            .filter(|_| plan.proxy.is_none())
            .map(|host| format!("{} {:?} {way:?}", host.host, host.port.or(plan.ssh.port)));
        let key = plan.private_key.as_ref().map(|source| source.identity());
        for (what, value) in [("id", Some(plan.id.to_string())), ("address", place), ("priv_key", key)] {
            if let Some(other) = value.and_then(|value| seen.insert((what, value), &plan.id)) {
                let message = format!("{other} and {} have the same {what}", plan.id);
                return Err(usage(message, "give each machine its own; --host is for one machine"));
            }
        }
    }
    Ok(())
}

/// `plans` are those of `entries`. One that was left out of the run is taken to be done.
pub fn requirements(entries: &[Entry], plans: &[Plan]) -> Vec<(usize, usize)> {
    let places: HashMap<_, _> = entries.iter().enumerate().map(|(place, entry)| (&entry.name, place)).collect();
    let mut pairs = Vec::new();
    for (place, entry) in entries.iter().enumerate() {
        pairs.extend(entry.requires.iter().filter_map(|name| Some((place, *places.get(name)?))));
    }
    if let Some(master) = plans.iter().position(|plan| plan.role == Role::Master) {
        // Those that it waits for itself are left out, so this adds no circle.
        let (mut earlier, mut waiting) = (HashSet::new(), vec![master]);
        while let Some(place) = waiting.pop() {
            let required = entries[place].requires.iter().filter_map(|name| places.get(name).copied());
            waiting.extend(required.filter(|place| earlier.insert(*place)));
        }
        let waits =
            |place: &usize| matches!(plans[*place].role, Role::Minion | Role::Agent) && !earlier.contains(place);
        pairs.extend((0..plans.len()).filter(waits).map(|place| (place, master)));
    }
    pairs
}

pub fn of(plans: Vec<Plan>, args: &RunArgs) -> Rollout {
    Rollout { max_failures: args.max_failures.map(usize::from), ..Rollout::of(plans, args.jobs.get().into()) }
}

pub async fn run(context: &Arc<Context>, task: Task, rollout: Rollout, terminal: &Terminal) -> Ending {
    let (mut summary, all) = (Summary::default(), rollout.plans.len());
    let show_totals =
        |summary: &Summary| (all > 1).then(|| terminal.show_totals(summary.count(), all, &summary.totals()));
    show_totals(&summary);
    let finished = |report: Report| {
        show_among(&report, summary.add(&report), terminal);
        show_totals(&summary);
    };
    commands::run(context, task, rollout, finished).await;
    terminal.end_all_progress();
    if all > 1 {
        summary.show(terminal);
    }
    summary.ending()
}
