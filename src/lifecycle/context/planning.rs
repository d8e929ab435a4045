//! Plans for entries and records, with what only the master or a record can supply.

use super::shared::Context;
use crate::config::{Driver, Entry, Overrides, Plan, Resolved};
use crate::error::{Class, Code, Error, Result};
use crate::master::Asker;
use crate::provider::absent_custom;
use crate::state::Record;

pub fn asker(plan: &Plan) -> Asker<'_> {
    let asked = plan.minion.iter().filter(|(name, _)| ["saltenv", "pillarenv"].contains(&name.as_str()));
    let mut asked = serde_json::Map::from_iter(asked.map(|(name, value)| (name.clone(), value.clone())));
    if plan.minion.get("pillarenv_from_saltenv") == Some(&true.into()) {
        let saltenv = asked.get("saltenv").cloned();
        asked.entry("pillarenv").or_insert(saltenv.into());
    }
    Asker { minion: &plan.id, grains: &plan.grains, asked }
}

impl Context {
    /// A minion that joined by identity keeps what was made of its signed claims.
    pub async fn plan(&self, resolved: Resolved) -> Result<Plan> {
        let plan = self.plan_for_newcomer(resolved).await?;
        let record = if plan.identity.is_some() && !self.options.replace { self.store.record(&plan.id)? } else { None };
        let Some(vouched) = record.as_ref().and_then(Record::vouched) else { return Ok(plan) };
        plan.vouched_for(&vouched.claims).map_err(|error| {
            Error::new(Code::Settings, format!("the record lacks a claim that `identity` uses: {error}"))
                .hint("run the join line on the machine again, which brings a new proof")
        })
    }

    /// Has the master look up any `sdb://` values, and decrypt what it can.
    pub async fn plan_for_newcomer(&self, mut resolved: Resolved) -> Result<Plan> {
        let mut known = self.looked_up.sdb.lock().await;
        for reference in resolved.references() {
            if !known.contains_key(&reference.uri) {
                let name = reference.uri.split('/').nth(2).unwrap_or_default();
                let profiles = self.settings.library.sdb_profile(name).map(|profile| (name.to_owned(), profile));
                let master = self.master().await.map_err(|error| match error.class() {
                    Class::Temporary => error,
                    _ => reference.error(&error.message),
                })?;
                let value = master.first().sdb(&reference.uri, profiles.into_iter().collect()).await?;
                known.insert(reference.uri.clone(), value.map_err(|why| reference.error(&why))?);
            }
        }
        // The master's keyring comes first, since the user's may ask for a passphrase.
        for message in resolved.sealed() {
            if known.insert(message.clone(), serde_json::Value::Null).is_none()
                && let Some(master) = self.master_if_any().await
                && let Some(text) = master.first().decrypt(&message).await?
            {
                self.credentials.secrets.learn(&message, text).await;
            }
        }
        resolved.into_plan(&known)
    }

    /// The plan for a command that was given only a name.
    pub async fn plan_for(&self, record: &Record) -> Result<Plan> {
        self.plan(self.resolve_record(record, None, &self.overrides).await?).await
    }

    /// What is removed is the machine on record, wherever the entry now says that it is.
    pub async fn plan_removal(&self, entry: &Entry) -> Result<Plan> {
        let as_listed = || self.settings.resolve(entry, &self.overrides).map(Resolved::for_removal);
        let id = as_listed().and_then(Resolved::into_outline).map_or(entry.name.clone(), |plan| plan.id);
        match self.store.known(&id)?.to_remove() {
            Some(record) => self.plan_to_settle(record, entry.listing.as_ref().map(|_| entry)).await,
            None => self.plan(as_listed()?).await,
        }
    }

    /// The plan by which to remove or recover it. A file that was broken since must not stand in the way of that.
    pub async fn plan_to_settle(&self, record: &Record, given: Option<&Entry>) -> Result<Plan> {
        let planned =
            async { self.plan(self.resolve_record(record, given, &self.overrides).await?.for_removal()).await };
        match planned.await {
            Err(error) if !record.has_provider_address() => {
                let alone = self.resolve_entry(record, Entry::new(record.id.clone(), None), &self.overrides)?;
                let plan = self.plan(alone).await?;
                self.warn_of_record_alone(&error);
                Ok(plan)
            }
            planned => planned,
        }
    }

    /// The record, between the flags and its entry: the one that is `given`, or that it was enrolled by.
    pub async fn resolve_record(&self, record: &Record, given: Option<&Entry>, flags: &Overrides) -> Result<Resolved> {
        let listed = match (given, &record.listing) {
            (None, Some(listing)) => self.listed(listing).await,
            _ => given.cloned(),
        };
        self.resolve_listed(record, listed, flags)
    }

    pub(super) fn resolve_listed(&self, record: &Record, listed: Option<Entry>, flags: &Overrides) -> Result<Resolved> {
        let mut entry = listed.unwrap_or_else(|| Entry::new(record.id.clone(), None));
        entry.profile = match self.settings.library.has_profile(&record.profile) {
            Ok(true) => Some(record.profile.clone()),
            Err(error) if !record.has_provider_address() => {
                self.warn_of_record_alone(&error);
                None
            }
            Ok(false) if !record.has_provider_address() => None,
            Ok(false) if record.driver == Driver::Custom.name() => return Err(absent_custom(&record.provider)),
            missing => {
                missing?;
                let message =
                    format!("it was made with the profile `{}`, which is not in the settings", record.profile);
                return Err(Error::new(Code::Settings, message)
                    .hint("restore that profile, or name its folder with --settings or -c"));
            }
        };
        self.resolve_entry(record, entry, flags)
    }

    fn resolve_entry(&self, record: &Record, mut entry: Entry, flags: &Overrides) -> Result<Resolved> {
        (entry.recorded_id, entry.listing) = (Some(record.id.clone()), record.listing.clone());

        let mut overrides = Overrides::default();
        if let Some(login) = record.login.as_ref().filter(|_| !record.has_provider_address()) {
            overrides.text("the record", "host", &login.host);
            overrides.text("the record", "ssh.user", &login.user);
            overrides.text("the record", "ssh.port", &login.port.to_string());
        }
        // No flag outranks this: at another provider, the id of its machine may be a stranger's.
        let mut overrides = overrides.beneath(flags);
        overrides.text("the record", "provider", &record.provider);
        self.settings.resolve(&entry, &overrides)
    }
}
