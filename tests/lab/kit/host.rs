use std::process::Command;

use super::{LAB, Ran, cached, eventually, output, script, sh, unique};

/// Shell lines that make the agent of a ready host a package's.
pub const INSTALL_PACKAGE: &str = r"mkdir -p /deb/DEBIAN /deb/etc/salt/minion.d /deb/etc/salt/pki/minion /deb/etc/salt/proxy.d /deb/lib/systemd/system /deb/opt/saltstack/salt /deb/usr/bin; cd /deb
    printf 'Package: salt-minion\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: stand-in\n' >DEBIAN/control
    printf '[Service]\nExecStart=/usr/bin/salt-minion\n[Install]\nWantedBy=multi-user.target\n' >lib/systemd/system/salt-minion.service
    echo '#master: salt' >etc/salt/minion; cp /opt/saltstack/salt/salt-minion opt/saltstack/salt; ln -s /opt/saltstack/salt/salt-minion usr/bin
    find etc lib opt -type f | xargs md5sum >DEBIAN/md5sums; dpkg-deb --build . /salt.deb; dpkg -i /salt.deb";

pub struct Host {
    pub name: String,
    pub address: String,
    /// The lab's script that runs it.
    kind: &'static str,
}

impl Host {
    /// `options` are those of `tests/lab/bin/host up`; `prepare` runs in it before it boots.
    pub fn up(options: &str, prepare: &str) -> Self {
        Self::of_kind("host", options, prepare)
    }

    /// As `up`, by `tests/lab/bin/vm`.
    pub fn vm(options: &str, prepare: &str) -> Self {
        Self::of_kind("vm", options, prepare)
    }

    fn of_kind(kind: &'static str, options: &str, prepare: &str) -> Self {
        let name = unique(kind);
        let address = output(script(kind).args(["up", &name, "--before", prepare]).args(options.split_whitespace()));
        Self { name, address, kind }
    }

    /// sshd and systemd, and no Python.
    pub fn bare() -> Self {
        Self::up("", "")
    }

    pub fn ready(prepare: &str) -> Self {
        Self::up("--layer agent", prepare)
    }

    pub fn control(&self, verb: &str) {
        output(script(self.kind).args([verb, &self.name]));
    }

    pub fn command(&self, lines: &str) -> Command {
        let mut command = script(self.kind);
        command.args(["exec", &self.name, "sh", "-ec", lines]);
        command
    }

    #[track_caller]
    pub fn sh(&self, lines: &str) -> String {
        output(&mut self.command(lines))
    }

    pub fn run(&self, lines: &str) -> Ran {
        Ran::of(&mut self.command(lines))
    }

    pub fn test(&self, lines: &str) -> bool {
        self.command(lines).output().unwrap().status.success()
    }

    /// Unlike `!test`, this fails the test if the condition could not be tried.
    #[track_caller]
    pub fn denies(&self, condition: &str) -> bool {
        let ran = self.run(&format!("if {condition}; then echo true; else echo false; fi")).exits(0);
        assert_eq!(ran.stderr, "", "{ran}");
        ran.stdout.ends_with("false\n")
    }

    /// A path in it, as seen from outside.
    pub fn path(&self, path: &str) -> String {
        format!("/proc/{}/root{path}", sh(&format!("cat {LAB}/hosts/{}/pid", self.name)))
    }

    /// Adds an nftables rule for what it sends.
    pub fn filter(&self, rule: &str) {
        let table = format!("table inet lab {{ chain out {{ type filter hook output priority 0; {rule}; }}; }}");
        output(Command::new("ip").args(["netns", "exec", &self.name, "nft", &table]));
    }

    pub fn unfilter(&self) {
        sh(&format!("ip netns exec {} nft flush ruleset", self.name));
    }

    /// Restarts sshd with these lines ahead of its own config.
    pub fn sshd(&self, config: &str) {
        std::fs::write(self.path("/etc/ssh/sshd_config.d/10-test.conf"), format!("{config}\n")).unwrap();
        self.sh("systemctl reset-failed ssh; systemctl restart ssh");
    }

    pub fn host_key(&self) -> String {
        self.sh("cut -d ' ' -f 1,2 /etc/ssh/ssh_host_ed25519_key.pub")
    }

    pub fn pin(&self) -> String {
        self.sh("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d ' ' -f 2")
    }

    pub fn logins(&self) -> usize {
        self.sh("cat /var/log/sshd.log")
            .lines()
            .filter(|line| line.starts_with("Accepted") && line.contains(" for "))
            .count()
    }

