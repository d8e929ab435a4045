//! Droplets. The API has no idempotency key and no unique name, so only its tag tells an attempt's droplet.

mod api;
mod catalogue;
mod dns;
mod droplet;
mod group;

use std::net::IpAddr;

use async_trait::async_trait;
use russh::keys::PublicKey;
use secrecy::SecretString;
use serde_json::{Map, Value, json};

use self::api::Api;
use self::dns::Dns;
use self::droplet::{Droplet, MARK, droplets};
use super::Catalogue;
use super::kit::{Accounts, Cloud, Filter, Launch, Notes, Order, Reply, Server, Terms, md5_fingerprint, read};
use crate::config::DigitalOceanSettings;
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::model::Power;

const TERMS: Terms = Terms {
    cloud: "DigitalOcean",
    server: "droplet",
    mark: "tag provision:",
    marks_lag: true,
    largest_user_data: Some(64 << 10),
};

pub struct DigitalOcean {
    api: Api,
    settings: DigitalOceanSettings,
    events: Events,
}

fn tag_of(token: &str) -> String {
    format!("{MARK}{token}")
}

fn dns_of(notes: &Notes) -> Result<Option<Dns>> {
    read(notes.own.get("dns").unwrap_or_default())
}

impl DigitalOcean {
    pub fn open(
        accounts: &Accounts,
        settings: &DigitalOceanSettings,
        token: SecretString,
        events: &Events,
    ) -> Result<Self> {
        Ok(Self {
            api: Api::open(accounts, &settings.api_root, token)?,
            settings: settings.clone(),
            events: events.clone(),
        })
    }

    /// Without a key of the account's, root gets an expired password.
    async fn upload(&self, key: &PublicKey, label: &str) -> Result<String> {
        let uploaded =
            self.api.post(&["account", "keys"], &json!({"name": label, "public_key": key.to_string()})).await;
        if let Err(error) = uploaded {
            // It may be there already.
            self.api.get::<Value>(&["account", "keys", &md5_fingerprint(key)], "ssh_key").await?.ok_or(error)?;
        }
        Ok(md5_fingerprint(key))
    }
}

#[async_trait]
impl Cloud for DigitalOcean {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    async fn account(&self) -> Result<String> {
        Ok(self.api.account.clone())
    }

    async fn has_traces_of(&self, notes: &Notes) -> Result<bool> {
        Ok(self.api.get::<Value>(&["tags", &tag_of(notes.token())], "tag").await?.is_some())
    }

    async fn get(&self, id: &str) -> Result<Option<Server>> {
        let droplet: Option<Droplet> = self.api.get(&["droplets", id], "droplet").await?;
        Ok(droplet.map(|droplet| droplet.into_server(self.settings.cloud.interface)))
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<Server>> {
        let listed = match filter {
            Filter::All => droplets(&self.api, &[]).await,
            Filter::Named(name) => droplets(&self.api, &[("name", name)]).await,
            Filter::Made(notes) => droplets(&self.api, &[("tag_name", &tag_of(notes.token()))]).await,
            Filter::Group => group::members(&self.api, self.settings.group.as_ref()).await,
        };
        Ok(listed?.into_iter().map(|droplet| droplet.into_server(self.settings.cloud.interface)).collect())
    }

    async fn draft(&self, name: &str, notes: &mut Notes) -> Result<String> {
        if name.contains('_') || name.ends_with(['.', '-']) {
            return Err(Error::new(Code::BadId, "a droplet's name can't hold '_', or end with '.' or '-'")
                .hint("choose another id"));
        }
        let summary = catalogue::order(&self.api, &self.settings).await?.summary;
        let Some(settings) = &self.settings.dns else { return Ok(summary) };
        let dns = Dns::plan(&self.api, settings, name).await?;
        if dns.has_other_addresses() {
            self.events.warn(format!("{} has another address already, which stays", dns.full_name()));
        }
        notes.own.insert("dns".into(), json!(dns));
        Ok(format!("{summary}, with the DNS name {}", dns.full_name()))
    }

    fn needs_login_key(&self, has_own: bool) -> bool {
        !has_own || self.settings.account_keys.is_empty()
    }

    async fn prepare(&self, order: &Order<'_>) -> Result<Value> {
        let catalogue::Order { mut request, mut account_keys, .. } =
            catalogue::order(&self.api, &self.settings).await?;
        if let Some(key) = &order.login_key {
            let label = if order.is_key_minted { format!("provision {}", order.name) } else { "provision".into() };
            account_keys.push(self.upload(key, &label).await?.into());
        }
        request["name"] = order.name.into();
        request["ssh_keys"] = account_keys.into();
        request["tags"] = self.settings.tags.iter().cloned().chain([tag_of(order.notes.token())]).collect();
        request["user_data"] = json!(order.user_data);
        Ok(request)
    }

    async fn launch(&self, request: &Value) -> Reply<Launch> {
        self.api.post_once(&["droplets"], request).await.map(|reply| {
            Some(Launch {
                id: reply["droplet"]["id"].as_u64()?.to_string(),
                ticket: reply["links"]["actions"][0]["id"].clone(),
            })
        })
    }

    async fn has_failed(&self, launch: &Launch) -> Result<bool> {
        let Some(action) = launch.ticket.as_u64() else { return Ok(false) };
        let action: Option<Value> = self.api.get(&["actions", &action.to_string()], "action").await?;
        Ok(action.is_some_and(|action| action["status"] == "errored"))
    }

    async fn publish(&self, server: &Server, notes: &mut Notes) -> Result<()> {
        let Some(mut dns) = dns_of(notes)? else { return Ok(()) };
        dns.publish(&self.api, &read::<Vec<IpAddr>>(&server.details)?).await?;
        notes.own.insert("dns".into(), json!(dns));
        Ok(())
    }

    async fn withdraw(&self, notes: &Notes, unrecorded: Option<&str>) -> Result<()> {
        let Some(mut dns) = dns_of(notes)? else { return Ok(()) };
        let left = format!("its DNS record, {}, may be left", dns.full_name());
        let withdrawn = async {
            // Only its addresses tell which records are its own.
            if let Some(id) = unrecorded
                && let Some(server) = self.get(id).await?
            {
                dns.discover(&self.api, &read::<Vec<IpAddr>>(&server.details)?).await?;
            }
            dns.withdraw(&self.api).await
        };
        withdrawn.await.map_err(|error| error.about(left))
    }

    async fn delete(&self, id: &str) -> Result<bool> {
        self.api.delete(&["droplets", id]).await
    }

    async fn discard_key(&self, _: &str, minted: Option<&PublicKey>) -> Result<()> {
        let Some(key) = minted else { return Ok(()) };
        self.api.delete(&["account", "keys", &md5_fingerprint(key)]).await.map(drop)
    }

    async fn discard_mark(&self, token: &str) -> Result<()> {
        self.api.delete(&["tags", &tag_of(token)]).await.map(drop)
    }

    async fn power(&self, server: &Server, action: Power) -> Result<()> {
        let kind = match action {
            Power::Start => "power_on",
            Power::Stop => "shutdown",
            Power::Reboot => "reboot",
        };
        self.api.post_once(&["droplets", &server.id, "actions"], &json!({"type": kind})).await.into_result().map(drop)
    }

    async fn catalogue(&self, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
        catalogue::rows(&self.api, catalogue).await
    }
}
