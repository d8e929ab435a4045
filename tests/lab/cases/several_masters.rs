//! Salt's multi-master, failover and cluster.

use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn full_from_a_third_machine_a_minion_outlives_the_first_of_two_masters() {
    let (admin, [first, second, minion]) = (Admin::without_master(), [(); 3].map(|()| Host::ready("")));
    [&first, &second, &minion].iter().for_each(|host| admin.knows(host));
    admin.sh("openssl genrsa -traditional -out master_sign.pem 2048; openssl rsa -in master_sign.pem -pubout -out master_sign.pub");
    for host in [&first, &second] {
        admin.sh(&format!("mkdir -p {0}; cp master_sign.* {0}", host.path("/etc/salt/pki/master")));
    }
    admin
        .run(&format!("master install {} {} --set master_config.worker_threads=3", first.name, second.name))
        .is("enrolled");
    let (id, both) = (
        &minion.name,
        format!("-c /etc/salt --master ssh://admin@{} --master ssh://admin@{}", first.address, second.address),
    );
    admin.run(&format!("-p saltify {id} --master ssh://admin@{}/etc/slat", first.address)).fails(1, "no_master");
    admin.run(&format!("-p saltify {id} {both}")).is("enrolled");
    admin.run(&format!("status {both}")).exits(0).says(id);

    first.sh("systemctl kill --signal=KILL salt-master; systemctl stop salt-master");
    eventually("it answers the second", || second.test(&format!("salt {id} test.ping")));
    let missed = format!("{}:/etc/salt was not reached", first.address);
    assert_eq!(admin.run(&format!("status {both}")).exits(1).says(&missed).report()["answering"], true);
    admin.run(&format!("-d -y {id} {both}")).fails(75, "master_stopped").says(&missed);
    let holds_key = |host: &Host| host.test(&format!("test -e /etc/salt/pki/master/minions/{id}"));
    assert!(holds_key(&first) && !holds_key(&second));
    first.sh("systemctl start salt-master");
    eventually("it is revoked at both", || admin.run(&format!("-d -y {id} {both}")).status == Some(0));
    assert!(!holds_key(&first) && admin.record(id).is_null());

    admin.sh(&format!(
        "cp $PROVISION {}; cp {}/*.service {}",
        second.path("/usr/bin/"),
        repository("packaging").display(),
        second.path("/etc/systemd/system/")
    ));
    second.sh(&format!(
        "mkdir /etc/provision; echo '{NO_MIRROR}' >/etc/provision/provision.toml
            systemd-analyze verify provision-serve.service provision-sync@web.service; systemctl start provision-serve"
    ));
    let line = second.sh(&format!(
        "provision token create -p saltify --name {id} --url https://{}:4507 --agent {}",
        second.address, "/opt/saltstack/salt"
    ));
    minion.run(&line).exits(0).says("enrolled");
    second.sh("systemctl stop provision-serve; [ $(systemctl show --value -p Result provision-serve) = success ]");
}

#[test]
#[ignore = "needs the lab"]
fn masters_with_one_key_both_get_the_minion_or_neither() {
    let (first, second, host) = (Master::up(VERSION, &[]), Master::up(VERSION, &[]), Host::ready(""));
    let scene = Scene::new(first.clone(), host);
    let (id, [one, two]) = (scene.id(), [&first, &second].map(|master| master.path("etc/salt")));
    let both = format!("--master {one} --master {two}");
    scene.enrol(&both).fails(3, "master_not_trusted").says("share no key");
    second.control("stop");
    sh(&format!("cp {one}/pki/master/master.p* {two}/pki/master/"));
    scene.enrol(&both).fails(75, "master_stopped").says(&two);
    second.control("start");

    let planted = format!("{two}/pki/master/minions/{id}");
    std::fs::write(&planted, public_key(1)).unwrap();
    scene.unharmed_by(|| {
        scene.enrol(&both).fails(3, "id_taken");
        scene.admin.fail_after("preseed", &scene.enrolment(&format!("{both} --replace")));
    });
    assert_eq!(second.accepted(id), Some(public_key(1)));
    std::fs::remove_file(planted).unwrap();

    scene.enrol("").is("enrolled");
    scene.admin.set(&format!("masters = ['{two}', '{one}']"));
    scene.enrol("").is("updated").says(&format!("accept its key at {two}"));
    scene.enrol("").is("unchanged");
    first.hears_again(id);
    second.hears_again(id);
    scene.run(&format!("-d -y --master {one}")).fails(2, "usage");
    scene.admin.run("master rotate").fails(2, "usage");
    scene.run("-d -y").is("destroyed");
    assert!(first.keys(id).is_empty() && second.keys(id).is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_cluster_shares_the_key_that_one_of_its_masters_is_given() {
    let [first, second] = Master::cluster(&std::env::var("LAB_CLUSTER_VERSION").unwrap_or(VERSION.into()));
    let scene = Scene::new(first.clone(), Host::ready(""));
    let id = scene.id();
    scene.enrol(&format!("--set minion.master={}", second.address)).is("enrolled");
    // A master publishes nothing for a target that no key matches.
    std::fs::write(first.path("shared/pki/minions/other"), public_key(1)).unwrap();
    let obeys = || {
        scene.host.sh("rm -f /run/obeyed");
        output(&mut second.command(&["salt", "--async", "*", "file.touch", "/run/obeyed"]));
        std::thread::sleep(std::time::Duration::from_secs(3));
        scene.host.test("test -e /run/obeyed")
    };
    eventually("it obeys", obeys);
    scene.run("-d -y --set remove_config_on_destroy=false").is("destroyed");
    let pending = first.path(&format!("shared/pki/minions_pre/{id}"));
    eventually("it is cut off, and asks to be let in", || !obeys() && std::fs::exists(&pending).unwrap());
}

/// Only this release's nodes act on each other's key events.
#[test]
#[ignore = "needs the lab"]
fn full_a_cluster_of_3008_keeps_a_key_that_replaces_another() {
    let [first, second] = Master::cluster(VERSIONS[2]);
    let (scene, other) = (Scene::new(first.clone(), Host::ready("")), Host::ready(""));
    let (id, events) = (scene.id(), second.listen());
    scene.enrol("").is("enrolled");
    let replace = format!("-p saltify --replace --host {} --accept-new-host-key", other.address);
    for (command, holder) in [("rekey", &scene.host), (&replace, &other)] {
        scene.run(command).exits(0);
        let key = holder.public_key();
        eventually("the other node has heard", || {
            let mut told = events.so_far().into_iter().filter(|it| it["tag"].as_str().unwrap().ends_with("salt/key"));
            told.any(|it| it["data"]["pub"].as_str().is_some_and(|told| told.trim() == key))
        });
        // Not its exit status: the former holder may show up as a denied key.
        assert_eq!(scene.run("status --timeout 1m").report()["answering"], true);
        assert_eq!(read(first.path(&format!("shared/pki/minions/{id}"))).trim(), key);
    }
}
