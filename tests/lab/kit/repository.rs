//! The stand-ins for Salt's packages, and hosts that take them.

use super::{GATEWAY, Host, Proxy, Server, cached, read};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Deb,
    Rpm,
}

impl Kind {
    pub fn host(self, options: &str, prepare: &str) -> Host {
        Host::up(
            &format!("{options} {}", self.either("", "--layer dnf")),
            &format!(": >/etc/apt/sources.list\n{prepare}"),
        )
    }

    pub fn either<T>(self, deb: T, rpm: T) -> T {
        if self == Self::Deb { deb } else { rpm }
    }

    /// Every package with its version and its state.
    pub fn installed(self, host: &Host) -> String {
        host.sh(self.either("dpkg-query -Wf '${Package} ${Version} ${Status}\\n'", "rpm -qa | sort"))
    }

    /// The folder of its files.
    pub fn pool(self) -> String {
        cached(self.either("packages/saltproject-deb/pool", "packages/saltproject-rpm")).display().to_string()
    }
}

/// Serves every host until it is dropped.
pub struct Repository {
    pub url: String,
    _server: Server,
}

impl Repository {
    pub fn up() -> Self {
        let server = Server::of_folder(cached("packages").display().to_string());
        Self { url: Proxy::on(GATEWAY, server.port).url, _server: server }
    }

    /// The flags that name it.
    pub fn flags(&self) -> String {
        format!(
            "--set agent.repository={} --set agent.repository_key={}",
            self.url,
            read(cached("packages/fingerprint"))
        )
    }

    /// Shell lines that install a minion of 3006 as Salt's guide has it, pinned and held, which then waits for its keys.
    pub fn install_by_hand(&self, kind: Kind) -> String {
        let (url, version) = (&self.url, super::VERSIONS[0]);
        let key = format!("{url}/api/security/keypair/SaltProjectKey/public");
        let section = |line: u32, on: u8| {
            format!(
                "[salt-repo-{line}]\\nname=Salt\\nbaseurl={url}/saltproject-rpm\\nenabled={on}\\ngpgcheck=1\\ngpgkey={key}\\n"
            )
        };
        let lines = match kind {
            Kind::Deb => format!(
                r"curl -s {key} >/etc/apt/keyrings/salt.asc
                echo 'deb [signed-by=/etc/apt/keyrings/salt.asc] {url}/saltproject-deb stable main' >/etc/apt/sources.list.d/salt.list
                printf '# Ours\nPackage: salt-*\nPin: version 3006.*\nPin-Priority: 1001\n' >/etc/apt/preferences.d/salt-pin-1001
                apt-get -qq update; apt-get -qq install salt-minion; apt-mark hold salt-minion"
            ),
            Kind::Rpm => format!(
                "printf '{}{}' >/etc/yum.repos.d/salt.repo
                dnf -qy install salt-minion-{version}; dnf -q versionlock add salt salt-minion",
                section(3006, 1),
                section(3007, 0)
            ),
        };
        format!(
            "{lines}\nsystemctl kill -s KILL salt-minion || :; systemctl stop salt-minion; rm -f /etc/salt/pki/minion/* /etc/salt/minion_id"
        )
    }
}
