//! Guests of Proxmox VE. An attempt keeps to one vmid, so a repeated request makes no twin.

mod api;
mod guest;
mod order;
mod tls;

use async_trait::async_trait;
use reqwest::Method;
use secrecy::SecretString;
use serde_json::{Map, Value, json};

use self::api::{Api, number};
use self::guest::Guest;
use super::Catalogue;
use super::kit::{
    self, Accounts, Cloud, Filter, Launch, Notes, Order, Patience, Reply, Server, State, Terms, read, text,
};
use crate::config::{Plan, ProxmoxSettings, Technology};
use crate::error::{Code, Error, Result};
use crate::event::{Event, Events};
use crate::model::{HostKeyPin, Power};

const TERMS: Terms = Terms {
    cloud: "Proxmox",
    server: "guest",
    mark: "note provision-attempt=",
    marks_lag: false,
    largest_user_data: None,
};

pub struct Proxmox {
    api: Api,
    settings: ProxmoxSettings,
    user: String,
    events: Events,
}

enum Holder {
    Nobody,
    /// The token may not see it.
    Hidden,
    Guest(Guest),
}

fn vmid_of(notes: &Notes) -> Result<u32> {
    read(notes.own.get("vmid").unwrap_or_default())
}

impl Proxmox {
    pub fn open(
        accounts: &Accounts,
        settings: &ProxmoxSettings,
        token: SecretString,
        plan: &Plan,
        events: &Events,
    ) -> Result<Self> {
        let user = plan.ssh.user.clone().unwrap_or_else(|| "root".into());
        Ok(Self {
            api: Api::open(accounts, settings, token)?,
            settings: settings.clone(),
            user,
            events: events.clone(),
        })
    }

    async fn resources(&self) -> Result<Vec<Value>> {
        self.api.list("cluster/resources", &[("type", "vm")]).await
    }

    async fn holder(&self, vmid: u32) -> Result<Holder> {
        if let Some(listed) = self.resources().await?.iter().find(|it| number(&it["vmid"]) == u64::from(vmid))
            && let Some(guest) = Guest::of(&self.api, listed).await?
        {
            return Ok(Holder::Guest(guest));
        }
        Ok(if self.api.is_free(vmid).await? { Holder::Nobody } else { Holder::Hidden })
    }

    /// A guest that is being made shows nothing of its own, and joins its pool last.
    async fn settled_holder(&self, vmid: u32, waits_for_hidden: bool) -> Result<Holder> {
        let mut patience = Patience::of(&self.settings.cloud);
        loop {
            match self.holder(vmid).await? {
                Holder::Guest(guest) if guest.is_being_made() => {
                    patience.wait(&format!("guest {vmid} is still being made")).await?
                }
                Holder::Hidden if waits_for_hidden && patience.lasts().await => {}
                holder => return Ok(holder),
            }
        }
    }

    async fn guest(&self, id: &str) -> Result<Option<Guest>> {
        let vmid = read::<u32>(&id.split('-').next().and_then(|vmid| vmid.parse::<u32>().ok()).into())?;
        match self.settled_holder(vmid, false).await? {
            Holder::Nobody => Ok(None),
            Holder::Guest(guest) => Ok(Some(guest).filter(|guest| guest.has_id(id))),
            Holder::Hidden => {
                Err(Error::new(Code::ProviderUnavailable, format!("there is a guest {vmid} that this token can't see"))
                    .hint("try again, or give the token VM.Audit on it"))
            }
        }
    }

    async fn switch(&self, path: &str, verb: &str) -> Result<()> {
        // Its own limit is a minute.
        let timeout = ["shutdown", "reboot"].contains(&verb).then_some(self.settings.cloud.address_timeout.as_secs());
        self.api
            .carry_out(
                &self.api.call(Method::POST, &format!("{path}/status/{verb}")).form(&json!({"timeout": timeout})),
            )
            .await
    }

    async fn configure_clone(&self, guest: &Guest, order: &Order<'_>) -> Result<()> {
        let key = order.login_key.as_ref().map(ToString::to_string).unwrap_or_default();
        let put =
            |path: &str, fields: Value| self.api.call(Method::PUT, &format!("{}/{path}", guest.path)).form(&fields);
        self.api.shared.ask(&put("config", order::clones_config(&self.settings, &self.user, &key))).await?;
        let Some(size) = self.settings.disk_size else { return Ok(()) };
        let no_disk = || Error::new(Code::Settings, "the template has no disk to boot from").hint("set its boot order");
        let resize = json!({"disk": order::boot_disk(&guest.config).ok_or_else(no_disk)?, "size": format!("{size}G")});
        self.api.await_task(&self.api.shared.ask(&put("resize", resize)).await?).await
    }
}

#[async_trait]
impl Cloud for Proxmox {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    async fn account(&self) -> Result<String> {
        Ok(self.api.account.clone())
    }

