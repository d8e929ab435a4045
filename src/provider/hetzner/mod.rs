//! Servers of Hetzner Cloud. A name is unique there, so a repeated request makes no twin.

mod api;
mod catalogue;

use std::net::{IpAddr, Ipv6Addr};

use async_trait::async_trait;
use reqwest::Method;
use russh::keys::PublicKey;
use secrecy::SecretString;
use serde_json::{Map, Value, json};

use self::api::Api;
use super::Catalogue;
use super::kit::{
    self, Accounts, Cause, Cloud, Filter, Launch, MARK, Notes, Order, Patience, Reply, Server, State, Terms, items,
    read, text,
};
use crate::config::{HetznerSettings, Interface};
use crate::error::{Code, Error, Result};
use crate::model::Power;

const TERMS: Terms = Terms {
    cloud: "Hetzner",
    server: "server",
    mark: "label provision-attempt=",
    marks_lag: false,
    largest_user_data: Some(32 << 10),
};

pub struct Hetzner {
    api: Api,
    settings: HetznerSettings,
}

impl Hetzner {
    pub fn open(accounts: &Accounts, settings: &HetznerSettings, token: SecretString) -> Result<Self> {
        Ok(Self { api: Api::open(accounts, &settings.api_root, token)?, settings: settings.clone() })
    }

    fn server(&self, shown: &Value) -> Result<Server> {
        let net = &shown["public_net"];
        // Its IPv6 address is the first of a /64.
        let first = |prefix: Ipv6Addr| IpAddr::from(Ipv6Addr::from_bits(prefix.to_bits() | 1));
        let ipv6 = || text(&net["ipv6"]["ip"]).split('/').next()?.parse().ok().map(first);
        Ok(Server {
            id: read::<u64>(&shown["id"])?.to_string(),
            name: read(&shown["name"])?,
            state: match text(&shown["status"]) {
                "running" => State::Running,
                "off" => State::Off,
                _ => State::Changing,
            },
            status: read(&shown["status"])?,
            size: shown["server_type"]["name"].as_str().map(Into::into),
            address: match self.settings.cloud.interface {
                Interface::Public => text(&net["ipv4"]["ip"]).parse().ok().or_else(ipv6),
                Interface::Private => text(&shown["private_net"][0]["ip"]).parse().ok(),
            },
            mark: shown["labels"][MARK].as_str().map(Into::into),
            details: Value::Null,
        })
    }

    async fn await_actions(&self, actions: &[Value]) -> Result<()> {
        let (mut actions, mut patience) = (actions.to_vec(), Patience::of(&self.settings.cloud));
        loop {
            if let Some(failed) = actions.iter().find(|action| action["status"] == "error") {
                let message = format!(
                    "Hetzner's {:.40} has failed: {:.400}",
                    text(&failed["command"]),
                    text(&failed["error"]["message"])
                );
                return Err(Error::new(Code::ProviderUnavailable, message).hint("try again"));
            }
            actions.retain(|action| action["status"] == "running");
            let Some(first) = actions.first() else { return Ok(()) };
            patience.wait(&format!("Hetzner is still at work on {:.40}", text(&first["command"]))).await?;
            let ask = |call: kit::Call, action: &Value| call.query(&[("id", &action["id"].to_string())]);
            actions = read(
                &self.api.shared.ask(&actions.iter().fold(self.api.call(Method::GET, &["actions"]), ask)).await?["actions"],
            )?;
        }
    }

    async fn keys_of(&self, token: &str) -> Result<Vec<Value>> {
        let mut keys = self.api.list("ssh_keys", &[("label_selector", &format!("{MARK}={token}"))]).await?;
        keys.retain(|key| key["labels"][MARK] == token);
        Ok(keys)
    }

    /// Its id. Without a key of the project's, root gets an expired password.
    async fn upload(&self, key: &PublicKey, order: &Order<'_>) -> Result<Value> {
        let fingerprint = kit::md5_fingerprint(key);
        let labels = if order.is_key_minted { json!({MARK: order.notes.token()}) } else { json!({}) };
        let body = json!({"name": format!("provision {}", fingerprint.replace(':', "")), "public_key": key.to_string(), "labels": labels});
        match self.api.shared.ask_unless(Cause::Taken, &self.api.call(Method::POST, &["ssh_keys"]).json(&body)).await? {
            Some(reply) => read::<u64>(&reply["ssh_key"]["id"]),
            None => read(&Value::from(self.api.list("ssh_keys", &[("fingerprint", &fingerprint)]).await?)[0]["id"]),
        }
        .map(Value::from)
    }
}

