//! `adopt`: puts minions on record that have answered through Salt. No machine and no key is changed.

use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::lifecycle::context::{Census, Context};
use crate::lifecycle::policy::adoption::{self, Candidate};
use crate::lifecycle::policy::unsettled::Intent;
use crate::lifecycle::report::Report;
use crate::lifecycle::tx::Tx;
use crate::master::Holdings;
use crate::model::{Instance, Outcome, Trust};
use crate::state::{Deed, Record, Snapshot};

/// Each holds a lock, and so an open file, until all of them are written.
pub const MOST_AT_ONCE: usize = 200;

pub struct Adoptee {
    pub plan: Plan,
    /// The admin has named its profile.
    pub names_profile: bool,
    /// What its provider says, if it is to be tied.
    pub machine: Option<Result<Instance>>,
}

pub async fn adopt(cx: &Context, plans: &[Adoptee], census: &Census) -> Result<Vec<Report>> {
    let mut opened = Vec::new();
    for Adoptee { plan, .. } in plans {
        let mut tx = Tx::new(cx, plan, "adopt");
        let busy = || Error::new(Code::Busy, "another run of provision has this id").hint("run this again");
        let held = tx.try_open(Intent::Resume).await.and_then(|is_ours| is_ours.then_some(()).ok_or_else(busy));
        opened.push((tx, held));
    }
    // Only now, or a `-d` could come between the key and the record.
    let (master, ids) = (cx.master().await?, Vec::from_iter(plans.iter().map(|it| it.plan.id.to_string())));
    let holdings = master.holdings_of(&ids).await?;

    let (mut reports, mut due) = (Vec::new(), Vec::new());
    for (((tx, held), adoptee), holdings) in opened.iter().zip(plans).zip(&holdings) {
        let decided = held.clone().and_then(|()| decide(tx, adoptee, holdings, census, master.facts.trust()));
        let (report, record) = decided.unwrap_or_else(|error| (Report::new(&tx.plan.id).failed(error), None));
        due.extend(record.map(|record| (deed(tx, &report, &record), record)));
        reports.push(report);
    }
    let (deeds, records): (Vec<_>, Vec<_>) = due.into_iter().unzip();
    cx.store.save_records(&records)?;
    cx.store.history().add(&deeds, &cx.events);
    Ok(reports)
}

/// With the record, if that is to be written.
fn decide(
    tx: &Tx<'_>,
    &Adoptee { names_profile, ref machine, .. }: &Adoptee,
    holdings: &Holdings,
    census: &Census,
    trust: Trust,
) -> Result<(Report, Option<Record>)> {
    let Tx { cx, plan, known, events, .. } = tx;
    let presence = census.get(plan.id.as_str());
    let mut record = adoption::record(
        &Candidate { plan, names_profile, replace: cx.options.replace, known, holdings, presence },
        &cx.masters,
        trust,
    )?;
    if let Some(machine) = machine.clone().transpose()? {
        let others = cx.records_where(|other| {
            other.id != plan.id && other.has_provider_of(plan) && other.instance_id() == Some(&machine.id)
        })?;
        adoption::tie(&mut record, plan, machine, others.first(), cx.options.replace)?;
    }
    let tied = record.instance_id().map(|machine| format!("tie it to the machine {machine} at {}", record.provider));
    let (outcome, changes) = match &known.record {
        None => (
            Outcome::Adopted,
            [format!("put it on record, with the profile {}", record.profile)].into_iter().chain(tied).collect(),
        ),
        Some(old) if *old == record => (Outcome::Unchanged, Vec::new()),
        Some(old) => (Outcome::Updated, adoption::differences(old, &record)),
    };
    if names_profile && record.profile != plan.profile {
        events.warn(format!("it keeps the profile {}, since only an enrolment changes that of a machine which provision has logged in to", record.profile));
    }
    if let Some(why) = record.adopted.as_ref().and_then(|claims| claims.obstacle.as_ref()) {
        events.warn(format!("{why}, so provision can watch and revoke it, but not examine, rekey or upgrade it"));
    }
    let (minion, is_due) = (record.minion.as_ref(), outcome != Outcome::Unchanged);
    let report = Report {
        outcome: if is_due && cx.options.dry_run { Outcome::Planned } else { outcome },
        fingerprint: minion.map(|minion| minion.public_key.fingerprint()),
        trust: minion.map(|minion| minion.trust),
        agent_version: minion.and_then(|minion| minion.agent_version.clone()),
        claims: record.adopted.clone(),
        changes,
        warnings: events.take_warnings(),
        ..Report::new(&plan.id)
    };
    Ok((report, (is_due && !cx.options.dry_run).then_some(record)))
}

fn deed(tx: &Tx<'_>, report: &Report, record: &Record) -> Deed {
    tx.deed(report.outcome, &report.changes).between(tx.known.record.as_ref().map(Snapshot::from), Some(record.into()))
}
