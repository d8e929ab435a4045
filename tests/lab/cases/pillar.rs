//! What an id is given: the preview, a machine's own pillar, and where secrets come from.

use std::collections::BTreeSet;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::kit::*;

const ENVIRONMENTS: [&str; 3] = ["base", "dev", "prod"];

fn write_tops(root: &str, rule: impl Fn(&str) -> String) {
    for name in ENVIRONMENTS {
        sh(&format!("mkdir -p {root}/{name}"));
        std::fs::write(
            format!("{root}/{name}/top.sls"),
            format!("# Rules\n{name}:\n  '{}':\n    - {name}\n", rule(name)),
        )
        .unwrap();
        let values = format!("{name}:\n  password: MARKER-{name}\n  os: {{{{ grains['os'] }}}}\n");
        std::fs::write(format!("{root}/{name}/{name}.sls"), values).unwrap();
    }
}

fn flattened(value: &Value, path: &str) -> serde_json::Map<String, Value> {
    match value.as_object() {
        Some(table) => table
            .iter()
            .flat_map(|(key, child)| flattened(child, format!("{path}:{key}").trim_start_matches(':')))
            .collect(),
        None => [(path.to_owned(), value.clone())].into_iter().collect(),
    }
}

/// Files that we wrote, or that hold what the master was told, in which the marker is in clear.
fn in_clear(scene: &Scene) -> String {
    let (admin, master) = (scene.admin.path("state"), scene.master.path("etc"));
    sh(&format!(
        "grep -rls MARKER {admin} {master} {} {LAB}/tmp/out* {LAB}/tmp/err* | xargs -r grep -l OWN-MARKER || :",
        scene.host.path("/etc/salt/")
    ))
}

#[test]
#[ignore = "needs the lab"]
fn the_preview_and_the_audit_show_a_leak_between_environments() {
    let root = format!("{LAB}/tmp/{}", unique("pillar"));
    write_tops(&root, |_| "*".into());
    let roots = format!(
        "pillar_roots: {}",
        Value::from_iter(ENVIRONMENTS.map(|name| (name, json!([format!("{root}/{name}")]))))
    );
    let Scene { master, host, admin } = Scene::new(Master::signing(VERSION, &[&roots]), Host::ready(""));
    admin.write(
        "settings/profiles/dev.toml",
        "[dev]\nprovider = 'saltify'\nid_pattern = 'dev-.*'\nsaltenv = 'base'\npillarenv = 'dev'",
    );
    let keys = |shown: &Value| Vec::from_iter(shown["keys"].as_object().unwrap().keys().cloned()).join(" ");

    let shown = admin.run("pillar dev-1 -p dev").exits(0).never_says("MARKER").report();
    let prod = &shown["environments"][2];
    assert_eq!(
        (keys(prod), keys(&shown), &prod["given"]),
        ("prod:password prod:os".into(), "dev:password dev:os".into(), &json!(false))
    );
    assert_eq!(
        prod["rules"],
        json!([{"target": "*", "matcher": "compound", "where": format!("{root}/prod/top.sls:3"), "sls": ["prod"]}])
    );
    assert!(admin.sh("$PROVISION pillar dev-1 -p dev").contains("prod: not given, but it can ask for this"));
    admin.run("pillar dev-1 --reveal").exits(0).says("MARKER-prod");
    std::fs::write(master.path("etc/salt/pki/master/minions/prod-1"), public_key(1)).unwrap();
    let readers = admin.run("pillar --who prod:password").exits(0).never_says("MARKER").reports();
    assert_eq!(readers, [json!({"id": "prod-1", "given": true, "environments": ["prod"], "errors": []})]);
    assert_eq!(admin.run("pillar --who prod:pass").exits(0).says("no accepted id").stdout, "");
    std::fs::remove_file(master.path("etc/salt/pki/master/minions/prod-1")).unwrap();
    let enrolment = format!("-p dev dev-1 --host {}", host.name);
    assert_eq!(
        admin.run(&format!("{enrolment} --dry-run")).is("planned").never_says("MARKER").report()["pillar"][2]["name"],
        "prod"
    );
    let found = admin.run("audit").exits(1).reports();
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| format!("{} {}", it["code"], it["where"]))),
        ["dev", "prod"].map(|name| format!("\"pillar_catch_all\" \"{root}/{name}/top.sls:3\""))
    );

    write_tops(&root, |name| if name == "base" { "*".into() } else { format!("{name}-*") });
    let before = admin.run("pillar dev-1 -p dev --reveal").exits(0).never_says("MARKER-prod").report();
    admin.run(&enrolment).is("enrolled");
    assert_eq!(before["keys"], json!(flattened(&master.job("dev-1", &["pillar.items"]), "")));
    assert_eq!(admin.run("pillar dev-1 --reveal").report(), before);
    assert_eq!(admin.run("audit").exits(0).stdout, "");

    admin.write("map.toml", "[dev]\nprod-1 = {}");
    admin.write("roster", "prod-1: 192.0.2.1");
    for route in ["-p dev prod-1", "-m map.toml", "-p dev --roster roster", "token create -p dev --name prod-1"] {
        admin.run(route).fails(3, "id_outside_pattern");
    }
    std::fs::write(format!("{root}/dev/dev.sls"), "a: MARKER: [").unwrap();
    admin.run("pillar dev-1 -v").exits(1).says("Rendering SLS 'dev' failed").never_says("MARKER");
}

