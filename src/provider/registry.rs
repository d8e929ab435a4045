//! From a driver's settings to its provider.

use std::collections::HashMap;
use std::sync::Arc;

use super::interface::Provider;
use super::kit::{Accounts, Managed};
use super::{digitalocean, ec2, hetzner, libvirt, plugin, proxmox, saltify, vagrant};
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
    accounts: Accounts,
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
                let token = secrets.resolve("token", &settings.token).await?;
                let cloud = digitalocean::DigitalOcean::open(&self.accounts, settings, token, &events)?;
                Arc::new(Managed::new(cloud, &settings.cloud, plan, &store, events))
            }
            Driver::Ec2(settings) => {
                let secret = settings.access_key.as_ref().map(|(_, secret)| secret);
                let secret = secrets.resolve_optional("secret_access_key", secret).await?;
                let cloud = Box::pin(ec2::Ec2::open(&self.accounts, settings, secret, plan, &events)).await?;
                Arc::new(Managed::new(cloud, &settings.cloud, plan, &store, events))
            }
            Driver::Hetzner(settings) => {
                let cloud =
                    hetzner::Hetzner::open(&self.accounts, settings, secrets.resolve("token", &settings.token).await?)?;
                Arc::new(Managed::new(cloud, &settings.cloud, plan, &store, events))
            }
            Driver::Proxmox(settings) => {
                let token = secrets.resolve("token", &settings.token).await?;
                let cloud = proxmox::Proxmox::open(&self.accounts, settings, token, plan, &events)?;
                Arc::new(Managed::new(cloud, &settings.cloud, plan, &store, events))
            }
            Driver::Libvirt(settings) => {
                let cloud = libvirt::Libvirt::open(settings, plan, &store, &events);
                Arc::new(Managed::new(cloud, &settings.cloud, plan, &store, events))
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
