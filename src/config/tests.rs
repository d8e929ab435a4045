use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::testing::Folder;
use super::*;
use crate::error::{Code, Result};

fn plan_of(files: &[(&str, &str)], profile: &str, assignments: &[&str]) -> Result<Plan> {
    Folder::with(files).plan(profile, assignments)
}

/// The message and hint for a profile `p` whose body starts on line 3.
fn complaint(body: &str) -> String {
    let text = format!("[p]\nprovider = \"saltify\"\n{body}\n");
    let error = plan_of(&[("profiles/a.toml", &text)], "p", &[]).unwrap_err();
    assert_eq!(error.code, Code::Settings);
    format!("{} / {}", error.message, error.hint.unwrap_or_default())
}

#[test]
fn saltify_needs_no_file() {
    let plan = plan_of(&[], "saltify", &[]).unwrap();
    assert_eq!((plan.driver.name(), plan.key_bits, plan.agent.choice), ("saltify", 2048, AgentChoice::MastersVersion));
}

#[test]
fn every_example_in_the_repository_resolves() {
    for folder in [".", "vagrant"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let settings = Settings::load(&folder, &folder).unwrap();
        let profiles = settings.library.profiles().unwrap();
        assert!(profiles.len() > 2);
        for (profile, _) in profiles {
            let entry = Entry::new("web-1".parse().unwrap(), Some(&profile));
            settings.resolve(&entry, &Overrides::default()).unwrap().into_outline().unwrap();
        }
    }
}

