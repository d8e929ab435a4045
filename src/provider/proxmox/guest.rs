//! A virtual machine or a container, as the cluster shows it.

use std::net::IpAddr;

use reqwest::Method;
use serde_json::{Value, json};

use super::api::{Api, number};
use crate::error::{Code, Error, Result};
use crate::model::HostKeyPin;
use crate::provider::kit::{self, Cause, Reply, Server, State, items, text};
use crate::ssh::HostKey;

pub struct Guest {
    pub vmid: u32,
    /// Such as `nodes/one/qemu/100`.
    pub path: String,
    pub config: Value,
}

/// It has the vmid too, since a clone of the guest inherits its description.
pub fn mark(token: &str, vmid: u32) -> String {
    format!("provision-attempt={token}-{vmid}")
}

/// A vmid is used again, so an id has a digest of something that the next guest will not have.
pub fn id(vmid: u32, traits: &[&str]) -> String {
    traits.iter().fold(vmid.to_string(), |id, it| format!("{id}-{:.8}", kit::fingerprint_of(it)))
}

/// From a value such as `virtio=BC:24:11:00:00:01,bridge=vmbr0`.
fn option<'a>(options: &'a Value, name: &str) -> Option<&'a str> {
    text(options).split(',').find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
}

impl Guest {
    /// The cluster's list lags, so only the guest's place is taken from it. `None` if it has gone since.
    pub async fn of(api: &Api, listed: &Value) -> Result<Option<Self>> {
        let vmid = number(&listed["vmid"]) as u32;
        let path = format!("nodes/{}/{}/{vmid}", text(&listed["node"]), text(&listed["type"]));
        let config = api.shared.ask_unless(Cause::Missing, &api.call(Method::GET, &format!("{path}/config"))).await?;
        Ok(config.map(|config| Self { vmid, path, config }))
    }

    pub fn is_container(&self) -> bool {
        self.path.split('/').nth(2) == Some("lxc")
    }

    /// Its config is not its own yet.
    pub fn is_being_made(&self) -> bool {
        self.config["lock"] == "clone" || self.config["lock"] == "create"
    }

    fn token(&self) -> Option<&str> {
        let token = text(&self.config["description"]).split_once("provision-attempt=")?.1.get(..32)?;
        text(&self.config["description"]).split_whitespace().any(|word| word == mark(token, self.vmid)).then_some(token)
    }

    fn mac(&self) -> Option<&str> {
        text(&self.config["net0"]).split([',', '=']).find(|word| word.len() == 17 && word.matches(':').count() == 5)
    }

    /// It has a digest of its hardware and of any mark, so that it still names the guest when one of them is edited.
    fn id(&self) -> String {
        let hardware = option(&self.config["smbios1"], "uuid").or(self.mac()).unwrap_or(text(&self.config["hostname"]));
        id(self.vmid, &Vec::from_iter([hardware].into_iter().chain(self.token())))
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.id().split('-').skip(1).any(|own| id.split('-').skip(1).any(|digest| digest == own))
    }

    pub fn server(&self, status: &str) -> Server {
        let fixed = option(&self.config["ipconfig0"], "ip").or(option(&self.config["net0"], "ip"));
        Server {
            id: self.id(),
            name: self.config["name"].as_str().unwrap_or(text(&self.config["hostname"])).into(),
            state: match status {
                "running" => State::Running,
                "stopped" => State::Off,
                _ => State::Changing,
            },
            status: status.into(),
            size: Some(format!(
                "{} cores, {} MiB",
                number(&self.config["cores"]).max(1),
                number(&self.config["memory"])
            )),
            address: fixed.and_then(|net| net.split('/').next()?.parse().ok()),
            mark: self.token().map(Into::into),
            details: json!(self.path),
        }
    }

    pub async fn status(&self, api: &Api) -> Result<String> {
        kit::read(&api.get(&format!("{}/status/current", self.path), &[]).await?["status"])
    }

    /// That of its first interface, IPv4 first. `None` while it has none, or its agent is not running.
    pub async fn address(&self, api: &Api) -> Result<Option<IpAddr>> {
        let source = if self.is_container() { "interfaces" } else { "agent/network-get-interfaces" };
        let Some(reply) = ask_guest(api, &format!("{}/{source}", self.path), &[]).await? else { return Ok(None) };
        let is_first = |it: &&Value| {
            ["hardware-address", "hwaddr"]
                .iter()
                .any(|key| self.mac().is_some_and(|mac| mac.eq_ignore_ascii_case(text(&it[key]))))
        };
        let Some(interface) = items(reply.get("result").unwrap_or(&reply)).iter().find(is_first) else {
            return Ok(None);
        };
        let shown = items(&interface["ip-addresses"]).iter().map(|it| &it["ip-address"]).chain([&interface["inet"]]);
        let usable = shown.filter_map(|it| text(it).split('/').next()?.parse().ok()).filter(|address| match address {
            IpAddr::V4(address) => !address.is_link_local() && !address.is_loopback(),
            IpAddr::V6(address) => !address.is_unicast_link_local() && !address.is_loopback(),
        });
        Ok(usable.min_by_key(IpAddr::is_ipv6))
    }
}

/// `None` if the guest itself can't answer that yet.
async fn ask_guest(api: &Api, path: &str, query: &[(&str, &str)]) -> Result<Option<Value>> {
    const NOT_YET: [&str; 5] = ["not running", "got timeout", "No such file", "does not exist", "No QEMU guest agent"];
    match api.shared.repeat(&api.call(Method::GET, path).query(query)).await {
        Reply::Refused(refusal) if NOT_YET.iter().any(|words| refusal.error.message.contains(words)) => Ok(None),
        reply => reply.into_result().map(Some),
    }
}

/// Through its agent. Until cloud-init has ended, a new one still has its template's key.
pub async fn virtual_machines_key(api: &Api, path: &str, is_new: bool) -> Result<Option<HostKeyPin>> {
    let read = async |file| {
        let hint = "let its agent read files, or add --accept-new-host-key";
        ask_guest(api, &format!("{path}/agent/file-read"), &[("file", file)]).await.map_err(|error| error.hint(hint))
    };
    if is_new && read("/run/cloud-init/result.json").await?.is_none() {
        return Ok(None);
    }
    let key = read("/etc/ssh/ssh_host_ed25519_key.pub")
        .await?
        .and_then(|file| HostKey::try_from(text(&file["content"]).to_owned()).ok());
    Ok(key.and_then(|key| key.fingerprint().parse().ok()))
}

/// From the log of the task that has just made it.
pub async fn containers_key(api: &Api, path: &str) -> Result<HostKeyPin> {
    let (node, vmid) = path.split_once("/lxc/").expect("it is a container");
    let mut tasks =
        api.list(&format!("{node}/tasks"), &[("source", "all"), ("vmid", vmid), ("typefilter", "vzcreate")]).await?;
    tasks.retain(|task| task["status"] == "OK" || text(&task["status"]).starts_with("WARNINGS"));
    let latest = tasks.iter().max_by_key(|task| number(&task["starttime"]));
    let log = api.log_of(latest.map_or("", |task| text(&task["upid"]))).await?;
    let done = log.iter().skip_while(|line| !line.contains("ssh_host_ed25519_key")).nth(1);
    done.and_then(|line| line.strip_prefix("done: ")?.split(' ').next()?.parse().ok()).ok_or_else(|| {
        Error::new(Code::Provider, "the log of its creation has no Ed25519 host key")
            .hint("use an image that has sshd, or add --accept-new-host-key")
    })
}
