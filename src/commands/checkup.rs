//! `doctor` with no name: the masters, and our own settings and records. It changes nothing.

use std::collections::HashSet;

use super::doctor::Verdict;
use crate::config::{Entry, Inventory};
use crate::error::{Code, Error, Result};
use crate::lifecycle::Context;
use crate::lifecycle::policy::diagnosis::Finding;
use crate::lifecycle::policy::{drift, masters};
use crate::master::{Checkup, Link, Master};
use crate::model::{MinionId, seconds_since_1970};

pub async fn checkup(context: &Context) -> Verdict {
    let mut findings = of_settings(context);
    match of_state(context) {
        Ok(found) => findings.extend(found),
        Err(error) => findings.push(Finding::of("state", &error)),
    }
    let reached = context.master().await;
    match &reached {
        Ok(master) => findings.extend(of_masters(master).await),
        Err(error) => findings.push(as_found(error)),
    }
    Verdict::new(None, reached.is_ok(), findings)
}

fn as_found(error: &Error) -> Finding {
    Finding::of(error.code.name(), error)
}

fn of_settings(Context { settings, overrides, .. }: &Context) -> Vec<Finding> {
    let mut mistakes = Vec::from_iter(settings.library.mistakes().cloned());
    let profiles = settings.library.own_profiles();
    for profile in profiles.iter().flatten() {
        let entry = Entry::new(MinionId::sample(), Some(profile));
        mistakes.extend(settings.resolve(&entry, overrides).and_then(|resolved| resolved.into_outline()).err());
    }
    let mut said = HashSet::new();
    mistakes.extend(profiles.err());
    mistakes.retain(|error| said.insert(error.message.clone()));
    mistakes.iter().map(|error| Finding::of("settings", error)).collect()
}

fn of_state(Context { store, .. }: &Context) -> Result<Vec<Finding>> {
    let (records, journals) = (store.records()?, store.journals()?);
    let damaged = records.damaged.iter().chain(&journals.damaged);
    let mut all = Vec::from_iter(damaged.map(|(_, error)| Finding::of("record_damaged", error)));
    if !store.is_writable() {
        let hint = "run provision as the folder's owner, or choose another with --state";
        all.push(Finding::new("state", format!("this user can't write to {store}"), hint));
    }
    let recover = "unless it is still at work, run `provision recover`";
    for left in journals.whole.iter().filter(|left| !left.is_joining(seconds_since_1970())) {
        all.push(Finding::new("run_unfinished", format!("{}: {}", left.record.id, drift::unfinished(left)), recover));
    }
    all.extend(
        store.master_change()?.map(|_| Finding::new("run_unfinished", "a change to the master is unfinished", recover)),
    );
    let listings = records.whole.iter().filter_map(|record| Some(&record.listing.as_ref()?.inventory));
    for path in indexmap::IndexSet::<_>::from_iter(listings.map(Inventory::path)).into_iter().filter(|it| !it.exists())
    {
        let message = format!("{}, by which machines were enrolled, has gone", path.display());
        all.push(Finding::new("settings", message, "restore it, or enrol them again by the file that they are in now"));
    }
    Ok(all)
}

async fn of_masters(master: &Master) -> Vec<Finding> {
    let mut all = Vec::from_iter(master.missed.iter().map(as_found));
    if all.is_empty() {
        all.extend(master.check_all_reached().and(masters::check(&master.links, None)).err().as_ref().map(as_found));
    }
    for link in &master.links {
        match link.checkup().await {
            Ok(checkup) => all.extend(of_link(link, checkup)),
            Err(error) => all.push(as_found(&error)),
        }
    }
    all.extend(master.check_takes_jobs().await.err().map(|error| match error.code {
        Code::TimedOut => Finding::of("master_unresponsive", &error),
        _ => as_found(&error),
    }));
    all
}

fn of_link(Link { name, .. }: &Link, checkup: Checkup) -> Vec<Finding> {
    let mut all = Vec::new();
    let mut found = |code, message: String, hint: &str| {
        all.push(Finding::new(code, format!("the master at {name} {message}"), hint));
    };
    for folder in checkup.full_folders {
        found(
            "disk_full",
            format!("has no room left in {folder}"),
            "free some space there; its job cache is often large",
        );
    }
    for port in checkup.closed_ports {
        found("master_port_closed", format!("does not listen on its port {port}"), "see its log, and restart it");
    }
    for path in checkup.unreadable_keys {
        let hint = "run `chmod 644` on it; up to Salt 3007, such a file makes the master stop answering every minion";
        found("key_unreadable", format!("can't read {path}"), hint);
    }
    all
}
