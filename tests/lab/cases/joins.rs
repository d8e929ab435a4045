//! Machines that call `provision serve`.

use std::process::Stdio;

use rustix::process::Signal;

use crate::kit::*;

fn close_to_callers(host: &Host) {
    let table =
        "table inet closed { chain in { type filter hook input priority 0; iif eth0 tcp flags == syn drop; }; }";
    sh(&format!("ip netns exec {} nft '{table}'", host.name));
}

#[track_caller]
pub fn leaves_it_alone(host: &Host, line: &str) -> Ran {
    let before = host.snapshot();
    let ran = host.run(line);
    assert_eq!(host.snapshot(), before, "{ran}");
    ran
}

#[test]
#[ignore = "needs the lab"]
fn a_host_that_takes_no_connection_joins_and_no_bad_token_does() {
    let (master, host, other) = (Master::shared(), Host::bare(), Host::ready(""));
    let (service, id) = (Service::of(&Admin::of(&master)), &host.name);
    close_to_callers(&host);
    service.admin.run(&format!("-p saltify {id}")).fails(75, "unreachable");

    let (brief, revoked) = (service.token(&format!("--name {id} --ttl 1s")), service.token(&format!("--name {id}")));
    let token = service.token(&format!("--name {id} --set grains.role=joined --set minion.hidden=MARKER"));
    host.run(&token.line).exits(0).says(&format!("{id}: enrolled"));
    assert_eq!(master.job(id, &["grains.get", "role"]), "joined");
    assert_eq!(master.accepted(id), Some(host.public_key()));
    assert!(host.test("grep -qx 'always_verify_signature: true' /etc/salt/minion.d/provision.conf"));
    leaves_it_alone(&host, &token.line).exits(0).says("unchanged");
    service.admin.run("status").exits(0).says(id);
    let stranger = String::from_iter(host.public_key().lines().map(|line| format!("@provision minted {line}\n")));
    assert_eq!(
        service.post(&token, "abandon", &format!("@provision os Linux\n@provision run guess\n{stranger}")).answer(),
        "200"
    );
    assert_eq!(master.accepted(id), Some(host.public_key()));

    service.admin.run(&format!("token revoke {}", revoked.id)).exits(0);
    let fresh = service.token(&format!("--name {}", other.name));
    let altered = fresh.line.replace(&fresh.id, &token.id);
    for (line, why) in [
        (&token.line, "has been used"),
        (&brief.line, "has expired"),
        (&revoked.line, "has been revoked"),
        (&altered, "altered"),
        (&format!("{} prod-db-1", fresh.line), "for another id"),
        (&service.token(&format!("--name {id}")).line, "this id is taken"),
        (&service.token("--name far --network 192.0.2.0/24").line, "not for a machine at"),
    ] {
        leaves_it_alone(&other, line).exits(3).says(why);
    }
    leaves_it_alone(&host, &fresh.line).exits(3).says("the machine is already the minion");
    assert_eq!(service.decisions("refused").len(), 8);

    let impostor = Service::of(&Admin::of(&master));
    leaves_it_alone(&other, &fresh.line.replace(&service.address, &impostor.address)).exits(90).says("pinned");
    assert_eq!(impostor.audit().len(), 1, "it was sent a request");
    other.run(&format!("runuser -u admin -- sh <<'END'\n{}\nEND", fresh.line)).exits(1).says("put sudo before");

    other.filter("tcp dport 4505 reject");
    leaves_it_alone(&other, &fresh.line).exits(1).says("port 4505");
    let open = service.admin.run("token list").reports();
    assert!(open.iter().any(|it| it["token_id"] == fresh.id.as_str()) && open.len() == 3, "{open:?}");

    let mut service = service;
    let said = service.stop(Signal::TERM).exits(0).stderr;
    let (signature, kept) = (token.text.split_once('.').unwrap().1, service.admin.sh("grep -r '' state"));
    assert!(!kept.contains(signature) && !said.contains(signature) && !said.contains("MARKER"));
    assert!(!service.audit().iter().any(|entry| entry.to_string().contains("MARKER")));
    service.admin.run(&format!("-d -y {id}")).is("destroyed");
    assert_eq!(master.accepted(id), None);
}

