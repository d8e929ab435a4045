//! What the settings ask of the cluster: where a guest goes, what it is made from, and its config.

use serde_json::{Map, Value, json};

use super::api::{Api, number};
use crate::config::{ProxmoxSettings, Technology};
use crate::error::{Code, Error, Result};
use crate::provider::Catalogue;
use crate::provider::kit::{self, Listing, required, text};

/// Two clones can race for the lowest free id, so one is drawn from these.
const VMIDS: std::ops::Range<u32> = 100_000..1_000_000;

pub async fn free_vmid(api: &Api, settings: &ProxmoxSettings) -> Result<u32> {
    for _ in 0..settings.vmid.map_or(20, |_| 1) {
        let vmid = settings.vmid.unwrap_or_else(|| rand::random_range(VMIDS));
        if api.is_free(vmid).await? {
            return Ok(vmid);
        }
    }
    Err(Error::new(Code::Settings, "its vmid is taken").hint("change `vmid`, or leave it out"))
}

/// The one with the most free memory, among those that the settings allow.
async fn node(api: &Api, allowed: &[String]) -> Result<String> {
    let mut nodes = api.list("nodes", &[]).await?;
    for name in allowed {
        Listing { cloud: "Proxmox", kind: "node", listed_by: "--list-locations" }.pick(&nodes, name, &["node"])?;
    }
    nodes.retain(|it| {
        it["status"] == "online"
            && (allowed.is_empty() || allowed.iter().any(|name| name.eq_ignore_ascii_case(text(&it["node"]))))
    });
    let best = nodes.iter().max_by_key(|it| number(&it["maxmem"]).saturating_sub(number(&it["mem"])));
    let none =
        || Error::new(Code::ProviderUnavailable, "none of its nodes is online").hint("try again, or change `node`");
    best.map(|it| text(&it["node"]).to_owned()).ok_or_else(none)
}

async fn templates(api: &Api) -> Result<Vec<Value>> {
    let listed = api.list("cluster/resources", &[("type", "vm")]).await?;
    Ok(listed.into_iter().filter(|it| number(&it["template"]) == 1 && it["type"] == "qemu").collect())
}

async fn container_images(api: &Api, node: &str) -> Result<Vec<Value>> {
    let mut images = Vec::new();
    for storage in api.list(&format!("nodes/{node}/storage"), &[("content", "vztmpl"), ("enabled", "1")]).await? {
        images.extend(
            api.list(&format!("nodes/{node}/storage/{}/content", text(&storage["storage"])), &[("content", "vztmpl")])
                .await?,
        );
    }
    Ok(images)
}

/// The node, and a template's path or a container's image.
pub async fn source(api: &Api, settings: &ProxmoxSettings) -> Result<(String, String)> {
    let listing = |kind| Listing { cloud: "Proxmox", kind, listed_by: "--list-images" };
    if settings.technology == Technology::Lxc {
        let wanted = required(
            &settings.image,
            "image",
            "STORAGE:vztmpl/FILE; a clone of a container would share its host keys",
        )?;
        let node = node(api, &settings.nodes).await?;
        let image =
            text(&listing("image").pick(&container_images(api, &node).await?, wanted, &["volid"])?["volid"]).to_owned();
        return Ok((node, image));
    }
    let (wanted, all) = (
        required(&settings.template, "template", "the name or id of a template with cloud-init")?,
        templates(api).await?,
    );
    let template = listing("template").pick(&all, wanted, &["name", "vmid"])?;
    let path = format!("nodes/{}/qemu/{}", text(&template["node"]), number(&template["vmid"]));
    let config = api.get(&format!("{path}/config"), &[]).await?;
    let unfit =
        |why: &str, hint: &str| Err(Error::new(Code::Settings, format!("the template {wanted} {why}")).hint(hint));
    if number(&config["protection"]) == 1 {
        return unfit("is protected, so a clone could not be destroyed", "lift that in the template's options");
    } else if !config.as_object().into_iter().flatten().any(|(_, value)| text(value).contains("cloudinit")) {
        return unfit("has no cloud-init drive, so a clone would get no login key", "add one, on SCSI");
    }
    let own = [text(&template["node"]).to_owned()];
    Ok((node(api, if settings.nodes.is_empty() { &own } else { &settings.nodes }).await?, path))
}

