//! Keys, passwords and servers as people have them.

use std::process::{Child, Stdio};

use crate::kit::*;

const PASSWORDS: &str = "echo root:sesame | chpasswd; echo admin:sesame | chpasswd";

/// A scene whose admin has no default key.
fn keyless(prepare: &str) -> Scene {
    let scene = Scene::ready(prepare);
    scene.admin.sh("mv .ssh/id_ed25519 lab; rm .ssh/id_ed25519.pub");
    scene
}

fn authorise(scene: &Scene, key: &str) {
    std::fs::copy(scene.admin.path(&format!("{key}.pub")), scene.host.path("/root/.ssh/authorized_keys")).unwrap();
}

struct Agent(Child);

impl Agent {
    fn of(admin: &mut Admin) -> Self {
        let socket = admin.path("agent");
        let agent = Self(admin.program("ssh-agent").args(["-D", "-a", &socket]).stdout(Stdio::null()).spawn().unwrap());
        eventually("the agent listens", || std::fs::exists(&socket).unwrap());
        *admin = admin.with("SSH_AUTH_SOCK", &socket);
        agent
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_host_key_in_a_revocation_list_is_refused_even_if_pinned() {
    let (admin, host) = (Admin::without_master(), Host::up("--init none", ""));
    admin.write("host.pub", &format!("{}\n", host.host_key()));
    admin.sh("cp .ssh/id_ed25519.pub other.pub; ssh-keygen -k -f host.krl host.pub; ssh-keygen -k -f other.krl other.pub; echo junk >junk");
    let with = |list: &str| {
        admin.write("config", &format!("RevokedHostKeys {}", admin.path(list)));
        admin.run(&format!("-p saltify {} --no-deploy -F config --host-key {}", host.name, host.pin()))
    };
    ["host.pub", "host.krl"].iter().for_each(|list| drop(with(list).fails(3, "host_key_revoked")));
    ["absent", "junk"].iter().for_each(|list| drop(with(list).fails(2, "settings").says("RevokedHostKeys")));
    assert_eq!(host.logins(), 0);
    ["other.pub", "other.krl"].iter().for_each(|list| drop(with(list).exits(0)));
}

#[test]
#[ignore = "needs the lab"]
fn the_servers_own_reason_is_shown_and_waited_out() {
    let (admin, host) = (Admin::without_master(), Host::bare());
    admin.knows(&host);
    host.sshd("Banner /etc/issue.net");
    host.sh("echo 'Still starting; try later.' >/run/nologin");
    let login = format!("-p saltify admin@{} --no-deploy", host.name);
    admin
        .run(&login)
        .fails(1, "login_failed")
        .says("says: Still starting; try later.")
        .says("add --wait")
        .never_says("Debian");
    let waiting = admin.start(&format!("{login} -v --wait 2m")).until_it_says("Still starting");
    host.sh("rm /run/nologin");
    waiting.finish().exits(0);
    admin.run(&format!("config show {}", host.name)).exits(0).says(r#""user":"admin""#);
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_that_goes_down_during_the_login_has_not_refused_it() {
    let scene = Scene::new(Master::shared(), Host::bare());
    let on_a_key = |line: &str| {
        scene.host.sh(&format!("echo '{line}' >/root/on-a-key"));
        let command = "AuthorizedKeysCommand /bin/sh /root/on-a-key\nAuthorizedKeysCommandUser root";
        scene.host.sshd(&format!("AuthorizedKeysFile none\n{command}"));
        scene.try_login("")
    };
    // PAM's refusal of an account looks like this.
    on_a_key("kill -KILL $PPID").fails(1, "login_failed");
    on_a_key("systemctl stop ssh; kill -KILL $PPID").fails(75, "unreachable").says("lost during the login");
}

#[test]
#[ignore = "needs the lab"]
fn keys_of_every_type_from_a_file_or_the_agent_in_one_attempt() {
    let mut scene = keyless("");
    scene.host.sshd("MaxAuthTries 1\nPubkeyAcceptedAlgorithms rsa-sha2-512,ecdsa-*,ssh-ed25519");
    let kinds = ["rsa", "rsa -m PEM", "rsa -m PKCS8", "ecdsa -b 256", "ecdsa -b 384 -m PEM", "ecdsa -b 521", "ed25519"];
    for (number, kind) in kinds.iter().enumerate() {
        scene.admin.sh(&format!("ssh-keygen -q -N '' -f key{number} -t {kind}"));
        authorise(&scene, &format!("key{number}"));
        scene.try_login(&format!("-i key{number}")).is("planned");
    }
    let _agent = Agent::of(&mut scene.admin);
    scene.admin.sh("ssh-add -q key0");
    authorise(&scene, "key0");
    scene.try_login("").is("planned");

    // The key that was named comes before the agent's others.
    scene.admin.sh("ssh-add -q key1 key2 key3 key6; rm key6");
    authorise(&scene, "key6");
    scene.try_login("-i key6.pub").is("planned");
    scene.try_login("").fails(1, "login_failed");
}

#[test]
#[ignore = "needs the lab"]
fn an_encrypted_key_is_asked_for_once_in_a_run() {
    let (scene, second) = (keyless(""), Host::ready(""));
    scene.admin.knows(&second);
    scene.admin.sh("ssh-keygen -q -p -N opensesame -f lab");
    scene.try_login("-i lab").fails(1, "login_failed").says("ssh.passphrase");
    scene.try_login("-i lab --set ssh.passphrase=wrong").fails(1, "login_failed").says("passphrase is wrong");
    let both = scene.enrolment(&format!("{} --dry-run -i lab", second.name));
    let screen = scene
        .admin
        .run_on_terminal(&both, &[("/lab: ", "typo"), ("/lab: ", "opensesame")])
        .exits(0)
        .never_says("opensesame");
    assert_eq!(screen.stdout.matches("Passphrase for").count(), 2);
}

#[test]
#[ignore = "needs the lab"]
fn a_user_certificate_from_a_file_or_the_agent() {
    let mut scene = keyless("rm /root/.ssh/authorized_keys");
    scene.admin.sh("ssh-keygen -q -N '' -t ed25519 -f ca; ssh-keygen -q -N '' -t rsa -f key; ssh-keygen -q -s ca -I me -n root key.pub");
    std::fs::copy(scene.admin.path("ca.pub"), scene.host.path("/etc/ssh/ca.pub")).unwrap();
    scene.host.sshd("TrustedUserCAKeys /etc/ssh/ca.pub");
    scene.try_login("-i key").is("planned");
    let _agent = Agent::of(&mut scene.admin);
    scene.admin.sh("ssh-add -q key; rm key*");
    scene.try_login("").is("planned");
}

#[test]
#[ignore = "needs the lab"]
fn passwords_and_keyboard_interactive() {
    let scene = keyless(PASSWORDS);
    let right = "--set ssh.password=sesame";
    scene.try_login(right).is("planned");
    scene.try_login("--set ssh.password=wrong --wait 5m").fails(1, "login_failed");
    assert_eq!(scene.host.sh("grep -c 'Failed password' /var/log/sshd.log"), "1");
    let typing = |third| {
        let answers = ["typo", "slip", third].map(|answer| ("password for root: ", answer));
        scene.admin.run_on_terminal(&scene.enrolment("--dry-run"), &answers)
    };
    typing("sesame").exits(0).says("That was refused.");
    typing("wrong").exits(1).says("refused the login with the password");

    scene.host.sshd("KbdInteractiveAuthentication yes\nAuthenticationMethods keyboard-interactive");
    scene.try_login(right).is("planned");
    scene.host.sshd("KbdInteractiveAuthentication yes\nAuthenticationMethods publickey,keyboard-interactive");
    scene.try_login(&format!("-i lab {right}")).is("planned");
    scene.try_login(right).fails(1, "login_failed");
}

#[test]
#[ignore = "needs the lab"]
fn narrowed_algorithms_work_and_sha1_alone_is_refused() {
    let scene = Scene::ready(
        "cd /etc/ssh; ssh-keygen -q -N '' -t rsa -f ssh_host_rsa_key; ssh-keygen -q -N '' -t ecdsa -f ssh_host_ecdsa_key",
    );
    let pin = |kind| {
        format!(
            "--host-key {}",
            scene.host.sh(&format!("ssh-keygen -lf /etc/ssh/ssh_host_{kind}_key.pub | cut -d ' ' -f 2"))
        )
    };
    scene.try_login(&pin("rsa")).is("planned");
    for config in [
        "KexAlgorithms ecdh-sha2-nistp384\nCiphers aes256-ctr\nMACs hmac-sha2-256\nHostKeyAlgorithms ecdsa-sha2-nistp256",
        "KexAlgorithms diffie-hellman-group16-sha512\nCiphers chacha20-poly1305@openssh.com",
        "KexAlgorithms diffie-hellman-group-exchange-sha256\nCiphers aes128-ctr\nMACs hmac-sha2-512-etm@openssh.com",
    ] {
        scene.host.sshd(config);
        scene.try_login(&pin("ecdsa")).is("planned");
    }
    for config in ["KexAlgorithms diffie-hellman-group1-sha1", "HostKeyAlgorithms ssh-rsa"] {
        scene.host.sshd(config);
        scene.try_login("").fails(1, "ssh").says("safe to use");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_refused_dead_or_mute_address_fails_and_wait_waits() {
    let scene = Scene::ready("");
    scene.try_login("--set ssh.port=23").fails(75, "unreachable").says("refused");
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    scene
        .try_login(&format!("--host {}", mute.local_addr().unwrap()))
        .fails(75, "unreachable")
        .says("no SSH server answered");
    scene.host.filter("tcp sport 22 drop");
    scene.try_login("").fails(75, "unreachable").says("--wait");
    let waiting = scene.admin.start(&scene.enrolment("--dry-run --wait 5m -v")).until_it_says("waiting: ");
    scene.host.unfilter();
    waiting.finish().is("planned");
}

#[test]
#[ignore = "needs the lab"]
fn a_frozen_upload_times_out_and_the_next_run_works() {
    let freeze = r#"printf '#!/bin/sh\nrm $0; pkill -STOP -f "^sshd: root"; exec /bin/tar "$@"' >/usr/local/bin/tar; chmod +x /usr/local/bin/tar"#;
    let scene = Scene::new(Master::shared(), Host::up("", freeze));
    assert_eq!(scene.enrol("--set ssh.idle_timeout=5s").exits(75).report()["error"]["stage"], "push");
    scene.enrol("").is("enrolled");
}
