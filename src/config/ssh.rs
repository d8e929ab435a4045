//! How to log in to a machine.

use std::path::PathBuf;
use std::time::Duration;

use super::node::Node;
use super::read::FromNode;
use super::secret_source::SecretSource;
use crate::error::Result;
use crate::model::{Destination, HostKeyPin};

#[derive(Debug, Clone, Default)]
pub struct SshSettings {
    pub user: Option<String>,
    pub port: Option<u16>,
    pub keys: Vec<PathBuf>,
    pub passphrase: Option<SecretSource>,
    pub password: Option<SecretSource>,
    pub sudo_password: Option<SecretSource>,
    /// `sudo = false`: only a login as root will do.
    pub never_escalate: bool,
    pub jump: Option<Jumps>,
    pub jump_keys: Vec<PathBuf>,
    pub jump_password: Option<SecretSource>,
    /// Runs on the last jump host, for one that does not forward.
    pub jump_command: Option<String>,
    /// As for `ssh -o`.
    pub options: Vec<String>,
    /// Only a provider sets this; a user's is in ssh_config.
    pub proxy_command: Option<String>,
    pub config: Option<PathBuf>,
    pub known_hosts: Option<Vec<PathBuf>>,
    pub host_key: Option<HostKeyPin>,
    pub accept_new_host_key: bool,
    pub idle_timeout: Option<Duration>,
}

impl SshSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let mut jump: Option<Jumps> = node.get("ssh.jump")?;
        for hop in jump.iter_mut().flat_map(|Jumps(hops)| hops) {
            hop.user = hop.user.take().or(node.get("ssh.jump_user")?.map(|UserName(name)| name));
            hop.port = hop.port.or(node.get("ssh.jump_port")?);
        }
        let mut options: Vec<String> = node.get("ssh.options")?.unwrap_or_default();
        options.extend(node.get("ssh.identities_only")?.unwrap_or(false).then(|| "IdentitiesOnly=yes".into()));
        Ok(Self {
            user: node.get("ssh.user")?.map(|UserName(name)| name),
            port: node.get("ssh.port")?,
            keys: node.get("ssh.key")?.or(node.get("ssh_key_file")?).unwrap_or_default(),
            passphrase: node.get("ssh.passphrase")?,
            password: node.get("ssh.password")?,
            sudo_password: node.get("ssh.sudo_password")?,
            never_escalate: node.get("ssh.sudo")? == Some(false),
            jump,
            jump_keys: node.get("ssh.jump_key")?.unwrap_or_default(),
            jump_password: node.get("ssh.jump_password")?,
            jump_command: node.get("ssh.jump_command")?,
            options,
            proxy_command: None,
            config: node.get("ssh.config")?,
            known_hosts: node.get("ssh.known_hosts")?,
            host_key: node.get("ssh.host_key")?,
            accept_new_host_key: node.get("ssh.accept_new_host_key")?.unwrap_or(false),
            idle_timeout: node.get("ssh.idle_timeout")?,
        })
    }
}

struct UserName(String);

impl FromNode for UserName {
    fn from_node(node: &Node) -> Result<Self, String> {
        let name = String::from_node(node)?;
        Destination::check_user(&name).map(|()| Self(name)).map_err(|_| "is not a user name".into())
    }
}

/// Jump hosts in order, as for `ssh -J`. Empty means none, whatever ssh_config says.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Jumps(pub Vec<Destination>);

impl std::str::FromStr for Jumps {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').filter(|_| text != "none").map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl FromNode for Jumps {
    fn from_node(node: &Node) -> Result<Self, String> {
        Vec::<String>::from_node(node)?.join(",").parse().map_err(|why| format!("is wrong: {why}"))
    }
}
