//! `provision audit`, on the oldest Salt and the newest.

use crate::kit::*;

const TOP: &str = "base:
  '*': [common]
  'G@id:db-1': [sound]
  'db-* and not L@db-2': [sound]
  'role:db':
    - match: grain
    - secret
  'db-* and G@role:db': [secret]
  '10.0.0.0/8': [match: ipcidr, secret]
  near: [match: nodegroup, secret]
  {# grains in a comment #}
  {% if grains['id'] == 'db-1' or grains.get('role') %}
  db-9: [secret]
  {% endif %}
prod:
  'E@.*': [secret]
  '* and not dev-*': [secret]
  'prod-*': [sound]
  '*': ['hosts.{{ grains.id }}']
";

#[test]
#[ignore = "needs the lab"]
fn a_sound_master_has_no_findings_and_each_fault_has_its_own() {
    for version in [VERSIONS[0], VERSIONS[2]] {
        let master = Master::signing(version, &[]);
        let (admin, home) = (Admin::of(&master), master.path(""));
        let change = |lines: &str| sh(&format!("cd {home}; umask 022; {lines}"));
        let found = |flags: &str, status| {
            let ran = admin.run(&format!("audit {flags}")).exits(status).never_says("hunter2");
            let line =
                |it: &serde_json::Value| format!("{} {}", it["code"], it["where"]).replace('"', "").replace(&home, "");
            let mut lines = Vec::from_iter(ran.reports().iter().map(line));
            lines.sort();
            lines.join("\n")
        };
        change(
            r"printf 'a:\n  passwd: sdb://vault/a\n  # password: hunter2\n  priv_passwd:\nb:\n  passwd: |\n    -----BEGIN PGP MESSAGE-----\n' >etc/salt/roster; echo 'p: {password: hunter2}' >etc/salt/cloud.profiles
                chmod 640 etc/salt/cloud.profiles; echo '# none' >etc/salt/autosign; echo autosign_file: $PWD/etc/salt/autosign >>etc/salt/master
                mkdir -m 700 etc/salt/cloud.providers.d; echo 'aws: {key: hunter2}' >etc/salt/cloud.providers.d/a.conf
                touch -d yesterday etc/salt/pki/master/minions_autosign/stale",
        );
        admin.run("master setup-pillar --no-restart").is("updated");
        assert_eq!(found("", 0), "");
        change("echo key >etc/salt/pki/master/minions_pre/known");
        assert_eq!(admin.run("audit --accept pending_key=*/known").exits(0).report()["accepted"], true);
        admin.run("audit --accept pending_key=*/other --accept not_signing").exits(1).says("names no finding");
        change("rm etc/salt/pki/master/minions_pre/known");
        admin.run("pillar new-1 --set pillar.a.b=1 -p saltify").exits(0).says("a:b");

        std::fs::write(master.path("srv/pillar/top.sls"), TOP).unwrap();
        for (path, key) in [("minions/a", 1), ("minions/b", 1), ("minions_pre/c", 2), ("minions_denied/a", 3)] {
            std::fs::write(master.path(&format!("etc/salt/pki/master/{path}")), public_key(key)).unwrap();
        }
        change(
            r#"printf '#!yaml|gpg\na: |\n  -----BEGIN PGP MESSAGE-----\n' >srv/pillar/secret.sls
                mkdir grains; echo hunter2 >grains/uuid; echo 'web-*' >>etc/salt/autosign; cd etc/salt; touch pki/master/minions_autosign/d
                printf 'auto_accept: True\nopen_mode: True\ngpg_decrypt_must_succeed: False\nnodegroups: {near: S@10.0.0.0/8}\n' >master.d/z.conf
                echo "autosign_grains_dir: ${PWD%/etc/salt}/grains" >>master.d/z.conf
                printf 'master_use_pubkey_signature: True\nmaster_pubkey_signature: sig\n' >>master.d/z.conf; echo AAAA >pki/master/sig
                chmod 644 cloud.profiles pki/master/master_sign.pem; chmod 755 gpgkeys cloud.providers.d; chmod 777 pki/master/minions; echo '  passwd: hunter2' >>roster"#,
        );
        let written = || change("find etc srv -type f ! -path '*/gpgkeys/*' -exec md5sum {} + | sort");
        let before = written();
        assert_eq!(
            found("--timeout 1s", 1),
            "auto_accept etc/salt/master.d/z.conf:1
autosign_file etc/salt/autosign:2
autosign_grains grains/uuid:1
autosign_stub etc/salt/pki/master/minions_autosign/d
bad_signature etc/salt/pki/master/sig
denied_key etc/salt/pki/master/minions_denied/a
gpg_may_fail srv/pillar/secret.sls:3
loose_key_store etc/salt/pki/master/minions
loose_keyring etc/salt/gpgkeys
loose_password etc/salt/cloud.profiles:1
loose_password etc/salt/cloud.providers.d/a.conf:1
loose_password etc/salt/roster:8
loose_private_key etc/salt/pki/master/master_sign.pem
minion_silent a
minion_silent b
open_mode etc/salt/master.d/z.conf:2
pending_key etc/salt/pki/master/minions_pre/c
pillar_by_claim srv/pillar/top.sls:10
pillar_by_claim srv/pillar/top.sls:5
pillar_by_claim srv/pillar/top.sls:8
pillar_by_claim srv/pillar/top.sls:9
pillar_by_template srv/pillar/top.sls:12
pillar_catch_all srv/pillar/top.sls:16
pillar_catch_all srv/pillar/top.sls:17
shared_key etc/salt/pki/master/minions/a",
            "{version}"
        );
        assert_eq!(written(), before);

        change(
            r#"mkdir -p srv/envs/prod; echo "prod: {'{{ opts.id }}': [secret], }" >srv/envs/prod/top.sls
                printf "pillar_roots: {__env__: [$PWD/srv/envs/__env__]}\npillar_source_merging_strategy: none\n" >etc/salt/master.d/zz.conf"#,
        );
        assert!(found("--no-ping", 1).contains("pillar_catch_all srv/envs/prod/top.sls"));
        admin.run("pillar dev-1").says(r#""name":"prod","given":false,"rules":[{"target":"dev-1""#);

        change(
            "echo '{{ nonsense' >srv/pillar/top.sls; cd etc/salt; rm -r master.d/* roster cloud.* autosign gpgkeys pki/master/minions*/* pki/master/master_sign.pem; chmod 700 pki/master/minions; echo gpg_decrypt_must_succeed: True >>master",
        );
        assert_eq!(
            found("--fail-on high --no-ping", 0),
            "not_signing etc/salt/master\npillar_unreadable srv/pillar/top.sls"
        );
    }
}
