//! Whether a run may go on with an id, judged from its record alone.

use super::asked::{Goal, Options};
use super::standing;
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::machine::Identity;
use crate::master::{Facts as MasterFacts, Locations};
use crate::model::{Keys, MinionId};
use crate::state::{Known, Record};

/// Before any machine is looked for. `masters` is `None` for work that needs none.
pub fn admit(
    plan: &Plan,
    goal: Goal,
    options: &Options,
    recorded: Option<&Record>,
    masters: Option<&Locations>,
) -> Result<()> {
    check_pattern(plan, goal, recorded)?;
    if recorded.is_none() && plan.proxy.is_some() && plan.host.is_none() {
        return Err(Error::new(Code::Usage, "a proxy minion needs a machine to run on").hint("name one with --host"));
    }
    let Some(record) = recorded.filter(|record| record.minion.is_some()) else { return Ok(()) };
    if let Some(masters) = masters.filter(|_| !options.takeover) {
        masters.check_cover(record.master.as_ref())?;
    }
    if goal == Goal::Enrol && record.proxy != plan.proxy.is_some() {
        let kind = if record.proxy {
            "a proxy minion, and this profile has no"
        } else {
            "an ordinary minion, and this profile has a"
        };
        return Err(Error::new(Code::IdTaken, format!("this id is on record as {kind} `proxy` table"))
            .hint(format!("use its own profile, or first remove it with `provision -d {}`", plan.id)));
    }
    Ok(())
}

/// `id_pattern` guards a new id, machine or profile. `recorded` is `None` if the machine is not the record's.
pub fn check_pattern(plan: &Plan, goal: Goal, recorded: Option<&Record>) -> Result<()> {
    let is_established =
        |record: &Record| record.profile == plan.profile && (record.minion.is_some() || record.runs_master);
    if goal != Goal::Enrol || recorded.is_some_and(is_established) { Ok(()) } else { plan.check_id_pattern() }
}

/// A machine that we created must not drop off the record while it exists.
pub fn check_not_orphaning(plan: &Plan, record: &Record) -> Result<()> {
    let (Some(machine), true, id) = (record.instance_id(), record.created, &plan.id) else { return Ok(()) };
    if !record.has_provider_of(plan) {
        return Err(Error::new(
            Code::IdTaken,
            format!("this id is the machine {machine} that `{}` created", record.provider),
        )
        .hint(format!("use a profile of that provider, or destroy it first with `provision -d {id}`")));
    } else if plan.member.as_ref().is_some_and(|member| member.id != *machine) {
        return Err(Error::new(Code::IdTaken, format!("this id is on record as the machine {machine}"))
            .hint(format!("`provision -d {id}` destroys that one, and frees the id")));
    }
    Ok(())
}

/// A machine that joins settles nothing, and no `options` get it an id that the admin has shut out or needs.
pub fn check_vacant(
    id: &MinionId,
    options: &Options,
    known: &Known,
    masters: &Locations,
    keys: &Keys,
    machine: &Identity,
    master: &MasterFacts,
) -> Result<()> {
    let taken =
        |why: &str| Err(Error::new(Code::IdTaken, why).hint("choose another id, or have the admin remove this one"));
    let is_precious =
        |record: &Record| record.created || record.runs_master || masters.check_cover(record.master.as_ref()).is_err();
    match &known.journal {
        Some(left) if left.deadline.is_some() => return taken("another machine is joining with this id"),
        // After a `-d` that could not reach the id's last machine, its key is revoked.
        Some(left) if !left.is_only_uninstall() => return taken("a run for this id is unfinished"),
        _ if keys.rejected.is_some() || known.record.as_ref().is_some_and(is_precious) => {
            return taken("this id is taken");
        }
        _ if keys.accepted.is_some() && !options.replace => {
            return Err(Error::new(Code::IdTaken, "this id is taken")
                .hint("choose another id; if its machine has gone, ask for a token with --replace"));
        }
        _ => {}
    }
    standing::other_identity(id, machine, keys, master).filter(|_| !options.takeover).map_or(Ok(()), |other| {
        Err(Error::new(Code::MachineTaken, format!("the machine is already {other}"))
            .hint("if it is to stop being that, ask for a line with --takeover, which backs up its keys and config"))
    })
}
