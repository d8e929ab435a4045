//! A Proxmox VE cluster of two nodes, behind a certificate of its own authority.

use axum::response::Response;
use serde_json::{Value, json};

use super::fake::{Cloud, Kind, Request, SECRET, WAITS, answer};
use super::world::{Machine, World};
use crate::kit::ocean::light_setup;
use crate::kit::{Admin, LAB, read};

pub const QEMU: Kind = Kind {
    provider: |cloud, admin| provider(cloud, admin) + "template = 'debian'\ndisk_size = 20",
    create_request: "POST nodes/one/qemu/9000/clone",
    name_of: |request| format!("{} {}", request.method, request.path.trim_start_matches("/api2/json/")),
    handle,
    throttled: || failure(500, "can't lock file '/var/lock/pve-manager/pve-storage-local' - got timeout"),
    add_stranger: |world, name| add_stranger(world, name, "qemu"),
};
pub const LXC: Kind = Kind {
    provider: |cloud, admin| provider(cloud, admin) + &format!("image = '{IMAGE}'"),
    create_request: "POST nodes/two/lxc",
    add_stranger: |world, name| add_stranger(world, name, "lxc"),
    ..QEMU
};

const IMAGE: &str = "local:vztmpl/debian-13.tar.zst";
/// What a clone has until cloud-init has run, and a machine with no lab host for good.
const TEMPLATES_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";
const FIELDS: &str = "newid name description pool full storage target cores memory agent ciuser sshkeys ipconfig0 disk size purge timeout \
    vmid ostemplate hostname rootfs net0 ssh-public-keys unprivileged features start onboot type content enabled limit file source typefilter";

fn provider(cloud: &Cloud, admin: &Admin) -> String {
    let port = cloud.server.with_tls(admin);
    format!(
        "driver = 'proxmox'\nurl = 'localhost'\nport = {port}\nca_file = '{}'\ntoken.command = 'echo \"lab@pve!id=$CLOUD_SECRET\"'\n{WAITS}",
        admin.path("ca.pem")
    )
}

/// As an older release does, it says why only in the status line.
fn failure(status: u16, reason: &str) -> Response {
    let mut response = answer(status, json!({"data": null}));
    response.extensions_mut().insert(hyper::ext::ReasonPhrase::try_from(reason.to_owned()).unwrap());
    response
}

fn data(value: Value) -> Response {
    answer(200, json!({"data": value}))
}

fn make(world: &mut World, vmid: &str, place: [&str; 2], mut config: Value, setup: String) -> usize {
    let serial = world.next_id();
    let mac = format!("BC:24:11:00:{:02X}:{:02X}", serial >> 8, serial & 255);
    config["net0"] =
        format!("{}={mac},bridge=vmbr0", if place[1] == "lxc" { "name=eth0,hwaddr" } else { "virtio" }).into();
    if place[1] == "qemu" {
        (config["smbios1"], config["scsi0"]) = (format!("uuid={serial:032}").into(), "local:vm-disk-0,size=3G".into());
    }
    let name = config["name"].as_str().or(config["hostname"].as_str()).unwrap().to_owned();
    *world.all("last") = vec![vmid.into()];
    world.make(vmid, &name, json!({"node": place[0], "type": place[1], "config": config, "mac": mac}), setup)
}

fn add_stranger(world: &mut World, name: &str, kind: &str) {
    let last = world.all("last").first().and_then(|vmid| vmid.as_str().map(str::to_owned));
    let vmid = last.filter(|vmid| world.place(vmid).is_none()).unwrap_or_else(|| world.next_id().to_string());
    let setup = light_setup("", &[read(format!("{LAB}/home/.ssh/id_ed25519.pub"))]);
    make(world, &vmid, ["two", kind], json!({if kind == "lxc" { "hostname" } else { "name" }: name}), setup);
}

/// It runs until it has been asked after once.
fn task(world: &mut World, node: &str, kind: &str, vmid: &str, ending: &str, log: &[String]) -> Response {
    let start = world.next_id();
    let upid = format!("UPID:{node}:0:0:{start:08X}:{kind}:{vmid}:lab@pve!id:");
    let log = Vec::from_iter(log.iter().map(|line| json!({"t": line})));
    world.all("tasks").push(
        json!({"upid": upid, "node": node, "type": kind, "id": vmid, "starttime": start, "status": ending, "log": log}),
    );
    data(upid.into())
}

