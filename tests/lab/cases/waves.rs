//! What `--check`, `--reimaged` and `prune` need of real Salt and sshd. Their policy is tested on the fakes.

use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn a_check_decides_a_change_and_a_reimaged_or_silent_machine_loses_its_key() {
    let scene = Scene::new(Master::signing(VERSION, &[]), Host::ready(""));
    let (Scene { master, host, admin }, id) = (&scene, scene.id());
    scene.enrol("").is("enrolled");
    let checked =
        |check| Ran::of(&mut admin.command(&["-p", "saltify", id, "--json", "--set", "grains.a=1", "--check", check]));
    scene.unharmed_by(|| drop(checked("cmd.run 'echo sick; exit 3'").fails(1, "check_failed").says("sick")));
    checked("service.status name=salt-minion").is("updated");

    let old = host.public_key();
    host.sh("systemctl kill --signal=KILL salt-minion; systemctl stop salt-minion; rm -r /etc/salt /etc/ssh/ssh_host_*
        ssh-keygen -A; systemctl restart ssh");
    scene.enrol("--reimaged").fails(3, "host_key_changed");
    admin.sh(": >.ssh/known_hosts");
    admin.knows(host);
    scene.enrol("").fails(3, "host_key_changed");
    scene.enrol("--reimaged").is("enrolled");
    assert!(master.accepted(id) == Some(host.public_key()) && host.public_key() != old);

    let keys = master.path("etc/salt/pki/master");
    sh(&format!(
        "cd {keys}; cp master.pub minions/gone; cp master.pub minions/new; touch -d '40 days ago' minions/gone minions/{id}"
    ));
    master.hears_again(id);
    let pruned = admin.run("prune --silent-for 30d --timeout 8s -y").is("destroyed");
    assert_eq!(pruned.column("id"), serde_json::json!(["gone"]));
    assert_eq!(["gone", "new", id].map(|id| master.accepted(id).is_some()), [false, true, true]);
}
