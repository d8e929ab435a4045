//! A minion after its first day.

use crate::kit::*;

/// Whether a job for every minion runs on `host`.
fn obeys(master: &Master, host: &Host) -> bool {
    let mark = format!("/run/{}", unique("mark"));
    // `salt` waits a few seconds for the id that has no machine, which gives the job time.
    master.command(&["salt", "*", "-t", "3", "file.touch", &mark]).output().unwrap();
    host.test(&format!("[ -e {mark} ]"))
}

/// In each case the old key's holder stays connected, out of provision's reach.
fn revokes_for_real(version: &str) {
    let scene = Scene::new(Master::signing(version, &["loop_interval: 2", "gather_job_timeout: 1"]), Host::bare());
    let Scene { master, host, admin } = &scene;
    let events = master.listen();
    let assert_cut_off = |holder: &Host| {
        master.await_rotation();
        // Silence alone could be a slow minion. One that is cut off can't read the job, and signs in again.
        let key = holder.public_key();
        eventually("its sign-in is refused", || {
            assert!(!obeys(master, holder));
            events.so_far().iter().any(|event| {
                let has_key = event["data"]["pub"].as_str().is_some_and(|offered| offered.trim() == key);
                event["tag"] == "salt/auth" && has_key && event["data"]["act"] != "accept"
            })
        });
    };
    scene.enrol("").is("enrolled");
    std::fs::write(master.path("etc/salt/pki/master/minions/absent"), host.public_key()).unwrap();

    let other = Host::bare();
    sh(&format!(
        "cp -a {} {}; cp -a {} {}",
        host.path("/etc/salt"),
        other.path("/etc"),
        host.path("/opt/saltstack"),
        other.path("/opt")
    ));
    other.sh("systemd-run --unit thief /opt/saltstack/salt/salt-minion");
    eventually("the copy runs jobs", || obeys(master, &other));
    // If its answers arrived, it would be seen to be a clone.
    other.filter("tcp dport 4506 drop");
    scene.run("rekey").is("updated");
    other.unfilter();
    assert_cut_off(&other);
    other.sh("systemctl kill --signal=KILL thief; rm -r /etc/salt /var/cache/salt");

    eventually("the minion runs jobs", || obeys(master, host));
    scene.enrol(&format!("--replace --host {} --accept-new-host-key", other.address)).is("enrolled");
    assert_cut_off(host);

    eventually("the new holder runs jobs", || obeys(master, &other));
    other.filter("tcp sport 22 drop");
    scene.run("-d -y").is("destroyed").says("left as it is");
    assert_cut_off(&other);
    other.unfilter();
    host.control("stop");
    admin.run("recover").is("updated");
    assert!(other.denies("[ -e /etc/salt/pki/minion ] || systemctl is-active salt-minion"));
}

#[test]
#[ignore = "needs the lab"]
fn full_revokes_for_real_on_3006() {
    revokes_for_real(VERSIONS[0]);
}

#[test]
#[ignore = "needs the lab"]
fn revokes_for_real_on_3007() {
    revokes_for_real(VERSIONS[1]);
}

#[test]
#[ignore = "needs the lab"]
fn full_revokes_for_real_on_3008() {
    revokes_for_real(VERSIONS[2]);
}

#[test]
#[ignore = "needs the lab"]
fn a_second_run_converges_with_one_restart() {
    let scene = Scene::ready("");
    let Scene { master, host, .. } = &scene;
    scene.enrol("--set grains.role=web --set grains.old=1").is("enrolled");
    host.sh("echo 'theirs: kept' >>/etc/salt/grains");
    let (key, changed) = (host.public_key(), "--set grains.role=db --set minion.log_level=info");
    scene.unharmed_by(|| {
        drop(scene.try_login(changed).is("planned").says("write its grains").says("write the minion's config"))
    });
    scene.enrol(changed).is("updated");
    assert_eq!(
        master.job(scene.id(), &["grains.item", "role", "old", "theirs"]),
        serde_json::json!({"role": "db", "old": "", "theirs": "kept"})
    );
    assert_eq!(host.sh("journalctl -q -u salt-minion | grep -c 'Started salt-minion'"), "2");
    assert_eq!(host.public_key(), key);
    scene.enrol(changed).is("unchanged");
    host.sh("systemctl disable --now salt-minion");
    scene.enrol(changed).is("updated").says("start the minion");
    scene.run("-d -y").is("destroyed");
    assert_eq!(host.sh("cat /etc/salt/grains"), "theirs: kept");
}

