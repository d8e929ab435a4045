//! The fake's state, and what each request does to it.

use std::collections::{BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::catalogue;
use super::droplet::{Boot, Droplet};

const CREATE_FIELDS: &str =
    "name region size image ssh_keys backups ipv6 monitoring tags user_data private_networking vpc_uuid";
pub const DOMAIN: &str = "example.com";

pub type Query = HashMap<String, String>;
pub type Reply = (u16, Value);

pub struct Account {
    pub boot: Boot,
    pub limit: usize,
    pub ignores_shutdown: bool,
    pub droplets: Vec<Droplet>,
    pub keys: Vec<Value>,
    pub records: Vec<Value>,
    pub tags: BTreeSet<String>,
    failed_actions: Vec<u64>,
    last_id: u64,
}

pub fn refusal(status: u16, message: &str) -> Reply {
    (status, json!({"id": "refused", "message": message}))
}

pub fn md5_fingerprint(key: &str) -> String {
    let blob = BASE64_STANDARD.decode(key.split_whitespace().nth(1).unwrap()).unwrap();
    md5::compute(blob).map(|byte| format!("{byte:02x}")).join(":")
}

fn missing() -> Reply {
    refusal(404, "The resource you were accessing could not be found.")
}

/// Twenty to a page, whatever is asked for.
fn page(key: &str, items: Vec<Value>, query: &Query) -> Reply {
    let number: usize = query.get("page").map_or(1, |page| page.parse().unwrap());
    let next = format!("http://127.0.0.1:1/?page={}", number + 1);
    let links = if number * 20 < items.len() { json!({"pages": {"next": next, "last": next}}) } else { json!({}) };
    (
        200,
        json!({key: items.chunks(20).nth(number - 1).unwrap_or_default(), "links": links, "meta": {"total": items.len()}}),
    )
}

fn is_called(item: &Value, name: &str) -> bool {
    item["id"].as_u64() == name.parse().ok() || item["fingerprint"] == name
}

fn get_or_delete(method: &str, key: &str, items: &mut Vec<Value>, name: &str) -> Reply {
    match items.iter().position(|item| is_called(item, name)) {
        Some(index) if method == "GET" => (200, json!({key: items[index]})),
        Some(index) => {
            items.remove(index);
            (204, Value::Null)
        }
        None => missing(),
    }
}

impl Account {
    pub fn new(boot: Boot) -> Self {
        let (droplets, records, tags, failed_actions) = Default::default();
        Self {
            boot,
            limit: 100,
            ignores_shutdown: false,
            droplets,
            keys: catalogue::keys(),
            records,
            tags,
            failed_actions,
            last_id: 1000,
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn handle(&mut self, method: &str, path: &[&str], query: &Query, body: &Value) -> Reply {
        match (method, path) {
            ("GET", ["images"]) => page("images", catalogue::images(), query),
            ("GET", ["sizes"]) => page("sizes", catalogue::sizes(), query),
            ("GET", ["regions"]) => page("regions", catalogue::regions(), query),
            ("GET", ["vpcs"]) => page("vpcs", catalogue::vpcs(), query),
            ("GET", ["account", "keys"]) => page("ssh_keys", self.keys.clone(), query),
            ("POST", ["account", "keys"]) => self.add_key(body),
            (_, ["account", "keys", name]) => get_or_delete(method, "ssh_key", &mut self.keys, name),
            ("GET", ["droplets"]) if query.contains_key("type") => page("droplets", Vec::new(), query),
            ("GET", ["droplets"]) => {
                let has_name = |it: &Value| {
                    query.get("name").is_none_or(|name| it["name"].as_str().unwrap().eq_ignore_ascii_case(name))
                };
                let has_tag = |it: &Value| {
                    query.get("tag_name").is_none_or(|tag| it["tags"].as_array().unwrap().contains(&json!(tag)))
                };
                page(
                    "droplets",
                    self.droplets.iter().map(Droplet::to_json).filter(has_name).filter(has_tag).collect(),
                    query,
                )
            }
            ("POST", ["droplets"]) => self.create(body, self.boot),
            ("GET", ["droplets", "autoscale"]) => page("autoscale_pools", vec![catalogue::pool()], query),
            ("GET", ["droplets", "autoscale", catalogue::POOL, "members"]) => {
                page("droplets", self.droplets.iter().filter_map(Droplet::as_member).collect(), query)
            }
            (_, ["droplets", id]) => self.droplet(method, id.parse().unwrap()),
            ("POST", ["droplets", id, "actions"]) => {
                let Some(droplet) = self.droplets.iter_mut().find(|it| it.id.to_string() == *id) else {
                    return missing();
                };
                droplet.is_off = body["type"] == "shutdown" && !self.ignores_shutdown;
                (201, json!({"action": {"id": 1, "status": "in-progress", "type": body["type"]}}))
            }
            ("GET", ["actions", id]) => {
                let id: u64 = id.parse().unwrap();
                (
                    200,
                    json!({"action": {"id": id, "status": if self.failed_actions.contains(&id) { "errored" } else { "in-progress" }}}),
                )
            }
            ("GET", ["tags", tag]) if self.tags.contains(*tag) => (200, json!({"tag": {"name": tag}})),
            ("DELETE", ["tags", tag]) if self.tags.contains(*tag) => {
                self.tags.remove(*tag);
                (204, Value::Null)
            }
            ("GET", ["domains", DOMAIN, "records"]) => {
                let has_name = |it: &&Value| {
                    query.get("name").is_none_or(|name| *name == format!("{}.{DOMAIN}", it["name"].as_str().unwrap()))
                };
                page("domain_records", self.records.iter().filter(has_name).cloned().collect(), query)
            }
            ("POST", ["domains", DOMAIN, "records"]) => {
                let mut record = body.clone();
                record["id"] = self.next_id().into();
                self.records.push(record.clone());
                (201, json!({"domain_record": record}))
            }
            (_, ["domains", DOMAIN, "records", id]) => get_or_delete(method, "domain_record", &mut self.records, id),
            _ => missing(),
        }
    }

    pub fn add_key(&mut self, body: &Value) -> Reply {
        let fingerprint = md5_fingerprint(body["public_key"].as_str().unwrap());
        if self.keys.iter().any(|key| key["fingerprint"] == fingerprint) {
            return refusal(422, "SSH Key is already in use on your account");
        }
        let key = json!({"id": self.next_id(), "name": body["name"], "fingerprint": fingerprint, "public_key": body["public_key"]});
        self.keys.push(key.clone());
        (201, json!({"ssh_key": key}))
    }

    pub fn create(&mut self, body: &Value, boot: Boot) -> Reply {
        let list = |field: &str| body[field].as_array().cloned().unwrap_or_default();
        let only = |text: &Value, extra: &str| {
            text.as_str().unwrap().chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let login = |name: Value| {
            Some(
                self.keys.iter().find(|key| key["id"] == name || key["fingerprint"] == name)?["public_key"]
                    .as_str()?
                    .to_owned(),
            )
        };
        let Some(logins) = list("ssh_keys").into_iter().map(login).collect::<Option<Vec<_>>>() else {
            return refusal(422, "invalid key identifiers");
        };
        if !body.as_object().unwrap().keys().all(|field| CREATE_FIELDS.split(' ').any(|known| known == field)) {
            return refusal(422, "unknown field");
        } else if !only(&body["name"], ".-") || !list("tags").iter().all(|tag| only(tag, ":-_")) {
            return refusal(422, "invalid name or tag");
        } else if body["user_data"].as_str().is_some_and(|text| text.len() > 64 << 10) {
            return refusal(422, "user data is too large");
        } else if self.droplets.len() >= self.limit {
            return refusal(422, "creating this droplet will exceed your droplet limit");
        }
        let droplet = Droplet::new(self.next_id(), body.clone(), &logins, boot);
        let mut shown = droplet.to_json();
        (shown["status"], shown["networks"]) = (json!("new"), json!({"v4": [], "v6": []}));
        let reply = json!({"droplet": shown, "links": {"actions": [{"id": droplet.id, "rel": "create", "href": "http://127.0.0.1:1/"}]}});
        self.tags.extend(list("tags").iter().map(|tag| tag.as_str().unwrap().to_owned()));
        if boot == Boot::Fails {
            self.failed_actions.push(droplet.id)
        } else {
            self.droplets.push(droplet)
        }
        (202, reply)
    }

    fn droplet(&mut self, method: &str, id: u64) -> Reply {
        let Some(index) = self.droplets.iter().position(|droplet| droplet.id == id) else { return missing() };
        if method == "DELETE" && self.droplets[index].is_protected {
            return refusal(403, "You are not authorized to perform this operation");
        } else if method == "DELETE" {
            self.droplets.remove(index);
            return (204, Value::Null);
        }
        let droplet = &mut self.droplets[index];
        droplet.looks += 1;
        if droplet.looks == 1 { missing() } else { (200, json!({"droplet": droplet.to_json()})) }
    }
}