    async fn get(&self, id: &str) -> Result<Option<Server>> {
        let Some(guest) = self.guest(id).await? else { return Ok(None) };
        let mut server = guest.server(&guest.status(&self.api).await?);
        if server.address.is_none() && server.state == State::Running {
            server.address = guest.address(&self.api).await?;
        }
        Ok(Some(server))
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<Server>> {
        if let Filter::Made(notes) = filter {
            let Holder::Guest(guest) = self.settled_holder(vmid_of(notes)?, true).await? else { return Ok(Vec::new()) };
            return Ok(vec![guest.server("unknown")]);
        }
        let (mut servers, nodes) = (Vec::new(), self.api.list("nodes", &[]).await?);
        for listed in self.resources().await?.iter().filter(|it| number(&it["template"]) == 0) {
            if let Some(down) = nodes.iter().find(|node| node["node"] == listed["node"] && node["status"] != "online") {
                self.events.once(
                    Event::Warning,
                    format!("the node {} is down, so its guests are left out", text(&down["node"])),
                );
                continue;
            }
            let is_wanted = match (filter, &self.settings.group) {
                // A new one has no name there yet.
                (Filter::Named(name), _) => listed["name"].as_str().is_none_or(|own| own.eq_ignore_ascii_case(name)),
                (Filter::Group, Some(tag)) => text(&listed["tags"]).split([';', ',', ' ']).any(|own| own == tag),
                _ => true,
            };
            let guest = if is_wanted { Guest::of(&self.api, listed).await? } else { None };
            servers.extend(
                guest.filter(|guest| !guest.is_being_made()).map(|guest| guest.server(text(&listed["status"]))),
            );
        }
        Ok(servers)
    }

    async fn draft(&self, name: &str, notes: &mut Notes) -> Result<String> {
        kit::check_host_name(name)?;
        let (node, source) = order::source(&self.api, &self.settings).await?;
        let vmid = order::free_vmid(&self.api, &self.settings).await?;
        let what = match self.settings.technology {
            Technology::Qemu => format!("a clone of {}", self.settings.template.as_deref().unwrap_or_default()),
            Technology::Lxc => format!("a container from {source}"),
        };
        notes.own.extend([
            ("vmid".into(), vmid.into()),
            ("node".into(), node.as_str().into()),
            ("source".into(), source.into()),
        ]);
        Ok(format!("{what}, on {node}"))
    }

    async fn prepare(&self, Order { name, notes, login_key, .. }: &Order<'_>) -> Result<Value> {
        let (vmid, settings) = (vmid_of(notes)?, &self.settings);
        let [node, source] = ["node", "source"].map(|key| text(notes.own.get(key).unwrap_or_default()));
        let description = guest::mark(notes.token(), vmid);
        let (path, fields) = match settings.technology {
            Technology::Lxc => {
                let key = login_key.as_ref().map(ToString::to_string);
                let own = json!({"vmid": vmid, "ostemplate": source, "hostname": name, "description": description, "ssh-public-keys": key, "start": 0});
                (format!("nodes/{node}/lxc"), order::container(settings, own))
            }
            Technology::Qemu => {
                let target = Some(node).filter(|node| source.split('/').nth(1) != Some(node));
                let fields = json!({
                    "newid": vmid, "name": name, "description": description, "pool": settings.pool, "target": target,
                    "full": u8::from(settings.full_clone), "storage": settings.storage.as_ref().filter(|_| settings.full_clone),
                });
                (format!("{source}/clone"), fields)
            }
        };
        Ok(json!({"id": guest::id(vmid, &[notes.token()]), "path": path, "fields": fields}))
    }

    async fn launch(&self, request: &Value) -> Reply<Launch> {
        let reply =
            self.api.shared.send(&self.api.call(Method::POST, text(&request["path"])).form(&request["fields"])).await;
        reply.map(|ticket| ticket.is_string().then(|| Launch { id: text(&request["id"]).into(), ticket }))
    }

    async fn complete(&self, launch: &Launch, order: &Order<'_>) -> Result<()> {
        self.api.await_task(&launch.ticket).await?;
        let vanished = || {
            Error::new(Code::ProviderUnavailable, format!("the new guest {} has vanished", launch.id)).hint("try again")
        };
        let guest = match self.settled_holder(vmid_of(order.notes)?, true).await? {
            Holder::Guest(guest) if guest.has_id(&launch.id) => guest,
            _ => return Err(vanished()),
        };
        if !guest.is_container() {
            self.configure_clone(&guest, order).await?;
        }
        self.switch(&guest.path, "start").await
    }

    async fn delete(&self, id: &str) -> Result<bool> {
        let Some(guest) = self.guest(id).await? else { return Ok(false) };
        // It must not even be stopped.
        if number(&guest.config["protection"]) == 1 {
            return Err(Error::new(Code::Provider, format!("guest {} is protected", guest.vmid))
                .hint("lift that in its options, or add --keep-machine"));
        }
        if guest.status(&self.api).await? != "stopped" {
            self.switch(&guest.path, "stop").await?;
        }
        // High availability only queues a stop.
        let mut patience = Patience::of(&self.settings.cloud);
        while guest.status(&self.api).await? != "stopped" {
            patience.wait(&format!("guest {} still runs", guest.vmid)).await?;
        }
        // Not repeated, since its vmid may be another's by then.
        self.api.carry_out(&self.api.call(Method::DELETE, &guest.path).query(&[("purge", "1")])).await.map(|()| true)
    }

    async fn host_key(&self, server: &Server, is_new: bool) -> Result<Option<HostKeyPin>> {
        match text(&server.details) {
            path if !path.contains("/lxc/") => guest::virtual_machines_key(&self.api, path, is_new).await,
            path if is_new => guest::containers_key(&self.api, path).await.map(Some),
            _ => Ok(None),
        }
    }

    async fn power(&self, server: &Server, action: Power) -> Result<()> {
        self.switch(text(&server.details), &if action == Power::Stop { "shutdown".into() } else { action.to_string() })
            .await
    }

    async fn catalogue(&self, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
        order::rows(&self.api, &self.settings, catalogue).await
    }
}