fn create(world: &mut World, request: &Request, node: &str, kind: &str) -> Response {
    let vmid = &[request.field("newid"), request.field("vmid")].concat();
    if world.quirk == "race" {
        let place = make(world, vmid, [node, kind], json!({"name": "winner"}), String::new());
        world.machines[place].looks = 9;
        return task(
            world,
            node,
            "qmclone",
            "9000",
            &format!("unable to create VM {vmid}: config file already exists"),
            &[],
        );
    } else if world.place(vmid).is_some() {
        return failure(500, &format!("unable to create VM {vmid}: config file already exists"));
    }
    let own = request.fields.get("target").map_or(node, String::as_str);
    let place = make(
        world,
        vmid,
        [own, kind],
        json!(request.fields),
        light_setup("", &[request.field("ssh-public-keys").into()]),
    );
    if kind == "qemu" {
        return task(world, node, "qmclone", "9000", "OK", &[]);
    }
    world.provide_host(place);
    let pin = world.machines[place].host.as_ref().map_or(format!("SHA256:{}", "A".repeat(43)), |host| host.pin());
    let log = [
        "Creating SSH host key 'ssh_host_ed25519_key' - this may take some time ...".into(),
        format!("done: {pin} root@a"),
    ];
    task(world, node, "vzcreate", vmid, "WARNINGS: 1", &log)
}

/// The name and the status lag.
fn listed(machine: &Machine) -> Value {
    let (name, status) = if machine.looks < 3 { (None, "unknown") } else { (Some(&machine.name), status(machine)) };
    json!({"vmid": machine.id.parse::<u64>().unwrap(), "node": machine.data["node"], "type": machine.data["type"], "name": name, "status": status, "template": 0, "tags": machine.data["tags"]})
}

fn status(machine: &Machine) -> &'static str {
    if machine.is_on { "running" } else { "stopped" }
}

fn agent(machine: &mut Machine, request: &Request, is_forbidden: bool) -> Response {
    let has_booted = machine.data["booted"] == true;
    let key = machine
        .host
        .as_ref()
        .filter(|_| has_booted || machine.data["config"]["ciuser"].is_null())
        .map(|host| host.host_key());
    match request.field("file") {
        _ if !machine.is_on => failure(500, &format!("VM {} is not running", machine.id)),
        "" => {
            let of = |mac: &Value, address: Option<&str>| json!({"hardware-address": mac.as_str().unwrap().to_lowercase(), "ip-addresses": [{"ip-address": "fe80::1"}, {"ip-address": address}]});
            data(
                json!({"result": [of(&"02:00:00:00:00:01".into(), Some("10.77.250.2")), of(&machine.data["mac"], machine.address.as_deref())]}),
            )
        }
        _ if is_forbidden => failure(500, "Agent error: Command guest-file-open has been disabled"),
        "/run/cloud-init/result.json" if !has_booted => {
            machine.data["booted"] = true.into();
            failure(500, "Agent error: failed to open file (mode: 'r'): No such file or directory")
        }
        _ => data(json!({"content": key.unwrap_or(TEMPLATES_KEY.into()) + "\n"})),
    }
}

fn guest(world: &mut World, place: usize, request: &Request, rest: &[&str]) -> Response {
    let machine = &mut world.machines[place];
    let (vmid, node) = (machine.id.clone(), machine.data["node"].as_str().unwrap().to_owned());
    machine.looks += 1;
    match (request.method.as_str(), rest) {
        ("GET", ["config"]) if machine.looks < 3 => return data(json!({"lock": "clone"})),
        _ if machine.looks < 3 => return failure(500, "VM is locked (clone)"),
        ("GET", ["config"]) => {
            machine.data["config"]["protection"] = u8::from(machine.is_protected).to_string().into();
            return data(machine.data["config"].clone());
        }
        ("PUT", ["config"]) if request.field("sshkeys").contains([' ', '+', '/']) => {
            return failure(400, "invalid urlencoded string");
        }
        ("PUT", ["config"]) => {
            let key: reqwest::Url = format!("x:?key={}", request.field("sshkeys")).parse().unwrap();
            machine.setup = light_setup("", &Vec::from_iter(key.query_pairs().map(|(_, key)| key.into_owned())));
            request.fields.iter().for_each(|(name, value)| machine.data["config"][name] = value.as_str().into());
            return data(Value::Null);
        }
        ("GET", ["status", "current"]) => return data(json!({"status": status(machine)})),
        ("GET", ["agent", _]) => return agent(machine, request, world.quirk == "agent_forbids"),
        ("GET", ["interfaces"]) => {
            return data(
                json!([{"hwaddr": machine.data["mac"], "inet": machine.address.as_ref().map(|it| format!("{it}/16"))}]),
            );
        }
        ("PUT", ["resize"]) => assert_eq!(request.field("disk"), "scsi0"),
        ("POST", ["status", "start"]) => world.start(place),
        ("POST", ["status", "stop"]) => world.cut_power(place),
        ("POST", ["status", "shutdown"]) => world.shut_down(place),
        ("POST", ["status", "reboot"]) => world.reboot(place),
        ("DELETE", []) if machine.is_on || machine.is_protected => {
            return failure(500, "can't remove VM - it is running or protected");
        }
        ("DELETE", []) => drop(world.machines.remove(place)),
        _ => return failure(501, "Method not implemented"),
    }
    task(world, &node, "qmchange", &vmid, "OK", &[])
}

