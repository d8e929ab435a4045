//! All that an enrolment over SSH does, by a join; and the service under a flood.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::io::AsyncReadExt;
use tokio::net::TcpSocket;

use super::joins::leaves_it_alone;
use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn a_join_takes_over_and_carries_out_its_actions_and_converges() {
    let (master, state) = (Master::shared(), unique("state"));
    let (admin, host) = (Admin::of(&master), Host::ready("mkdir -p /etc/salt; echo 'id: another' >/etc/salt/minion"));
    let (file, id) = (admin.write("motd", "welcome\n"), &host.name);
    let mut service = Service::of(&admin);
    // A restart has it read the settings at once.
    let set = |service: &mut Service, more: &str| {
        let actions = format!(
            "file_map = {{ '{file}' = '/etc/lab/motd' }}\nstart_action = 'state.apply {state}'
            inline_script = ['echo last >>/var/order', 'exit 7']\nleave_at_shutdown = true
            extension_wheels = '{}'",
            cached("wheels/jinja").display()
        );
        admin.write("settings/profiles/all.toml", &format!("[saltify]\nprovider = 'saltify'\n{actions}\n{more}"));
        service.stop(Signal::TERM).exits(0);
        service.start();
    };
    set(&mut service, "preflight_cmds = ['echo no way; exit 9']");
    leaves_it_alone(&host, &service.token(&format!("--name {id}")).line).exits(3).says("--takeover");
    let token = service.token(&format!("--name {id} --takeover"));
    leaves_it_alone(&host, &token.line).exits(1).says("ended with status 9").says("| no way");

    let working = "preflight_cmds = ['cat /etc/lab/motd >/var/order']";
    set(&mut service, working);
    master.write_state(&state, "acted: {cmd.run: [name: 'test -e /var/mended && echo state >>/var/order']}");
    leaves_it_alone(&host, &token.line).exits(1).says("start_action").says("1 of 1 states failed");
    assert!(master.keys(id).is_empty());

    host.sh("touch /var/mended");
    let token = service.token(&format!("--name {id} --takeover"));
    host.run(&token.line).exits(0).says("enrolled").says("warning: inline_script").says("status 7");
    assert_eq!(host.sh("cat /var/order /etc/salt/backup-*/minion"), "welcome\nstate\nlast\nid: another");
    leaves_it_alone(&host, &token.line).exits(0).says("unchanged");

    // The spent token and the public key are not enough for the config, or for a file.
    let key = host.public_key();
    assert_eq!(service.claim(&token, id, &key).answer(), "403 token_spent");
    let stolen = format!(
        "curl -sk -o /dev/null -w '%{{http_code}}' --oauth2-bearer {} https://{}/v1/file/0",
        token.text, service.address
    );
    assert_eq!(sh(&stolen), "403");

    set(&mut service, &format!("{working}\nminion.user = 'absent'"));
    host.run(&token.line).exits(1).says("no such user");
    assert!(host.test("systemctl -q is-active salt-minion") && host.test("systemctl -q is-active provision-leave"));

    set(&mut service, &format!("{working}\ngrains.role = 'db'\nextensions = ['jinja2<3.1.5']"));
    host.sh("systemctl kill --signal=KILL salt-minion; systemctl stop salt-minion");
    host.run(&token.line).exits(0).says("updated");
    assert_eq!((master.job(id, &["grains.get", "role"]), master.accepted(id)), ("db".into(), Some(key)));
    assert!(host.sh("salt-pip show jinja2").contains("Version: 3.1.4") && host.sh("wc -l </var/order") == "3");

    admin.run(&format!("token create -p saltify --name {id}")).exits(0).says("can't be used now");
    admin.run(&format!("token create -p saltify --name {id} --replace")).exits(0).never_says("can't be used");
    admin.run("token create -p saltify --pattern web-*").exits(0).says("`web-.*` may be what you mean");
    admin.knows(&host);
    admin.run(&format!("-d -y {id} --host {id}")).is("destroyed");
    assert!(host.denies("ls /etc/salt /etc/systemd/system/* | grep -q provision-leave"));
}

#[test]
#[ignore = "needs the lab"]
fn a_join_gets_through_a_flood_and_health_follows_the_master() {
    let master = Master::signing(VERSION, &[]);
    let (service, host) = (Service::of(&Admin::of(&master)), Host::ready(""));
    let token = service.token(&format!("--name {}", host.name));
    // Its first connection is ended, as if it had been pushed out.
    host.sh(
        r#"printf '#!/bin/sh\nrm /usr/local/bin/curl; exit 56' >/usr/local/bin/curl; chmod +x /usr/local/bin/curl"#,
    );
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();

    // 4,480 silent connections, each made anew when it is ended. The service has room for 4,096.
    let (flood, target) = (tokio::runtime::Runtime::new().unwrap(), service.address.parse::<SocketAddr>().unwrap());
    sh("for n in $(seq 64); do echo address add 10.77.240.$n/16 dev lab0; done | ip -batch -");
    for number in 0..64 * 70 {
        flood.spawn(async move {
            loop {
                let socket = TcpSocket::new_v4().unwrap();
                socket.bind(([10, 77, 240, (number % 64 + 1) as u8], 0).into()).unwrap();
                if let Ok(mut stream) = socket.connect(target).await {
                    let _ = stream.read(&mut [0]).await;
                }
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        });
    }
    eventually("the flood is felt", || service.metric("provision_dropped_total{reason=\"pushed_out\"}") > 1000);
    host.run(&token.line).exits(0).says("enrolled").never_says("curl");
    flood.shutdown_background();
    assert_eq!(service.metric("provision_decisions_total{decision=\"enrolled\""), 1);

    eventually("it is healthy", || service.health() == "ok 200");
    master.control("stop");
    eventually("it is not", || service.health().ends_with("503"));
    assert_eq!(service.metric("provision_healthy"), 0);
    master.control("start");
    eventually("it is again", || service.health() == "ok 200");
}
