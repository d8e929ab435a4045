//! What must hold for any input to each of our parsers. `tests/fuzz/run` searches for inputs that break it.

use std::fmt::{Debug, Display};
use std::path::Component;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::agent::RepositoryKey;
use crate::config::{Entry, Inventory, Overrides, Rendered, Resolved, Settings};
use crate::machine::{Examination, Facts, Sighting};
use crate::model::{Destination, HostKeyPin, Instance, MinionId, Sha256Digest, Version};
use crate::provider::{read_plugin_reply, vagrant_output};
use crate::serve::proof::samples::{self, Signatory};
use crate::serve::proof::{document, jwt};
use crate::ssh::{Reply, parse_hop, parse_known_hosts};

pub struct Target {
    pub name: &'static str,
    /// Panics if the parser does, or returns what it must not.
    pub check: fn(&[u8]),
    /// A valid input to start from.
    pub sample: fn() -> Vec<u8>,
}

macro_rules! text_target {
    ($name:literal, $check:expr, $sample:expr) => {
        Target { name: $name, check: |bytes| $check(&String::from_utf8_lossy(bytes)), sample: || $sample.into() }
    };
}

pub const TARGETS: &[Target] = &[
    text_target!("destination", word::<Destination>, "jo@[fd00::1]:2222"),
    text_target!("minion_id", word::<MinionId>, "web-1.example.com"),
    text_target!("version", word::<Version>, "3008.0rc1"),
    text_target!("digest", word::<Sha256Digest>, "0a".repeat(32)),
    text_target!("host_key_pin", word::<HostKeyPin>, format!("SHA256:{}", "A".repeat(43))),
    text_target!("known_hosts", known_hosts, format!("@cert-authority w*,!db {KEY}\n|1|AAAA|AAAA {KEY}\n")),
    text_target!(
        "ssh_config",
        ssh_config,
        "port 22\nproxyjump a@b:2,c\nproxycommand nc %h %p\nuserknownhostsfile /a b ~/c\n"
    ),
    text_target!(
        "probe",
        probe,
        "hello\n@provision os Linux\n@provision drop_in id: \"a\"\n@provision agent_free_kib 9\n"
    ),
    text_target!(
        "sighting",
        sighting,
        "@provision inspected\n@provision examined\n@provision id a\n@provision service b\n@provision master_file 1 /a\n@provision master_1 master: [a, b]\n"
    ),
    text_target!(
        "vagrant",
        vagrant,
        "1,web,state,a%!(VAGRANT_COMMA)b\nHost web\n  HostName ::1\n  User a\n  Port 22\n  IdentityFile \"/a b\"\n"
    ),
    text_target!("plugin", plugin, r#"{"protocol": 1, "result": [{"id": "1", "name": "web"}], "error": null}"#),
    text_target!("assignment", assignment, "grains.a={ b = [1, 2.5, \"c\"] }"),
    text_target!(
        "settings",
        settings,
        "[a]\nprovider = 'saltify'\nssh.port = 22\n[p]\nextends = 'a'\nwait = '5m'\ngrains.x = [1]\n"
    ),
    text_target!(
        "cloud_profiles",
        cloud_profiles,
        "a: &a {provider: saltify, ssh_port: 022}\np:\n  <<: *a\n  script_args: -P -A m stable 3006\n  grains: {x: [1:30, 1.5, no]}\n"
    ),
    text_target!(
        "map",
        |text| inventory(Inventory::Map, text),
        "{% set l = [1] %}{% do l.append(2) %}saltify:\n- db\n{% for n in l %}- {{ 'w%02d' % n }}: {ssh_host: h, requires: db}\n{% endfor %}"
    ),
    text_target!(
        "roster",
        |text| inventory(Inventory::Roster, text),
        "a: h\nb:\n  host: g\n  ssh_options: ['A=\"b c\"']\n"
    ),
    text_target!("hosts", |text| inventory(Inventory::Hosts, text), "a # b\nc=jo@d:22\n"),
    text_target!(
        "repository_key",
        repository_key,
        "-----BEGIN PGP PUBLIC KEY BLOCK-----\nComment: a\n\nmQACBAe0AXjGAgQH\n=AAAA\n-----END PGP PUBLIC KEY BLOCK-----\n"
    ),
    text_target!("jwt", token, Signatory(1).sign(&samples::claims("us", "7"))),
    text_target!("key_set", key_set, Signatory(1).key_set()),
    text_target!("certificate", certificate, samples::CERTIFICATE),
    Target { name: "identity_document", check: identity_document, sample: sample_document },
    Target { name: "archive", check: archive, sample: sample_archive },
];

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

fn is_plain(word: &str) -> bool {
    !word.starts_with('-') && word.chars().all(|c| c.is_ascii_graphic() && !"'\"`$;&|<>(){}*?,".contains(c))
}

fn word<T: FromStr<Err = String> + Display + Debug + PartialEq>(text: &str) {
    if let Ok(parsed) = text.parse::<T>() {
        assert!(is_plain(&parsed.to_string()));
        assert_eq!(parsed.to_string().parse(), Ok(parsed));
    }
}

fn known_hosts(text: &str) {
    let one_more = format!("{text}\n@revoked web {KEY}");
    assert_eq!(parse_known_hosts(&one_more, "web").count(), parse_known_hosts(text, "web").count() + 1);
}

fn ssh_config(text: &str) {
    if let Ok(hop) = parse_hop(&"web".parse().expect("a host"), text) {
        assert!(hop.chosen_keys.is_empty() != hop.default_keys.is_empty());
    }
}

fn probe(text: &str) {
    let reply = Reply::of(text);
    assert!(reply.noise().count() <= 15);
    if let Ok(facts) = Facts::read(reply, None) {
        assert!(facts.check_room_for_agent(0).is_ok() || facts.check_room_for_agent(1 << 40).is_err());
        assert!(facts.identity.public_key.is_none_or(|key| key.fingerprint().len() == 95));
    }
}

fn sighting(said: &str) {
    let answer = serde_json::Map::from_iter([("cmd.run".to_owned(), said.into())]);
    let claims = Sighting::read(&answer).claims();
    assert!(serde_json::json!(claims).to_string().len() < 64 << 10);
    assert!(claims.service.is_none_or(|name| shlex::split(&name) == Some(vec![name])));
    Examination::read(&Reply::of(said));
}

fn vagrant(text: &str) {
    assert!(vagrant_output::lines(text).count() <= text.lines().count());
    assert!(vagrant_output::ssh_config(text).ok().is_none_or(|config| is_plain(&config.destination.to_string())));
}

fn plugin(text: &str) {
    if let Ok(Ok(_)) = read_plugin_reply::<Vec<Instance>>(text) {
        assert!(serde_json::from_str::<serde_json::Value>(text).is_ok_and(|reply| reply["protocol"] == 1));
    }
}

/// What goes to a machine has the keys that were checked, and no others.
fn repository_key(text: &str) {
    if let Some(key) = RepositoryKey::read(text) {
        assert_eq!(RepositoryKey::read(&key.armoured), Some(key));
    }
}

/// Only what was signed comes through. The text is also signed as claims, which any customer of an issuer can have done.
fn token(text: &str) {
    let keys = jwt::keys_in(&Signatory(1).key_set()).expect("a key set");
    let verify = |token: &str| jwt::verify(token, &keys, samples::ISSUER, "us").ok();
    assert!(verify(text).is_none_or(|claims| claims.one("instance") == Some("7")));
    if let Ok(claims) = serde_json::from_str::<serde_json::Value>(text) {
        assert!(
            verify(&Signatory(1).sign(&claims))
                .is_none_or(|claims| claims.0.get("aud").is_none_or(|all| all.contains(&"us".into())))
        );
    }
}

fn key_set(text: &str) {
    let forged = Signatory(2).sign(&samples::claims("us", "7"));
    assert!(jwt::keys_in(text).ok().is_none_or(|keys| jwt::verify(&forged, &keys, samples::ISSUER, "us").is_err()));
}

fn certificate(text: &str) {
    let real = document::signers_in(samples::CERTIFICATE).expect("a certificate");
    if let Ok(signers) = document::signers_in(text) {
        assert_eq!(document::verify(samples::DOCUMENT, &signers).is_ok(), signers.contains(&real[0]));
    }
}

fn sample_document() -> Vec<u8> {
    BASE64_STANDARD.decode(samples::DOCUMENT.replace('\n', "")).expect("base64")
}

fn identity_document(bytes: &[u8]) {
    let signers = document::signers_in(samples::CERTIFICATE).expect("a certificate");
    if let Ok(claims) = document::verify(&BASE64_STANDARD.encode(bytes), &signers) {
        assert_eq!(Some(claims), document::verify(samples::DOCUMENT, &signers).ok());
    }
}

fn plan(folder: &std::path::Path, profile: &str, overrides: &Overrides) {
    check_plan(folder, &Entry::new("web".parse().expect("an id"), Some(profile)), overrides);
}

fn check_plan(folder: &std::path::Path, entry: &Entry, overrides: &Overrides) {
    let resolved = Settings::load(folder, folder).and_then(|settings| settings.resolve(entry, overrides));
    if let Ok(plan) = resolved.and_then(Resolved::into_outline) {
        assert!(is_plain(plan.id.as_str()) && plan.host.is_none_or(|host| is_plain(&host.host)));
        assert!(plan.key_bits >= 2048 && plan.minion.get("open_mode").is_none_or(|open| *open == false));
    }
}

fn assignment(text: &str) {
    let mut overrides = Overrides::default();
    if overrides.assign(text).is_ok() {
        plan("/nonexistent".as_ref(), "saltify", &overrides);
    }
}

fn settings(text: &str) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    std::fs::create_dir(folder.path().join("profiles")).expect("a new folder");
    std::fs::write(folder.path().join("profiles/p.toml"), text).expect("a new file");
    plan(folder.path(), "p", &Overrides::default());
}

