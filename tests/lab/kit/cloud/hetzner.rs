//! Hetzner Cloud.

use axum::response::Response;
use serde_json::{Value, json};

use super::fake::{Kind, Request, SECRET, WAITS, answer};
use super::world::{Machine, World};
use crate::kit::ocean::{light_setup, md5_fingerprint};
use crate::kit::{LAB, read};

pub const KIND: Kind = Kind {
    provider: |cloud, _| {
        format!("driver = 'hetzner'\ntoken.env = 'CLOUD_SECRET'\napi_root = '{}/v1'\n{WAITS}", cloud.url())
    },
    create_request: "POST /v1/servers",
    name_of: |request| format!("{} {}", request.method, request.path),
    handle,
    throttled: || {
        refusal(429, "rate_limit_exceeded", &format!("limit of 3600 requests per hour for {SECRET:.10} reached"))
    },
    add_stranger: |world, name| {
        let id = world.next_id();
        world.make(
            id,
            name,
            json!({"labels": {}}),
            light_setup("", &[read(format!("{LAB}/home/.ssh/id_ed25519.pub"))]),
        );
    },
};

const FIELDS: &str = "name server_type image location ssh_keys labels user_data public_net automount networks volumes firewalls start_after_create";

fn refusal(status: u16, code: &str, message: &str) -> Response {
    answer(status, json!({"error": {"code": code, "message": message, "details": null}}))
}

fn catalogue(kind: &str) -> Option<Vec<Value>> {
    let size = |id, name, architecture| {
        let price = json!({"location": "fsn1", "price_monthly": {"net": "3.4900000000", "gross": "4.1531"}});
        let offers = json!([{"id": 1, "name": "fsn1", "available": true, "recommended": true, "deprecation": null}]);
        json!({"id": id, "name": name, "architecture": architecture, "cores": 2, "memory": 4, "disk": 40, "prices": [price], "locations": offers})
    };
    let image = |id, architecture| json!({"id": id, "name": "debian-13", "description": "Debian 13", "architecture": architecture});
    Some(match kind {
        "server_types" => vec![size(1, "cx23", "x86"), size(2, "cax11", "arm")],
        "images" => vec![image(11, "x86"), image(12, "arm")],
        "locations" => vec![
            json!({"id": 1, "name": "fsn1", "city": "Falkenstein"}),
            json!({"id": 2, "name": "ash", "city": "Ashburn"}),
        ],
        "networks" | "firewalls" | "volumes" => vec![json!({"id": 21, "name": "inner"})],
        _ => return None,
    })
}

/// Twenty to a page, whatever is asked for.
fn page(kind: &str, mut items: Vec<Value>, request: &Request) -> Response {
    for field in ["name", "fingerprint"].into_iter().filter(|field| !request.field(field).is_empty()) {
        items.retain(|item| item[field] == request.field(field));
    }
    if let Some((key, value)) = request.field("label_selector").split_once('=') {
        items.retain(|item| item["labels"][key] == value);
    }
    let number: usize = request.field("page").parse().unwrap_or(1);
    let pagination =
        json!({"page": number, "per_page": 20, "next_page": (number * 20 < items.len()).then_some(number + 1)});
    answer(200, json!({kind: items.chunks(20).nth(number - 1).unwrap_or_default(), "meta": {"pagination": pagination}}))
}

fn shown(machine: &Machine) -> Value {
    let status = if machine.looks < 2 {
        "initializing"
    } else if machine.is_on {
        "running"
    } else {
        "off"
    };
    let has_network = machine.data["networks"][0].is_u64();
    let ipv4 = (machine.data["public_net"]["enable_ipv4"] != false)
        .then(|| json!({"id": 1, "ip": machine.address, "blocked": false, "dns_ptr": ""}));
    json!({
        "id": machine.id.parse::<u64>().unwrap(), "name": machine.name, "status": status, "labels": machine.data["labels"], "image": null,
        "server_type": {"id": 1, "name": machine.data["server_type"]}, "protection": {"delete": machine.is_protected, "rebuild": machine.is_protected},
        "public_net": {"ipv4": ipv4, "ipv6": {"id": 2, "ip": "fd77:1::/64", "blocked": false, "dns_ptr": []}, "floating_ips": [], "firewalls": []},
        "private_net": Vec::from_iter(has_network.then(|| json!({"network": 21, "ip": machine.address, "alias_ips": [], "mac_address": ""}))),
    })
}

/// It has ended by the time that it is asked after.
fn action(world: &mut World, command: &str) -> Value {
    let (id, status) = (world.next_id(), if world.quirk == command { "error" } else { "success" });
    world.all("actions").push(
        json!({"id": id, "command": command, "status": status, "error": {"code": "failed", "message": "no room"}}),
    );
    json!({"id": id, "command": command, "status": "running"})
}

