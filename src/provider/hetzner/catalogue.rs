//! Types, images, locations and networks: what there is, and what the settings mean by their names.

use serde_json::{Map, Value, json};

use super::api::Api;
use crate::config::HetznerSettings;
use crate::error::{Code, Error, Result};
use crate::provider::Catalogue;
use crate::provider::kit::{self, Listing, items, text};

fn listing(kind: &'static str, listed_by: &'static str) -> Listing {
    Listing { cloud: "Hetzner", kind, listed_by }
}

fn is_label(word: &str) -> bool {
    let is_inner = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    word.len() <= 63 && word.chars().all(is_inner) && word.trim_matches(['-', '_', '.']) == word
}

async fn ids(api: &Api, list: &str, kind: &'static str, wanted: &[String]) -> Result<Vec<Value>> {
    let mut ids = Vec::new();
    for name in wanted {
        let all = api.catalogue(list).await?;
        ids.push(listing(kind, "Hetzner's console").pick(&all, name, &["name", "id", "fingerprint"])?["id"].clone());
    }
    Ok(ids)
}

/// The part of a create request that the settings decide, and a summary of it.
pub async fn order(api: &Api, settings: &HetznerSettings) -> Result<(Value, String)> {
    let unfit = |why: String, hint: &str| Err(Error::new(Code::Settings, why).hint(hint));
    let is_key = |key: &str| key.rsplit('/').next().is_some_and(|name| !name.is_empty() && is_label(name));
    if let Some((key, _)) = settings.labels.iter().find(|(key, value)| !is_key(key) || !is_label(value)) {
        return unfit(
            format!("the label {key} is not valid"),
            "use up to 63 letters and digits, with '-', '_' and '.' inside",
        );
    }
    let types = api.catalogue("server_types").await?;
    let size = listing("server type", "--list-sizes").pick(&types, &settings.size, &["name", "id"])?;
    // Each system has an image of the same name for each architecture.
    let mut images = api.catalogue("images").await?;
    images.retain(|image| image["architecture"] == size["architecture"]);
    let image = listing("image for that type", "--list-images").pick(
        &images,
        &settings.image,
        &["name", "id", "description"],
    )?;
    let firewalls = ids(api, "firewalls", "firewall", &settings.firewalls).await?;
    let mut request = json!({
        "server_type": size["name"],
        "image": image["id"].to_string(),
        "labels": settings.labels,
        "public_net": {"enable_ipv4": settings.ipv4, "enable_ipv6": settings.ipv6},
        "networks": ids(api, "networks", "network", &settings.networks).await?,
        "firewalls": Vec::from_iter(firewalls.iter().map(|id| json!({"firewall": id}))),
        "ssh_keys": ids(api, "ssh_keys", "SSH key", &settings.account_keys).await?,
    });
    if !settings.volumes.is_empty() {
        request["volumes"] = ids(api, "volumes", "volume", &settings.volumes).await?.into();
        request["automount"] = settings.automount.into();
    }
    if let Some(wanted) = &settings.region {
        let locations = api.catalogue("locations").await?;
        let name = &listing("location", "--list-locations").pick(&locations, wanted, &["name", "id", "city"])?["name"];
        if items(&size["locations"]).iter().all(|offer| offer["name"] != *name) {
            return unfit(
                format!("{} is not offered in {}", text(&size["name"]), text(name)),
                "--list-sizes shows where it is",
            );
        }
        request["location"] = name.clone();
    }
    let summary = format!(
        "a server: {}, {} ({}), in {}{}",
        settings.image,
        text(&size["name"]),
        text(&size["architecture"]),
        request["location"].as_str().unwrap_or("any location"),
        price(size, &request["location"]).map_or(String::new(), |price| format!(", for {price:.2} a month before tax")),
    );
    Ok((request, summary))
}

fn price(size: &Value, location: &Value) -> Option<f64> {
    let offer = items(&size["prices"]).iter().find(|offer| location.is_null() || offer["location"] == *location)?;
    offer["price_monthly"]["net"].as_str()?.parse().ok()
}

pub async fn rows(api: &Api, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>> {
    let (kind, row): (_, fn(&Value) -> Value) = match catalogue {
        Catalogue::Images => (
            "images",
            |it| json!({"name": it["name"], "id": it["id"], "architecture": it["architecture"], "description": it["description"]}),
        ),
        Catalogue::Locations => {
            ("locations", |it| json!({"name": it["name"], "city": it["city"], "network_zone": it["network_zone"]}))
        }
        Catalogue::Sizes => ("server_types", |it| {
            let offers = items(&it["locations"]).iter().filter(|offer| offer["available"] != false);
            json!({
                "name": it["name"], "architecture": it["architecture"], "cores": it["cores"], "memory_gb": it["memory"],
                "disk_gb": it["disk"], "price_monthly": price(it, &Value::Null), "locations": Vec::from_iter(offers.map(|offer| &offer["name"])),
            })
        }),
    };
    Ok(kit::rows(api.catalogue(kind).await?.iter().map(row)))
}
