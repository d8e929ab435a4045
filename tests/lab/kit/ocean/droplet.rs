//! A droplet of the fake, and the lab host behind it.

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use serde_json::{Value, json};

use super::catalogue;
use crate::kit::Host;

#[derive(Clone, Copy, PartialEq)]
pub enum Boot {
    /// No host: it stays `new`.
    Never,
    /// The create action fails, and the droplet is never seen.
    Fails,
    /// No host, but it becomes active, with an address.
    Hollow,
    /// A few shell lines do what cloud-init would do with the keys.
    Light,
    CloudInit,
}

pub struct Droplet {
    pub id: u64,
    pub request: Value,
    /// How often it was asked for by id: it is unknown at first, then active with no address.
    pub looks: u32,
    pub is_off: bool,
    pub is_protected: bool,
    is_hollow: bool,
    host: Arc<OnceLock<Host>>,
    booting: Option<JoinHandle<()>>,
}

fn write(path: &str, text: &str) -> String {
    format!("mkdir -p $(dirname {path}); (umask 077; printf %s '{}' >{path})\n", text.replace('\'', r"'\''"))
}

pub fn light_setup(user_data: &str, logins: &[String]) -> String {
    let mut setup = write("/root/.ssh/authorized_keys", &logins.join("\n"));
    if let Some(config) = user_data.lines().find_map(|line| serde_json::from_str::<Value>(line).ok()) {
        for (file, key) in [("", "ed25519_private"), (".pub", "ed25519_public")] {
            setup += &write(&format!("/etc/ssh/ssh_host_ed25519_key{file}"), config["ssh_keys"][key].as_str().unwrap());
        }
    }
    setup
}

fn cloud_init_setup(user_data: &str, logins: &[String]) -> String {
    let config = "{network: {config: disabled}, disable_root: false, preserve_hostname: true,
        growpart: {mode: 'off'}, resize_rootfs: false, locale: false, apt_preserve_sources_list: true}";
    let meta_data = json!({"instance-id": "lab", "public-keys": logins});
    write("/etc/cloud/cloud.cfg.d/99_lab.cfg", config)
        + &write("/etc/cloud/cloud.cfg.d/99_source.cfg", "datasource_list: [ NoCloud ]\n")
        + &write("/var/lib/cloud/seed/nocloud/user-data", user_data)
        + &write("/var/lib/cloud/seed/nocloud/meta-data", &meta_data.to_string())
}

impl Droplet {
    pub fn new(id: u64, request: Value, logins: &[String], boot: Boot) -> Self {
        let (host, user_data) = (Arc::new(OnceLock::new()), request["user_data"].as_str().unwrap_or_default());
        let recipe = match boot {
            Boot::Never | Boot::Fails | Boot::Hollow => None,
            Boot::Light => Some(("--init none", light_setup(user_data, logins))),
            Boot::CloudInit => Some(("--layer cloud-init", cloud_init_setup(user_data, logins))),
        };
        let slot = host.clone();
        let booting = recipe.map(|(options, setup)| {
            std::thread::spawn(move || drop(slot.set(Host::up(&format!("--layer agent --no-login {options}"), &setup))))
        });
        Self {
            id,
            request,
            looks: 0,
            is_off: false,
            is_protected: false,
            is_hollow: boot == Boot::Hollow,
            host,
            booting,
        }
    }

    pub fn host(&self) -> Arc<OnceLock<Host>> {
        self.host.clone()
    }

    /// Those with the tag `pool` are in the account's one autoscale pool.
    pub fn as_member(&self) -> Option<Value> {
        (self.request["tags"] == json!(["pool"])).then(|| {
            json!({
                "droplet_id": self.id, "status": if self.host.get().is_some() { "active" } else { "provisioning" },
                "health_status": "healthy", "current_utilization": {},
                "created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z",
            })
        })
    }

    pub fn to_json(&self) -> Value {
        let network = |kind, address: &str| json!({"ip_address": address, "netmask": "255.255.0.0", "gateway": "10.77.0.1", "type": kind});
        // Nothing is at the private address, so a client that takes the first one fails.
        let networks = match self.host.get().filter(|_| self.looks != 2) {
            Some(host) if self.request["vpc_uuid"].is_string() => {
                vec![network("private", &host.address), network("public", "10.77.250.1")]
            }
            Some(host) => vec![network("private", "10.77.250.1"), network("public", &host.address)],
            None if self.is_hollow => vec![network("public", "10.77.250.1")],
            None => Vec::new(),
        };
        json!({
            "id": self.id, "name": self.request["name"], "memory": 1024, "vcpus": 1, "disk": 25, "locked": false,
            "status": if self.is_off { "off" } else if self.is_hollow || self.host.get().is_some() { "active" } else { "new" },
            "created_at": "2026-01-01T00:00:00Z",
            "features": [], "backup_ids": [], "next_backup_window": null, "snapshot_ids": [], "volume_ids": [],
            "image": catalogue::images().pop(), "size": catalogue::sizes().pop(), "size_slug": self.request["size"],
            "region": catalogue::regions().pop(), "networks": {"v4": networks, "v6": []},
            "tags": self.request["tags"].as_array().cloned().unwrap_or_default(),
        })
    }
}

impl Drop for Droplet {
    fn drop(&mut self) {
        self.booting.take().map(JoinHandle::join);
    }
}
