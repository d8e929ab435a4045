//! Domains of libvirt. An attempt's token is its domain's UUID, so a repeated request makes no twin.

mod seed;
mod storage;
mod virsh;
mod xml;

use std::net::IpAddr;

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use self::storage::{Pool, scratch_file, volumes_of};
use self::virsh::Virsh;
use super::Catalogue;
use super::kit::{self, Cloud, Filter, Launch, Listing, Notes, Order, Reply, Server, State, Terms, required, text};
use crate::config::{BaseImage, LibvirtSettings, Plan, Uplink};
use crate::error::{Code, Error, OrFail, Result};
use crate::event::{Event, Events};
use crate::model::{Destination, Power, Sha256Digest};
use crate::state::Store;

const TERMS: Terms =
    Terms { cloud: "libvirt", server: "domain", mark: "UUID ", marks_lag: false, largest_user_data: Some(512 << 10) };

pub struct Libvirt {
    virsh: Virsh,
    settings: LibvirtSettings,
    logs_in_as_root: bool,
    store: Store,
    events: Events,
}

fn uuid_of(token: &str) -> String {
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| token.get(part).unwrap_or_default()).join("-")
}

impl Libvirt {
    pub fn open(settings: &LibvirtSettings, plan: &Plan, store: &Store, events: &Events) -> Self {
        let logs_in_as_root = plan.ssh.user.as_deref().is_none_or(|user| user == "root");
        Self {
            virsh: Virsh::of(settings),
            settings: settings.clone(),
            logs_in_as_root,
            store: store.clone(),
            events: events.clone(),
        }
    }

    fn pool(&self) -> Pool<'_> {
        Pool { virsh: &self.virsh, name: &self.settings.pool }
    }

    /// Each one's UUID and name. Only this tells that one has gone: a failed lookup hides its cause.
    async fn domains(&self) -> Result<Vec<(String, String)>> {
        self.virsh.table(&["list", "--all", "--uuid", "--name"]).await
    }

    /// Its details are the pool of the volumes that we made for it.
    async fn server(&self, uuid: &str, name: &str) -> Result<Server> {
        let status = self.virsh.ask(&["domstate", "--domain", uuid]).await?.trim().to_owned();
        let shown = self.virsh.ask(&["dumpxml", "--domain", uuid]).await?;
        let domain = xml::parse(&shown)?;
        // A clone has the metadata too, but another UUID.
        let (mark, pool) = xml::mark(&domain).filter(|(token, _)| uuid_of(token) == uuid).unzip();
        let mac = xml::find(&domain, "mac").and_then(|mac| mac.attribute("address")).unwrap_or_default();
        let memory = xml::text(&domain, "memory").parse::<u64>().unwrap_or_default() >> 10;
        Ok(Server {
            id: uuid.into(),
            name: name.into(),
            state: match status.as_str() {
                "running" | "idle" => State::Running,
                "in shutdown" => State::Changing,
                _ => State::Off,
            },
            size: Some(format!("{} cores, {memory} MiB", xml::text(&domain, "vcpu"))),
            address: if status == "running" { self.address(uuid, mac).await } else { None },
            status,
            mark: mark.map(Into::into),
            details: json!(pool),
        })
    }

    /// It fails while the guest's agent is not running.
    async fn address(&self, uuid: &str, mac: &str) -> Option<IpAddr> {
        let asked =
            self.virsh.ask(&["domifaddr", "--domain", uuid, "--full", "--source", self.settings.address_source]).await;
        let rows = asked.inspect_err(|error| self.events.debug(&error.message)).ok()?;
        rows.lines().rev().find_map(|row| match Vec::from_iter(row.split_whitespace())[..] {
            [_, own, "ipv4", address] if own.eq_ignore_ascii_case(mac) => address.split('/').next()?.parse().ok(),
            _ => None,
        })
    }

    /// The name of the base's volume, once that is in the pool.
    async fn base(&self) -> Result<String> {
        let path = match self.settings.image.as_ref().expect("the draft has checked it") {
            BaseImage::Volume(name) => return Ok(name.clone()),
            BaseImage::File(path) => path.clone(),
        };
        // A base must never change under its overlays, so a changed file is another volume.
        let about = path.metadata().and_then(|about| Ok((about.len(), about.modified()?)));
        let about = about.or_fail(Code::Settings, || format!("can't read {}", path.display()))?;
        let volume = format!("provision-base-{:.16}.img", Sha256Digest::of(format!("{path:?} {about:?}")).to_string());
        let _turn = self.store.machine_lock(&volume, || self.events.note("waiting for the image's upload")).await?;
        self.pool().provide_base(&volume, &path).await.map(|()| volume)
    }

    async fn networks(&self) -> Result<Vec<String>> {
        Ok(self
            .virsh
            .ask(&["net-list", "--name"])
            .await?
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(|line| line.trim().into())
            .collect())
    }
}

