//! What a minion says of itself. All of it is a claim, and is cut to size here.

use std::net::IpAddr;

use serde_json::{Map, Value, json};

use super::library::inspection;
use crate::config::read_table;
use crate::model::{Install, Sha256Digest, Trust, Version};
use crate::ssh::{HostKey, Reply};
use crate::state::{Claims, masters_in};

const GRAINS: [&str; 5] = ["kernel", "host", "ipv4", "ipv6", "master"];
const MOST_ADDRESSES: usize = 16;
const MOST_HOST_KEYS: usize = 8;
const MOST_FILES: usize = 20;
const OLDEST_LINE: u32 = 3006;

/// Salt's function that runs `script`, with its arguments.
pub fn running(script: &str) -> (&'static str, Value) {
    let options = json!({
        "__kwarg__": true, "cmd": "/bin/sh", "stdin": script, "stdin_raw_newlines": true, "cwd": "/",
        "python_shell": false, "output_loglevel": "quiet", "ignore_retcode": true,
    });
    ("cmd.run", json!([options]))
}

/// What the script of `running` said.
pub fn said_in(answer: &Map<String, Value>) -> Reply {
    Reply::of(answer.get("cmd.run").and_then(Value::as_str).unwrap_or_default())
}

/// A copy of a machine has been booted by itself, or has another name or other addresses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Whereabouts {
    boot: String,
    host: String,
}

#[derive(Debug, Clone, Default)]
pub struct Sighting {
    /// As it was given, since that of an old Salt is no `Version`.
    version: String,
    kernel: String,
    pub trust: Option<Trust>,
    pub addresses: Vec<IpAddr>,
    /// The master that it is with now.
    master: Option<String>,
    /// `None` if it could not run the script.
    pub setup: Option<Setup>,
    whereabouts: Whereabouts,
}

/// What `inspect` found.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    machine_id: Option<String>,
    host_keys: Vec<HostKey>,
    pub install: Option<Install>,
    pub has_init: bool,
    /// Its name, if one is defined.
    pub service: Option<String>,
    pub is_enabled: bool,
    pub is_masked: bool,
    /// Of provision's own file, and of all that set something.
    pub drop_in: Option<Sha256Digest>,
    pub config: Option<Sha256Digest>,
    /// As its files have them together; empty if none names any in a way that we can read.
    pub masters: Vec<String>,
    /// `FILE:LINE` of each that names any. The last one wins.
    pub master_places: Vec<String>,
    /// Those of the first such file, if the later ones have left others.
    pub overruled_masters: Vec<String>,
}

fn cut(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}

