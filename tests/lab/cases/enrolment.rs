//! The main job.

use serde_json::json;

use crate::kit::*;

/// Salt's master has no default for the algorithm, and drops every signed return without one.
const WANTS_SIGNED_RETURNS: [&str; 2] = ["require_minion_sign_messages: True", "signing_algorithm: PKCS1v15-SHA1"];

fn enrols_a_bare_host(version: &str, config: &[&str], trust: &str) -> Ran {
    let scene = Scene::new(Master::up(version, config), Host::up("", "rm /usr/bin/curl"));
    let Scene { master, host, .. } = &scene;
    assert!(host.denies("command -v python3 || command -v curl || command -v wget"));
    let events = master.listen();

    let ran = scene.enrol("").is("enrolled");
    let report = ran.report();
    assert_eq!(
        (&report["trust"], &report["agent_version"], &report["host"]),
        (&json!(trust), &json!(version), &json!(scene.id()))
    );
    assert_eq!(master.job(scene.id(), &["key.finger"]), report["fingerprint"]);
    assert_eq!(master.job(scene.id(), &["config.get", "always_verify_signature"]), trust == "signed");
    assert_eq!(master.keys(scene.id()), [("minions", host.public_key())].into());
    assert_eq!(host.logins(), 1);
    assert_eq!(host.sh("stat -c '%a %U' /etc/salt/pki/minion /etc/salt/pki/minion/minion.pem"), "700 root\n400 root");
    assert!(host.sh("salt-call --version; salt-minion --version").matches(version).count() == 2);
    assert_eq!(host.sh("find /etc /opt /usr/bin /tmp /run -name '*provision-[orn][lue]*'"), "");

    let events = events.until(&format!("salt/cloud/{}/created", scene.id()));
    let tags =
        events.iter().filter_map(|event| event["tag"].as_str()?.strip_prefix(&format!("salt/cloud/{}/", scene.id())));
    assert_eq!(tags.collect::<Vec<_>>(), ["deploying", "deploy_script", "created"]);
    let sign_ins: Vec<_> = events.iter().filter(|event| event["tag"] == "salt/auth").collect();
    assert!(!sign_ins.is_empty() && sign_ins.iter().all(|event| event["data"]["act"] == "accept"), "{sign_ins:?}");

    let pid = host.minion_pid();
    scene.unharmed_by(|| drop(scene.enrol("").is("unchanged")));
    assert_eq!(host.minion_pid(), pid);
    scene.run("-d -y").is("destroyed");
    assert_eq!(master.keys(scene.id()), [].into());
    ran
}

#[test]
#[ignore = "needs the lab"]
fn signed_on_3006() {
    enrols_a_bare_host(VERSIONS[0], &["master_sign_pubkey: True"], "signed");
}

#[test]
#[ignore = "needs the lab"]
fn signed_on_3007() {
    enrols_a_bare_host(VERSIONS[1], &["master_sign_pubkey: True"], "signed");
}

#[test]
#[ignore = "needs the lab"]
fn signed_on_3008() {
    enrols_a_bare_host(VERSIONS[2], &["master_sign_pubkey: True"], "signed");
}

#[test]
#[ignore = "needs the lab"]
fn full_pinned_on_3006() {
    enrols_a_bare_host(VERSIONS[0], &WANTS_SIGNED_RETURNS, "pinned");
}

#[test]
#[ignore = "needs the lab"]
fn pinned_on_3007() {
    enrols_a_bare_host(VERSIONS[1], &WANTS_SIGNED_RETURNS, "pinned").says("signing would");
}

#[test]
#[ignore = "needs the lab"]
fn full_pinned_on_3008() {
    enrols_a_bare_host(VERSIONS[2], &WANTS_SIGNED_RETURNS, "pinned");
}

