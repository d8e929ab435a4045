//! Rosters, read and written, with real salt-ssh.

use serde_json::Value;

use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn salt_ssh_works_without_python_through_the_roster_that_we_wrote() {
    let (scene, jump) = (Scene::new(Master::signing(VERSION, &[]), Host::bare()), Host::up("--init none", ""));
    let Scene { host, master, admin } = &scene;
    // Only the records have the host keys, and only the jump host leads to the machine.
    admin.sh(": >.ssh/known_hosts; mv .ssh/id_ed25519 key");
    host.filter(&format!("tcp sport 22 ip daddr != {} drop", jump.address));
    admin.write(
        "theirs",
        &format!(
            "'007':\n  host: {}\n  user: admin\n  sudo: True\n  priv: {}\n  ssh_options: [ProxyJump={}]\n",
            host.address,
            admin.path("key"),
            jump.address
        ),
    );
    admin.run("--roster theirs 0* --agent-only --accept-new-host-key").is("updated");
    admin.run("--roster theirs --agent-only").is("unchanged");
    assert!(master.keys("007").is_empty() && host.denies("command -v python3 || [ -e /etc/salt ]"));

    admin.run("roster -o theirs").fails(2, "usage");
    admin.run("roster -o ours").exits(0);
    assert_eq!(admin.sh("stat -c %a ours; $PROVISION roster | cmp - ours"), "600");
    sh(&format!(
        "mkdir -p {0}; echo '/etc/applied: {{file.managed: [contents: here]}}' >{0}/mark.sls",
        master.path("srv/salt")
    ));
    let salt_ssh = |job: &str| -> Value {
        let printed = admin.sh(&format!("salt-ssh --roster-file ours --out json --static 007 {job}"));
        serde_json::from_str::<Value>(&printed).unwrap()["007"].take()
    };
    assert_eq!(salt_ssh("test.ping"), true);
    salt_ssh("state.apply mark");
    assert_eq!(host.sh("cat /etc/applied"), "here");
    admin.run("--roster ours --no-deploy --dry-run").is("unchanged");

    admin.run("-d -y --purge 007").is("destroyed");
    assert!(host.denies("[ -e /opt/saltstack ]"));
}
