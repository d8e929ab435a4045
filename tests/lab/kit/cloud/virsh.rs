//! `virsh`, as a script that passes its words to the fake. `speaks_as_virsh` holds it to the real one.

use std::io::{Cursor, Read};

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::fake::{Kind, Request, SECRET, WAITS, answer};
use super::world::World;
use crate::kit::ocean::light_setup;
use crate::kit::{LAB, Ran, read};

pub const KIND: Kind = Kind {
    provider: |cloud, admin| {
        let script = format!(
            r#"#!/bin/sh
            for word; do [ "$last" != --file ] || file=$word; last=$word; done
            said=$({{ printf '%s\037' "$@"; base64 -w0 "${{file:-/dev/null}}"; }} |
              curl -s --fail-with-body -H 'content-type: text/plain' -H "key: $CLOUD_SECRET" --data-binary @- {}) &&
              exec printf '%s\n' "$said"
            echo "error: ${{said:-End of file while reading data}}" >&2; exit 1"#,
            cloud.url()
        );
        format!(
            "driver = 'libvirt'\nvirsh = '{}'\nimage = 'debian.qcow2'\n{WAITS}",
            admin.write_program("virsh", &script)
        )
    },
    create_request: "define",
    name_of: |request| words(request)[3].into(),
    handle,
    throttled: || answer(500, "internal error: pool 'default' has asynchronous jobs running."),
    add_stranger: |world, name| {
        let uuid = format!("00000000-0000-0000-0000-{:012}", world.next_id());
        let setup = light_setup("", &[read(format!("{LAB}/home/.ssh/id_ed25519.pub"))]);
        world.make(
            uuid,
            name,
            json!("<domain><devices><interface><mac address='52:54:00:00:00:01'/></interface></devices></domain>"),
            setup,
        );
    },
};

const FOLDER: &str = "/var/lib/libvirt/images";