impl Sighting {
    /// The job whose answer `read` takes. `grains` are further ones that the caller wants.
    pub fn job<'a>(grains: impl IntoIterator<Item = &'a str>) -> Vec<(&'static str, Value)> {
        // A name is then never taken for a path into a grain.
        let whole_names = json!({"__kwarg__": true, "delimiter": "\n"});
        vec![
            ("test.version", json!([])),
            ("grains.item", GRAINS.into_iter().chain(grains).map(Value::from).chain([whole_names]).collect()),
            ("config.option", json!(["verify_master_pubkey_sign"])),
            running(&inspection()),
        ]
    }

    pub fn read(answer: &Map<String, Value>) -> Self {
        let grain = |name: &str| answer.get("grains.item").and_then(|grains| grains.get(name));
        let text = |value: Option<&Value>, most| cut(value.and_then(Value::as_str).unwrap_or_default(), most);
        let listed = ["ipv4", "ipv6"].into_iter().filter_map(|name| grain(name)?.as_array()).flatten();
        let is_own = |address: &IpAddr| match address {
            IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        };
        let addresses = listed.filter_map(|address| address.as_str()?.parse().ok()).filter(is_own);
        let said = said_in(answer);
        Self {
            version: text(answer.get("test.version"), 40),
            kernel: text(grain("kernel"), 40),
            trust: (answer.get("config.option").and_then(Value::as_bool))
                .map(|verifies| if verifies { Trust::Signed } else { Trust::Pinned }),
            addresses: addresses.take(MOST_ADDRESSES).collect(),
            master: grain("master").and_then(|master| masters_in(master).pop()),
            whereabouts: Whereabouts {
                boot: cut(said.get("boot").unwrap_or_default(), 40),
                host: text(grain("host"), 64),
            },
            setup: Setup::read(&said),
        }
    }

    pub fn version(&self) -> Option<Version> {
        self.version.parse().ok()
    }

    pub fn is_proxy(&self) -> bool {
        self.kernel == "proxy"
    }

    /// Why provision can do no more than watch and revoke it.
    pub fn obstacle(&self) -> Option<String> {
        match (self.kernel.as_str(), self.version()) {
            ("proxy", _) => Some("it is a proxy minion".into()),
            ("", _) => Some("its answer is over 128 KiB, or makes no sense".into()),
            ("Linux", Some(version)) if version.line() >= OLDEST_LINE => {
                self.setup.is_none().then(|| "it does not let cmd.run start a shell".into())
            }
            ("Linux", _) => Some(format!("it runs Salt {}, which is older than {OLDEST_LINE}", self.version)),
            (kernel, _) => Some(format!("it runs {kernel}")),
        }
    }

    /// One machine gives the same answer to each job. An answer that can't be read shows nothing.
    pub fn is_from_elsewhere_than(&self, other: &Self) -> bool {
        let differ = |own: &str, others: &str| !own.is_empty() && !others.is_empty() && own != others;
        let (own, others) = (&self.whereabouts, &other.whereabouts);
        let has_other_addresses =
            !self.kernel.is_empty() && !other.kernel.is_empty() && self.addresses != other.addresses;
        differ(&own.boot, &others.boot) || differ(&own.host, &others.host) || has_other_addresses
    }

    /// For people: where it says that it is.
    pub fn place(&self) -> String {
        self.addresses.first().map_or_else(|| format!("{:?}", self.whereabouts.host), IpAddr::to_string)
    }

    pub fn claims(&self) -> Claims {
        let setup = self.setup.clone().filter(|_| !self.is_proxy()).unwrap_or_default();
        Claims {
            addresses: self.addresses.clone(),
            host_keys: setup.host_keys,
            machine_id: setup.machine_id,
            install: setup.install,
            service: setup.service,
            masters: if setup.masters.is_empty() { Vec::from_iter(self.master.clone()) } else { setup.masters },
            obstacle: self.obstacle(),
        }
    }
}

/// `from` is where its request came from.
pub fn claims_of_joiner(said: &Reply, from: Option<IpAddr>) -> Claims {
    let reported = said.all("address").filter_map(|address| address.parse().ok()).filter(|own| Some(*own) != from);
    let addresses = from.into_iter().chain(reported).take(MOST_ADDRESSES).collect();
    Claims { addresses, host_keys: host_keys(said), machine_id: machine_id(said), ..Claims::default() }
}

fn machine_id(said: &Reply) -> Option<String> {
    said.get("machine_id").filter(|id| id.len() == 32 && id.chars().all(|c| c.is_ascii_hexdigit())).map(Into::into)
}

fn host_keys(said: &Reply) -> Vec<HostKey> {
    let lines = said.all("host_key").filter(|line| line.len() < 3000).take(MOST_HOST_KEYS);
    lines.filter_map(|line| line.to_owned().try_into().ok()).collect()
}

impl Setup {
    pub(super) fn read(said: &Reply) -> Option<Self> {
        let digest = |key| said.get(key)?.split(' ').next()?.parse().ok();
        // It goes into hints, which get pasted into a shell.
        let is_name = |name: &&str| {
            name.len() <= 250
                && name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "@._-".contains(c))
        };
        let (mut first, masters, master_places) = configured_masters(said);
        first.retain(|name| !masters.contains(name));
        said.has("inspected").then(|| Self {
            machine_id: machine_id(said),
            host_keys: host_keys(said),
            install: said.get("install").and_then(|kind| serde_json::from_value(kind.into()).ok()),
            has_init: said.get("init") != Some("none"),
            service: said.get("service").filter(is_name).map(Into::into),
            is_enabled: said.has("enabled"),
            is_masked: said.has("masked"),
            drop_in: digest("drop_in_digest"),
            config: digest("config_digest"),
            masters,
            master_places,
            overruled_masters: first,
        })
    }
}

