//! What becomes of a run that was cut short, when a later command comes across it.

use super::asked::Options;
use super::removal::Removal;
use crate::error::{Code, Error, Result};
use crate::machine::{Abandoned, Facts, Settlement};
use crate::model::MinionId;
use crate::state::{ConfigMark, Journal, Record};

/// Why an id is opened.
#[derive(Debug, Clone, Copy)]
pub enum Intent<'a> {
    /// To make or change a minion, or to visit it.
    Minion,
    /// To put an agent or a master on its machine, for which no master is needed.
    Equip,
    Remove(&'a Removal),
    /// To look at what was left, and deal with it in its own way: a recovery, or one request of a join.
    Resume,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Earlier {
    Leave,
    /// Finish it if it was proved, and undo it otherwise.
    Settle,
    /// Undo it, but put the machine that it made on record.
    SettleKeepingMachine,
}

pub fn on_open(why: Intent<'_>, left: &Journal, options: &Options, now: u64) -> Result<Earlier> {
    let recover = format!("`provision recover {}`", left.record.id);
    let busy = |why: &str, hint: &str| Err(Error::new(Code::Busy, why).hint(hint));
    let half_made = || {
        let hint = format!("{recover} DESTROYS that machine; then run this again");
        busy("a run that was creating a machine for this id was cut short", &hint)
    };
    match why {
        Intent::Resume => Ok(Earlier::Leave),
        // The new removal takes its place, and does only what it has listed itself.
        Intent::Remove(_) if left.removing().is_some() => Ok(Earlier::Leave),
        _ if left.removing().is_some() => Err(removal_is_pending(left)),
        Intent::Minion | Intent::Equip if left.is_joining(now) && !options.replace => {
            busy("a machine is joining with this id", "try again in two minutes")
        }
        _ if options.dry_run && left.is_only_uninstall() => Ok(Earlier::Leave),
        _ if options.dry_run => {
            busy("an earlier run was cut short, so what is there now may not stay", &format!("run {recover} first"))
        }
        // `sync` destroys nothing.
        Intent::Minion if options.keep_machine && left.has_half_made_machine() => half_made(),
        Intent::Remove(listed) if left.has_half_made_machine() && listed.half_made.as_ref() != Some(&left.run) => {
            match left.record.instance {
                Some(_) if options.keep_machine => Ok(Earlier::SettleKeepingMachine),
                _ => half_made(),
            }
        }
        _ => Ok(Earlier::Settle),
    }
}

fn removal_is_pending(left: &Journal) -> Error {
    let id = &left.record.id;
    let finish = format!("`provision recover {id}` finishes it");
    match left.doomed_machine() {
        Some(machine) => {
            Error::new(Code::Busy, format!("a `-d` that was to destroy the machine {machine} is unfinished"))
                .hint(format!("{finish}; `provision -d {id} --keep-machine` spares the machine"))
        }
        None => Error::new(Code::Busy, "a `-d` of this id is unfinished").hint(finish),
    }
}

/// What `recover` will do, in words.
pub fn recovery(left: &Journal) -> Vec<String> {
    let mut steps = vec![format!("{} the run that was cut short", if is_to_finish(left) { "finish" } else { "undo" })];
    steps.extend(
        left.doomed_machine().map(|machine| format!("DESTROY the machine {machine} at {}", left.record.provider)),
    );
    steps.extend(left.has_half_made_machine().then(|| "DESTROY any machine that it made".into()));
    steps
}

/// A machine that joins undoes its side unless it hears the end, and the journal goes before it can hear that.
pub fn is_to_finish(left: &Journal) -> bool {
    left.proved && left.deadline.is_none()
}

/// Whether a machine that no longer has the proved run open had committed it, and not undone it.
pub fn has_kept(left @ Journal { record, .. }: &Journal, facts: &Facts) -> bool {
    if left.former().is_some() {
        return facts.identity.drop_in.as_deref().map(ConfigMark::of) == record.config;
    }
    let Some(installed) = &facts.installed else { return false };
    let has_minion = record.minion.as_ref().is_none_or(|minion| {
        let versions = minion.agent_version.as_ref().zip(installed.version.as_ref()).filter(|_| !record.runs_master);
        facts.identity.public_key.as_ref() == Some(&minion.public_key)
            && versions.is_none_or(|(ours, its)| ours.upstream() == its.upstream())
    });
    has_minion && (!record.runs_master || facts.master.drop_in.is_some())
}

/// What we know of a run that was found dead on a machine.
pub struct Traces<'a> {
    pub journals: &'a [Journal],
    /// Of the minion that the machine says it is.
    pub record: Option<&'a Record>,
    /// That minion is of our master, which does not accept its key.
    pub is_revoked: bool,
}

/// For a command about `id`. The machine can't know whether the run was proved, so it is not left to decide.
pub fn on_machine(id: &MinionId, found: &Abandoned, traces: &Traces<'_>, options: &Options) -> Result<Settlement> {
    let is_its = |left: &&Journal| left.run == found.run || left.record.joined_in(&found.run);
    match traces.journals.iter().find(is_its) {
        Some(left) if left.record.id == *id => Ok(if is_to_finish(left) { Settlement::Commit } else { Settlement::Undo }),
        Some(Journal { record: Record { id: other, .. }, .. }) => {
            Err(Error::new(Code::Busy, format!("a run for {other} is unfinished on this machine"))
                .hint(format!("`provision recover {other} --dry-run` shows how it would be settled")))
        }
        None if traces.record.is_some_and(|record| record.has_undone(&found.run)) => Ok(Settlement::Undo),
        None if traces.record.is_some_and(|record| record.joined_in(&found.run)) => Ok(Settlement::Commit),
        None if found.is_serving && !traces.is_revoked && !options.takeover && !options.replace => {
            Err(Error::new(Code::MachineTaken, "a run of which these records know nothing is unfinished on this machine, and its Salt is running")
                .hint("run `provision recover` with that run's --state; if that is lost, stop Salt on the machine, and this command undoes the run"))
        }
        None => Ok(Settlement::Undo),
    }
}