#[test]
#[ignore = "needs the lab"]
fn a_second_run_follows_a_master_that_began_to_sign() {
    let scene = Scene::new(Master::up(VERSION, &[]), Host::ready(""));
    scene.enrol("").is("enrolled");
    std::fs::write(scene.master.path("etc/salt/master.d/sign.conf"), "master_sign_pubkey: True").unwrap();
    scene.master.control("restart");
    assert_eq!(scene.enrol("").is("updated").report()["trust"], "signed");
}

#[test]
#[ignore = "needs the lab"]
fn upgrade_swaps_the_agent_and_goes_back_if_the_new_one_is_silent() {
    let scene = Scene::bare();
    let Scene { master, admin, .. } = &scene;
    scene.enrol("--agent 3006.29").is("enrolled");
    scene.enrol("").is("unchanged");
    admin.sh(&format!(
        "mkdir salt; printf '#!/bin/sh\\nexit 1' >salt/salt-minion; chmod +x salt/salt-minion
            tar -cf mute.tar -C {} --exclude salt/salt-minion salt; tar -rf mute.tar salt/salt-minion",
        cached("salt-3007.16").display()
    ));
    scene.unharmed_by(|| {
        drop(admin.with_empty_cache().run(&format!("upgrade {} --agent mute.tar", scene.id())).fails(1, "no_answer"))
    });
    admin.sh("rm -r mute.tar cache");
    master.hears_again(scene.id());

    let key = scene.host.public_key();
    scene.run("upgrade").is("updated");
    assert_eq!((master.job(scene.id(), &["test.version"]), scene.host.public_key()), (VERSION.into(), key));
    scene.run("upgrade").is("unchanged");
}

#[test]
#[ignore = "needs the lab"]
fn rekey_swaps_the_key_or_goes_back_and_it_may_be_made_on_the_machine() {
    let scene = Scene::ready("");
    let Scene { master, host, admin } = &scene;
    scene.run("rekey").fails(2, "usage").says("no record");
    admin.set("keygen = 'target'\nkeysize = 3072");
    scene.enrol("").is("enrolled");
    let old = host.public_key();
    assert_eq!(host.sh("stat -c %a /etc/salt/pki/minion/minion.pem"), "400");
    assert!(
        sh(&format!("openssl rsa -noout -text -in {}", host.path("/etc/salt/pki/minion/minion.pem")))
            .contains("3072 bit")
    );

    scene.unharmed_by(|| drop(admin.fail_after("prove", &format!("rekey {}", scene.id()))));
    master.hears_again(scene.id());
    scene.run("rekey").is("updated");
    assert_ne!(host.public_key(), old);
    assert_eq!(master.keys(scene.id()), [("minions", host.public_key())].into());
}

#[test]
#[ignore = "needs the lab"]
fn status_shows_silence_and_drift() {
    let scene = Scene::enrolled();
    let Scene { master, host, admin } = &scene;
    let table = admin.sh("$PROVISION -Q --timeout 1m");
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(
        row,
        [scene.id(), "saltify", scene.id(), "accepted", "yes", VERSION, "signed", "saltify", "onedir", "now", "-"]
    );

    host.sh("systemctl stop salt-minion");
    let status = || admin.run("status --timeout 1s").exits(1);
    assert_eq!(status().report()["answering"], false);
    sh(&format!(
        "cd {}; cp master.pub minions/{1}; cp master.pub minions_denied/{1}",
        master.path("etc/salt/pki/master"),
        scene.id()
    ));
    status().says("its key was changed").says("another key claims the id");
}

