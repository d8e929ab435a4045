//! Minions that were there before provision: targets, `adopt`, `status` and `history`.

use serde_json::{Value, json};

use crate::kit::*;

fn with_tree(version: &str, parent: &str) -> Host {
    let host = Host::bare();
    let tarball = cached(&format!("salt-{version}/agent.tar"));
    sh(&format!("mkdir -p {0}; tar -xf {1} -C {0}", host.path(parent), tarball.display()));
    host
}

/// `db` is 3006 from pip, with a unit and a config folder of its own. `web-1` is a package of 3007, and `web-2` a onedir
/// of 3008 that was started in a shell.
fn inherited(master: &Master) -> [Host; 3] {
    let hosts =
        [with_tree(VERSIONS[0], "/srv/python"), Host::ready(INSTALL_PACKAGE), with_tree(VERSIONS[2], "/opt/saltstack")];
    let [pip, package, onedir] = &hosts;
    pip.configure_by_hand(master, "db", "/srv/config");
    pip.sh(r"cd /srv/python/salt; rm salt* lib/python3*/site-packages/relenv.pth; echo 'grains: {role: db}' >>/srv/config/minion
        printf '#!/srv/python/salt/bin/python3\nfrom salt.scripts import salt_minion\nsalt_minion()\n' >bin/salt-minion; chmod +x bin/salt-minion
        printf '[Service]\nExecStart=/srv/python/salt/bin/salt-minion -c /srv/config\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/venv-salt-minion.service
        systemctl enable --now venv-salt-minion");
    package.configure_by_hand(master, "web-1", "/etc/salt");
    package.sh("echo 'role: web' >/etc/salt/grains; systemctl enable --now salt-minion");
    onedir.configure_by_hand(master, "web-2", "/etc/salt");
    onedir.sh("echo 'role: web' >/etc/salt/grains; /opt/saltstack/salt/salt-minion -d </dev/null >/dev/null 2>&1");
    hosts.iter().for_each(|host| drop(host.sh("systemctl stop ssh")));
    ["db", "web-1", "web-2"].iter().for_each(|id| master.hears_again(id));
    hosts
}

fn takes_over_an_estate(masters_version: &str) {
    let master = Master::signing(
        masters_version,
        &["nodegroups: {front: 'G@role:web', two: 'L@db,web-2', slip: '* and not N@absent'}"],
    );
    let (hosts, admin) = (inherited(&master), Admin::of(&master));
    let untouched = || hosts.each_ref().map(|host| (host.sh("cat /var/run/salt-minion.pid"), host.snapshot()));
    sh(&format!("cd {}; cp master.pub 'minions_pre/who, me?'", master.path("etc/salt/pki/master")));

    admin.run("status").fails(1, "state").says("provision adopt --all");
    let (before, events) = (untouched(), master.listen());
    let adopted = admin.run("adopt --all --timeout 2m").is("adopted").never_says("warning");
    assert_eq!(adopted.column("agent_version"), json!(VERSIONS));
    assert_eq!(adopted.column("trust"), json!(["signed", "signed", "signed"]));
    let ways = [("pip", json!("venv-salt-minion")), ("package", json!("salt-minion")), ("onedir", Value::Null)];
    for ((report, host), (install, service)) in adopted.reports().iter().zip(&hosts).zip(ways) {
        let claims = &admin.record(report["id"].as_str().unwrap())["adopted"];
        assert_eq!((&claims["install"], &claims["service"], claims), (&json!(install), &service, &report["claims"]));
        assert_eq!((&claims["addresses"][0], &claims["masters"]), (&json!(host.address), &json!([master.address])));
        assert_eq!(
            (&claims["host_keys"], &claims["machine_id"]),
            (&json!([host.host_key()]), &json!(host.sh("cat /etc/machine-id")))
        );
    }
    let first_job = events.so_far().into_iter().find(|event| event["tag"].as_str().unwrap().ends_with("/new"));
    assert_eq!(first_job.unwrap()["data"]["tgt"], json!(["db", "web-1", "web-2"]));
    admin.run("adopt --all --timeout 2m").is("unchanged");
    assert_eq!(admin.run("doctor db web-* --timeout 2m").exits(0).column("examined"), json!([true, true, true]));
    admin.run("doctor").exits(0);
    assert_eq!(untouched(), before);

    admin.run("status --timeout 2m").exits(0).says("1 of the master's keys, 0 of them accepted");
    let all = admin.run("status --all --timeout 2m").exits(0).says("by version: 3006.29 (1), 3007.16 (1), 3008.4 (1)");
    assert_eq!(all.column("key"), json!(["accepted", "accepted", "accepted", "pending"]));
    chooses_by_the_masters_matcher(&admin);

    admin.write("settings/profiles/web.toml", "[web]\nprovider = 'saltify'\ngrains.role = 'web'\ngrains.rack = 7");
    admin.run("adopt -p web web-2 --timeout 2m").is("updated").says("its profile from saltify to web");
    hosts[0]
        .sh("mkdir -p /srv/config/minion.d; echo 'master: [a.invalid, b.invalid]' >/srv/config/minion.d/moved.conf");
    hosts[1].sh("systemctl disable salt-minion; rm /etc/salt/minion");
    let drift = json!([
        ["its config was changed", format!("its masters are a.invalid, b.invalid in place of {}", master.address)],
        ["its config was deleted", "its service is disabled"],
        ["it lacks the grain rack"]
    ]);
    assert_eq!(admin.run("status --timeout 2m").exits(1).column("drift"), drift);

    hosts[0].sh("systemctl kill --signal=KILL venv-salt-minion");
    std::fs::remove_dir_all(admin.path("state/seen")).unwrap();
    assert!(admin.run("status db --timeout 1s").exits(1).report()["last_seen"].is_string());
    hosts[0].sh("systemctl start ssh");
    admin.knows(&hosts[0]);
    admin.run("doctor db --timeout 1s").exits(1).says("not_examined").says("--host");
    let found = admin.run(&format!("doctor db --timeout 1s --host {}", hosts[0].name)).exits(1);
    found.says("/srv/config/minion.d/moved.conf:1").says("service venv-salt-minion start");

    admin.write("roster", &format!("db: {}", hosts[0].address));
    admin.run("rekey --roster roster d*").fails(2, "usage").says("add -y");
    assert_eq!(admin.run("rekey --roster roster db --via ssh --dry-run").report()["host"], hosts[0].address);

    admin.run("-d -G role:web").fails(2, "usage").says("web-2: revoke its key").says("a minion's own claim");
    admin.with("SUDO_USER", "jo").run("-d -y web-*").is("destroyed").never_says("own claim");
    assert_eq!((master.accepted("web-2"), master.accepted("db").is_some()), (None, true));
    admin.sh("gzip state/history.jsonl");
    let history = admin.run("history web-2").exits(0);
    assert_eq!(history.column("outcome"), json!(["adopted", "updated", "removed"]));
    assert_eq!((&history.report()["user"], &history.report()["from"]["profile"]), (&json!("jo"), &json!("web")));
}

fn chooses_by_the_masters_matcher(admin: &Admin) {
    let planned =
        |words: &[&str]| Ran::of(&mut admin.command(&[&["-d", "--dry-run", "--json", "-j1"], words].concat()));
    for (target, ids, by_claim) in [
        (&["web-[2-9]", "d?"][..], json!(["web-2", "db"]), false),
        (&["-G", "role:web"], json!(["web-1", "web-2"]), true),
        (&["-C", "G@role:* and not web-1"], json!(["db", "web-2"]), true),
        (&["-N", "front"], json!(["web-1", "web-2"]), true),
        (&["-N", "two"], json!(["db", "web-2"]), false),
    ] {
        let ran = planned(target).is("planned");
        assert_eq!((ran.column("id"), ran.stderr.contains("own claim")), (ids, by_claim), "{target:?}");
    }
    planned(&["-G", "role:mail"]).fails(2, "no_match");
    planned(&["-N", "slip"]).fails(2, "usage").says("the nodegroup absent");
    planned(&["-C", "R@%cluster"]).fails(2, "usage");
    admin.run("rekey web-*").fails(2, "usage").says("add -y").says("web-2: give it a new key");
    admin.run_on_terminal("upgrade --all", &[("Go on? [y/N] ", "n")]).exits(2).says("db: swap its agent");
    admin.run("roster -G role:web").fails(2, "no_match").says("logged in to");
}

#[test]
#[ignore = "needs the lab"]
fn three_ways_and_three_lines_are_adopted_with_no_ssh_and_no_restart() {
    takes_over_an_estate(VERSIONS[2]);
}

#[test]
#[ignore = "needs the lab"]
fn full_an_estate_under_3006_and_3007() {
    VERSIONS[..2].iter().for_each(|version| takes_over_an_estate(version));
}

#[test]
#[ignore = "needs the lab"]
fn a_lying_minion_gains_nothing() {
    // With that cache off, Salt's matcher takes any compound for every minion.
    let (master, victim, liar) =
        (Master::signing(VERSION, &["minion_data_cache: False"]), Host::bare(), Host::ready(""));
    let (admin, id) = (Admin::of(&master).with("PASSWORD", "LOGIN-MARKER"), &liar.name);
    admin.knows(&victim);
    admin.set("ssh = { password.env = 'PASSWORD', accept_new_host_key = true }");
    let module = r#"
def ping(): return True
def version(**job):
    __salt__["event.send"]("salt/job/%s/ret/ghost" % job["__pub_jid"], {"id": "ghost", "return": {}})
    return eval(open("/etc/lie").read())
"#;
    liar.sh(&format!(
        r#"mkdir -p /etc/salt/minion.d /srv/lies/modules; echo '"3007.16"' >/etc/lie
        echo '{}' >/etc/ssh/ssh_host_rsa_key.pub; printf '%s' '{module}' >/srv/lies/modules/test.py
        printf 'module_dirs: [/srv/lies]\ngrains: {{ipv4: [{}, "-oProxyCommand=x"], host: {}}}' >/etc/salt/minion.d/lies.conf"#,
        victim.host_key(),
        victim.address,
        victim.name
    ));
    liar.enrol_by_hand(&master, id);
    sh(&format!("cd {}; cp master.pub minions/ghost", master.path("etc/salt/pki/master")));
    admin.run("status -C G@os:none").fails(2, "usage").says("minion_data_cache");

    let adopt = || admin.run(&format!("adopt {id} --timeout 2m")).exits(0);
    for (lie, said) in [
        (r#""x" * 300_000"#, "its answer is over 128 KiB"),
        (r#"__import__("functools").reduce(lambda inner, _: [inner], range(300), 0)"#, "makes no sense"),
        (r#""\x1b[2J" * 999"#, r"it runs Salt \u{1b}[2J"),
    ] {
        std::fs::write(liar.path("/etc/lie"), lie).unwrap();
        adopt().says(said).never_says("\x1b");
        assert!(admin.record(id).to_string().len() < 3000);
    }
    liar.sh(r#"echo '"3007.16"' >/etc/lie"#);
    let claims = adopt().report()["claims"].take();
    assert_eq!((&claims["addresses"][0], &claims["host_keys"][1]), (&json!(victim.address), &json!(victim.host_key())));
    eventually("only the liar answers", || {
        admin.run(&format!("status ghost {id} --timeout 3s")).column("answering") == json!([false, true])
    });

    liar.sh("systemctl kill --signal=KILL salt-minion");
    let calls = || {
        [&victim, &liar]
            .map(|host| host.sh("grep -c -e Accepted -e Failed -e 'authenticating user' /var/log/sshd.log || :"))
    };
    let connections = victim.sh("grep -c Connection /var/log/sshd.log || :");
    admin.run(&format!("doctor {id} --timeout 1s")).exits(1).says("is not known");
    admin.run(&format!("rekey {id} --via ssh")).fails(3, "host_key_unknown");
    admin.run(&format!("-p saltify {id}")).fails(3, "host_key_unknown");
    admin.run("roster").exits(0).never_says(&victim.address);
    admin.run(&format!("-d -y {id}")).is("destroyed");
    assert_eq!(
        (calls(), victim.sh("grep -c Connection /var/log/sshd.log || :")),
        (["0".into(), "0".into()], connections)
    );
}
