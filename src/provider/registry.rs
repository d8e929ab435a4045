//! From a driver's settings to its provider.

use std::collections::HashMap;
use std::sync::Arc;

use super::interface::Provider;
use super::{digitalocean, plugin, saltify, vagrant};
use crate::config::{Driver, Plan};
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::secret::Secrets;
use crate::state::Store;

/// Those that a program has brought along, by name.
pub type CustomProviders = HashMap<String, Arc<dyn Provider>>;

pub fn absent_custom(name: &str) -> Error {
    Error::new(Code::Settings, format!("the provider `{name}` is part of another program"))
        .hint("use the program that supplies it")
}

/// Opens providers, and keeps what those of one account share.
pub struct Providers {
    store: Store,
    accounts: digitalocean::Accounts,
    custom: CustomProviders,
}

impl Providers {
    pub fn new(store: Store, custom: CustomProviders) -> Self {
        Self { store, accounts: Default::default(), custom }
    }

    pub async fn open(&self, plan: &Plan, secrets: &Secrets, events: &Events) -> Result<Arc<dyn Provider>> {
        let (store, events) = (self.store.clone(), events.clone());
        Ok(match &plan.driver {
            Driver::Saltify => Arc::new(saltify::Saltify),
            Driver::DigitalOcean(settings) => {
                let api = self.accounts.api(&settings.api_root, secrets.resolve("token", &settings.token).await?)?;
                Arc::new(digitalocean::DigitalOcean::new(api, *settings.clone(), plan.ssh.keys.clone(), &store, events))
            }
            Driver::Vagrant(settings) => Arc::new(vagrant::Vagrant::new(settings.clone(), store, events)?),
            Driver::Plugin(settings) => {
                let token = secrets.resolve_optional("token", settings.token.as_ref()).await?;
                Arc::new(plugin::Plugin { settings: settings.clone(), token, store, events })
            }
            Driver::Custom => self.custom.get(&plan.provider).ok_or_else(|| absent_custom(&plan.provider))?.clone(),
        })
    }
}
