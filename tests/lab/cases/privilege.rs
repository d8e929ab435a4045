//! Becoming root, from accounts as people have them.

use crate::kit::*;

fn as_admin(prepare: &str) -> Scene {
    let scene =
        Scene::new(Master::shared(), Host::up("--layer extras", &format!("echo admin:sesame | chpasswd\n{prepare}")));
    scene.admin.set("ssh.user = 'admin'");
    scene
}

#[test]
#[ignore = "needs the lab"]
fn sudo_with_a_password_and_requiretty() {
    let scene = as_admin("printf 'Defaults requiretty\\nadmin ALL=(ALL) ALL\\n' >/etc/sudoers.d/admin");
    scene.try_login("").fails(1, "no_root").says("ssh.sudo_password");
    scene.try_login("--set ssh.sudo_password=wrong").fails(1, "no_root").says("refused the password");
    scene
        .admin
        .run_on_terminal(
            &scene.enrolment("--dry-run"),
            &[("password for admin: ", "typo"), ("password for admin: ", "sesame")],
        )
        .exits(0)
        .never_says("sesame");
    scene.enrol("--set ssh.sudo_password=sesame").is("enrolled");

    scene.host.sh("printf 'Defaults requiretty\\nadmin ALL=(ALL) NOPASSWD: ALL\\n' >/etc/sudoers.d/admin");
    scene.enrol("").is("unchanged");
    scene.host.sh("rm /etc/sudoers.d/admin");
    scene.enrol("--set ssh.sudo_password=sesame").fails(1, "no_root");
}

#[test]
#[ignore = "needs the lab"]
fn doas_with_and_without_a_password() {
    let scene = as_admin("rm /usr/bin/sudo; echo 'permit nopass admin' >/etc/doas.conf");
    scene.try_login("").is("planned");
    scene.host.sh("echo 'permit admin' >/etc/doas.conf");
    scene.try_login("--set ssh.sudo_password=wrong").fails(1, "no_root");
    scene.enrol("--set ssh.sudo_password=sesame").is("enrolled");
    scene.host.sh("rm /usr/bin/doas");
    scene.enrol("").fails(1, "no_root").says("neither sudo nor doas");
}

#[test]
#[ignore = "needs the lab"]
fn any_login_shell_and_its_noise() {
    let scene = as_admin("cd /home/admin; mkdir -p .config/fish; chown -R admin .config
            for file in .bashrc .zshenv .tcshrc .config/fish/config.fish; do echo 'echo Welcome; printf unfinished' >$file; done");
    for shell in ["bash", "zsh", "tcsh", "fish", "dash"] {
        scene.host.sh(&format!("usermod -s $(command -v {shell}) admin"));
        scene.try_login("").is("planned");
    }
    scene.host.sh("usermod -s /usr/sbin/nologin admin");
    scene.try_login("").fails(1, "ssh").says("not available");
}

#[test]
#[ignore = "needs the lab"]
fn a_strict_umask_no_home_no_sftp_and_a_useless_tmp() {
    let scene = as_admin("mv /home/admin/.ssh/authorized_keys /etc/ssh/keys; chown root /etc/ssh/keys; chmod 644 /etc/ssh/keys; rm -r /home/admin
            sed -i /^Subsystem/d /etc/ssh/sshd_config; echo 'AuthorizedKeysFile /etc/ssh/keys' >/etc/ssh/sshd_config.d/10.conf
            echo 'Defaults umask=0077' >/etc/sudoers.d/umask");
    scene.host.sh("for folder in /tmp /var/tmp; do mount -t tmpfs -o noexec,size=64k tmpfs $folder; done");
    scene.enrol("").is("enrolled");
    assert!(scene.host.sh("su admin -c 'salt-call --version'").contains(VERSION));
}