/// Those of the first file, those of all, and the places. A later file wins, but Salt joins the lists of minion.d.
fn configured_masters(said: &Reply) -> (Vec<String>, Vec<String>, Vec<String>) {
    let mut first = None;
    let (mut masters, mut places, mut is_open_list) = (Value::Null, Vec::new(), false);
    for (index, place) in said.all("master_file").take(MOST_FILES).enumerate() {
        let (line, file) = place.split_once(' ').unwrap_or_default();
        let text = said.text(&format!("master_{}", index + 1)).filter(|text| text.len() < 8000);
        let named = text.and_then(|text| read_table(&text)?.remove("master")).unwrap_or_default();
        first.get_or_insert_with(|| masters_in(&named));
        match (&mut masters, named) {
            (Value::Array(earlier), Value::Array(mut more)) if is_open_list => {
                more.retain(|name| !earlier.contains(name));
                earlier.extend(more)
            }
            (_, named) => masters = named,
        }
        is_open_list = Some(file) != said.get("main_config");
        places.push(format!("{file:.300}:{line:.10}"));
    }
    (first.unwrap_or_default(), masters_in(&masters), places)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    /// Runs the real script, as a job would, on a config folder of its own.
    fn setup(files: &[(&str, &str)]) -> (Setup, String) {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            crate::durable::write(&folder.path().join(name), text.as_bytes()).unwrap();
        }
        let mut shell = Command::new("sh");
        let mut shell =
            shell.env("SALT_CONFIG_DIR", folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        shell.stdin.take().unwrap().write_all(inspection().as_bytes()).unwrap();
        let said = String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap();
        let said = said.replace(&format!("{}/", folder.path().display()), "");
        (Setup::read(&Reply::of(&said)).unwrap(), said)
    }

    #[test]
    fn the_masters_are_read_as_salt_reads_them_and_nothing_else_is_shown() {
        let main =
            ("minion", "# master: no\nid: web\nmaster:\n  - a\n# - no\n\n  - b # two\npassword:\n  - CANARY-VALUE\n");

        for (files, masters, last) in [
            (vec![main], "a b", "minion:3"),
            (vec![main, ("minion.d/z.conf", "x: CANARY-VALUE\r\n'master' : c\r\n")], "c", "minion.d/z.conf:2"),
            (
                vec![
                    main,
                    ("minion.d/a.conf", "master: [c,\n  d\n]\nx: CANARY-VALUE"),
                    ("minion.d/provision.conf", "master:\n- d\n- e"),
                ],
                "c d e",
                "minion.d/provision.conf:1",
            ),
            (vec![("minion", "\u{feff}master: a\nmaster_port: 1\n")], "a", "minion:1"),
        ] {
            let (found, said) = setup(&files);
            assert_eq!(
                (found.masters.join(" ").as_str(), found.master_places.last().unwrap().as_str()),
                (masters, last)
            );
            assert!(!said.contains("CANARY-VALUE"), "{said}");
        }
    }

    #[test]
    fn only_a_file_that_sets_something_changes_the_digest() {
        let digest = |more: (&str, &str)| setup(&[("minion", "master: a\n"), more]).0.config.unwrap();
        let plain = digest(("grains", "a: b"));
        assert_eq!(digest(("minion.d/_schedule.conf", "schedule: {}")), plain);
        assert_eq!(digest(("minion.d/a.conf", "# nothing")), plain);
        assert_ne!(digest(("minion.d/a.conf", "a: b")), plain);
    }

    #[test]
    fn what_is_kept_of_a_lie_is_small_and_well_formed() {
        let long = "x".repeat(5000);
        let script = format!(
            "@provision inspected\n@provision service a;reboot\n@provision machine_id {long}\n@provision host_key {long}
            @provision install {long}\n@provision master_file 1 {long}\n@provision master_1 master: [{long}]"
        );
        let addresses =
            Vec::from_iter((0..200).map(|n| format!("10.0.0.{n}")).chain(["-oProxyCommand=x".into()]).rev());
        let answer =
            json!({"test.version": long, "grains.item": {"kernel": long, "ipv4": addresses}, "cmd.run": script});
        let claims = Sighting::read(answer.as_object().unwrap()).claims();
        assert_eq!((claims.addresses.len(), &claims.service, &claims.machine_id), (MOST_ADDRESSES, &None, &None));
        assert!(json!(claims).to_string().len() < 800, "{claims:?}");
    }
}
