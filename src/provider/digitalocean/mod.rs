//! Droplets. Names are not unique there, so all that is destroyed is destroyed by id.

mod api;
mod catalogue;
mod create;
mod dns;
mod driver;
mod droplet;
mod group;
mod limiter;
mod login;
mod user_data;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

pub use self::api::Accounts;
use self::api::read;
use self::dns::Dns;
pub use self::driver::DigitalOcean;
use self::driver::{Notes, tag_of};
use self::droplet::Droplet;
use super::{Access, Catalogue, Draft, Provider, Vouch};
use crate::error::{Code, Error, Result};
use crate::keygen;
use crate::model::{Attempt, Destination, Instance};

impl DigitalOcean {
    fn instances(&self, droplets: Vec<Droplet>) -> Vec<Instance> {
        droplets
            .into_iter()
            .map(|Droplet { id, name, .. }| Instance { id: id.to_string(), name, notes: self.notes(None) })
            .collect()
    }

    /// To another account, our droplet looks as if it had gone. A new token of the same account still sees its tag.
    async fn check_account(&self, notes: &Notes, tag: &str) -> Result<()> {
        if notes.account == self.api.account || self.api.get::<Value>(&["tags", tag], "tag").await?.is_some() {
            return Ok(());
        }
        Err(Error::new(
            Code::Provider,
            format!("its droplet was made with another token, and this one's account has no tag {tag}"),
        )
        .hint("use a token of that account; if this is that account, make the tag and try again"))
    }
}

#[async_trait]
impl Provider for DigitalOcean {
    async fn find(&self, name: &str) -> Result<Option<Instance>> {
        super::only(name, self.instances(self.named(name).await?))
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        Ok(self.instances(self.droplets(&[]).await?))
    }

    async fn members(&self) -> Result<Vec<Instance>> {
        Ok(self.instances(self.group().await?))
    }

    async fn draft(&self, name: &str) -> Result<Draft> {
        if name.contains('_') || name.ends_with(['.', '-']) {
            return Err(Error::new(Code::BadId, "a droplet's name can't hold '_', or end with '.' or '-'")
                .hint("choose another id"));
        }
        user_data::compose(self.settings.user_data.as_ref(), &keygen::mint_ssh_key())?;
        self.own_key().await?;
        let mut summary = catalogue::order(&self.api, &self.settings).await?.summary;
        let mut dns = None;
        if let Some(settings) = &self.settings.dns {
            let dns = dns.insert(Dns::plan(&self.api, settings, name).await?);
            summary += &format!(", with the DNS name {}", dns.full_name());
            if dns.has_other_addresses() {
                self.events.warn(format!("{} has another address already, which stays", dns.full_name()));
            }
        }
        Ok(Draft { summary, notes: self.notes(dns) })
    }

    async fn create(&self, name: &str, attempt: &Attempt) -> Result<Instance> {
        self.create_droplet(name, attempt).await
    }

    async fn abandon(&self, name: &str, attempt: &Attempt) -> Result<()> {
        self.abandon_droplet(name, attempt).await
    }

    async fn reach(&self, instance: &Instance) -> Result<Option<Access>> {
        let Notes { attempt, host_key, .. } = read(&instance.notes)?;
        let Some(mut droplet) = self.droplet(&instance.id).await? else { return Ok(None) };
        if ["off", "archive"].contains(&droplet.status.as_str()) {
            return Err(Error::new(Code::Unreachable, format!("droplet {} is {}", droplet.id, droplet.status))
                .hint("power it on"));
        }
        if droplet.ready_at(self.settings.interface).is_none() {
            droplet = self.await_address(droplet.id, None).await?;
        }
        let address = droplet.ready_at(self.settings.interface).expect("just awaited");
        Ok(Some(Access {
            destination: Some(Destination { user: Some("root".into()), host: address.to_string(), port: Some(22) }),
            keys: attempt.iter().map(|attempt| self.minted_key(attempt)).filter(|key| key.exists()).collect(),
            proxy_command: None,
            host_key: host_key.map_or(Vouch::Nothing, Vouch::Seeded),
            boot_time: Duration::from_secs(300),
        }))
    }

    async fn has_gone(&self, instance: &Instance) -> Result<bool> {
        let is_missing = self.droplet(&instance.id).await?.is_none();
        if is_missing && read::<Notes>(&instance.notes)?.account != self.api.account {
            return Err(Error::new(
                Code::Provider,
                "its droplet was last seen with another token, perhaps of another account",
            ));
        }
        Ok(is_missing)
    }

    async fn destroy(&self, instance: &Instance) -> Result<()> {
        let notes: Notes = read(&instance.notes)?;
        let existed = self.api.delete(&["droplets", &instance.id]).await?;
        let Some(attempt) = &notes.attempt else { return Ok(()) };
        if !existed {
            self.check_account(&notes, &tag_of(attempt)).await?;
        }
        // The droplet has gone, so nothing from here on may keep its key from being revoked.
        if let Some(dns) = &notes.dns
            && let Err(error) = dns.withdraw(&self.api).await
        {
            self.events.warn(format!("its DNS record, {}, may be left: {error}", dns.full_name()));
        }
        if let Err(error) = self.delete_tagged(&tag_of(attempt), instance.id.parse().ok().filter(|_| existed)).await {
            self.events.warn(format!("check that no other droplet has the tag {}: {error}", tag_of(attempt)));
            return self.discard_login_key(attempt).await;
        }
        self.discard_marks(attempt).await
    }

    async fn catalogue(&self, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
        catalogue::rows(&self.api, catalogue).await
    }
}