#[test]
#[ignore = "needs the lab"]
fn a_run_takes_one_login_and_few_round_trips_and_a_second_sends_no_agent() {
    let scene = Scene::bare();
    scene.host.sshd(r#"ForceCommand tee /var/log/asked | sh -c "$SSH_ORIGINAL_COMMAND""#);
    let calls = || {
        let asked = std::fs::read(scene.host.path("/var/log/asked")).unwrap();
        let asked = String::from_utf8_lossy(&asked);
        let first_steps = asked.split(r"(set -e\n").skip(1).map(|call| {
            call.split(r"\n").filter_map(|line| line.split([' ', ')']).next()).find(|step| *step != "locate_agent")
        });
        // A slow minion has its log read and its pings withdrawn, which holds nothing up.
        Vec::from_iter(first_steps.flatten().filter(|step| !["diagnose", "withdraw_jobs"].contains(step))).join(" ")
    };
    let bytes = || std::fs::metadata(scene.host.path("/var/log/asked")).unwrap().len();

    scene.enrol("").is("enrolled");
    assert_eq!(calls(), "probe begin_run receive_agent try_agent suspend_service mark_log commit_run");
    assert!(scene.host.logins() == 1 && bytes() > 10 << 20);
    let pid = scene.host.minion_pid();
    scene.enrol("").is("unchanged");
    assert_eq!(calls(), "probe leave_nonce remove_nonce");
    assert_eq!((scene.host.logins(), scene.host.minion_pid()), (2, pid));
    assert!(bytes() < 64 << 10, "{}", bytes());
}

#[test]
#[ignore = "needs the lab"]
fn the_minion_survives_a_reboot() {
    let scene = Scene::enrolled();
    scene.host.reboot("systemctl reboot");
    eventually("it answers again", || scene.master.answers(scene.id()));
}

#[test]
#[ignore = "needs the lab"]
fn ids_and_values_keep_their_types() {
    let grains = r#"{ text = "yes", zeros = "007", number = 7, big = 1e21, on = true, list = [1, "1", { "a: b" = "é😀\n'\"$(x) {{ y }}" }] }"#;
    for id in ["007", "yes"] {
        let Scene { master, host, admin } = Scene::ready("");
        admin.set(&format!("grains.typed = {grains}\nminion.typed = {grains}\nkeysize = 3072"));
        admin.run(&format!("-p saltify {id} --host admin@{}", host.address)).is("enrolled");
        let expected = json!({"text": "yes", "zeros": "007", "number": 7, "big": 1e21, "on": true, "list": [1, "1", {"a: b": "é😀\n'\"$(x) {{ y }}"}]});
        assert_eq!(master.job(id, &["grains.item", "typed", "id"]), json!({"typed": expected, "id": id}));
        assert_eq!(master.job(id, &["config.option", "typed"]), expected);
        assert!(
            sh(&format!("openssl rsa -noout -text -in {}", host.path("/etc/salt/pki/minion/minion.pem")))
                .contains("3072 bit")
        );
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_dry_run_says_what_it_would_do_and_does_none_of_it() {
    let scene = Scene::bare();
    scene.unharmed_by(|| {
        drop(scene.enrol("--dry-run").is("planned").says("install Salt 3007.16").says("accept a new key"))
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_terminal_shows_bars_and_a_pipe_plain_lines() {
    let scene = Scene::bare();
    scene
        .try_login("--set minion.log_levle=info --set minion.mysql_host=a")
        .says("did you mean `log_level`?")
        .never_says("`mysql_host`");
    scene.admin.run_on_terminal(&scene.enrolment(""), &[]).exits(0).says("upload [").says("MiB/").says("enrolled in");
    let piped = scene.admin.sh(&format!("$PROVISION {} 2>&1", scene.enrolment("")));
    assert!(
        piped.contains("connect: logging in\n") && piped.contains(": unchanged in") && !piped.contains(['\x1b', '\r']),
        "{piped}"
    );
}

#[test]
#[ignore = "needs the lab"]
fn removal_takes_the_minion_off_and_is_safe_to_repeat() {
    let scene = Scene::bare();
    scene.unharmed_by(|| {
        scene.enrol("--set grains.role=web").is("enrolled");
        scene.unharmed_by(|| drop(scene.run("-d").fails(2, "usage").says("revoke its key").says("add -y")));
        scene.run("-d -y --purge").is("destroyed");
    });
    scene.run("-d -y").is("unchanged");
}

#[test]
#[ignore = "needs the lab"]
fn no_secret_is_shown_stored_or_fired() {
    let scene = Scene::ready(
        "echo admin:MARKER-login | chpasswd; rm -r /home/admin/.ssh; echo 'admin ALL=(ALL) ALL' >/etc/sudoers.d/admin",
    );
    scene.admin.set("ssh = { user = 'admin', password = { env = 'PASSWORD' } }\nminion.db_password = 'MARKER-option'");
    let (admin, events) = (scene.admin.with("PASSWORD", "MARKER-login"), scene.master.listen());
    let mut seen = admin.fail_after("prove", &scene.enrolment("-vvv")).to_string();
    let mut running = admin.start(&scene.enrolment("-vvv"));
    while !running.has_ended() {
        seen += &scene.host.sh("cat /proc/[0-9]*/cmdline 2>/dev/null || :");
        seen += &admin.sh("cat state/journal/* 2>/dev/null || :");
    }
    seen += &running.finish().is("enrolled").to_string();
    seen += &format!("{:?}", events.until(&format!("salt/cloud/{}/created", scene.id())));
    seen += &admin.run(&format!("config show -p saltify {}", scene.id())).exits(0).to_string();
    seen += &admin.sh("cat state/machines/*");
    seen += &scene.host.sh("journalctl -q --no-pager; cat /var/log/sshd.log");

    let private = scene.host.sh("sed -n 12p /etc/salt/pki/minion/minion.pem");
    assert!(seen.contains("\"steps\"") && seen.contains("sudo"));
    for secret in ["MARKER", "PRIVATE KEY", &private] {
        assert!(!seen.contains(secret), "{secret}");
    }
    assert_eq!(sh(&format!("grep -rlsF -e '{private}' {} {} || :", scene.master.path(""), admin.path(""))), "");
}

#[test]
#[ignore = "needs the lab"]
fn each_machine_gets_its_own_result_and_a_second_run_touches_only_the_failed() {
    let scene = Scene::ready("");
    let late = Host::ready("");
    scene.admin.knows(&late);
    late.control("stop");
    let outcomes = |ran: Ran| {
        [scene.id(), &late.name]
            .map(|id| ran.reports().iter().find(|report| report["id"] == id).unwrap()["outcome"].clone())
    };
    assert_eq!(outcomes(scene.enrol(&late.name).exits(1)), ["enrolled", "failed"]);
    late.control("start");
    assert_eq!(outcomes(scene.enrol(&late.name).exits(0)), ["unchanged", "enrolled"]);
}
