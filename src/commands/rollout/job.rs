//! The jobs of one command, and whether they can be done together.

use std::collections::{HashMap, HashSet};

use crate::config::{Entry, Plan, Role};
use crate::error::{Code, Error, Result};
use crate::lifecycle::{Context, Task};
use crate::model::MinionId;

pub struct Job {
    pub id: MinionId,
    /// An error fails this id alone.
    pub work: Result<(Plan, Task)>,
}

impl Job {
    pub fn of(plan: Plan, task: Task) -> Self {
        Self { id: plan.id.clone(), work: Ok((plan, task)) }
    }

    /// A file of our own that is damaged stands in the way of its id. A mistake of the user's stops the command.
    pub fn unless_mistaken(id: &MinionId, work: Result<(Plan, Task)>) -> Result<Self> {
        match work {
            Ok((plan, task)) => Ok(Self::of(plan, task)),
            Err(error) if error.code == Code::State => Ok(Self { id: id.clone(), work: Err(error) }),
            Err(error) => Err(error),
        }
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.work.as_ref().ok().map(|(plan, _)| plan)
    }
}

/// No two may be the same machine, or have the same id or key.
pub fn check_distinct(jobs: &[Job], context: &Context) -> Result<()> {
    match jobs {
        [] => return Err(Error::new(Code::Usage, "no machine is named").hint("give its NAME last")),
        [_, _, ..] if context.options.instance.is_some() => {
            return Err(
                Error::new(Code::Usage, "--instance is one machine, but several are named").hint("run once for each")
            );
        }
        _ => {}
    }
    let mut seen = HashMap::new();
    for plan in jobs.iter().filter_map(Job::plan) {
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
                return Err(
                    Error::new(Code::Usage, message).hint("give each machine its own; --host is for one machine")
                );
            }
        }
    }
    Ok(())
}

/// `jobs` are those of `entries`. One that was left out of the run is taken to be done.
pub fn requirements(entries: &[Entry], jobs: &[Job]) -> Vec<(usize, usize)> {
    let places: HashMap<_, _> = entries.iter().enumerate().map(|(place, entry)| (&entry.name, place)).collect();
    let mut pairs = Vec::new();
    for (place, entry) in entries.iter().enumerate() {
        pairs.extend(entry.requires.iter().filter_map(|name| Some((place, *places.get(name)?))));
    }
    let role = |place: usize| jobs[place].plan().map(|plan| plan.role);
    if let Some(master) = (0..jobs.len()).find(|place| role(*place) == Some(Role::Master)) {
        // Those that it waits for itself are left out, so this adds no circle.
        let (mut earlier, mut waiting) = (HashSet::new(), vec![master]);
        while let Some(place) = waiting.pop() {
            let required = entries[place].requires.iter().filter_map(|name| places.get(name).copied());
            waiting.extend(required.filter(|place| earlier.insert(*place)));
        }
        let waits =
            |place: &usize| matches!(role(*place), Some(Role::Minion | Role::Agent)) && !earlier.contains(place);
        pairs.extend((0..jobs.len()).filter(waits).map(|place| (place, master)));
    }
    pairs
}
