//! What the fake offers. The entries that tests want are on page three.

use serde_json::{Value, json};

pub const VPC: &str = "5a4981aa-9653-4bd1-bef5-d6bff52042e4";

fn after_filler(prefix: &str, wanted: &str, entry: impl Fn(usize, &str) -> Value) -> Vec<Value> {
    let names = (1..=45).map(|number| format!("{prefix}-{number}")).chain([wanted.to_owned()]);
    names.enumerate().map(|(index, name)| entry(index + 1, &name)).collect()
}

pub fn images() -> Vec<Value> {
    after_filler(
        "other",
        "debian-13-x64",
        |id, slug| json!({"id": id, "slug": slug, "name": format!("{id} x64"), "distribution": "Debian", "regions": ["ams3"], "min_disk_size": 7}),
    )
}

pub fn sizes() -> Vec<Value> {
    after_filler("c", "s-1vcpu-1gb", |_, slug| {
        json!({
            "slug": slug, "available": true, "disk": 25, "memory": 1024, "vcpus": 1, "price_hourly": 0.009, "price_monthly": 6.0,
            "regions": ["ams3", "nyc1"], "transfer": 1.0, "description": "Basic",
        })
    })
}

pub fn regions() -> Vec<Value> {
    let region =
        |(slug, name)| json!({"slug": slug, "name": name, "available": true, "features": [], "sizes": ["s-1vcpu-1gb"]});
    [("nyc1", "New York 1"), ("ams3", "Amsterdam 3")].map(region).into()
}

pub fn vpcs() -> Vec<Value> {
    vec![json!({"id": VPC, "name": "inner", "region": "ams3"})]
}

pub fn keys() -> Vec<Value> {
    after_filler(
        "colleague",
        "nobody",
        |id, name| json!({"id": id, "name": name, "fingerprint": format!("00:{id:02x}"), "public_key": format!("# {name}")}),
    )
}

pub const POOL: &str = "00000000-0000-4000-8000-000000000001";

pub fn pool() -> Value {
    json!({
        "id": POOL, "name": "front", "config": {"target_number_instances": 2}, "status": "active",
        "droplet_template": {"region": "ams3", "size": "s-1vcpu-1gb", "image": "debian-13-x64", "ssh_keys": ["1"]},
        "created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z", "active_resources_count": 2,
    })
}