/// The last is the content of any file.
fn words(request: &Request) -> Vec<&str> {
    request.body.split('\u{1f}').collect()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

/// What cloud-init would do with the seed.
fn setup(seed: Vec<u8>) -> String {
    let files = fatfs::FileSystem::new(Cursor::new(seed), fatfs::FsOptions::new()).unwrap();
    assert_eq!(files.volume_label(), "CIDATA");
    let [user_data, meta_data] = ["user-data", "meta-data"].map(|name| {
        let mut text = String::new();
        files.root_dir().open_file(name).unwrap().read_to_string(&mut text).unwrap();
        text
    });
    light_setup(
        &user_data,
        &serde_json::from_value::<Vec<String>>(
            serde_json::from_str::<Value>(&meta_data).unwrap()["public-keys"].take(),
        )
        .unwrap(),
    )
}

fn domain(world: &mut World, place: usize, words: &[&str]) -> Result<String, String> {
    let seed = format!("provision-{}-seed.img", world.machines[place].id);
    let seed = world
        .all("volumes")
        .iter()
        .find(|it| it["name"] == seed)
        .and_then(|it| it["setup"].as_str().map(str::to_owned));
    let machine = &mut world.machines[place];
    let xml = machine.data.as_str().unwrap().to_owned();
    match words[0] {
        "domstate" => return Ok(if machine.is_on { "running" } else { "shut off" }.into()),
        "dumpxml" => return Ok(xml),
        "domifaddr" | "shutdown" | "reboot" | "destroy" if !machine.is_on => {
            return Err("Requested operation is not valid: domain is not running".into());
        }
        // The lease comes late.
        "domifaddr" => {
            machine.looks += 1;
            let row = format!(
                " vnet0      {}    ipv4         {}/16",
                between(&xml, "mac address='", "'"),
                machine.address.as_ref().unwrap()
            );
            return Ok(if machine.looks > 1 { row } else { String::new() });
        }
        "start" if machine.is_on => return Err("Domain is already active".into()),
        "start" if xml.contains("seed.img") && seed.is_none() => return Err("Cannot access storage file".into()),
        "start" => {
            machine.setup = seed.unwrap_or(machine.setup.clone());
            world.start(place)
        }
        // libvirt has no protection but its access rules.
        "destroy" | "undefine" if machine.is_protected => return Err("access denied".into()),
        "destroy" => world.cut_power(place),
        "shutdown" => world.shut_down(place),
        "reboot" => world.reboot(place),
        "undefine" => {
            assert!(!machine.is_on && words.contains(&"--nvram") && !words.contains(&"--remove-all-storage"));
            world.machines.remove(place);
        }
        other => panic!("{other}"),
    }
    Ok(String::new())
}

fn run(world: &mut World, words: &[&str]) -> Result<String, String> {
    let value = |flag: &str| words.iter().position(|word| *word == flag).map_or("", |place| words[place + 1]);
    let (file, volume) =
        (BASE64_STANDARD.decode(words[words.len() - 1]).unwrap(), [value("--vol"), value("--name")].concat());
    if world.all("volumes").is_empty() {
        world.all("volumes").push(json!({"name": "debian.qcow2"}));
    }
    let (names, volumes) =
        (Vec::from_iter(world.machines.iter().map(|it| format!("{} {}\n", it.id, it.name))), world.all("volumes"));
    let known = volumes.iter().position(|it| it["name"] == volume);
    match (words[0], known) {
        _ if !["", "default"].contains(&value("--pool")) => return Err(format!("failed to get pool '{}'", value("--pool"))),
        ("list", _) => return Ok(names.concat()),
        ("capabilities", _) => return Ok("<capabilities><host><cpu><arch>x86_64</arch></cpu></host><guest><domain type='kvm'/></guest></capabilities>".into()),
        ("nodeinfo", _) => return Ok("CPU(s):              8\nMemory size:         16777216 KiB".into()),
        ("net-list", _) => return Ok("default\n".into()),
        ("pool-list", _) => return Ok(" default   active   yes".into()),
        ("pool-dumpxml", _) => return Ok(format!("<pool type='dir'><target><path>{FOLDER}</path></target></pool>")),
        ("pool-refresh", _) => {}
        ("vol-list", _) => return Ok(volumes.iter().map(|it| format!(" {0}   {FOLDER}/{0}\n", it["name"].as_str().unwrap())).collect()),
        ("vol-create-as", Some(_)) => return Err(format!("storage volume '{volume}' exists already")),
        ("vol-create-as", None) => volumes.push(json!({"name": volume, "base": value("--backing-vol")})),
        ("vol-dumpxml", Some(_)) => return Ok("<volume><capacity>3221225472</capacity><target><format type='qcow2'/></target></volume>".into()),
        ("vol-upload", Some(place)) => volumes[place]["setup"] = json!(volume.ends_with("seed.img").then(|| setup(file))),
        ("vol-delete", Some(place)) => drop(volumes.remove(place)),
        ("vol-dumpxml" | "vol-upload" | "vol-delete", None) => return Err(format!("failed to get vol '{volume}'")),
        ("define", _) => {
            let xml = String::from_utf8(file).unwrap();
            let (name, uuid) = (between(&xml, "<name>", "<"), between(&xml, "<uuid>", "<"));
            if world.machines.iter().any(|it| it.name == name && it.id != uuid) {
                return Err(format!("operation failed: domain '{name}' already exists with uuid"));
            } else if world.place(uuid).is_none() {
                world.make(uuid, name, xml.as_str().into(), String::new());
            }
        }
        _ => return domain(world, world.place(value("--domain")).ok_or(format!("failed to get domain '{}'", value("--domain")))?, words),
    }
    Ok(String::new())
}

fn handle(world: &mut World, request: &Request) -> Response {
    if request.header("key") != SECRET {
        return answer(500, "failed to connect to the hypervisor: authentication failed");
    }
    run(world, &words(request)[3..]).map_or_else(|why| answer(500, why), |said| answer(200, said))
}

/// `virsh` runs it with these words, and after a last `--file` names a file that has the text.
pub fn speaks_as_virsh(virsh: impl Fn(&str, &str) -> Ran) {
    let uuid = "0123abcd-0000-0000-0000-00000000000";
    let xml = |last| {
        let metadata = "<metadata><p:machine xmlns:p='urn:a' attempt='kept'/></metadata>";
        format!(
            "<domain type='qemu'><name>7</name><uuid>{uuid}{last}</uuid>{metadata}<memory>65536</memory><os><type>hvm</type></os></domain>"
        )
    };
    let (define, domain, volume) =
        ("define --validate --file", format!("--domain {uuid}1"), "--pool default --vol a.img");
    let undefine = format!("undefine {domain} --nvram --managed-save --snapshots-metadata --checkpoints-metadata");
    let create = "vol-create-as --pool default --name a.img --capacity 1 --format raw";
    for (words, file, status, said) in [
        (define, xml(1), 0, ""),
        (define, xml(1), 0, ""),
        (define, xml(2), 1, "already exists with uuid"),
        ("list --all --uuid --name", String::new(), 0, &format!("{uuid}1 7")),
        (&format!("domstate {domain}"), String::new(), 0, "shut off"),
        (&format!("dumpxml {domain}"), String::new(), 0, "kept"),
        (&format!("destroy {domain}"), String::new(), 1, "not running"),
        (&undefine, String::new(), 0, ""),
        (&undefine, String::new(), 1, "failed to get domain"),
        (create, String::new(), 0, ""),
        (create, String::new(), 1, "exists already"),
        ("vol-list --pool default", String::new(), 0, &format!(" {FOLDER}/a.img")),
        (&format!("vol-delete {volume}"), String::new(), 0, ""),
        (&format!("vol-delete {volume}"), String::new(), 1, "failed to get vol"),
        ("pool-dumpxml --pool default", String::new(), 0, &format!("<path>{FOLDER}</path>")),
        ("nodeinfo", String::new(), 0, "Memory size:"),
    ] {
        virsh(words, &file).exits(status).says(said);
    }
}