#[async_trait]
impl Cloud for Hetzner {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    async fn account(&self) -> Result<String> {
        Ok(self.api.account.clone())
    }

    async fn has_traces_of(&self, notes: &Notes) -> Result<bool> {
        Ok(!self.keys_of(notes.token()).await?.is_empty())
    }

    async fn get(&self, id: &str) -> Result<Option<Server>> {
        let reply = self.api.shared.ask_unless(Cause::Missing, &self.api.call(Method::GET, &["servers", id])).await?;
        reply.map(|reply| self.server(&reply["server"])).transpose()
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<Server>> {
        let wanted = match filter {
            Filter::All => None,
            Filter::Named(name) => Some(("name", name.to_owned())),
            Filter::Made(notes) => Some(("label_selector", format!("{MARK}={}", notes.token()))),
            Filter::Group => self.settings.group.clone().map(|selector| ("label_selector", selector)),
        };
        let query = Vec::from_iter(wanted.iter().map(|(name, value)| (*name, value.as_str())).chain([("sort", "id")]));
        self.api.list("servers", &query).await?.iter().map(|shown| self.server(shown)).collect()
    }

    async fn draft(&self, name: &str, _: &mut Notes) -> Result<String> {
        kit::check_host_name(name)?;
        if self.settings.cloud.interface == Interface::Private && self.settings.networks.is_empty() {
            return Err(
                Error::new(Code::Settings, "it would have no private address to log in at").hint("set `networks`")
            );
        }
        Ok(catalogue::order(&self.api, &self.settings).await?.1)
    }

    fn needs_login_key(&self, has_own: bool) -> bool {
        !has_own || self.settings.account_keys.is_empty()
    }

    async fn prepare(&self, order: &Order<'_>) -> Result<Value> {
        let (mut request, _) = catalogue::order(&self.api, &self.settings).await?;
        if let Some(key) = &order.login_key {
            request["ssh_keys"] = [items(&request["ssh_keys"]), &[self.upload(key, order).await?]].concat().into();
        }
        request["name"] = order.name.into();
        request["labels"][MARK] = order.notes.token().into();
        request["user_data"] = json!(order.user_data);
        Ok(request)
    }

    async fn launch(&self, request: &Value) -> Reply<Launch> {
        self.api.shared.send(&self.api.call(Method::POST, &["servers"]).json(request)).await.map(|reply| {
            let actions = [&[reply["action"].clone()], items(&reply["next_actions"])].concat();
            Some(Launch { id: reply["server"]["id"].as_u64()?.to_string(), ticket: actions.into() })
        })
    }

    async fn complete(&self, launch: &Launch, _: &Order<'_>) -> Result<()> {
        self.await_actions(items(&launch.ticket)).await
    }

    async fn delete(&self, id: &str) -> Result<bool> {
        let reply =
            self.api.shared.ask_unless(Cause::Missing, &self.api.call(Method::DELETE, &["servers", id])).await?;
        let Some(mut reply) = reply else { return Ok(false) };
        self.await_actions(&[reply["action"].take()]).await.map(|()| true)
    }

    async fn discard_key(&self, token: &str, _: Option<&PublicKey>) -> Result<()> {
        for key in self.keys_of(token).await? {
            self.api
                .shared
                .ask_unless(Cause::Missing, &self.api.call(Method::DELETE, &["ssh_keys", &key["id"].to_string()]))
                .await?;
        }
        Ok(())
    }

    async fn power(&self, server: &Server, action: Power) -> Result<()> {
        let verb = match action {
            Power::Start => "poweron",
            Power::Stop => "shutdown",
            Power::Reboot => "reboot",
        };
        let mut reply = self
            .api
            .shared
            .send(&self.api.call(Method::POST, &["servers", &server.id, "actions", verb]))
            .await
            .into_result()?;
        self.await_actions(&[reply["action"].take()]).await
    }

    async fn catalogue(&self, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
        catalogue::rows(&self.api, catalogue).await
    }
}
