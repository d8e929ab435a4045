//! Any cloud as a provider. Names are seldom unique there, so all that is destroyed is destroyed by id.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use super::cloud::{Filter, Notes, Server, State};
use super::dialect::read;
use super::managed::Managed;
use crate::error::{Code, Error, Result};
use crate::keygen;
use crate::model::{Attempt, Destination, Instance, Power};
use crate::provider::interface::{Access, Catalogue, Described, Draft, Hooks, Listed, Provider, Vouch, only};

impl Managed {
    async fn instances(&self, filter: Filter<'_>) -> Result<Vec<Instance>> {
        Ok(self.listed(filter).await?.into_iter().map(|(instance, _)| instance).collect())
    }

    async fn vouch(&self, server: &Server, notes: Notes) -> Vouch {
        match (notes.host_key, notes.pin) {
            (Some(key), _) => Vouch::Seeded(key),
            (_, Some(pin)) => Vouch::Pin(pin),
            _ if self.has_other_trust => Vouch::Nothing,
            // A record or known_hosts may have the key, and without one the login is refused.
            _ => match self.cloud.host_key(server, false).await {
                Ok(pin) => pin.map_or(Vouch::Nothing, Vouch::Pin),
                Err(error) => {
                    self.events.note(format!("the provider can't vouch for its host key: {error}"));
                    Vouch::Nothing
                }
            },
        }
    }
}

#[async_trait]
impl Provider for Managed {
    async fn find(&self, name: &str) -> Result<Option<Instance>> {
        only(name, self.instances(Filter::Named(name)).await?)
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        self.instances(Filter::All).await
    }

    async fn members(&self) -> Result<Vec<Instance>> {
        self.instances(Filter::Group).await
    }

    async fn inventory(&self) -> Result<Vec<Listed>> {
        let listed = |(instance, Server { status, size, address, mark, .. })| Listed {
            instance,
            status: Some(status),
            size,
            address,
            attempt: mark,
        };
        Ok(self.listed(Filter::All).await?.into_iter().map(listed).collect())
    }

    async fn describe(&self, id: &str) -> Result<Option<Described>> {
        let notes = json!(self.blank_notes().await?);
        let found = self.cloud.describe(id).await?.filter(|found| found.instance.id == id);
        Ok(found.map(|found| Described { instance: Instance { notes, ..found.instance }, ..found }))
    }

    async fn account(&self) -> Result<String> {
        self.cloud.account().await
    }

    async fn draft(&self, name: &str) -> Result<Draft> {
        self.user_data(&keygen::mint_ssh_key())?;
        self.own_key().await?;
        let mut notes = self.blank_notes().await?;
        Ok(Draft { summary: self.cloud.draft(name, &mut notes).await?, notes: json!(notes) })
    }

    async fn create(&self, name: &str, attempt: &Attempt) -> Result<Instance> {
        self.create_server(name, attempt).await
    }

    async fn abandon(&self, name: &str, attempt: &Attempt) -> Result<()> {
        self.abandon_server(name, attempt).await
    }

    async fn reach(&self, instance: &Instance) -> Result<Option<Access>> {
        let notes: Notes = read(&instance.notes)?;
        let Some(mut server) = self.cloud.get(&instance.id).await? else {
            // Or another would be made in its place.
            return if notes.attempt.is_some() { self.check_account(&notes).await.map(|()| None) } else { Ok(None) };
        };
        if server.state == State::Off {
            return Err(self.is_off(instance, &server));
        } else if server.state != State::Running || server.address.is_none() {
            server = self.await_address(&instance.id, None).await?;
        }
        let host = server.address.expect("just awaited").to_string();
        Ok(Some(Access {
            destination: Some(Destination { user: self.cloud.user(&server).await?, host, port: Some(22) }),
            keys: notes.attempt.iter().map(|token| self.minted_key(token)).filter(|key| key.exists()).collect(),
            jump: self.cloud.jump(),
            proxy_command: None,
            host_key: self.vouch(&server, notes).await,
            boot_time: Duration::from_secs(300),
        }))
    }

    async fn has_gone(&self, instance: &Instance) -> Result<bool> {
        let is_missing = self.cloud.get(&instance.id).await?.is_none();
        if is_missing && read::<Notes>(&instance.notes)?.account != self.cloud.account().await? {
            let server = self.cloud.terms().server;
            return Err(Error::new(
                Code::Provider,
                format!("its {server} was last seen with other settings, perhaps of another account"),
            ));
        }
        Ok(is_missing)
    }

    async fn destroy(&self, instance: &Instance) -> Result<()> {
        let notes: Notes = read(&instance.notes)?;
        let existed = self.cloud.delete(&instance.id).await?;
        if !existed {
            self.check_account(&notes).await?;
        }
        let Some(token) = &notes.attempt else { return Ok(()) };
        // The server has gone, so nothing from here on may keep its key from being revoked.
        if let Err(error) = self.cloud.withdraw(&notes, None).await {
            self.events.warn(error.message);
        }
        if let Err(error) = self.delete_twins(&notes, existed.then_some(&instance.id)).await {
            let terms = self.cloud.terms();
            self.events.warn(format!("check that no other {} has the {}{token}: {error}", terms.server, terms.mark));
            return self.discard_login_key(token).await;
        }
        self.discard_marks(token).await
    }

    async fn power(&self, instance: &Instance, action: Power) -> Result<bool> {
        self.switch(instance, action).await
    }

    async fn catalogue(&self, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
        self.cloud.catalogue(catalogue).await
    }

    fn hooks(&self) -> Option<&dyn Hooks> {
        self.cloud.hooks()
    }
}