fn cloud_profiles(text: &str) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    std::fs::write(folder.path().join("cloud.profiles"), without_includes(text)).expect("a new file");
    plan(folder.path(), "p", &Overrides::default());
}

fn inventory(kind: fn(std::path::PathBuf) -> Inventory, text: &str) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("list");
    std::fs::write(&path, without_includes(text)).expect("a new file");
    let inventory = kind(path);
    let contents = inventory.read(folder.path(), &|_| Rendered::Unavailable(String::new()));
    let selected = contents.and_then(|contents| inventory.select(contents, &[]));
    for entry in selected.iter().flat_map(|(entries, _)| entries).take(5) {
        check_plan(folder.path(), entry, &Overrides::default());
    }
}

/// They would wander over the disk.
fn without_includes(text: &str) -> String {
    text.replace("include", "")
}

fn archive(bytes: &[u8]) {
    // A changed header would otherwise never get past its checksum.
    let mut bytes = bytes.to_vec();
    for block in bytes.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    let mut output = Vec::new();
    if crate::agent::normalise(bytes.as_slice(), &mut output).is_ok() {
        for entry in tar::Archive::new(output.as_slice()).entries().expect("our own tar") {
            let entry = entry.expect("our own tar");
            let path = entry.path().expect("our own tar");
            assert!(path.starts_with("salt") && path.components().all(|part| matches!(part, Component::Normal(_))));
            assert_eq!(entry.header().mode().expect("our own tar") & 0o6000, 0);
        }
    }
}

fn sample_archive() -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, content) in [
        ("salt/bin/python3", &b"\x7fELF..............\x3e\0"[..]),
        ("salt/lib/python3.10/site-packages/salt/_version.txt", b"3007.16"),
        ("salt/salt-minion", b""),
        ("salt/salt-call", b""),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        builder.append_data(&mut header, path, content).expect("a vector grows");
    }
    builder.into_inner().expect("a vector grows")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn every_parser_keeps_its_promise_on_damaged_samples(edits in prop::collection::vec((any::<Index>(), "[ -~\n]{0,3}|\\PC"), 0..4)) {
            for target in super::TARGETS {
                let mut input = (target.sample)();
                for (place, text) in &edits {
                    let at = place.index(input.len());
                    input.splice(at..=at, text.bytes());
                }
                (target.check)(&input);
            }
        }
    }
}
