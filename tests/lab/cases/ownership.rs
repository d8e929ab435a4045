//! What the admin wrote on a machine is theirs, and a plan names all that is changed.

use serde_json::json;

use crate::kit::*;

const UNIT: &str = "/etc/systemd/system/salt-minion.service";

#[test]
#[ignore = "needs the lab"]
fn a_unit_that_the_admin_wrote_and_a_mask_are_kept() {
    let scene = Scene::ready("");
    let Scene { master, host, .. } = &scene;
    host.enrol_by_hand(master, scene.id());
    host.sh(&format!("echo '# tuned by hand' >>{UNIT}; systemctl daemon-reload"));
    let unit = host.sh(&format!("cat {UNIT}"));
    scene.enrol("").is("updated");
    scene.run(&format!("upgrade --agent {}", VERSIONS[0])).is("updated");
    assert_eq!(
        (host.sh(&format!("cat {UNIT}")), master.job(scene.id(), &["test.version"])),
        (unit, VERSIONS[0].into())
    );

    host.sh(&format!("systemctl kill --signal=KILL salt-minion; systemctl disable --now salt-minion; rm {UNIT}; systemctl mask salt-minion"));
    for command in ["upgrade", "rekey", "-p saltify"] {
        scene.unharmed_by(|| drop(scene.run(command).fails(3, "machine_taken").says("systemctl unmask")));
    }
    assert_eq!(host.sh(&format!("readlink {UNIT}")), "/dev/null");
}

#[test]
#[ignore = "needs the lab"]
fn a_takeover_keeps_the_grains_and_its_plan_names_the_rest() {
    let (scene, old) = (Scene::ready(""), Master::signing(VERSION, &[]));
    let Scene { master, host, .. } = &scene;
    host.enrol_by_hand(&old, "former");
    host.sh("cd /etc/salt; mkdir -p minion.d; mv minion minion.d/old.conf; echo '#master: salt' >minion; echo 'rack: 7' >grains");
    let flags = format!("--takeover --agent {}", VERSIONS[0]);
    (scene.try_login(&flags).is("planned"))
        .says("move /etc/salt/minion.d/old.conf")
        .says(&format!("downgrade Salt from {VERSION} to {}", VERSIONS[0]))
        .says("stays accepted at its former master");
    scene.enrol(&flags).is("enrolled");
    assert_eq!(
        (host.sh("cat /etc/salt/minion"), master.job(scene.id(), &["grains.get", "rack"])),
        ("#master: salt".into(), json!(7))
    );
}

#[test]
#[ignore = "needs the lab"]
fn converge_sees_a_grain_that_was_changed_on_the_machine_however_large_the_grains_are() {
    let scene = Scene::ready("");
    scene.admin.set(&format!("grains = {{ role = 'web', big = '{}' }}", "x".repeat(1_500_000)));
    scene.enrol("").is("enrolled");
    scene.host.sh("echo 'theirs: kept' >>/etc/salt/grains");
    scene.enrol("").is("unchanged");
    scene.host.sh("sed -i 's/web/db/' /etc/salt/grains");
    scene.enrol("").is("updated").says("write its grains");
    assert_eq!(
        scene.master.job(scene.id(), &["grains.item", "role", "theirs"]),
        json!({"role": "web", "theirs": "kept"})
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_removal_takes_only_the_keys_from_a_folder_that_is_linked() {
    let scene = Scene::ready("mkdir -p /vault /etc/salt/pki; touch /vault/theirs; ln -s /vault /etc/salt/pki/minion");
    scene.enrol("").is("enrolled");
    scene.run("-d -y").is("destroyed");
    assert_eq!(scene.host.sh("ls -A /vault"), "theirs");
}
