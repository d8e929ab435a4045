//! A master's side of the bridge's requests.

use std::collections::BTreeMap;

use serde_json::{Value, from_value, json};

use crate::model::{Keys, PublicPem};

#[derive(Debug, Clone, PartialEq)]
pub struct Master {
    pub address: String,
    pub is_up: bool,
    pub signs: bool,
    pub in_cluster: bool,
    pub keys: BTreeMap<String, Keys>,
    /// As JSON, where the real one encrypts that.
    pub pillar: BTreeMap<String, String>,
    /// The data of each `salt/key` event.
    pub key_events: Vec<Value>,
}

impl Master {
    pub fn at(address: &str) -> Self {
        let (keys, pillar, key_events) = Default::default();
        Self { address: address.into(), is_up: true, signs: true, in_cluster: false, keys, pillar, key_events }
    }

    /// All masters have the same keys of their own.
    pub fn facts(&self) -> Value {
        json!({
            "version": "3007.16", "public_key": "master", "signing_key": self.signs.then_some("signer"),
            "key_store": [self.address], "file_root": "/fake/srv", "interface": self.address, "publish_port": 4505, "return_port": 4506, "transport": "zeromq",
            "rotates": true, "rotation_interval": 60, "accepts_strangers": [], "in_cluster": self.in_cluster,
        })
    }

    /// Any request that needs no minion. As on a real one, those about files work while the master is down.
    pub fn serve(&mut self, operation: &str, with: &Value) -> Value {
        let id = with["minion"].as_str().unwrap_or_default().to_owned();
        let held = self.keys.get(&id).cloned().unwrap_or_default();
        let asked = || with["minions"].as_array().unwrap().iter().map(|id| id.as_str().unwrap());
        match operation {
            "keys" => return json!(held),
            "accepted_ids" => {
                return self.keys.iter().filter(|(_, keys)| keys.accepted.is_some()).map(|(id, _)| json!(id)).collect();
            }
            "all_ids" => return self.keys.keys().cloned().collect(),
            "keys_of" => return asked().map(|id| json!(self.keys.get(id).cloned().unwrap_or_default())).collect(),
            "cached_at" | "accepted_at" => return asked().map(|_| Value::Null).collect(),
            "checkup" => {
                let time = crate::model::seconds_since_1970();
                return json!({"time": time, "request_ttl": 0, "full_folders": [], "closed_ports": [], "unreadable_keys": []});
            }
            "swap_keys" => {
                let is_expected =
                    from_value::<Vec<Option<PublicPem>>>(with["if_accepted"].clone()).unwrap().contains(&held.accepted);
                if is_expected {
                    self.keys.insert(id, from_value(with["keys"].clone()).unwrap());
                    self.keys.retain(|_, keys| *keys != Keys::default());
                }
                return is_expected.into();
            }
            "pillar_change" => {
                let after = Some(with["wanted"].to_string()).filter(|wanted| wanted != "{}");
                let before = self.pillar.get(&id).cloned();
                return if before == after { Value::Null } else { json!({"before": before, "after": after}) };
            }
            "put_pillar" => match with["sealed"].as_str() {
                Some(sealed) => drop(self.pillar.insert(id, sealed.into())),
                None => drop(self.pillar.remove(&id)),
            },
            "fire" if with["tag"] == "salt/key" => self.key_events.push(with["data"].clone()),
            "decrypt" => return with["sealed"].clone(),
            "pillar_preview" => return json!({"environments": [], "keys": {"id": id}, "errors": []}),
            "rotation_pending" => return false.into(),
            "pillar_rules" => return json!([]),
            "fire" | "listen" | "forget" | "rotate" | "own_pillar" => {}
            other => panic!("the fake master has no {other}"),
        }
        Value::Null
    }
}