/// The value of `ipconfig0`, or the end of a container's `net0`.
fn addressing(settings: &ProxmoxSettings) -> String {
    let family = if settings.address.is_some_and(|net| net.addr().is_ipv6()) { "6" } else { "" };
    let gateway = settings.gateway.map_or(String::new(), |gateway| format!(",gw{family}={gateway}"));
    settings.address.map_or("ip=dhcp".into(), |net| format!("ip{family}={net}{gateway}"))
}

/// `own` is what provision must decide.
fn with_parameters(settings: &ProxmoxSettings, usual: Value, own: Value) -> Value {
    let sizes = json!({"cores": settings.cores, "memory": settings.memory});
    kit::rows([usual, sizes, json!(settings.parameters), own]).into_iter().flatten().collect()
}

pub fn container(settings: &ProxmoxSettings, own: Value) -> Value {
    let usual = json!({
        "unprivileged": 1, "features": "nesting=1", "pool": settings.pool,
        "rootfs": format!("{}:{}", settings.storage.as_deref().unwrap_or("local-lvm"), settings.disk_size.unwrap_or(8)),
        "net0": format!("name=eth0,bridge={},{}", settings.bridge, addressing(settings)),
    });
    with_parameters(settings, usual, own)
}

/// What a clone gets before its first start.
pub fn clones_config(settings: &ProxmoxSettings, user: &str, login_key: &str) -> Value {
    // The API decodes this one twice.
    let escaped = String::from_iter(
        login_key
            .bytes()
            .map(|byte| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") }),
    );
    let mut config = with_parameters(
        settings,
        json!({"agent": 1, "ipconfig0": addressing(settings)}),
        json!({"ciuser": user, "sshkeys": escaped}),
    );
    // That is where its mark is.
    config["description"] = Value::Null;
    config
}

/// The first disk in its boot order.
pub fn boot_disk(config: &Value) -> Option<&str> {
    let order = text(&config["boot"]).strip_prefix("order=").unwrap_or("scsi0;virtio0;sata0");
    order.split(';').find(|disk| text(&config[disk]).contains("size=") && !text(&config[disk]).contains("media=cdrom"))
}

pub async fn rows(api: &Api, settings: &ProxmoxSettings, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
    let nodes = api.list("nodes", &[]).await?.into_iter();
    Ok(match catalogue {
        Catalogue::Locations => kit::rows(nodes.map(|it| json!({"node": it["node"], "status": it["status"]}))),
        Catalogue::Sizes => kit::rows(nodes.map(|it| {
            let [all, used] = ["maxmem", "mem"].map(|key| number(&it[key]) >> 20);
            json!({"node": it["node"], "cores": number(&it["maxcpu"]), "memory_mb": all, "free_mb": all.saturating_sub(used)})
        })),
        Catalogue::Images => {
            let row = |technology, name: &Value, node: &Value| json!({"technology": technology, "name": name, "node": node});
            let mut rows = Vec::from_iter(templates(api).await?.iter().map(|it| row("qemu", &it["name"], &it["node"])));
            let is_meant = |node: &Value| settings.nodes.is_empty() || settings.nodes.iter().any(|name| node["node"] == *name);
            for node in nodes.filter(|node| node["status"] == "online" && is_meant(node)) {
                rows.extend(container_images(api, text(&node["node"])).await?.iter().map(|it| row("lxc", &it["volid"], &node["node"])));
            }
            kit::rows(rows)
        }
    })
}
