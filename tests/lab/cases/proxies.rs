//! Proxy minions, and Python packages for the agent.

use serde_json::json;

use crate::kit::*;

const DUMMY: &str = "[router]\nprovider = 'saltify'\nproxy.proxytype = 'dummy'\n";

fn wheels(name: &str) -> String {
    cached(&format!("wheels/{name}")).display().to_string()
}

#[test]
#[ignore = "needs the lab"]
fn three_proxies_beside_a_minion_have_a_key_each() {
    let scene = Scene::ready("echo unknown >/opt/saltstack/salt/.provision-agent");
    let Scene { master, host, admin } = &scene;
    let ids = [(); 3].map(|()| unique("Router"));
    admin.write("settings/profiles/router.toml", DUMMY);
    admin.run(&format!("-p router {}", ids[0])).fails(2, "usage").says("--host");
    scene.unharmed_by(|| drop(admin.fail_after("prove", &format!("-p router {} --host {}", ids[0], host.name))));

    let entries =
        String::from_iter(ids.iter().map(|id| format!("{id} = {{ host = '{}', grains.rack = '{id}' }}\n", host.name)));
    admin.write("map.toml", &format!("[router]\n{entries}[saltify.{0}]\nhost = '{0}'", host.name));
    assert_eq!(admin.run("-m map.toml").is("enrolled").reports().len(), 4);
    let key = |id: &str| master.accepted(id).unwrap();
    let keys = std::collections::BTreeSet::from_iter(ids.iter().chain([&host.name]).map(|id| key(id)));
    assert_eq!(keys.len(), 4);
    assert_eq!(master.job(&ids[1], &["grains.get", "rack"]), json!(ids[1]));
    assert!(host.test(&format!(
        "systemctl is-enabled salt-proxy@{0}; grep -x 'always_verify_signature: true' /etc/salt/proxy.d/{0}/*.conf",
        ids[1]
    )));
    admin.run("-m map.toml").is("unchanged");

    admin.run(&format!("-p saltify {} --replace", ids[0])).fails(3, "id_taken").says("on record as a proxy");
    admin.run(&format!("rekey {}", ids[0])).is("updated");
    assert!(!keys.contains(&key(&ids[0])));
    admin
        .run(&format!("-d -y --purge {} --set shutdown_on_destroy=true", ids[1]))
        .is("destroyed")
        .says("other minions on the machine run from it");
    assert_eq!(
        host.sh(&format!("find /etc /var/cache /var/log -name '*{}*'; pgrep -f 'proxyi[d]={0} ' || :", ids[1])),
        ""
    );
    assert_eq!(admin.run("status --timeout 60s").exits(0).reports().len(), 3);
}

#[test]
#[ignore = "needs the lab"]
fn full_a_netmiko_proxy_logs_in_with_a_password_from_encrypted_pillar() {
    let device = Host::up("--init none", "echo admin:DEVICE-MARKER | chpasswd");
    let Scene { master, host, admin } = Scene::new(Master::signing(VERSION, &[]), Host::ready(""));
    admin.run("master setup-pillar --no-restart").is("updated");
    admin.write("settings/profiles/netmiko.toml", &read(repository("profiles/netmiko.toml")));
    let admin = admin.with("DEVICE_PASSWORD", "DEVICE-MARKER");
    let flags = format!(
        "-p netmiko Switch1 --host {} --set proxy.host={} --set proxy.device_type=linux --set proxy.username=admin",
        host.name, device.address
    );
    let before = host.snapshot();
    admin.run(&format!("{flags} --set extension_wheels={}", wheels("vault"))).fails(1, "extension").says("netmiko");
    assert_eq!(host.snapshot(), before);

    master.control("restart");
    let flags = format!("{flags} --set extension_wheels={}", wheels("netmiko"));
    admin.run(&format!("{flags} -v")).is("enrolled").never_says("MARKER");
    assert!(master.job("Switch1", &["netmiko.send_command", "uname -n"]).as_str().unwrap().contains(&device.name));
    assert_eq!(
        sh(&format!(
            "grep -rl DEVICE-MARKER {} {} {} || :",
            admin.path("state"),
            master.path("etc"),
            host.path("/etc/")
        )),
        ""
    );
    admin.run(&flags).is("unchanged");
    admin.with("DEVICE_PASSWORD", "wrong").run(&format!("{flags} --set answer_timeout=10s")).fails(1, "no_answer");
    master.hears("Switch1");
}

#[test]
#[ignore = "needs the lab"]
fn full_extensions_and_proxies_outlive_an_upgrade_to_the_newest_salt() {
    let scene = Scene::new(Master::signing(VERSIONS[2], &[]), Host::ready(""));
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    admin.run("master setup-pillar --no-restart").is("updated");
    let flags = format!(
        "--agent {VERSION} --set extensions=saltext-vault --set extension_wheels={} --set pillar.a=1",
        wheels("vault")
    );
    scene.unharmed_by(|| drop(scene.enrol(&flags).fails(1, "master").says("restart the master")));
    master.control("restart");
    scene.enrol(&flags).is("enrolled").says("install saltext-vault");
    assert_eq!(
        host.sh("cd /opt/saltstack; ls -d * salt/extras-*/salt*/ | grep -v dist-info"),
        "salt\nsalt/extras-3.10/saltext/"
    );
    admin.write("settings/profiles/router.toml", &format!("{DUMMY}proxy.password = 'any'"));
    admin.run(&format!("-p router Router1 --host {id}")).is("enrolled");

    host.sh(r"printf '[Service]\nExecStart=sleep 1d\n' >/etc/systemd/system/salt-proxy@.service; systemctl start salt-proxy@theirs");
    // The new agent has another Python, so it needs the wheels again.
    scene.unharmed_by(|| drop(scene.run("upgrade").fails(1, "extension").says("Python 3.14").says("extension_wheels")));
    admin.set(&format!("extension_wheels = '{}'", wheels("vault")));
    scene
        .run("upgrade")
        .is("updated")
        .says("salt-proxy@theirs runs")
        .says("salt-proxy@Router1 runs from the same agent, and was restarted");
    assert_ne!(master.job(id, &["sys.list_functions", "vault"]), json!([]));
    host.sh("/opt/saltstack/salt/bin/python3 -c 'import saltext.vault'");
    eventually("the proxy runs the new Salt", || master.job("Router1", &["test.version"]) == VERSIONS[2]);
    admin.run("upgrade Router1").is("unchanged");
    admin.run("rekey Router1").is("updated");
    admin.run("status --timeout 60s").exits(0);
}