#[async_trait]
impl Cloud for Libvirt {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    async fn account(&self) -> Result<String> {
        let url = &self.settings.url;
        // Each user has a session of their own.
        let user =
            (url.path() == "/session").then(|| format!("{}:{}@", url.username(), rustix::process::getuid().as_raw()));
        let port = url.port().map_or(String::new(), |port| format!(":{port}"));
        Ok(format!("{}{}{port}{}", user.unwrap_or_default(), url.host_str().unwrap_or_default(), url.path()))
    }

    async fn get(&self, id: &str) -> Result<Option<Server>> {
        let Some((uuid, name)) = self.domains().await?.into_iter().find(|(uuid, _)| uuid == id) else {
            return Ok(None);
        };
        self.server(&uuid, &name).await.map(Some)
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<Server>> {
        let mut servers = Vec::new();
        for (uuid, name) in self.domains().await? {
            match filter {
                Filter::Named(wanted) if !wanted.eq_ignore_ascii_case(&name) => {}
                Filter::Made(notes) if uuid_of(notes.token()) != uuid => {}
                _ => servers.push(self.server(&uuid, &name).await?),
            }
        }
        Ok(servers)
    }

    async fn draft(&self, name: &str, notes: &mut Notes) -> Result<String> {
        kit::check_host_name(name)?;
        let LibvirtSettings { cores, memory, url, uplink, .. } = &self.settings;
        let image = match required(
            &self.settings.image,
            "image",
            "a volume of the pool that holds a cloud image, or set image_file",
        )? {
            BaseImage::Volume(name) => self.pool().check_has(name).await.map(|()| name.clone())?,
            BaseImage::File(path) => path
                .metadata()
                .or_fail(Code::Settings, || format!("can't read {}", path.display()))
                .map(|_| path.display().to_string())?,
        };
        match uplink {
            Uplink::Network(_) if url.path() == "/session" => {
                return Err(
                    Error::new(Code::Settings, "nothing can connect to a session's own network").hint("set `bridge`")
                );
            }
            Uplink::Network(wanted) => {
                let listing = Listing { cloud: "libvirt", kind: "active network", listed_by: "--list-locations" };
                listing.choose(&self.networks().await?, wanted, |name| vec![name.clone()])?;
            }
            Uplink::Bridge(_) => {}
        }
        let (folder, shown) = (self.pool().folder().await?, self.virsh.ask(&["capabilities"]).await?);
        let host = xml::parse(&shown)?;
        let has_kvm =
            host.descendants().any(|node| node.has_tag_name("domain") && node.attribute("type") == Some("kvm"));
        if !has_kvm {
            self.events.once(Event::Warning, "the hypervisor has no KVM, so its machines are emulated, and slow");
        }
        notes.own.extend([
            ("folder".into(), folder.into()),
            ("arch".into(), xml::text(&host, "arch").into()),
            ("kvm".into(), has_kvm.into()),
        ]);
        Ok(format!("a domain: {image}, with {cores} cores and {memory} MiB"))
    }

    fn cloud_config(&self) -> Map<String, Value> {
        // Each image has another name for its own user.
        Map::from_iter(self.logs_in_as_root.then(|| ("disable_root".into(), false.into())))
    }

    async fn prepare(&self, Order { name, notes, .. }: &Order<'_>) -> Result<Value> {
        let [folder, arch, kvm] = ["folder", "arch", "kvm"].map(|key| notes.own.get(key).unwrap_or_default());
        let (token, uuid) = (notes.token(), &uuid_of(notes.token()));
        let disks = volumes_of(uuid).map(|volume| format!("{}/{volume}", text(folder)));
        let domain = xml::Domain { name, uuid, token, arch: text(arch), has_kvm: *kvm == true, disks };
        Ok(json!({"uuid": uuid, "xml": xml::domain(&domain, &self.settings)}))
    }

    /// The domain comes first, since its volumes are found by it.
    async fn launch(&self, request: &Value) -> Reply<Launch> {
        let defined = match scratch_file(text(&request["xml"]).as_bytes()) {
            Ok(file) => self.virsh.send(&["define", "--validate", "--file", &file.path().to_string_lossy()]).await,
            Err(error) => Reply::refused(error),
        };
        defined.map(|_| Some(Launch { id: text(&request["uuid"]).into(), ticket: Value::Null }))
    }

    async fn complete(&self, Launch { id, .. }: &Launch, order: &Order<'_>) -> Result<()> {
        let [overlay, seed] = volumes_of(id);
        self.pool().create_overlay(&overlay, &self.base().await?, u64::from(self.settings.disk_size) << 30).await?;
        let keys = Vec::from_iter(order.login_key.iter().map(ToString::to_string));
        let meta_data = json!({"instance-id": id, "local-hostname": order.name, "public-keys": keys});
        let image = seed::image(order.user_data.as_deref().unwrap_or_default(), &meta_data);
        self.pool().put(&seed, &image.or_fail(Code::Internal, || "can't make the seed")?).await?;
        match self.virsh.ask(&["start", "--domain", id]).await {
            Err(error) if !error.message.contains("already active") => Err(error),
            _ => Ok(()),
        }
    }

    async fn delete(&self, id: &str) -> Result<bool> {
        let Some(server) = self.get(id).await? else { return Ok(false) };
        if server.status != "shut off" {
            let stopped = self.virsh.ask(&["destroy", "--domain", id]).await;
            stopped
                .or_else(|error| if error.message.contains("not running") { Ok(String::new()) } else { Err(error) })?;
        }
        let pool = server.details.as_str().map(|name| Pool { virsh: &self.virsh, name });
        match &pool {
            Some(pool) => pool.delete(&volumes_of(id)).await?,
            None => self.events.warn("its disks stay, since provision did not make them"),
        }
        let all = ["--nvram", "--managed-save", "--snapshots-metadata", "--checkpoints-metadata"];
        let undefined = self.virsh.ask(&[&["undefine", "--domain", id][..], &all].concat()).await;
        if undefined.is_err() && self.domains().await?.iter().any(|(uuid, _)| uuid == id) {
            return undefined.map(|_| true);
        }
        Ok(true)
    }

    /// The daemon may have gone on making a volume after we were killed, or the admin has undefined the domain.
    async fn discard_mark(&self, token: &str) -> Result<()> {
        self.pool().delete(&volumes_of(&uuid_of(token))).await
    }

    fn jump(&self) -> Option<Destination> {
        let LibvirtSettings { url, uplink, .. } = &self.settings;
        let host = url.host_str().filter(|_| url.scheme() == "qemu+ssh" && matches!(uplink, Uplink::Network(_)))?;
        let user = Some(url.username().to_owned()).filter(|user| !user.is_empty());
        Some(Destination { user, port: url.port(), ..host.parse().ok()? })
    }

    async fn power(&self, server: &Server, action: Power) -> Result<()> {
        let verb = match (action, server.status.as_str()) {
            (Power::Start, "paused") => "resume",
            (Power::Start, _) => "start",
            (Power::Stop, _) => "shutdown",
            (Power::Reboot, _) => "reboot",
        };
        self.virsh.send(&[verb, "--domain", &server.id]).await.into_result().map(drop)
    }

    async fn catalogue(&self, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
        Ok(match catalogue {
            Catalogue::Images => {
                let images = self.pool().volumes().await?.into_iter().filter(|name| !name.starts_with("provision-"));
                kit::rows(images.map(|name| json!({"name": name, "pool": self.settings.pool})))
            }
            Catalogue::Sizes => {
                let host = self.virsh.ask(&["nodeinfo"]).await?;
                let number = |name| {
                    host.lines()
                        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
                };
                kit::rows([
                    json!({"most_cores": number("CPU(s):"), "most_memory_mb": number("Memory size:").map(|kib| kib >> 10)}),
                ])
            }
            Catalogue::Locations => {
                let pools = self.virsh.table(&["pool-list"]).await?.into_iter().map(|(name, _)| ("pool", name));
                let networks = self.networks().await?.into_iter().map(|name| ("network", name));
                kit::rows(pools.chain(networks).map(|(kind, name)| json!({"kind": kind, "name": name})))
            }
        })
    }
}
