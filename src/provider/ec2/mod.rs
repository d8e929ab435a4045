//! Instances of EC2. A request carries the attempt's token, so a repeat launches nothing.

mod api;
mod catalogue;
mod console;
mod scaling;
mod signing;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use russh::keys::PublicKey;
use secrecy::SecretString;
use serde_json::{Map, Value, json};

use self::api::Api;
use self::catalogue::tag;
use self::scaling::Scaling;
use super::interface::{Catalogue, Described, Hooks};
use super::kit::{
    Accounts, Cause, Cloud, Filter, Launch, MARK, Notes, Order, Patience, Reply, Server, State, Terms, items, read,
    text,
};
use crate::config::{Ec2Group, Ec2Settings, Interface, Plan};
use crate::error::{Code, Error, Result};
use crate::event::{Event, Events};
use crate::model::{HostKeyPin, Instance, Power};

const TERMS: Terms = Terms {
    cloud: "EC2",
    server: "instance",
    mark: "tag provision-attempt=",
    marks_lag: false,
    largest_user_data: Some(16 << 10),
};
/// The most values that a filter takes.
const MOST_IDS: usize = 200;

pub struct Ec2 {
    api: Arc<Api>,
    settings: Ec2Settings,
    scaling: Option<Scaling>,
    names_user: bool,
    events: Events,
}

fn key_name(token: &str) -> String {
    format!("provision-{token}")
}

impl Ec2 {
    pub async fn open(
        accounts: &Accounts,
        settings: &Ec2Settings,
        secret: Option<SecretString>,
        plan: &Plan,
        events: &Events,
    ) -> Result<Self> {
        let api = Arc::new(Api::open(accounts, settings, secret).await?);
        let Ec2Settings { group, launch_hook, terminate_hook, .. } = settings.clone();
        let scaling = match group {
            Some(Ec2Group::AutoScaling(group)) => {
                Some(Scaling { api: api.clone(), group, launch_hook, terminate_hook })
            }
            _ => None,
        };
        Ok(Self {
            api,
            settings: settings.clone(),
            scaling,
            names_user: plan.ssh.user.is_some(),
            events: events.clone(),
        })
    }

    fn member_name(&self) -> (&str, &str) {
        self.settings.member_name.as_ref().map_or(("", ""), |(before, after)| (before, after))
    }

    /// The instance's id, if `name` is a member's.
    fn id_in<'a>(&self, name: &'a str) -> Option<&'a str> {
        let (before, after) = self.member_name();
        let id = name.strip_prefix(before)?.strip_suffix(after)?;
        id.strip_prefix("i-")
            .filter(|digits| digits.len() >= 8 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .and(Some(id))
    }

    fn server(&self, shown: &Value) -> Result<Server> {
        let (id, (before, after)): (String, _) = (read(&shown["instanceId"])?, self.member_name());
        // The console's "launch more like this" copies the tag, but not the request's token.
        let mark = tag(shown, MARK).filter(|token| shown["clientToken"] == *token);
        let is_tagged =
            matches!(&self.settings.group, Some(Ec2Group::Tag(key, value)) if tag(shown, key) == Some(value));
        // The members of a group all have the same Name.
        let is_member =
            tag(shown, "aws:autoscaling:groupName").is_some() || (is_tagged && self.settings.member_name.is_some());
        let address = match self.settings.cloud.interface {
            Interface::Public => shown["ipAddress"].as_str().or(shown["ipv6Address"].as_str()),
            Interface::Private => shown["privateIpAddress"].as_str(),
        };
        Ok(Server {
            name: if is_member && mark.is_none() {
                format!("{before}{id}{after}")
            } else {
                tag(shown, "Name").unwrap_or(&id).into()
            },
            id,
            state: match text(&shown["instanceState"]["name"]) {
                "running" => State::Running,
                "stopped" => State::Off,
                _ => State::Changing,
            },
            status: read(&shown["instanceState"]["name"])?,
            size: read(&shown["instanceType"])?,
            address: address.and_then(|address| address.parse().ok()),
            mark: mark.map(Into::into),
            // `launchTime` is that of its latest start, and its keys are printed only at the first.
            details: json!({"image": shown["imageId"], "launched": shown["blockDeviceMapping"][0]["ebs"].get("attachTime").unwrap_or(&shown["launchTime"])}),
        })
    }

    async fn servers(&self, filters: &[(&str, &[&str])]) -> Result<Vec<Server>> {
        self.api.instances(filters).await?.iter().map(|shown| self.server(shown)).collect()
    }

    async fn members(&self, scaling: &Scaling) -> Result<Vec<Server>> {
        let (ids, mut servers) =
            (scaling.members(&["Pending:Wait", "Pending:Proceed", "InService"]).await?, Vec::new());
        for some in ids.chunks(MOST_IDS) {
            servers.extend(self.servers(&[("instance-id", &Vec::from_iter(some.iter().map(String::as_str)))]).await?);
        }
        Ok(servers)
    }

    async fn console(&self, id: &str) -> Result<Option<HostKeyPin>> {
        let ask = async |latest: Option<bool>| {
            self.api.ec2("GetConsoleOutput", json!({"InstanceId": id, "Latest": latest})).await
        };
        // Only a Nitro instance has more than what was last posted.
        let reply = match ask(Some(true)).await {
            Err(error) if error.message.contains("UnsupportedOperation") => ask(None).await?,
            reply => reply?,
        };
        let output =
            BASE64_STANDARD.decode(String::from_iter(text(&reply["output"]).split_whitespace())).unwrap_or_default();
        Ok(console::host_key(&String::from_utf8_lossy(&output)))
    }
}

