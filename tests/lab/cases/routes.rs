//! ssh_config, jump hosts and known_hosts.

use crate::kit::*;

/// It forwards, and has no shell to run anything with.
fn bastion() -> Host {
    let host = Host::up(
        "--init none",
        "usermod -s /usr/sbin/nologin admin; echo 'MaxSessions 0' >/etc/ssh/sshd_config.d/10-jump.conf",
    );
    assert!(host.denies("command -v nc"));
    host
}

#[test]
#[ignore = "needs the lab"]
fn aliases_include_match_and_host_key_options() {
    let scene = Scene::ready(
        "echo 'Port 22' >/etc/ssh/sshd_config.d/10.conf; echo 'Port 2200' >>/etc/ssh/sshd_config.d/10.conf",
    );
    let Scene { host, admin, .. } = &scene;
    let id = scene.id();
    admin.sh("mv .ssh/id_ed25519 'my key'; : >.ssh/known_hosts");
    let known = admin.write("other hosts", &format!("nickname {}\n", host.host_key()));
    let included = admin.write("included", &format!(
            "Match host elsewhere\n User nobody\n Port 1\nMatch originalhost {id}\n User admin\n Port 2200\n IdentityFile \"{}\"\n IdentitiesOnly yes",
            admin.path("my key")
        ));
    let config = |more: &str| {
        admin.write("config", &format!("Include {included}\nHost {id}\n HostName {}\n{more}\n", host.address))
    };
    config(&format!("HostKeyAlias nickname\nUserKnownHostsFile \"{known}\""));
    scene.enrol("-F config").is("enrolled");
    let login = admin.record(id)["login"].take();
    assert!(login["user"] == "admin" && login["port"] == 2200);
    scene.run("-d -y").is("destroyed").never_says("left as it is");

    admin.knows(host);
    config("");
    scene.try_login("-F config").is("planned");
    admin.write(".ssh/known_hosts", "");

    config("StrictHostKeyChecking yes");
    admin.run_on_terminal(&scene.enrolment("-F config"), &[]).exits(3).never_says("[y/N]");
    config("StrictHostKeyChecking accept-new");
    scene.try_login("-F config").is("planned");
    admin.append(
        ".ssh/known_hosts",
        &format!("[{}]:2200 {}", host.address, read(format!("{LAB}/home/.ssh/id_ed25519.pub"))),
    );
    config("StrictHostKeyChecking no");
    scene.try_login("-F config").fails(3, "host_key_changed");
    config("Nonsense yes");
    scene.try_login("-F config").fails(2, "settings").says("nonsense");
}

#[test]
#[ignore = "needs the lab"]
fn a_chain_of_jump_hosts_has_every_key_checked() {
    let (scene, outer, inner) = (Scene::ready(""), bastion(), bastion());
    let Scene { host, admin, .. } = &scene;
    host.filter(&format!("tcp sport 22 ip daddr != {} drop", inner.address));
    let config = format!(
        "Host {}\n HostName {}\n ProxyJump inner\nHost inner\n HostName {}\n User admin\n ProxyJump admin@{}\n",
        host.name, host.address, inner.address, outer.address
    );
    admin.write("config", &config);
    admin.knows(&outer);
    scene.try_login("-F config").fails(3, "host_key_unknown").says(&format!("jump host {}", inner.address));
    admin.knows(&inner);
    scene.try_login("-F config").is("planned");
    scene.enrol(&format!("--host {} -J admin@{},admin@{}", host.address, outer.address, inner.address)).is("enrolled");
    scene.run("rekey").is("updated");

    inner.control("wipe");
    scene.run("rekey").fails(3, "host_key_changed").says("jump host");
    admin.write(".ssh/known_hosts", &format!("@cert-authority * {}", read(format!("{LAB}/home/.ssh/id_ed25519.pub"))));
    scene.run("rekey --accept-new-host-key").fails(3, "host_key_changed").says("our record has");
}

#[test]
#[ignore = "needs the lab"]
fn a_proxy_command_and_ipv6() {
    let scene = Scene::ready("");
    let Scene { host, admin, .. } = &scene;
    let relay =
        admin.write_program("relay", "#!/bin/bash\nexec 3<>/dev/tcp/$1/$2; touch relayed; cat <&3 & exec cat >&3");
    admin.write("config", &format!("ProxyCommand {relay} %h %p\n"));
    scene.try_login("-F config").is("planned");
    admin.sh("test -e relayed");

    let address = host.sh("ip -6 -o address show dev eth0 scope global | grep -o 'fd77[^/]*'");
    admin.append(".ssh/known_hosts", &format!("{address} {}", host.host_key()));
    scene.enrol(&format!("--host root@[{address}]:22")).is("enrolled");
}

#[test]
#[ignore = "needs the lab"]
fn known_hosts_that_is_hashed_revoked_or_an_authority() {
    let scene = Scene::ready("");
    let Scene { host, admin, .. } = &scene;
    admin.sh("ssh-keygen -q -H -f .ssh/known_hosts; grep -q '^|1|' .ssh/known_hosts");
    scene.try_login("").is("planned");
    admin.append(".ssh/known_hosts", &format!("@revoked * {}", host.host_key()));
    scene.try_login(&format!("--host-key {}", host.pin())).fails(3, "host_key_revoked");

    admin.sh("ssh-keygen -q -N '' -t ed25519 -f ca; echo \"@cert-authority host* $(cat ca.pub)\" >.ssh/known_hosts");
    let certify = |options: &str| {
        admin.sh(&format!(
            "ssh-keygen -q -s ca -h -I host {options} {}",
            host.path("/etc/ssh/ssh_host_ed25519_key.pub")
        ));
        host.sshd("HostCertificate /etc/ssh/ssh_host_ed25519_key-cert.pub");
        scene.try_login("")
    };
    certify("-n another").fails(3, "host_key_unknown");
    certify(&format!("-n {} -V -2d:-1d", scene.id())).fails(3, "host_key_unknown");
    certify(&format!("-n {}", scene.id())).is("planned");
    admin.sh("echo \"@revoked * $(cat ca.pub)\" >>.ssh/known_hosts");
    scene.try_login("").fails(3, "host_key_revoked");
}