#[test]
#[ignore = "needs the lab"]
fn a_machines_own_pillar_reaches_it_alone_and_goes_with_it() {
    let scene = Scene::new(Master::signing(VERSION, &["user: daemon", "pillar_cache: True"]), Host::ready(""));
    let (Scene { master, admin, .. }, id, other) = (&scene, scene.id(), Host::ready(""));
    let main = master.path("etc/salt/master");
    admin.sh(&format!("printf 'ext_pillar:\\n\\n  # Ours\\n  - cmd_yaml:\\n      \"echo theirs: 1\"\\n\\n# Later\\ntimeout: 6' >>{main}"));
    let admin = admin.in_the_lab().with("DB", "OWN-MARKER \"é\\n{{ 1 }}");
    admin.set(&format!("master_restart = '{} restart {}'", repository("tests/lab/bin/master").display(), master.name));
    admin.write("map.toml", &format!("[saltify.{id}.pillar]\ndb = {{ password = {{ env = 'DB' }}, port = 5432 }}"));
    scene.unharmed_by(|| {
        admin.run("-m map.toml").fails(1, "pillar_not_set_up");
        scene.admin.run("-m map.toml").fails(2, "secret").says("pillar.db.password");
    });
    let config = || admin.sh(&format!("cat {main} {main}.d/*"));
    let before = config();
    admin.run("master setup-pillar --dry-run").is("planned");
    admin.run("master setup-pillar --set master_restart=/bin/false").exits(1);
    assert_eq!(config(), before);
    admin.run("master setup-pillar").is("updated").says("to ext_pillar in");
    admin.run("master setup-pillar").is("unchanged");

    let stored = master.path(&format!("etc/salt/pki/master/provision-pillar/{id}.asc"));
    admin.fail_after("start", "-m map.toml");
    assert!(!std::fs::exists(&stored).unwrap());
    admin.run("-m map.toml -v").is("enrolled");
    let own = json!({"theirs": 1, "db": {"password": "OWN-MARKER \"é\\n{{ 1 }}", "port": 5432}});
    assert_eq!(master.job(id, &["pillar.raw"]), own);
    admin.run("-m map.toml").is("unchanged");
    admin.run("config show -m map.toml").exits(0);
    admin.with("DB", "OWN-MARKER 2").run("-m map.toml").is("updated");
    assert_eq!(master.job(id, &["pillar.raw"])["db"]["password"], "OWN-MARKER 2");
    admin.fail_after("preseed", "-m map.toml");
    admin.run(&format!("pillar {id}")).exits(0).says("db:password");

    let service = Service::of(&admin);
    other.run(&service.token(&format!("--name {id}-2")).line).exits(0);
    assert_eq!(master.job(&format!("{id}-2"), &["pillar.items"]), json!({"theirs": 1}));
    assert_eq!(master.job(id, &["pillar.items"])["db"]["password"], "OWN-MARKER 2");
    assert_eq!(in_clear(&scene), "");
    assert_eq!(admin.run("audit").exits(0).stdout, "");
    admin.run(&format!("-d -y {id}")).is("destroyed");
    assert!(!std::fs::exists(&stored).unwrap());

    admin.write("settings/profiles/p.toml", "[saltify]\nprovider = 'saltify'\npillar.key = { env = 'DB' }");
    service.admin.run(&format!("-d -y {id}-2")).is("destroyed");
    let mut service = service;
    service.stop(rustix::process::Signal::TERM);
    service.start();
    scene.host.run(&service.token("--pattern host[0-9]+").line).exits(0);
    assert_eq!(master.job(id, &["pillar.get", "key"]), own["db"]["password"]);
}

