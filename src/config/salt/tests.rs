//! The lab compares these files' meaning with real Salt's. Here are the mistakes, and where we go further.

use serde_json::{Value, json};

use crate::config::testing::{Folder, complaint_of};
use crate::config::{AgentChoice, Driver, Role, SecretSource};

const PROVIDER: (&str, &str) = ("cloud.providers", "site:\n  driver: saltify\n");

/// A profile `p` whose body starts on line 3.
fn profile(body: &str) -> Folder {
    Folder::with(&[PROVIDER, ("cloud.profiles", &format!("p:\n  provider: site\n  {}\n", body.replace('\n', "\n  ")))])
}

#[test]
fn every_option_is_in_the_manual() {
    let manual = include_str!("../../../docs/salt-cloud.md");
    for (option, _) in super::options::RULES {
        assert!(manual.contains(&format!("`{option}`")), "{option} is missing");
    }
}

#[test]
fn every_key_of_a_cloud_is_on_its_page() {
    for (driver, rules) in super::drivers::BY_DRIVER {
        let page = std::fs::read_to_string(format!("{}/docs/{driver}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let (_, ours) = crate::config::drivers::DRIVERS.into_iter().find(|(name, _)| *name == driver).unwrap();
        for key in rules.iter().map(|(option, _)| option).chain(ours) {
            let is_shared = include_str!("../../../docs/clouds.md").contains(&format!("| `{key}`"));
            assert!(is_shared || page.contains(&format!("`{key}`")), "{driver}: {key} is missing");
        }
    }
}

#[test]
fn the_clouds_options_work_and_their_secrets_stay_where_they_belong() {
    let folder = Folder::with(&[
        (
            "cloud.providers",
            "aws: {driver: ec2, id: AKIA, key: hunter2, location: eu-west-1, securitygroup: [a], securitygroupid: sg-1}
role: {driver: ec2, id: use-instance-role-credentials, key: use-instance-role-credentials}
hz: {driver: hetzner, key: hunter2, datacenter: fsn1-dc14}
pve: {driver: proxmox, user: a@pve, password: hunter2, url: pve.lan, verify_ssl: no}",
        ),
        (
            "cloud.profiles",
            "aws: {provider: aws, tag: {a: 1}, volumes: [{size: 1}]}\nrole: {provider: role}\nhz: {provider: hz}
pve: {provider: pve, host: one, clone: yes, clone_from: 'two:9000', clone_full: 1, ip_address: 10.0.0.5}",
        ),
    ]);
    let [aws, role, hz, pve] = ["aws", "role", "hz", "pve"].map(|name| {
        assert!(
            folder.resolve(name, &[]).unwrap().explain().iter().all(|set| !set.value.to_string().contains("hunter2"))
        );
        folder.plan(name, &[]).unwrap()
    });
    assert!(
        matches!(aws.driver, Driver::Ec2(it) if it.security_groups == ["a", "sg-1"] && it.tags["a"] == "1" && it.access_key.is_some())
    );
    assert!(matches!(role.driver, Driver::Ec2(it) if it.access_key.is_none()));
    assert!(matches!(hz.driver, Driver::Hetzner(it) if it.region.as_deref() == Some("fsn1")));
    let Driver::Proxmox(it) = pve.driver else { panic!("{:?}", pve.driver) };
    assert_eq!(
        (it.api_root.unwrap().as_str(), it.template.as_deref()),
        ("https://pve.lan:8006/api2/json", Some("9000"))
    );
    assert!(pve.ssh.password.is_none() && it.full_clone && it.nodes == ["one"]);
    let losses = |name| {
        Vec::from_iter(
            folder.resolve(name, &[]).unwrap().remarks.into_iter().filter_map(|it| it.loss.and(Some(it.option))),
        )
    };
    assert_eq!([losses("aws"), losses("pve")].concat(), ["volumes", "password", "verify_ssl"]);
}

#[test]
fn nested_grains_of_every_layer_arrive_and_none_leaks() {
    let plans = Folder::with(&[
        ("cloud", "minion: {grains: {a: {main: 1}}}"),
        ("cloud.conf.d/x.conf", "minion: {master: m}"),
        ("cloud.providers", "site: {driver: saltify, grains: {a: {provider: 2}}}"),
        ("cloud.profiles", "base: {provider: site, grains: {a: {base: 3}}}\np: {extends: base, grains: {a: {own: 4}}}"),
        ("map", "p:\n- one: {grains: {a: {map: 5}}}\n- two"),
    ])
    .listed("map", &[])
    .unwrap();
    assert_eq!(plans[0].grains["a"], json!({"main": 1, "provider": 2, "base": 3, "own": 4, "map": 5}));
    assert_eq!(plans[1].grains["a"], json!({"main": 1, "provider": 2, "base": 3, "own": 4}));
    assert_eq!(Value::from(plans[1].minion.clone()), json!({"master": "m"}));
}

#[test]
fn old_and_untidy_files_work_and_another_cloud_fails_only_when_used() {
    let folder = Folder::with(&[
        (
            "cloud.providers.d/old.conf",
            "\u{feff}---\r\nmixed:\r\n- provider: gce\r\n  id: x\r\n- provider: digital_ocean\r\n  ssh_key_names: a, b\r\n...\r\n---\r\n",
        ),
        ("cloud.providers.d/.old.conf", "{{{"),
        ("cloud.providers.d/old.conf.bak", "{{{"),
        ("cloud.profiles", "ocean:\n  provider: mixed:digital_ocean\n  tags: [\n  a,\nb\n]\naws: {provider: mixed}"),
    ]);
    let plan = folder.plan("ocean", &[]).unwrap();
    assert_eq!(plan.qualified_provider(), "mixed:digitalocean");
    assert!(
        matches!(plan.driver, Driver::DigitalOcean(ocean) if ocean.account_keys == ["a", "b"] && ocean.tags == ["a", "b"])
    );
    assert!(complaint_of(folder.plan("aws", &[])).contains("old.conf:3: unknown driver `gce`"));
}

#[test]
fn toml_wins_a_clash_and_is_not_stopped_by_a_broken_file() {
    let toml = ("profiles/p.toml", "[p]\nprovider = 'saltify'\ngrains.from = 'toml'");
    for theirs in ["p: {provider: saltify, grains: {from: yaml}}", "p: [broken"] {
        let plan =
            Folder::with(&[toml, ("cloud", "keysize: 4096"), ("cloud.profiles", theirs)]).plan("p", &[]).unwrap();
        assert_eq!((plan.grains["from"].as_str(), plan.key_bits), (Some("toml"), 2048));
    }
    assert_eq!(Folder::with(&[("cloud", "keysize: 4096")]).plan("saltify", &[]).unwrap().key_bits, 4096);
}

#[test]
fn a_mistake_names_file_line_and_cause_and_never_a_secret() {
    for (body, expected) in [
        ("password: hunter2\n ssh_host: a", ":4: this is not valid YAML"),
        ("password: \"hunter2", "this is not valid YAML"),
        ("password: @hunter2", ":3: this is not valid YAML"),
        ("password: *hunter2", ":3: this is not valid YAML"),
        ("password: !hunter2", ":3: this value starts with a YAML tag"),
        ("password: a\npassword: hunter2", ":4: this key is already set at"),
        ("password:hunter2\nssh_host: a", "this is not valid YAML"),
        ("ssh_host: a\n  password:hunter2", ":3: `ssh_host` has a space or runs on"),
        ("gateway: {ssh_gateway_password: a,hunter2}", ":3: this is not an option with a value"),
        ("grains:\n\ta: hunter2", "a tab"),
        ("\u{a0}password: hunter2", ":3: this key starts with a no-break"),
        ("ssh_hots: a", ":3: unknown option `ssh_hots` / did you mean `ssh_host`?"),
        ("host: a", "did you mean `ssh_host`?"),
        ("ssh_host:", ":3: `ssh_host` is empty"),
        ("ssh_host: 10.10", ":3: `ssh_host` must be text in quotes"),
        ("sudo: 'no'", ":3: `sudo` must be true or false"),
        ("shutdown_on_destroy: never", ":3: `shutdown_on_destroy` must be true or false"),
        ("make_minion: 0", ":3: `make_minion` must be true or false"),
        ("wait_for_passwd_maxtries: soon", ":3: `wait_for_passwd_maxtries` must be"),
        ("master: {auto_accept: true}", ":3: `master.auto_accept` can't be set"),
        ("win_installer: a.exe", "Linux machines only"),
        ("script_args: git v2019.2.0", "before 3006"),
        ("ssh_host: {{ hunter2 }}", "only maps and rosters"),
    ] {
        let said = complaint_of(profile(body).plan("p", &[]));
        assert!(
            said.contains("cloud.profiles:") && said.contains(expected) && !said.contains("hunter2"),
            "{body}: {said}"
        );
    }
    for slipped in ["ssh_host: a", "minion: {master: a}"] {
        let folder = Folder::with(&[PROVIDER, ("cloud.profiles", &format!("p:\n  provider: site\n{slipped}"))]);
        assert!(complaint_of(folder.plan("p", &[])).contains("cloud.profiles:3: this"));
    }
}

#[test]
fn an_option_that_is_not_carried_out_is_named() {
    let body = "tty: true\nscript: mine\nmake_syndic: true\nkeysise: 1\nimage: x\nscript_args: -PH http://jo:hunter2@proxy -A salt.lan stable 3006";
    let resolved = profile(body).resolve("p", &[]).unwrap();
    let options = Vec::from_iter(resolved.remarks.iter().map(|remark| remark.option.as_str()));
    assert_eq!(options, ["tty", "script", "make_syndic", "keysise", "image", "script_args"]);
    assert!(resolved.remarks[5].loss.as_ref().unwrap().ends_with("not: -P, -H"));
    let plan = resolved.into_outline().unwrap();
    assert_eq!((plan.agent.choice, &plan.minion["master"]), (AgentChoice::Line(3006), &json!("salt.lan")));
}

#[test]
fn a_broken_neighbour_stops_only_those_whom_it_may_concern() {
    let whole = ("cloud.profiles", "p: {provider: site}\nq: {provider: site}");
    for broken in [
        ("cloud.profiles.d/x.conf", "q:\n  disks:\n    a: 1\n   b: 2"),
        ("cloud.profiles.d/x.conf", "q:\n  provider: site\nssh_host: h"),
        ("cloud.profiles.d/x.conf", "other: {provider: site}\n'q':\n\ta: 1"),
        ("profiles/x.toml", "[q]\nprovider = site"),
    ] {
        let folder = Folder::with(&[PROVIDER, whole, broken]);
        assert!(folder.plan("p", &[]).is_ok() && folder.plan("saltify", &[]).is_ok(), "{broken:?}");
        assert!(complaint_of(folder.plan("q", &[])).contains("/x."), "{broken:?}");
    }
    let twice = [
        ("cloud.profiles.d/a.conf", "p: {provider: site}\nssh_host: a"),
        ("cloud.profiles.d/b.conf", "q: {}\nssh_host: b"),
    ];
    assert!(complaint_of(Folder::with(&[PROVIDER, twice[0], twice[1]]).plan("p", &[])).contains("a.conf:2"));
    let listed = ("cloud.providers", "site: {driver: saltify}\npreflight_cmds: [harden]");
    assert!(complaint_of(Folder::with(&[listed, whole]).plan("p", &[])).contains("cloud.providers:2"));
    let unread = Folder::with(&[PROVIDER, whole, ("cloud.providers.d/x.conf", "a: [")]);
    assert!(unread.plan("p", &[]).is_ok() && complaint_of(unread.plan("p", &["provider=b"])).contains("x.conf:"));
    assert!(
        complaint_of(Folder::with(&[PROVIDER, whole, ("cloud.conf.d/x.conf", "a: [")]).plan("p", &[]))
            .contains("x.conf:")
    );
}

#[test]
fn a_guessed_option_gets_the_one_that_is_meant_and_sudo_is_as_true_as_in_salt() {
    for (guess, meant) in [("ssh_password", "password"), ("user", "ssh_username"), ("ssh_key", "key_filename")] {
        let remarks = profile(&format!("{guess}: x")).resolve("p", &[]).unwrap().remarks;
        assert!(remarks[0].loss.as_ref().unwrap().ends_with(&format!("did you mean `{meant}`?")));
    }
    let escalates = |value| !profile(&format!("sudo: {value}")).plan("p", &[]).unwrap().ssh.never_escalate;
    assert_eq!(["ops", "1", "0", "''", "no"].map(escalates), [true, true, false, false, false]);
}

#[test]
fn options_take_their_place_in_the_plan() {
    let plan = |body| profile(body).plan("p", &[]).unwrap();
    assert_eq!(plan("script_args: git v3006.10").agent.choice, AgentChoice::Version("3006.10".parse().unwrap()));
    assert_eq!([plan("deploy: no").role, plan("make_minion: no").role], [Role::Bare, Role::Agent]);
    let jump = plan("gateway: {ssh_gateway: 'gate:2200', ssh_gateway_user: jo}").ssh.jump.unwrap();
    assert_eq!(jump.0[0].to_string(), "jo@gate:2200");
    assert_eq!(plan("ssh_gateway: gate").ssh.jump.unwrap().0[0].to_string(), "root@gate");
    let actions = plan(r#"inline_script: ['echo \"\$A\" \\$B \n']"#).actions;
    assert_eq!(actions.after[0].text, r#"echo "$A" \$B \n"#);
    assert!(plan("start_action: ''").actions.start_action.is_none());
    let renamed = plan("minion: {append_domain: lan}");
    assert_eq!((renamed.id.as_str(), renamed.host.unwrap().host.as_str()), ("web-1.lan", "web-1"));
}

#[test]
fn later_script_args_replace_earlier_ones_whole() {
    let profiles = "p: {provider: site, script_args: -P}\nq: {provider: site}";
    let folder = Folder::with(&[PROVIDER, ("cloud", "script_args: -A old stable 3006"), ("cloud.profiles", profiles)]);
    let [own, inherited] = ["p", "q"].map(|name| folder.plan(name, &[]).unwrap());
    assert_eq!((own.agent.choice, own.minion.get("master")), (AgentChoice::MastersVersion, None));
    assert_eq!(inherited.agent.choice, AgentChoice::Line(3006));
}

#[test]
fn a_reference_is_resolved_or_stops_the_plan() {
    let folder = profile("password: sdb://vault/pw\nssh_port: sdb://vault/port");
    assert!(complaint_of(folder.plan("p", &[])).contains("can't be resolved"));
    let values = [("sdb://vault/pw".into(), json!("x")), ("sdb://vault/port".into(), json!(2200))].into();
    let ssh = folder.resolve("p", &[]).unwrap().into_plan(&values).unwrap().ssh;
    assert!(matches!((ssh.password, ssh.port), (Some(SecretSource::Literal(_)), Some(2200))));
}

#[test]
fn what_is_shown_has_its_origin_and_no_secret() {
    let body = "ssh_port: 2200\npassword: hunter2\ninline_script: [echo hunter2]\nminion: {mysql.pass: hunter2, s3.key: hunter2, proxy: 'http://a:hunter2@b'}";
    let shown = profile(body).resolve("p", &[]).unwrap().explain();
    assert!(
        shown.iter().any(|set| set.key == "ssh.port" && set.value == 2200 && set.origin.ends_with("cloud.profiles:3"))
    );
    assert!(shown.iter().all(|set| !set.value.to_string().contains("hunter2")));
}

#[test]
fn bombs_and_circles_are_refused() {
    let laughs = String::from_iter((1..30).map(|n| format!("  a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)));
    let tower = String::from_iter((1..70).map(|n| format!("  a{n}: &a{n} [*a{}]\n", n - 1)));
    for (body, expected) in [
        (format!("grains:\n  a0: &a0 x\n{laughs}"), "2,000,000 values"),
        (format!("grains:\n  a0: &a0 x\n{tower}"), "64 levels"),
        (format!("grains: {}", "[".repeat(1000)), "64 levels"),
        (format!("grains:\n{}x", "- ".repeat(100_000)), "64 levels"),
        ("grains: &a {b: *a}".into(), "inside its own anchor"),
    ] {
        assert!(complaint_of(profile(&body).plan("p", &[])).contains(expected), "{expected}");
    }
    let circle = Folder::with(&[("cloud", "include: a"), ("a", "include: b"), ("b", "include: a")]);
    assert!(complaint_of(circle.plan("saltify", &[])).contains("b:1: `include` goes in a circle"));
}