#[test]
#[ignore = "needs the lab"]
fn removal_works_when_the_machine_has_gone_and_takes_its_cached_data() {
    let scene = Scene::enrolled();
    let cached_data = scene.master.path(&format!("var/cache/salt/master/minions/{}", scene.id()));
    assert!(std::fs::exists(&cached_data).unwrap());
    scene
        .admin
        .run_on_terminal(&format!("-d {}", scene.id()), &[("[y/N] ", "n")])
        .exits(2)
        .says("remove the minion from");
    scene.host.control("stop");
    scene.run("-d -y").is("destroyed").says("left as it is");
    assert!(!std::fs::exists(&cached_data).unwrap() && scene.master.keys(scene.id()).is_empty());
    scene.run("-d -y").exits(0);
    assert_eq!(scene.admin.sh("find state -name '*.json'"), "");
}

#[test]
#[ignore = "needs the lab"]
fn a_running_clone_of_the_whole_disk_is_refused() {
    let scene = Scene::enrolled();
    let clone = scene.host.cloned();
    eventually("the clone runs jobs", || obeys(&scene.master, &clone));
    scene.unharmed_by(|| drop(scene.enrol(&format!("--host {}", clone.address)).fails(3, "id_taken")));
}

#[test]
#[ignore = "needs the lab"]
fn an_unfinished_removal_is_not_carried_out_on_the_ids_next_machine() {
    let scene = Scene::enrolled();
    scene.host.filter("tcp sport 22 drop");
    scene.run("-d -y --purge").is("destroyed");
    scene.host.unfilter();
    let next = Host::ready("");
    scene.enrol(&format!("--host {} --accept-new-host-key", next.address)).is("enrolled");
    assert_eq!(next.logins(), 1);
    assert!(scene.host.denies("[ -e /etc/salt/pki/minion ]"));
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_adoption_restarts_a_minion_that_was_started_by_hand() {
    let scene = Scene::ready("");
    scene.host.enrol_by_hand(&scene.master, scene.id());
    scene.host.sh("systemctl kill --signal=KILL salt-minion; systemctl disable --now salt-minion; rm /etc/systemd/system/salt-minion.service
            systemctl daemon-reload; /opt/saltstack/salt/salt-minion -d </dev/null >/dev/null 2>&1");
    scene.master.hears_again(scene.id());
    scene.unharmed_by(|| drop(scene.admin.fail_after("prove", &scene.enrolment("")).never_says("left:")));
    scene.master.hears_again(scene.id());
}

#[test]
#[ignore = "needs the lab"]
fn a_minion_that_something_else_enrolled_is_adopted_and_its_clone_refused() {
    let scene = Scene::ready("");
    let Scene { master, host, admin } = &scene;
    host.enrol_by_hand(master, scene.id());
    let (key, clone) = (host.public_key(), Host::ready(""));
    sh(&format!("cp -a {} {}", host.path("/etc/salt"), clone.path("/etc")));
    let claim = scene.enrolment(&format!("--host {} --accept-new-host-key", clone.address));
    admin.run(&claim).fails(3, "id_taken");

    scene.enrol("").is("updated");
    assert_eq!((host.public_key(), master.accepted(scene.id()).unwrap()), (key.clone(), key));
    scene.enrol("").is("unchanged");
}

#[test]
#[ignore = "needs the lab"]
fn a_minion_at_rest_is_stopped_at_once_and_one_with_a_job_or_an_engine_is_given_its_time() {
    let scene = Scene::enrolled();
    let Scene { master, host, .. } = &scene;
    // Salt logs this when its five seconds are over.
    let was_waited_for = |flags: &str| {
        host.sh(": >/var/log/salt/minion");
        scene.enrol(flags).is("updated");
        !host.denies("grep -q 'received a SIGTERM' /var/log/salt/minion")
    };
    // A new minion has work for some seconds: any ping that was sent again, and its first update of the mine.
    let has_been_idle = "find /var/cache/salt/minion/proc -maxdepth 0 -empty ! -newermt '5 seconds ago' | grep -q .";
    eventually("it is at rest", || host.test(has_been_idle));
    assert!(!was_waited_for("--set grains.turn=1"));
    output(&mut master.command(&["salt", "--async", scene.id(), "cmd.run", "touch /run/began; sleep 600"]));
    eventually("the job runs", || host.test("[ -e /run/began ]"));
    host.sh("echo 'engines: [test: {}]' >/etc/salt/minion.d/engine.conf");
    assert!(was_waited_for("--set grains.turn=2"));
    host.sh("rm /var/cache/salt/minion/proc/*");
    assert!(was_waited_for("--set grains.turn=3"));
}