#[test]
#[ignore = "needs the lab"]
fn secrets_from_either_keyring_and_from_a_real_vault() {
    let scene = Scene::new(
        Master::signing(VERSION, &[]),
        Host::ready("echo root:hunter2 | chpasswd; rm /root/.ssh/authorized_keys"),
    );
    let admin = &scene.admin;
    admin.run("master setup-pillar --no-restart").is("updated").says("make a GPG key");
    admin.sh("gpg -q --batch --passphrase '' --quick-generate-key me future-default default never");
    let sealed = |home: &str, to: &str| {
        admin.sh(&format!("echo hunter2 | gpg -q --batch --homedir {home} -ea -r {to} | sed 's/^/    /'"))
    };
    let log_in = |admin: &Admin, source: &str| {
        admin.write("settings/profiles/p.toml", &format!("[saltify]\nprovider = 'saltify'\nssh.password = {source}"));
        admin.run(&scene.enrolment("--dry-run -v")).never_says("hunter2")
    };
    let [masters, own] = [sealed(&scene.master.path("etc/salt/gpgkeys"), "provision"), sealed(".gnupg", "me")];
    log_in(admin, &format!("'''\n{masters}'''")).is("planned");
    log_in(admin, &format!("'''\n{own}'''")).is("planned");
    log_in(admin, &format!("{{ file = '{}' }}", admin.write("pass.asc", &own))).is("planned");
    let logins = || scene.host.sh("grep -c password /var/log/sshd.log");
    let before = logins();
    log_in(&admin.with("GNUPGHOME", "/nonexistent"), &format!("'''\n{own}'''")).fails(2, "secret");

    let program = cached("conda/bin/vault").display().to_string();
    let words = [
        "server",
        "-dev",
        "-dev-tls",
        "-dev-tls-cert-dir=.",
        "-dev-listen-address=127.0.0.1:28200",
        "-dev-root-token-id=root-MARKER",
        "-dev-no-store-token",
    ];
    let mut vault = admin.program(&program).args(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let user = admin.with("VAULT_ADDR", "https://127.0.0.1:28200").with("VAULT_TOKEN", "root-MARKER");
    let trusting = user.with("VAULT_CACERT", &admin.path("vault-ca.pem"));
    eventually("Vault is up", || {
        trusting
            .sh(&format!("{program} kv put secret/lab/ssh password=hunter2 user=root >/dev/null 2>&1 && echo up || :"))
            == "up"
    });
    trusting.sh(&format!("{program} secrets enable -path=team/kv kv-v2; {program} secrets enable -path=old kv; sleep 1; {program} kv put team/kv/ssh only=hunter2"));
    for (admin, place, why) in [
        (&user, "secret/lab/ssh#password", "did not answer"),
        (&trusting, "secret/lab/ssh", "password, user"),
        (&trusting, "secret/lab/none#password", "Vault has no"),
        (&trusting, "old/ssh#password", "version 2"),
        (&trusting.with("VAULT_TOKEN", "wrong"), "secret/lab/ssh#password", "token is wrong"),
        (&trusting.with("VAULT_ADDR", "http://192.0.2.1"), "secret/lab/ssh#password", "must be https"),
    ] {
        log_in(admin, &format!("{{ vault = '{place}' }}")).fails(2, "secret").says(why).never_says("MARKER");
    }
    admin.write("map.toml", &format!("[saltify]\n{} = {{}}\nb.pillar.key.vault = 'secret/none#a'", scene.id()));
    log_in(&trusting, "{ vault = 'secret/none' }").exits(2);
    admin.write("settings/profiles/p.toml", "[saltify]\nprovider = 'saltify'\nssh.password.vault = 'team/kv/ssh'");
    trusting.run("-m map.toml").fails(2, "secret").says("b: the secret `pillar.key`");
    assert_eq!(logins(), before);
    log_in(&trusting, "{ vault = 'secret/lab/ssh#password' }").is("planned");
    admin.set("vault = { address = 'https://127.0.0.1:28200', ca_file = '../vault-ca.pem', token.command = 'echo root-MARKER' }");
    log_in(admin, "{ vault = 'team/kv/ssh' }").is("planned");
    vault.kill().unwrap();
    vault.wait().unwrap();
}

/// An admin whose profile `any` plans machines at a provider that has none.
fn planner(master: &Master) -> Admin {
    let admin = Admin::of(master);
    let plugin = r#"case $(cat) in *'"draft"'*) r='"x"' ;; *) r=[] ;; esac; echo "{\"protocol\":1,\"result\":$r}""#;
    admin.write_program("settings/empty", &format!("#!/bin/sh\n{plugin}\n"));
    admin.write("settings/providers/empty.toml", "[empty]\ndriver = 'plugin'\ncommand = './empty'");
    admin.write("settings/profiles/any.toml", "[any]\nprovider = 'empty'");
    admin
}

/// A fleet's dry run shares one rendering of a plain top file, and must still agree with Salt's own compiler.
fn a_dry_run_matches_each_machine_by_its_own_id_and_grains(version: &str) {
    let rules = [
        ("glob", "'a*': [match: glob, "),
        ("pcre", "'b.': [match: pcre, "),
        ("list", "'a1,c1': [match: list, "),
        ("grain", "'role:db': [match: grain, "),
        ("compound", "'G@role:db and not b1 or N@vip': ["),
        ("group", "vip: [match: nodegroup, "),
        ("nogroup", "absent: [match: nodegroup, "),
    ];
    let plain = String::from_iter(rules.map(|(sls, rule)| format!("  {rule}{sls}]\n")));
    let master = Master::up(version, &["nodegroups: {vip: 'L@c1,b2'}"]);
    let admin = planner(&master);
    admin.write("map.toml", "[any]\na1 = {}\nb1.grains.role = 'db'\nb2 = {}\nc1 = {}\nd1.grains.role = 'db'");
    for (sls, _) in rules {
        std::fs::write(master.path(&format!("srv/pillar/{sls}.sls")), format!("{sls}: 1")).unwrap();
    }
    for extra in ["", "  '{{ grains.id }}': [{{ 'nogroup' if grains.id == 'b2' else 'glob' }}]\n"] {
        std::fs::write(master.path("srv/pillar/top.sls"), format!("base:\n{plain}{extra}")).unwrap();
        for report in admin.run("-m map.toml --dry-run").is("planned").reports() {
            let id = report["id"].as_str().unwrap();
            let role = if ["b1", "d1"].contains(&id) { "--set grains.role=db" } else { "" };
            let compiled = admin.run(&format!("pillar {id} -p any {role}")).exits(0).report();
            let matched = report["pillar"][0]["rules"].as_array().unwrap().iter();
            assert_eq!(
                BTreeSet::from_iter(matched.map(|rule| rule["sls"][0].as_str().unwrap())),
                BTreeSet::from_iter(compiled["keys"].as_object().unwrap().keys().map(String::as_str)),
                "{id} on {version}"
            );
        }
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_dry_run_matches_on_3007() {
    a_dry_run_matches_each_machine_by_its_own_id_and_grains(VERSION);
}

#[test]
#[ignore = "needs the lab"]
fn full_a_dry_run_matches_on_3006_and_3008() {
    [VERSIONS[0], VERSIONS[2]].into_iter().for_each(a_dry_run_matches_each_machine_by_its_own_id_and_grains);
}

#[test]
#[ignore = "needs the lab"]
fn ctrl_c_of_a_dry_run_does_not_wait_for_the_machines_in_line() {
    let master = Master::up(VERSION, &[]);
    let (admin, log) = (planner(&master), master.path("rendered"));
    let top = format!("{{% do salt['cmd.shell']('echo ' ~ grains.id ~ ' >>{log}; sleep 2') %}}\nbase: {{}}");
    std::fs::write(master.path("srv/pillar/top.sls"), top).unwrap();
    let running = admin.start(&format!("-p any --dry-run {}", String::from_iter((0..30).map(|n| format!("w{n} ")))));
    eventually("the first is being rendered", || std::fs::exists(&log).unwrap());
    running.signal(Signal::INT).exits(130);
    assert!(BTreeSet::from_iter(read(&log).lines()).len() < 15, "{}", read(&log));
}
