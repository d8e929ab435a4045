//! What is handed out: the .deb, and the library.

use std::path::Path;
use std::process::Command;

use crate::kit::*;

#[test]
#[ignore = "needs the lab"]
fn the_deb_installs_and_enrols_a_host_from_a_machine_that_has_no_checkout() {
    let Scene { host: office, admin, .. } = Scene::new(Master::shared(), Host::up("--layer agent --layer extras", ""));
    let deb = output(Command::new(repository("packaging/build-deb")).args([PROVISION, &admin.path("")]));
    std::fs::copy(deb, office.path("/root/provision.deb")).unwrap();
    office.sh("dpkg -i /root/provision.deb; dpkg --verify provision");

    assert_eq!(
        office.sh("systemctl is-enabled provision-serve || :; systemctl is-active provision-serve || :"),
        "disabled\ninactive"
    );
    office.sh("systemd-analyze verify provision-serve.service provision-sync@web.service");
    assert!(
        office
            .sh("zcat /usr/share/man/man1/provision.1.gz /usr/share/man/man1/provision-token-create.1.gz")
            .contains("cloud\\-init")
    );
    assert!(office.sh("fish -c 'complete -C \"provision rek\"'").starts_with("rekey"));
    assert_eq!(office.sh("zsh -c 'autoload compinit; compinit -D; echo $_comps[provision]'"), "_provision");
    let complete = "COMP_WORDS=(provision rek); COMP_CWORD=1; _provision provision rek provision; echo $COMPREPLY";
    assert_eq!(
        office.sh(&format!("bash -c '. /usr/share/bash-completion/completions/provision; {complete}'")),
        "rekey"
    );
    assert!(
        office
            .sh("provision --settings /usr/share/doc/provision/examples config show -p metal-web web-1")
            .contains("rack-4")
    );

    admin.run(&format!("master install {}", office.name)).exits(0);
    let host = Host::ready("");
    std::fs::copy(admin.path(".ssh/id_ed25519"), office.path("/root/.ssh/id_ed25519")).unwrap();
    let enrolment = format!(
        "provision -p saltify web-1 --host {} --host-key {} --set agent.mirror=http://127.0.0.1:1",
        host.address,
        host.pin()
    );
    office.run(&enrolment).exits(0).says("web-1: enrolled");

    office.sh("systemctl -q enable provision-serve; dpkg --purge provision");
    assert_eq!(office.sh("find /etc/systemd -name 'provision*'"), "");
    assert!(office.test("! command -v provision && [ -f /var/lib/provision/machines/web-1.json ]"));
}

#[test]
#[ignore = "needs the lab"]
fn the_librarys_example_enrols_and_removes_with_its_own_provider() {
    let (master, host) = (Master::shared(), Host::ready(""));
    let (admin, id) = (Admin::of(&master), unique("build-"));
    admin.write("pool/free/a", &format!("admin@{}\n{}\n", host.address, host.host_key()));
    let example = Path::new(PROVISION).with_file_name("examples/custom_provider");
    let run = |verb, id: &str| Ran::of(admin.program(example.to_str().unwrap()).args(["pool", verb, id]));

    let enrolled = run("enrol", &id).exits(0).says(&format!("{id}: prove"));
    assert_eq!(enrolled.stdout, format!("{id} enrolled {}\n", master.job(&id, &["key.finger"]).as_str().unwrap()));
    run("enrol", &id).exits(0).says("unchanged");
    run("enrol", "other").exits(75).says("error (provider_unavailable): other: the pool has no spare");
    run("enrol", "root:MARKER@x").exits(1).says("bad_id").never_says("MARKER");
    admin.write("settings/providers/clash.toml", "spares.driver = 'saltify'");
    run("enrol", &id).exits(1).says("clash.toml:1: `spares` is also the name");
    admin.sh("rm -r settings/providers");

    assert_eq!(admin.run("status").exits(0).report()["provider"], "spares");
    admin.run(&format!("-d -y {id}")).fails(2, "settings").says("part of another program");
    run("remove", &id).exits(0);
    run("remove", &id).exits(0);
    assert!(master.keys(&id).is_empty() && admin.sh("ls pool/used").starts_with(&id));

    admin.write("pool/free/b", &format!("{}\n{}", host.address, read(admin.path(".ssh/id_ed25519.pub"))));
    admin.set("wait = '1s'");
    run("enrol", "impostor").exits(1).says("host_key_changed");
    assert_eq!(admin.sh("ls pool/lent; ls state/journal"), "");
}