#[async_trait]
impl Cloud for Ec2 {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    async fn account(&self) -> Result<String> {
        self.api.account().await
    }

    async fn get(&self, id: &str) -> Result<Option<Server>> {
        Ok(self.servers(&[("instance-id", &[id])]).await?.into_iter().find(|server| server.id == id))
    }

    /// Unlike `get`, it sees one that has been terminated.
    async fn describe(&self, id: &str) -> Result<Option<Described>> {
        let parameters = json!({"Filter": api::filter(&[("instance-id", &[id])])});
        let reservations = self.api.describe("DescribeInstances", "reservationSet", parameters).await?;
        let mut all = reservations.iter().flat_map(|reservation| items(&reservation["instancesSet"]));
        let Some(shown) = all.find(|shown| shown["instanceId"] == id) else { return Ok(None) };
        let Server { id, name, status, .. } = self.server(shown)?;
        let mut addresses = Vec::from(["privateIpAddress", "ipAddress", "ipv6Address"].map(|key| &shown[key]));
        for card in items(&shown["networkInterfaceSet"]) {
            let own = items(&card["privateIpAddressesSet"]).iter();
            addresses.extend(own.flat_map(|it| [&it["privateIpAddress"], &it["association"]["publicIp"]]));
            addresses.extend(items(&card["ipv6AddressesSet"]).iter().map(|it| &it["ipv6Address"]));
        }
        Ok(Some(Described {
            instance: Instance { id, name, notes: Value::Null },
            is_running: ["pending", "running"].contains(&status.as_str()).then(|| status == "running"),
            addresses: addresses.into_iter().filter_map(|address| text(address).parse().ok()).collect(),
            tags: items(&shown["tagSet"])
                .iter()
                .map(|tag| (text(&tag["key"]).into(), text(&tag["value"]).into()))
                .collect(),
        }))
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<Server>> {
        match (filter, &self.settings.group) {
            (Filter::Named(name), _) if let Some(id) = self.id_in(name) => Ok(Vec::from_iter(self.get(id).await?)),
            (Filter::Named(name), _) => self.servers(&[("tag:Name", &[name])]).await,
            (Filter::Made(notes), _) => self.servers(&[(&format!("tag:{MARK}"), &[notes.token()])]).await,
            (Filter::Group, _) if let Some(scaling) = &self.scaling => self.members(scaling).await,
            (Filter::Group, Some(Ec2Group::Tag(key, value))) => {
                self.servers(&[(&format!("tag:{key}"), &[value])]).await
            }
            _ => self.servers(&[]).await,
        }
    }

    async fn draft(&self, name: &str, _: &mut Notes) -> Result<String> {
        if let Some(id) = self.id_in(name) {
            return Err(Error::new(
                Code::BadId,
                format!("that is the name of a group's member, and {} has no {id}", self.api.region),
            )
            .hint("try again if it has only just been launched; for a new instance, choose another id"));
        }
        let (_, image) = catalogue::order(&self.api, &self.settings).await?;
        if !self.names_user && catalogue::user_of(&image).is_none() {
            return Err(
                Error::new(Code::Settings, "the image's name does not tell whom to log in as").hint("set ssh.user")
            );
        }
        let (kind, size) = (if self.settings.spot { "a spot" } else { "an" }, &self.settings.size);
        Ok(format!(
            "{kind} instance: {} ({:.100}), {size}, in {}",
            text(&image["imageId"]),
            text(&image["name"]),
            self.api.region
        ))
    }

    fn needs_login_key(&self, _: bool) -> bool {
        self.settings.key_name.is_none()
    }

    async fn prepare(&self, order: &Order<'_>) -> Result<Value> {
        let ((mut request, _), token) = (catalogue::order(&self.api, &self.settings).await?, order.notes.token());
        if let Some(key) = &order.login_key {
            let pair =
                json!({"KeyName": key_name(token), "PublicKeyMaterial": BASE64_STANDARD.encode(key.to_string())});
            self.api.shared.ask_unless(Cause::Taken, &self.api.call("ec2", "ImportKeyPair", &pair)).await?;
            request["KeyName"] = key_name(token).into();
        }
        let mut tags = self.settings.tags.clone();
        tags.extend([("Name".into(), order.name.into()), (MARK.into(), token.into())]);
        let tags = Value::from_iter(tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})));
        request["TagSpecification"] =
            ["instance", "volume"].map(|kind| json!({"ResourceType": kind, "Tag": tags})).into();
        request["ClientToken"] = token.into();
        request["UserData"] = json!(order.user_data.as_ref().map(|data| BASE64_STANDARD.encode(data)));
        Ok(request)
    }

    async fn launch(&self, request: &Value) -> Reply<Launch> {
        let reply = self.api.shared.send(&self.api.call("ec2", "RunInstances", request)).await;
        reply.map(|reply| {
            Some(Launch { id: reply["instancesSet"][0]["instanceId"].as_str()?.into(), ticket: Value::Null })
        })
    }

    async fn has_failed(&self, launch: &Launch) -> Result<bool> {
        let ended =
            api::filter(&[("instance-id", &[&launch.id]), ("instance-state-name", &["shutting-down", "terminated"])]);
        Ok(!self.api.describe("DescribeInstances", "reservationSet", json!({"Filter": ended})).await?.is_empty())
    }

    async fn delete(&self, id: &str) -> Result<bool> {
        let call = self.api.call("ec2", "TerminateInstances", &json!({"InstanceId": [id]}));
        Ok(self.api.shared.ask_unless(Cause::Missing, &call).await?.is_some())
    }

    async fn discard_key(&self, token: &str, minted: Option<&PublicKey>) -> Result<()> {
        if minted.is_none() && self.settings.key_name.is_some() {
            return Ok(());
        }
        self.api.ec2("DeleteKeyPair", json!({"KeyName": key_name(token)})).await.map(drop)
    }

    async fn user(&self, server: &Server) -> Result<Option<String>> {
        let image = if self.names_user {
            None
        } else {
            catalogue::image_by_id(&self.api, text(&server.details["image"])).await?
        };
        let user = image.as_ref().and_then(catalogue::user_of);
        if user.is_none() && !self.names_user {
            let image = text(&server.details["image"]);
            self.events
                .once(Event::Warning, format!("the image {image} does not tell whom to log in as; set ssh.user"));
        }
        Ok(user)
    }

    /// The console is waited for only while the instance is young.
    async fn host_key(&self, server: &Server, _: bool) -> Result<Option<HostKeyPin>> {
        let launched = humantime::parse_rfc3339_weak(text(&server.details["launched"])).ok();
        let age = launched.map_or(Duration::MAX, |time| time.elapsed().unwrap_or_default());
        let mut patience = Patience::for_only(self.settings.console_timeout.saturating_sub(age), &self.settings.cloud);
        loop {
            let pin = self.console(&server.id).await?;
            if pin.is_some() || !patience.lasts().await {
                return Ok(pin);
            }
        }
    }

    async fn power(&self, server: &Server, action: Power) -> Result<()> {
        let verb = match action {
            Power::Start => "StartInstances",
            Power::Stop => "StopInstances",
            Power::Reboot => "RebootInstances",
        };
        self.api
            .shared
            .send(&self.api.call("ec2", verb, &json!({"InstanceId": [server.id]})))
            .await
            .into_result()
            .map(drop)
    }

    async fn catalogue(&self, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
        catalogue::rows(&self.api, &self.settings, catalogue).await
    }

    fn hooks(&self) -> Option<&dyn Hooks> {
        self.scaling.as_ref().map(|scaling| scaling as _)
    }
}