fn handle(world: &mut World, request: &Request) -> Response {
    if request.header("authorization") != format!("PVEAPIToken=lab@pve!id={SECRET}") {
        return failure(401, &format!("invalid token {}", request.header("authorization")));
    } else if let Some(name) = request.fields.keys().find(|name| !FIELDS.split(' ').any(|known| known == *name)) {
        return answer(
            400,
            json!({"data": null, "message": "Parameter verification failed.\n", "errors": {name: "property is not defined in schema"}}),
        );
    }
    let template = |vmid, name| json!({"vmid": vmid, "name": name, "node": "one", "type": "qemu", "template": 1, "status": "stopped"});
    let down = world.quirk;
    let node = |name, used: u64| json!({"node": name, "status": if name == down { "offline" } else { "online" }, "maxcpu": 8, "maxmem": 16u64 << 30, "mem": used << 30});
    let path = request.path.replace("%3A", ":").replace("%40", "@").replace("%21", "!");
    match (request.method.as_str(), &Vec::from_iter(path.split('/').skip(3))[..]) {
        (_, ["nodes", node, ..]) if *node == down => failure(595, "No route to host"),
        ("GET", ["nodes"]) => data(json!([node("one", 9), node("two", 2)])),
        ("GET", ["cluster", "resources"]) => data(
            world.machines.iter().map(listed).chain([template(9000, "debian"), template(9001, "guarded")]).collect(),
        ),
        ("GET", ["cluster", "nextid"]) if world.place(request.field("vmid")).is_none() => {
            data(request.field("vmid").into())
        }
        ("GET", ["cluster", "nextid"]) => {
            let mut refused = failure(400, "Parameter verification failed.");
            *refused.body_mut() = json!({"data": null, "errors": {"vmid": "VM already exists"}}).to_string().into();
            refused
        }
        ("GET", ["nodes", _, "storage"]) => data(json!([{"storage": "local"}])),
        ("GET", ["nodes", _, "storage", "local", "content"]) => data(json!([{"volid": IMAGE}])),
        ("GET", ["nodes", "one", "qemu", vmid @ ("9000" | "9001"), "config"]) => {
            data(json!({"scsi1": "local:vm-cloudinit,media=cdrom", "protection": u8::from(*vmid == "9001")}))
        }
        ("POST", ["nodes", "one", "qemu", "9000", "clone"]) => create(world, request, "one", "qemu"),
        ("POST", ["nodes", node, "lxc"]) => create(world, request, node, "lxc"),
        ("GET", ["nodes", _, "tasks"]) => data(
            world
                .all("tasks")
                .iter()
                .filter(|it| it["id"] == request.field("vmid") && it["type"] == request.field("typefilter"))
                .cloned()
                .collect(),
        ),
        ("GET", ["nodes", node, "tasks", upid, part])
            if let Some(task) = world.all("tasks").iter_mut().find(|it| it["upid"] == *upid && it["node"] == *node) =>
        {
            let has_ended = std::mem::replace(&mut task["seen"], true.into()) == true;
            let status = json!({"type": task["type"], "status": if has_ended { "stopped" } else { "running" }, "exitstatus": task["status"]});
            data(if *part == "log" { task["log"].clone() } else { status })
        }
        (_, ["nodes", node, kind, vmid, rest @ ..])
            if let Some(place) = world.place(vmid).filter(|place| {
                world.machines[*place].data["node"] == *node && world.machines[*place].data["type"] == *kind
            }) =>
        {
            guest(world, place, request, rest)
        }
        _ => failure(500, "Configuration file does not exist"),
    }
}
