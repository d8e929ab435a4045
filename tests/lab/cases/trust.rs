//! Who is refused, and that a refusal changes nothing.

use crate::kit::*;

/// The machine's traffic for the master's address goes to another master, which lets anyone in.
fn refuses_an_impostor(version: &str, config: &[&str]) {
    let scene = Scene::new(Master::up(version, config), Host::bare());
    let impostor = Master::up(version, &[config, &["auto_accept: True"]].concat());
    sh(&format!(
        "ip netns exec {} nft 'table ip lab {{ chain out {{ type nat hook output priority 0; ip daddr {} tcp dport 4505-4506 dnat to {}; }}; }}'",
        scene.id(),
        scene.master.address,
        impostor.address
    ));
    scene.unharmed_by(|| drop(scene.enrol("").fails(3, "master_not_trusted")));
    assert!(impostor.accepted(scene.id()).is_some(), "the impostor was never reached");
}

#[test]
#[ignore = "needs the lab"]
fn a_signed_minion_refuses_an_impostor_on_first_contact() {
    refuses_an_impostor(VERSIONS[2], &["master_sign_pubkey: True"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_pinned_minion_refuses_an_impostor_on_first_contact() {
    refuses_an_impostor(VERSIONS[0], &[]);
}

#[test]
#[ignore = "needs the lab"]
fn a_stored_signature_must_verify() {
    let scene = Scene::new(Master::signing(VERSION, &[]), Host::ready(""));
    let Scene { master, .. } = &scene;
    let sign = |text: &str| {
        let pki = master.path("etc/salt/pki/master");
        sh(&format!(
            "cd {pki}; printf '{text}' \"$(cat master.pub)\" | openssl dgst -sha1 -sign master_sign.pem | base64 -w0 >master_pubkey_signature"
        ))
    };
    sign("%s\\n");
    std::fs::write(master.path("etc/salt/master.d/stored.conf"), "master_use_pubkey_signature: True").unwrap();
    scene.unharmed_by(|| drop(scene.enrol("").fails(3, "master_not_trusted").says("master_pubkey_signature")));
    sign("%s");
    master.control("restart");
    scene.enrol("").is("enrolled");
}

#[test]
#[ignore = "needs the lab"]
fn an_unknown_host_key_needs_a_pin_or_a_yes() {
    let scene = Scene::ready("");
    scene.admin.write(".ssh/known_hosts", "");
    let pin = scene.host.pin();
    scene.enrol("").fails(3, "host_key_unknown").says(&format!("--host-key {pin}"));
    scene.enrol(&format!("--host-key SHA256:{}", "A".repeat(43))).fails(3, "host_key_changed");
    scene.admin.run_on_terminal(&scene.enrolment(""), &[("[y/N] ", "")]).exits(3).says(&pin);
    assert_eq!(scene.host.logins(), 0);

    scene.enrol(&format!("--dry-run --host-key {pin}")).is("planned");
    // Another machine fails while the question is open, and says so only afterwards.
    let unanswered = format!("-p saltify {} nowhere.invalid --wait 2s --timeout 6s", scene.id());
    scene.admin.run_on_terminal(&unanswered, &[]).says("[y/N] \r\n").says("does not resolve");
    scene.admin.run_on_terminal(&scene.enrolment(""), &[("[y/N] ", "y")]).exits(0);
    scene.enrol("").is("unchanged");
    assert_eq!(read(scene.admin.path(".ssh/known_hosts")), "");
}

#[test]
#[ignore = "needs the lab"]
fn a_changed_host_key_is_refused_before_any_login() {
    let scene = Scene::enrolled();
    scene.host.control("wipe");
    scene.admin.set("ssh.password = 'never sent'");
    scene.enrol("--accept-new-host-key --replace").fails(3, "host_key_changed");
    Admin::of(&scene.master)
        .run(&scene.enrolment(&format!("--set ssh.known_hosts={}", scene.admin.path(".ssh/known_hosts"))))
        .fails(3, "host_key_changed");
    assert!(scene.host.denies("grep -e ' for root' -e 'authenticating user' /var/log/sshd.log"));
}

#[test]
#[ignore = "needs the lab"]
fn a_rebuilt_machine_takes_its_name_back_with_replace() {
    let scene = Scene::enrolled();
    scene.host.control("wipe");
    sh(&format!(
        "cd {}; cp master.pub minions_denied/{1}; cp master.pub minions_pre/{1}",
        scene.master.path("etc/salt/pki/master"),
        scene.id()
    ));
    let pin = format!("--host-key {}", scene.host.pin());
    scene.unharmed_by(|| drop(scene.enrol(&pin).fails(3, "id_taken").says("--replace")));
    scene.enrol(&format!("{pin} --replace")).is("enrolled");
    assert_eq!(scene.master.keys(scene.id()), [("minions", scene.host.public_key())].into());
}

#[test]
#[ignore = "needs the lab"]
fn a_copy_of_a_live_minions_public_key_is_refused() {
    let scene = Scene::enrolled();
    let copy = Host::ready("");
    sh(&format!("cp -a {} {}", scene.host.path("/etc/salt"), copy.path("/etc/")));
    let (before, stranger) = (copy.snapshot(), Admin::of(&scene.master));
    let claim = scene.enrolment(&format!("--host {} --accept-new-host-key", copy.address));
    let key = copy.path("/etc/salt/pki/minion/minion.pem");
    scene.unharmed_by(|| {
        stranger.run(&claim).fails(3, "id_taken").says("another machine answers");
        assert_eq!(copy.snapshot(), before);
        sh(&format!("openssl genrsa -out {key} 2048"));
        scene.admin.run(&claim).fails(3, "id_taken");
        sh(&format!("rm {key}"));
        stranger.run(&claim).fails(3, "id_taken");
    });

    // With the real one down, only the private key can tell them apart.
    scene.host.sh("systemctl stop salt-minion");
    sh(&format!("openssl genrsa -out {key} 2048"));
    stranger.run(&format!("{claim} --set answer_timeout=3s")).fails(3, "id_taken").says("not its private key");
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_with_another_master_needs_takeover() {
    let scene = Scene::ready("");
    let old = Master::signing(VERSION, &[]);
    scene.host.enrol_by_hand(&old, "former");
    let old_key = scene.host.public_key();
    scene.unharmed_by(|| {
        scene.enrol("").fails(3, "machine_taken").says("`former` of another master").says("--takeover");
        scene.admin.fail_after("prove", &scene.enrolment("--takeover"));
    });
    old.hears_again("former");

    scene.enrol("--takeover").is("enrolled").says("/etc/salt/backup-");
    assert_eq!(scene.host.sh("cat /etc/salt/backup-*/pki-minion/minion.pub"), old_key);
    assert_eq!(scene.master.keys(scene.id()), [("minions", scene.host.public_key())].into());
    assert_ne!(scene.host.public_key(), old_key);
}

#[test]
#[ignore = "needs the lab"]
fn one_machine_can_not_be_two_minions() {
    let scene = Scene::enrolled();
    scene.unharmed_by(|| {
        drop(scene.admin.run(&format!("-p saltify second --host {}", scene.id())).fails(3, "machine_taken"))
    });
}