#[test]
fn every_key_is_in_the_manual() {
    let manual = include_str!("../../docs/settings.md");
    let first_cells = String::from_iter(manual.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next()));
    for key in plan::KEYS.iter().chain(drivers::DRIVERS[0].1) {
        assert!(first_cells.contains(&format!("`{key}`")), "{key} is missing");
    }
    for (driver, keys) in &drivers::DRIVERS[1..4] {
        let page = fs::read_to_string(format!("{}/docs/{driver}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        keys.iter().for_each(|key| assert!(page.contains(&format!("`{key}`")), "{key} is missing"));
    }
}

#[test]
fn layers_merge_deeply_and_lists_are_replaced() {
    let files = [
        ("provision.toml", "grains = { a = { global = 1 }, list = [1] }"),
        ("providers/p.toml", "[site]\ndriver = 'saltify'\ngrains.a.provider = 2\nssh.user = 'admin'"),
        ("profiles/p.toml", "[base]\nprovider = 'site'\ngrains.a.base = 3\n[web]\nextends = 'base'\ngrains.list = [2]"),
    ];
    let plan = plan_of(&files, "web", &["grains.a.flag=4", "ssh.port=2222"]).unwrap();
    assert_eq!(Value::from(plan.grains), json!({"a": {"global": 1, "provider": 2, "base": 3, "flag": 4}, "list": [2]}));
    assert_eq!((plan.ssh.user.as_deref(), plan.ssh.port), (Some("admin"), Some(2222)));
}

#[test]
fn a_later_secret_or_agent_replaces_an_earlier_one() {
    let files = [("provision.toml", "ssh.password = { file = 'pw' }\nagent = { version = '3006.1', file = 'a.tar' }")];
    let plan = plan_of(&files, "saltify", &["ssh.password.env=PW", "agent.version=3007.16"]).unwrap();
    assert!(matches!(plan.ssh.password, Some(SecretSource::Env(name)) if name == "PW"));
    assert_eq!(plan.agent.choice, AgentChoice::Version("3007.16".parse().unwrap()));
}

#[test]
fn a_mistake_names_file_line_and_the_nearest_key() {
    for (body, expected) in [
        ("grians = { a = 1 }", "a.toml:3: unknown key `grians` / did you mean `grains`?"),
        ("\n[p.ssh]\nusr = 'x'", "a.toml:5: unknown key `ssh.usr` / did you mean `ssh.user`?"),
        ("shh.user = 'x'", "a.toml:3: unknown key `shh` / did you mean `ssh`?"),
        ("user = 'x'", "did you mean `ssh.user`?"),
        ("master = 'x'", "did you mean `minion.master`?"),
        ("ssh = 'x'", "a.toml:3: `ssh` must be a table"),
        ("ssh.port = 70000", "a.toml:3: `ssh.port` must be a whole number from 1 to 65535"),
        ("agent.version = 3006.10", "must be text in quotes"),
        ("keysize = 1024", "from 2048 to 8192"),
        ("extends = 'p'", "a.toml:3: `extends` goes in a circle: p → p"),
        ("extends = 'saltfy'", "there is no profile `saltfy` / did you mean `saltify`?"),
        ("id_pattern = 'a)|(b'", "is not a regular expression"),
        ("minion.open_mode = true", "accept any master"),
        ("minion.verify_master_pubkey_sign = false", "can't be set"),
        ("ssh.password = '-----BEGIN PGP SIGNED MESSAGE-----'", "can't resolve"),
        ("host = “web”", "curly quotes"),
    ] {
        let said = complaint(body);
        assert!(said.contains(expected), "{body}: {said}");
    }
}

#[test]
fn a_mistake_beside_a_secret_does_not_quote_it() {
    for body in
        ["ssh.password = \"hunter2", "ssh.password = hunter2", "ssh.pasword = 'hunter2'", "ssh.password = ['hunter2']"]
    {
        assert!(!complaint(body).contains("hunter2"), "{body}");
    }
}

#[test]
fn a_name_defined_twice_names_both_places() {
    let entry = "[p]\nprovider = 'saltify'";
    let message = plan_of(&[("profiles/a.toml", entry), ("profiles/b.toml", entry)], "p", &[]).unwrap_err().message;
    assert!(message.contains("b.toml:1: `p` is already defined at") && message.ends_with("a.toml:1"), "{message}");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let plan = plan_of(&[("profiles/a.toml", "\u{feff}[p]\r\nprovider = 'saltify'\r\ngrains.a = 'b'")], "p", &[]);
    assert_eq!(plan.unwrap().grains["a"], "b");
}

#[test]
fn a_newer_format_is_refused() {
    assert!(plan_of(&[("provision.toml", "format = 1")], "saltify", &[]).is_ok());
    assert!(plan_of(&[("provision.toml", "format = 2")], "saltify", &[]).unwrap_err().message.contains("format 1"));
}

#[test]
fn deep_nesting_is_refused() {
    assert!(complaint(&format!("grains.a = {}{}", "[".repeat(5000), "]".repeat(5000))).contains("a.toml:3"));
}

#[test]
fn the_id_pattern_must_match_the_whole_id() {
    let check = |pattern| plan_of(&[], "saltify", &[&format!("id_pattern={pattern}")]).unwrap().check_id_pattern();
    assert!(check("db|web-[0-9]+").is_ok());
    assert_eq!(check("web|db").unwrap_err().code, Code::IdOutsidePattern);
}

#[test]
fn salt_clouds_names_mean_the_same_and_the_later_layer_wins() {
    let files = [
        (
            "providers/o.toml",
            "[o]\ndriver = 'digitalocean'\nlocation = 'ams3'\nssh_key_names = 'a, b'\nbackups_enabled = true",
        ),
        ("profiles/p.toml", "[p]\nprovider = 'o'\nregion = 'fra1'\nssh_key_file = '/k'"),
    ];
    let plan = plan_of(&files, "p", &[]).unwrap();
    let Driver::DigitalOcean(ocean) = plan.driver else { panic!() };
    assert_eq!((ocean.region.as_deref(), ocean.backups), (Some("fra1"), true));
    assert_eq!((ocean.account_keys, plan.ssh.keys), (vec!["a".into(), "b".into()], vec!["/k".into()]));
}

#[test]
fn a_token_is_not_sent_across_the_internet_in_the_clear() {
    let error = plan_of(&[], "digitalocean", &["api_root=http://api.example.com/v2"]).unwrap_err();
    assert!(error.message.contains("must be an https URL"));
}
