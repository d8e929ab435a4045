//! `instances`: what the providers have, beside the records.

use std::collections::HashSet;
use std::net::IpAddr;

use serde::Serialize;

use crate::config::{Entry, Plan};
use crate::error::{Code, Error, Result, nearest};
use crate::lifecycle::Context;
use crate::model::{Instance, MinionId};
use crate::provider::Listed;
use crate::state::{Journal, Record, Step};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// A record has it.
    Tracked,
    /// A run that is making it is under way, or was cut short.
    Unfinished,
    /// `-d` has revoked its minion, and left it.
    Kept,
    /// provision made it, and has no record of it.
    Lost,
    Foreign,
    /// It has a record, but exists no more.
    Gone,
    /// It has a record, and its provider can't say whether it exists.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub provider: String,
    pub instance: String,
    pub name: String,
    pub status: Option<String>,
    pub size: Option<String>,
    pub address: Option<IpAddr>,
    pub standing: Standing,
    pub id: Option<MinionId>,
}

struct Books {
    records: Vec<Record>,
    journals: Vec<Journal>,
    revoked: Vec<Record>,
}

/// The rows, and an error for each provider that could not be asked.
pub async fn instances(context: &Context, wanted: Option<&str>) -> Result<(Vec<Row>, Vec<Error>)> {
    let (Context { store, events, .. }, mut errors) = (context, Vec::new());
    // Read before the lists, so that a machine that is made meanwhile is not taken to have gone.
    let records = store.records()?.passing_over(events);
    let (mut listed, mut asked) = (Vec::new(), HashSet::new());
    for (provider, profile) in places(context, wanted, &records)? {
        let list = async {
            let plan = plan(context, &provider, profile.as_deref()).await?;
            let opened = context.provider(&plan).await?;
            let is_new = asked.insert((plan.provider.clone(), opened.account().await?));
            let machines = if is_new { opened.inventory().await? } else { Vec::new() };
            Result::<_>::Ok(
                machines.into_iter().map(move |machine| (plan.provider.clone(), plan.driver.name(), machine)),
            )
        };
        match list.await.map_err(|error| error.about(&provider)) {
            Ok(machines) => listed.extend(machines),
            Err(error) if errors.iter().any(|known: &Error| known.message == error.message) => {}
            Err(error) => errors.push(error),
        }
    }
    // And these after them, so that it is not taken to be lost.
    let journals = store.journals()?.passing_over(events);
    let books = Books {
        journals,
        records: store.records()?.passing_over(events),
        revoked: store.all_revoked()?.passing_over(events),
    };
    let mut rows =
        Vec::from_iter(listed.into_iter().map(|(provider, driver, machine)| books.row(provider, driver, machine)));

    let tracked = HashSet::<_>::from_iter(
        rows.iter().filter(|row| row.standing == Standing::Tracked).filter_map(|row| row.id.clone()),
    );
    for record in
        records.iter().filter(|it| has_machine(it) && is_meant(wanted, &it.provider) && !tracked.contains(&it.id))
    {
        let Instance { id: instance, name, .. } = record.instance.clone().expect("it has a machine");
        let is_asked = asked.iter().any(|(provider, _)| *provider == record.provider);
        let standing = match has_gone(context, record).await {
            Ok(has_gone) => {
                if has_gone {
                    Standing::Gone
                } else {
                    Standing::Tracked
                }
            }
            Err(error) => {
                errors.extend(is_asked.then(|| error.about(&record.id)));
                Standing::Unknown
            }
        };
        let (provider, id) = (record.provider.clone(), Some(record.id.clone()));
        rows.push(Row { provider, instance, name, status: None, size: None, address: None, standing, id });
    }
    Ok((rows, errors))
}

fn has_machine(record: &Record) -> bool {
    record.instance.is_some() && !["saltify", "custom"].contains(&record.driver.as_str())
}

fn is_meant(wanted: Option<&str>, provider: &str) -> bool {
    wanted.is_none_or(|wanted| wanted == provider || provider.split(':').next() == Some(wanted))
}

/// Each provider with each of its profiles, since a profile may name another region or account.
fn places(context: &Context, wanted: Option<&str>, records: &[Record]) -> Result<Vec<(String, Option<String>)>> {
    let (library, mut places) = (&context.settings.library, Vec::new());
    let (providers, profiles) = (library.providers()?, library.profiles()?);
    for (name, _) in providers
        .iter()
        .filter(|(name, driver)| is_meant(wanted, name) && !["saltify", "custom"].contains(&driver.as_str()))
    {
        if wanted.is_none() && library.is_built_in(name) && records.iter().all(|record| record.provider != *name) {
            continue;
        }
        let own = profiles.iter().filter(|(_, provider)| is_meant(Some(name), provider));
        let own = Vec::from_iter(own.map(|(profile, _)| (name.clone(), Some(profile.clone()))));
        places.extend(if own.is_empty() { vec![(name.clone(), None)] } else { own });
    }
    match wanted.filter(|_| places.is_empty()) {
        Some(wanted) => {
            let meant = nearest(wanted, providers.iter().map(|(name, _)| name.as_str())).filter(|name| *name != wanted);
            let hint = meant
                .map_or("`provision --list-providers` shows them".into(), |name| format!("did you mean `{name}`?"));
            Err(Error::new(Code::Settings, format!("there is no provider `{wanted}` that lists machines")).hint(hint))
        }
        None => Ok(places),
    }
}

async fn plan(context: &Context, provider: &str, profile: Option<&str>) -> Result<Plan> {
    let resolved = match profile {
        Some(profile) => {
            context.settings.resolve(&Entry::new(MinionId::sample(), Some(profile)), &context.overrides)?
        }
        None => context.settings.catalogue(None, Some(provider), &context.overrides)?,
    };
    context.plan(resolved.for_removal()).await
}

async fn has_gone(context: &Context, record: &Record) -> Result<bool> {
    let provider = context.provider_of(&context.plan_to_settle(record, None).await?, record, &context.events).await?;
    provider.has_gone(record.instance.as_ref().expect("it has a machine")).await
}

impl Books {
    fn row(&self, provider: String, driver: &str, Listed { instance, status, size, address, attempt }: Listed) -> Row {
        // One account may go by two names in the settings.
        let is_its = |record: &&Record| {
            record.instance.as_ref().filter(|own| own.id == instance.id && record.driver == driver).is_some_and(|own| {
                record.provider == provider
                    || (!own.notes["account"].is_null() && own.notes["account"] == instance.notes["account"])
            })
        };
        let makes_it =
            |step: &Step| matches!(step, Step::Create { attempt: own } if Some(&own.token) == attempt.as_ref());
        let making = self.journals.iter().find(|left| left.steps.iter().any(makes_it) || is_its(&&left.record));
        let (standing, record) = match (self.records.iter().find(is_its), making, self.revoked.iter().find(is_its)) {
            (Some(record), ..) => (Standing::Tracked, Some(record)),
            (_, Some(left), _) => (Standing::Unfinished, Some(&left.record)),
            (.., Some(record)) => (Standing::Kept, Some(record)),
            _ => (if attempt.is_some() { Standing::Lost } else { Standing::Foreign }, None),
        };
        Row {
            provider,
            instance: instance.id,
            name: instance.name,
            status,
            size,
            address,
            standing,
            id: record.map(|it| it.id.clone()),
        }
    }
}