fn create(world: &mut World, body: Value) -> Response {
    let (name, user_data) = (body["name"].as_str().unwrap().to_owned(), body["user_data"].as_str().unwrap_or_default());
    let find = |kind, wanted: &Value| {
        let is_it =
            |it: &Value| it["name"] == *wanted || it["id"] == *wanted || wanted.as_str() == Some(&it["id"].to_string());
        catalogue(kind).unwrap().into_iter().find(is_it).unwrap()
    };
    let keys =
        world.all("keys").iter().filter(|key| body["ssh_keys"].as_array().is_some_and(|ids| ids.contains(&key["id"])));
    let logins = Vec::from_iter(keys.map(|key| key["public_key"].as_str().unwrap().to_owned()));
    if !body.as_object().unwrap().keys().all(|field| FIELDS.split(' ').any(|known| known == field))
        || name.contains('_')
        || user_data.len() > 32 << 10
    {
        return refusal(422, "invalid_input", "invalid input");
    } else if find("images", &body["image"])["architecture"]
        != find("server_types", &body["server_type"])["architecture"]
    {
        return refusal(422, "invalid_input", "the image has another architecture");
    } else if world.machines.iter().any(|it| it.name == name) {
        return refusal(409, "uniqueness_error", "server name is already used");
    } else if world.quirk == "sold_out" {
        return refusal(412, "resource_unavailable", "server type is unavailable");
    }
    let (id, setup) = (world.next_id(), light_setup(user_data, &logins));
    let place = world.make(id, &name, body, setup);
    world.start(place);
    let actions = ["create_server", "start_server"].map(|command| action(world, command));
    let password = logins.is_empty().then_some(SECRET);
    answer(
        201,
        json!({"server": shown(&world.machines[place]), "action": actions[0], "next_actions": [actions[1]], "root_password": password}),
    )
}

fn server(world: &mut World, place: usize, method: &str, rest: &[&str]) -> Response {
    match (method, rest) {
        ("GET", []) => {
            world.machines[place].looks += 1;
            return answer(200, json!({"server": shown(&world.machines[place])}));
        }
        ("DELETE", []) if world.machines[place].is_protected => {
            return refusal(423, "protected", "server deletion is protected");
        }
        ("DELETE", []) => drop(world.machines.remove(place)),
        ("POST", ["actions", "poweron"]) => world.start(place),
        ("POST", ["actions", "shutdown"]) => world.shut_down(place),
        ("POST", ["actions", "reboot"]) => world.reboot(place),
        _ => return refusal(404, "not_found", "no such route"),
    }
    answer(if method == "POST" { 201 } else { 200 }, json!({"action": action(world, "change_server")}))
}

fn handle(world: &mut World, request: &Request) -> Response {
    if request.header("authorization") != format!("Bearer {SECRET}") {
        return refusal(401, "unauthorized", &format!("unable to authenticate {}", request.header("authorization")));
    }
    match (request.method.as_str(), &Vec::from_iter(request.path.split('/').skip(2))[..]) {
        ("GET", [kind]) if let Some(items) = catalogue(kind) => page(kind, items, request),
        ("GET", ["servers"]) => page("servers", world.machines.iter().map(shown).collect(), request),
        ("POST", ["servers"]) => create(world, request.json()),
        (method, ["servers", id, rest @ ..]) if let Some(place) = world.place(id) => server(world, place, method, rest),
        ("GET", ["actions"]) if request.query.contains("id=") => {
            let is_asked =
                |action: &&Value| request.query.split('&').any(|pair| pair == format!("id={}", action["id"]));
            page("actions", world.all("actions").iter().filter(is_asked).cloned().collect(), request)
        }
        ("GET", ["actions", id]) => {
            answer(200, json!({"action": world.all("actions").iter().find(|it| it["id"].as_u64() == id.parse().ok())}))
        }
        ("GET", ["ssh_keys"]) => page("ssh_keys", world.all("keys").clone(), request),
        ("POST", ["ssh_keys"]) => {
            let mut key = request.json();
            (key["id"], key["fingerprint"]) =
                (world.next_id().into(), md5_fingerprint(key["public_key"].as_str().unwrap()).into());
            if world
                .all("keys")
                .iter()
                .any(|known| known["fingerprint"] == key["fingerprint"] || known["name"] == key["name"])
            {
                return refusal(409, "uniqueness_error", "SSH key not unique");
            }
            world.all("keys").push(key.clone());
            answer(201, json!({"ssh_key": key}))
        }
        ("DELETE", ["ssh_keys", id]) => {
            world.all("keys").retain(|key| key["id"].as_u64() != id.parse().ok());
            answer(204, "")
        }
        _ => refusal(404, "not_found", "not found"),
    }
}