    pub fn minion_pid(&self) -> String {
        self.sh("systemctl show --value -p MainPID salt-minion")
    }

    pub fn public_key(&self) -> String {
        self.sh("cat /etc/salt/pki/minion/minion.pub")
    }

    pub fn is_off(&self) -> bool {
        sh(&format!("ip netns pids {}", self.name)).lines().all(|pid| {
            std::fs::read_to_string(format!("/proc/{pid}/comm"))
                .is_ok_and(|name| !["sshd\n", "systemd\n"].contains(&&*name))
        })
    }

    pub fn reboot(&self, command: &str) {
        let old_root = self.path("/");
        self.test(command);
        // Watched from outside: shutdown stops every process, and nsenter then stops too and holds the old namespace for good.
        eventually("it has a new first process", || self.path("/") != old_root);
        eventually("it has booted again", || self.test("[ -e /etc/lab-personalised ] && [ -s /run/sshd.pid ]"));
    }

    /// The files that provision could touch, and whether a minion runs.
    pub fn snapshot(&self) -> String {
        self.sh(r#"set +e; exec 2>/dev/null
            find /etc/salt /etc/systemd/system /etc/init.d -type f ! -name _schedule.conf ! -name minion_master.pub | sort | xargs -r md5sum
            grep -h . /etc/salt/pki/minion/minion_master.pub
            find /etc /opt /usr/bin /usr/local /tmp /var/tmp /root /home -path '/opt/saltstack/salt/*' -prune -o -print |
              grep -v -e _schedule.conf -e systemd-private -e '^/tmp/\.' -e sudo_as_admin | sort
            ls -d /var/cache/salt /var/log/salt /run/provision*
            cat /opt/saltstack/salt/.provision-agent
            if grep -qa 'salt-minio[n]' /proc/[0-9]*/cmdline; then echo a minion runs; fi"#)
    }

    /// Each file, bytecode included, must be as in the tarball from which it came.
    #[track_caller]
    pub fn has_whole_agent(&self, version: &str) {
        let mut tar = Command::new("tar");
        tar.arg("-df").arg(cached(&format!("salt-{version}/agent.tar"))).args(["-C", &self.path("/opt/saltstack")]);
        let Ran { stdout, stderr, .. } = Ran::of(&mut tar);
        let faults =
            Vec::from_iter(stdout.lines().chain(stderr.lines()).filter(|line| !line.ends_with("Mode differs")));
        assert!(faults.is_empty(), "{} faults, such as {:?}", faults.len(), faults[0]);
    }

    /// Gives it the config and the accepted key of a minion, in the folder `config`, as another tool would have.
    pub fn configure_by_hand(&self, master: &super::Master, id: &str, config: &str) {
        self.sh(&format!(
            "mkdir -p {config}/pki/minion; cd {config}
            printf 'id: {id}\\nmaster: {}\\nverify_master_pubkey_sign: True\\npki_dir: {config}/pki/minion\\n' >minion",
            master.address
        ));
        let (pki, masters) = (self.path(&format!("{config}/pki/minion")), master.path("etc/salt/pki/master"));
        sh(&format!(
            "openssl genrsa -traditional -out {pki}/minion.pem 2048; openssl rsa -in {pki}/minion.pem -pubout -out {pki}/minion.pub
            cp {masters}/master_sign.pub {pki}/; cp {pki}/minion.pub {masters}/minions/{id}"
        ));
    }

    pub fn enrol_by_hand(&self, master: &super::Master, id: &str) {
        self.configure_by_hand(master, id, "/etc/salt");
        self.sh(r"printf '[Service]\nExecStart=/opt/saltstack/salt/salt-minion\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/salt-minion.service
            systemctl enable --now salt-minion");
        eventually("it answers", || self.test("[ -e /etc/salt/pki/minion/minion_master.pub ]") && master.answers(id));
    }

    /// A running copy of its minion, with its host keys.
    pub fn cloned(&self) -> Self {
        let clone = Self::ready("");
        sh(&format!("cp -a {} {} {}", self.path("/etc/salt"), self.path("/etc/ssh"), clone.path("/etc")));
        clone.sh("systemctl restart ssh; systemd-run --unit salt-minion /opt/saltstack/salt/salt-minion");
        clone
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.command("tail -n 6 /var/log/salt/minion /var/log/sshd.log").output().unwrap();
            eprintln!("{}:\n{}", self.name, String::from_utf8_lossy(&logs.stdout));
        }
        script(self.kind).args(["remove", &self.name]).status().unwrap();
    }
}
