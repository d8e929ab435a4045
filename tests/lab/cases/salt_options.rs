//! salt-cloud's options, carried out on real machines.

use crate::kit::*;

const MARKER: &str = "hunter2-marker";

/// A master of its own, whose folder has the profile `p` with this body.
fn scene_with(host: Host, globals: &str, body: impl Fn(&Scene) -> String) -> Scene {
    let scene = Scene::new(Master::signing(VERSION, &[]), host);
    let write = |name: &str, text: &str| std::fs::write(scene.master.path(&format!("etc/salt/{name}")), text).unwrap();
    write("cloud", globals);
    write("cloud.providers", "lab: {driver: saltify}");
    write("cloud.profiles", &format!("p:\n  provider: lab\n  {}\n", body(&scene).replace('\n', "\n  ")));
    scene
}

#[test]
#[ignore = "needs the lab"]
fn files_and_commands_run_once_in_order_and_a_failure_is_undone() {
    let scene = scene_with(
        Host::ready("echo old >/etc/motd; mkdir /etc/app; touch /etc/app/conf"),
        "sync_after_install: modules",
        |scene| {
            scene.admin.sh("mkdir -p 'tree/in side'; head -c 300000 /dev/urandom >'tree/in side/$(x)'; echo new >motd; chmod 600 motd; : >empty; mkdir app; : >'app/conf\\nginx'");
            format!(
                "file_map:\n  tree: /srv/new/tree\n  motd: /etc\n  empty: /opt/\n  app: /etc/app\n\
                preflight_cmds:\n  - cat /etc/motd >/var/order\n  - 'test -e /var/go # {MARKER}'\n\
                start_action: cmd.run 'echo action >>/var/order'\n\
                inline_script:\n  - exit 3\n  - echo \"it's inline\" >>/var/order; sleep 600 &\n\
                shutdown_on_destroy: true\nremove_config_on_destroy: false\ntty: true\nsmb_port: 9"
            )
        },
    );
    let Scene { host, master, admin } = &scene;
    sh(&format!("mkdir -p {0}/_modules; echo 'def hello(): return 5' >{0}/_modules/own.py", master.path("srv/salt")));
    scene.unharmed_by(|| {
        drop(scene.run("-v -p p").fails(1, "command_failed").says("cloud.profiles:10").never_says(MARKER))
    });
    assert_eq!(host.sh("cat /etc/motd; ls /srv"), "old");

    host.sh("touch /var/go");
    scene
        .run("-p p")
        .is("enrolled")
        .says("ended with status 3")
        .says("no effect: tty")
        .says("`smb_port` is not carried out");
    scene.run("-p p").is("unchanged");
    assert_eq!(host.sh("cat /var/order; stat -c %a /etc/motd; wc -c </opt/empty"), "new\naction\nit's inline\n600\n0");
    assert_eq!(host.sh("cat /srv/new/tree/in*/* | md5sum"), admin.sh("cat tree/in*/* | md5sum"));
    eventually("it has the module", || master.job(scene.id(), &["own.hello"]) == 5);

    scene.run("-d -y").is("destroyed").says("SHUT DOWN").never_says("remove the minion");
    assert!(master.accepted(scene.id()).is_none() && host.test("[ -e /etc/salt/minion.d/provision.conf ]"));
    eventually("it is off", || host.is_off());
}

#[test]
#[ignore = "needs the lab"]
fn a_gateway_passwords_from_sdb_and_a_given_key_pair() {
    let gate = Host::up(
        "--init none --layer extras",
        &format!(
            "echo admin:{MARKER}-gate | chpasswd; rm -rf /home/admin/.ssh
            printf 'AllowTcpForwarding no\\nPasswordAuthentication yes\\n' >/etc/ssh/sshd_config.d/10.conf"
        ),
    );
    let host = Host::ready(&format!("echo admin:{MARKER} | chpasswd; rm -rf /home/admin/.ssh /etc/sudoers.d/*
            echo 'admin ALL=(ALL) ALL' >>/etc/sudoers; echo 'PasswordAuthentication yes' >/etc/ssh/sshd_config.d/10.conf"));
    let mut scene = scene_with(host, "osenv: {driver: env}", |scene| {
        format!(
            "ssh_username: admin\nminion: {{master: {}, append_domain: lab}}\nmaster_sign_pub_file: {}\n\
            gateway:\n  ssh_gateway: {}\n  ssh_gateway_user: admin\n  ssh_gateway_password: {MARKER}-gate\n  ssh_gateway_command: busybox nc %h %p",
            scene.master.address,
            scene.master.path("etc/salt/pki/master/master_sign.pub"),
            gate.address,
        )
    });
    scene.admin.knows(&gate);
    let private = scene.admin.sh("openssl genrsa -out key 2048; sed 's/^/        /' key");
    scene.admin.write(
        "map",
        &format!(
            "p:\n  - web:\n      ssh_host: {}\n      password: sdb://osenv/LOGIN\n      priv_key: |\n{private}\n",
            scene.host.address
        ),
    );
    let public = scene.admin.sh("openssl rsa -in key -pubout");

    scene.admin.run("config show -m map").exits(0).says("sdb://osenv/LOGIN").never_says(MARKER).never_says("PRIVATE");
    scene.admin.run("-m map").fails(2, "secret").says("map:4: the sdb:// value of `password`");
    assert_eq!(gate.logins(), 0);
    scene.admin = scene.admin.with("LOGIN", MARKER);
    scene.admin.run("-v -m map").is("enrolled").never_says(MARKER).never_says("PRIVATE");
    assert_eq!(scene.master.accepted("web.lab").unwrap(), public);
    // The record leads back to the map, which has the password.
    scene.admin.run("rekey web.lab").is("updated");
    assert_ne!(scene.master.accepted("web.lab").unwrap(), public);
    scene.admin.run("-d -y -m map web").is("destroyed");
    assert!(scene.host.denies("[ -e /etc/salt/pki/minion ]") && scene.master.accepted("web.lab").is_none());
}

#[test]
#[ignore = "needs the lab"]
fn a_line_in_script_args_is_installed_and_a_wrong_signing_key_or_no_sudo_is_refused() {
    let scene = scene_with(Host::bare(), "", |_| "script_args: -P stable 3006".into());
    scene.admin.write("other.pub", "another key");
    scene.run("-p p --set master_sign_pub_file=other.pub").fails(3, "master_not_trusted");
    scene.run("-p p --set ssh.sudo=false --set ssh.user=admin").fails(1, "no_root");
    scene.run("-p p").is("enrolled").says("not: -P");
    assert_eq!(scene.master.job(scene.id(), &["test.version"]), VERSIONS[0]);
}