#[test]
#[ignore = "needs the lab"]
fn user_data_joins_a_group_while_the_master_restarts_and_a_failed_join_is_undone() {
    let master = Master::signing(VERSIONS[2], &[]);
    let service = Service::of(&Admin::of(&master));
    let token = service.token("--pattern host[0-9]+ --uses 4 --network 10.77.0.0/16");
    assert_eq!(service.claim(&token, "host0", &public_key(0)).answer(), "200");
    master.control("stop");

    let seed = "/var/lib/cloud/seed/nocloud";
    let host = Host::up("--layer agent --layer cloud-init", &format!(
            "mkdir -p {seed}; echo 'instance-id: lab' >{seed}/meta-data; cat >{seed}/user-data <<'END'\n{}END
            echo '{{datasource_list: [NoCloud], network: {{config: disabled}}, preserve_hostname: true, growpart: {{mode: \"off\"}},
              resize_rootfs: false, locale: false, apt_preserve_sources_list: true}}' >/etc/cloud/cloud.cfg.d/99_lab.cfg
            echo 'datasource_list: [ NoCloud ]' >/etc/cloud/cloud.cfg.d/99_source.cfg",
            token.user_data
        ));
    eventually("it has asked", || service.audit().iter().any(|entry| entry["id"] == host.name.as_str()));
    master.control("start");
    eventually("it has joined", || host.test("grep -q ': enrolled' /var/log/cloud-init-output.log"));
    master.hears(&host.name);

    let overruled = Host::ready("mkdir -p /etc/salt/minion.d; echo 'open_mode: True' >/etc/salt/minion.d/z.conf");
    leaves_it_alone(&overruled, &token.line).exits(3).says("sets open_mode");
    assert!(master.keys(&overruled.name).is_empty() && service.decisions("abandoned").len() == 1);

    // This curl loses the reply that says that the proof has succeeded, and the line is then stopped.
    overruled.sh(r#"rm -r /etc/salt; cat >/usr/local/bin/curl <<'END'
#!/bin/sh
/usr/bin/curl "$@" || exit
for orders in /run/provision-join.*/orders; do ! grep -qs ^commit_run $orders || { folder=${orders%/*}; kill ${folder#*.}; }; done
END
            chmod +x /usr/local/bin/curl"#);
    leaves_it_alone(&overruled, &token.line).exits(130);
    assert!(master.keys(&overruled.name).is_empty() && service.admin.record(&overruled.name).is_null());
    assert_eq!((service.decisions("enrolled").len(), service.decisions("abandoned").len()), (2, 2));
    assert_eq!(service.claim(&token, "host00", &public_key(1)).answer(), "403 token_spent");
}

#[test]
#[ignore = "needs the lab"]
fn ports_that_a_restart_of_the_master_had_closed_are_tried_again() {
    let master = Master::signing(VERSION, &[]);
    let (service, host) = (Service::of(&Admin::of(&master)), Host::ready(""));
    let token = service.token(&format!("--name {}", host.name));
    // This curl holds the offer back, so that the ports are tried while the master is down.
    host.sh(r#"cat >/usr/local/bin/curl <<'END'
#!/bin/sh
/usr/bin/curl "$@" || exit
if grep -qs '^begin_run' /run/provision-join.*/orders; then
  touch /run/offered
  until [ -e /run/go-on ]; do sleep 0.1; done
fi
END
            chmod +x /usr/local/bin/curl"#);
    let joining = host.command(&token.line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it has an offer", || host.test("[ -e /run/offered ]"));
    master.control("stop");
    host.sh("touch /run/go-on");
    eventually("its claim is judged", || service.audit().iter().any(|entry| entry["code"].is_string()));
    master.control("start");

    let joined = joining.wait_with_output().unwrap();
    assert!(joined.status.success(), "{}", String::from_utf8_lossy(&joined.stderr));
    master.hears(&host.name);
}

#[test]
#[ignore = "needs the lab"]
fn a_shared_token_takes_no_id_that_is_spoken_for() {
    let files = format!("{LAB}/tmp/{}", unique("files"));
    sh(&format!("mkdir -p {files}/hosts/web-9; echo x >{files}/hosts/web-9/key"));
    let external = format!("ext_pillar: [file_tree: {{root_dir: {files}}}]");
    let master = Master::signing(VERSION, &["nodegroups: {vip: 'L@web-4,web-44'}", &external]);
    let top = "base:\n  'web-*': [web]\n  web-2: [s]\n  'L@a,web-3': [s]\n  vip: [match: nodegroup, s]\n  '* and not web-1': [s]\n  '^web\\-6$': [match: pcre, s]";
    let shared = "name: {{ grains.id }}\nos: {{ grains.os }}\nsalt: {{ grains.id | md5 }}\nkey: {{ 'own' if grains.id == 'web-10' else 'common' }}";
    std::fs::write(master.path("srv/pillar/web.sls"), shared).unwrap();
    std::fs::write(master.path("srv/pillar/top.sls"), top).unwrap();
    sh(&format!("cd {}; mkdir hosts; touch hosts/web-5.sls", master.path("srv/pillar")));
    std::fs::write(master.path("etc/salt/pki/master/minions_rejected/web-7"), public_key(7)).unwrap();
    std::fs::write(master.path("etc/salt/pki/master/minions/web-8"), public_key(8)).unwrap();

    let service = Service::of(&Admin::of(&master));
    service.admin.write("settings/profiles/web.toml", "[saltify]\nprovider = 'saltify'\nid_pattern = 'web-[0-9]+'");
    let token = service.token("--pattern (web|db)-.* --uses 20 --set answer_timeout=30m");
    let claim = |id: &str, key| service.claim(&token, id, &public_key(key)).answer();
    assert_eq!(claim("web-1", 1), "200");
    for number in 1..=10 {
        assert_eq!(claim(&format!("web-{number}"), 100), "403 id_taken", "web-{number}");
    }
    for (id, answer) in
        [("db-1", "403 id_outside_pattern"), ("mail", "403 id_outside_pattern"), ("web-1/../x", "400 bad_id")]
    {
        assert_eq!(claim(id, 100), answer);
    }
    assert_eq!(service.claim(&token, "web-20", "-----BEGIN PUBLIC KEY-----\n$(reboot)").answer(), "400 usage");
    let named = service.token("--name web-2 --set answer_timeout=30m");
    assert_eq!(service.claim(&named, "web-2", &public_key(2)).answer(), "200");
    service.admin.run("token create -p saltify --name db-1").fails(3, "id_outside_pattern");

    service.admin.run("recover web-2").is("unchanged");
    service.admin.run("-p saltify web-2").fails(75, "busy");
    output(&mut master.command(&["salt-key", "-y", "--include-accepted", "-r", "web-2"]));
    assert_eq!(service.claim(&named, "web-2", &public_key(2)).answer(), "403 id_taken");
    service.admin.run(&format!("token revoke {}", named.id)).exits(0);
    service.admin.sh(r#"sed -i 's/"deadline": [0-9]*/"deadline": 1/' state/journal/web-1.json"#);
    eventually("both are revoked", || service.decisions("revoked").len() == 2);
    assert!(master.keys("web-1").is_empty() && master.keys("web-2").into_keys().eq(["minions_rejected"]));
    assert_eq!(claim("web-1", 1), "403 token_spent");
    assert_eq!(master.accepted("web-8"), Some(public_key(8)));
}

#[test]
#[ignore = "needs the lab"]
fn full_crowds_get_one_key_each_despite_a_kill_and_rude_clients() {
    let master = Master::signing(VERSION, &[]);
    let mut service = Service::of(&Admin::of(&master));
    let token = service.token("--name only --set answer_timeout=30m");
    let racers = Vec::from_iter((0..50).map(|number| service.claim(&token, "only", &public_key(number))));
    let answers = Vec::from_iter(racers.into_iter().map(Posted::answer));
    let winner = answers.iter().position(|answer| answer == "200").unwrap();
    assert_eq!(answers.iter().filter(|answer| *answer == "403 token_spent").count(), 49, "{answers:?}");
    assert_eq!(master.accepted("only"), Some(public_key(winner)));

    let shared = service.token("--pattern node-[0-9]+ --uses 200 --set answer_timeout=30m");
    let crowd =
        Vec::from_iter((0..200).map(|number| service.claim(&shared, &format!("node-{number}"), &public_key(number))));
    for admitted in [30, 110] {
        eventually("some are in", || {
            service.admin.sh("grep -c admitted state/join/audit.jsonl").parse::<u32>().unwrap() > admitted
        });
        service.stop(Signal::KILL);
        service.start();
    }
    assert!(crowd.into_iter().map(Posted::answer).all(|answer| answer == "200"));
    assert!((0..200).all(|number| master.accepted(&format!("node-{number}")) == Some(public_key(number))));
    assert_eq!(sh(&format!("ls -A {} | wc -l", master.path("etc/salt/pki/master/minions"))), "201");
    let listed = service.admin.run("token list --all").reports();
    assert!(listed.iter().any(|it| it["spent"].as_array().unwrap().len() == 200));
    assert_eq!(service.claim(&shared, "node-200", &public_key(200)).answer(), "403 token_spent");
    assert_eq!(service.claim(&token, "only", &public_key(winner + 1)).answer(), "403 token_spent");

    assert_eq!(service.post(&shared, "claim", &"x".repeat(300 << 10)).answer(), "413 usage");
    let statuses = sh(&format!(
        "curl -sk -w '%{{http_code}}\\n' -o /dev/null 'https://{}/v1/script?[1-130]' | sort -u",
        service.address
    ));
    assert_eq!(statuses, "403\n429");
    assert_eq!(sh(&format!("curl -sk https://{}/health", service.address)), "ok");
    assert_eq!(service.claim(&token, "only", &public_key(winner)).answer(), "200");
}

#[test]
#[ignore = "needs the lab"]
fn full_a_starved_host_joins_with_its_agent_beneath_a_prefix() {
    let (host, service) = (Host::bare(), Service::of(&Admin::of(&Master::shared())));
    let token = service.token(&format!("--name {} --set agent.prefix=/var/opt --set answer_timeout=15m", host.name));
    std::thread::scope(|scope| {
        let joining = scope.spawn(|| host.run(&token.line));
        eventually("it has a service", || {
            joining.is_finished() || host.test("[ -e /etc/systemd/system/salt-minion.service ]")
        });
        host.control("starve");
        joining.join().unwrap().exits(0).says("enrolled");
    });
    assert_eq!(host.sh("readlink /usr/bin/salt-call; ls /opt"), "/var/opt/salt/salt-call");
}
