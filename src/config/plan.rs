//! Everything that is asked of one machine, typed.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value as Json};

use super::actions::Actions;
use super::agent::AgentSettings;
use super::apply::Apply;
use super::drivers::{Driver, Wake};
use super::extensions::Extensions;
use super::id_pattern::IdPattern;
use super::identity::IdentityRule;
use super::inventory::Listing;
use super::node::{Node, Value};
use super::pillar::{Pillar, Proxy, check_no_reference};
use super::read::FromNode;
use super::secret_source::SecretSource;
use super::ssh::SshSettings;
use crate::error::{Code, Error, Result};
use crate::model::{Destination, Instance, MinionId, SignedClaims};

/// The keys that every driver takes.
pub const KEYS: &[&str] = &[
    "provider",
    "extends",
    "driver",
    "host",
    "id_pattern",
    "identity.kind",
    "identity.issuer",
    "identity.keys",
    "identity.ca_file",
    "identity.require",
    "identity.once_per",
    "identity.id",
    "identity.fetch",
    "identity.metadata",
    "identity.instance",
    "identity.certificate",
    "identity.group",
    "identity.tag",
    "identity.max_age",
    "identity.check_address",
    "identity.grains",
    "identity.pillar",
    "leave_at_shutdown",
    "minion",
    "grains",
    "saltenv",
    "pillarenv",
    "pillar",
    "proxy",
    "extensions",
    "extension_wheels",
    "vault.address",
    "vault.token",
    "vault.namespace",
    "vault.ca_file",
    "keysize",
    "keygen",
    "make_master",
    "master_config",
    "master_restart",
    "wait",
    "timeout",
    "answer_timeout",
    "confirm_timeout",
    "via",
    "master_python",
    "masters",
    "agent.version",
    "agent.file",
    "agent.mirror",
    "agent.sha256",
    "agent.transfer",
    "agent.prefix",
    "agent.install",
    "agent.repository",
    "agent.repository_key",
    "agent.packages",
    "agent.lock_timeout",
    "ssh.user",
    "ssh.port",
    "ssh.key",
    "ssh.passphrase",
    "ssh.password",
    "ssh.sudo_password",
    "ssh.jump",
    "ssh.config",
    "ssh.known_hosts",
    "ssh.host_key",
    "ssh.accept_new_host_key",
    "ssh.idle_timeout",
    "ssh.sudo",
    "ssh.options",
    "ssh.identities_only",
    "ssh.jump_user",
    "ssh.jump_port",
    "ssh.jump_key",
    "ssh.jump_password",
    "ssh.jump_command",
    "deploy",
    "agent_only",
    "priv_key",
    "pub_key",
    "master_sign_pub_file",
    "enable_cloud_grains",
    "file_map",
    "preflight_cmds",
    "inline_script",
    "sync_after_install",
    "start_action",
    "apply",
    "apply_timeout",
    "remove_config_on_destroy",
    "shutdown_on_destroy",
    "limits.uploads",
    "limits.keygen",
    "limits.jump_logins",
];

/// Keys whose table is one secret's source, and so is replaced instead of merged.
pub const SECRET_KEYS: &[&str] = &[
    "ssh.passphrase",
    "ssh.password",
    "ssh.sudo_password",
    "ssh.jump_password",
    "priv_key",
    "token",
    "personal_access_token",
    "secret_access_key",
    "vault.token",
];

#[derive(Debug, Clone)]
pub struct Plan {
    pub id: MinionId,
    pub profile: String,
    /// The provider's name in the settings.
    pub provider: String,
    pub driver: Driver,
    /// Where to connect, if not where the provider says.
    pub host: Option<Destination>,
    pub ssh: SshSettings,
    pub agent: AgentSettings,
    pub minion: Map<String, Json>,
    pub grains: Map<String, Json>,
    pub pillar: Pillar,
    /// The minion is a proxy for a device, and `host` is the machine that runs it.
    pub proxy: Option<Proxy>,
    pub extensions: Extensions,
    pub key_bits: u16,
    pub keygen: Keygen,
    /// A key pair to use instead of a new one.
    pub private_key: Option<SecretSource>,
    pub public_key: Option<String>,
    /// The master's signing key must be the one in this file.
    pub signing_key_file: Option<PathBuf>,
    pub role: Role,
    pub actions: Actions,
    pub apply: Option<Apply>,
    /// The dotted keys whose values the master has looked up, and which may thus be secrets.
    pub looked_up: Vec<String>,
    /// Whether it gets salt-cloud's own grain.
    pub cloud_grains: bool,
    pub listing: Option<Listing>,
    /// The machine that `sync` found in its group. None other will do, and none is created.
    pub member: Option<Instance>,
    pub master_config: Map<String, Json>,
    pub id_pattern: Option<IdPattern>,
    pub identity: Option<IdentityRule>,
    /// Its grains and pillar have signed claims in them, which are about one machine alone.
    pub has_signed_claims: bool,
    pub leaves_at_shutdown: bool,
    pub wait: Option<Duration>,
    pub timeout: Option<Duration>,
    pub answer_timeout: Duration,
    /// How long a machine that is changed over Salt waits to hear from us.
    pub confirm_timeout: Duration,
    pub via: Option<Via>,
    pub wake: Option<Wake>,
}

/// What a machine is to become.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Minion,
    /// With `master_config`, and no minion.
    Master,
    /// Only the agent, for salt-ssh.
    Agent,
    /// It only has to exist, and let us in.
    Bare,
}

impl Role {
    fn read(node: &Node) -> Result<Self> {
        let is = |key, value| node.get(key).map(|set| set == Some(value));
        Ok(match (is("deploy", false)?, is("make_master", true)?, is("agent_only", true)?) {
            (true, ..) => Self::Bare,
            (_, true, _) => Self::Master,
            (.., true) => Self::Agent,
            _ => Self::Minion,
        })
    }
}

/// Where a minion's key is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keygen {
    Local,
    Target,
}

impl Plan {
    pub(super) fn read(id: MinionId, profile: &str, provider: &str, driver: Driver, node: &Node) -> Result<Self> {
        check_minion_options(&id, node)?;
        check_master_options(node)?;
        for table in ["minion", "grains", "master_config", "options"] {
            node.at(table).map_or(Ok(()), |node| check_no_reference(node, table))?;
        }
        let (pillar, proxy) = Pillar::read(node)?;
        if let Some(action) = node.at("proxy").and(node.at("start_action").or(node.at("sync_after_install"))) {
            return Err(action
                .origin
                .error("salt-call can't act for a proxy minion")
                .hint("use `apply` for states; a proxy syncs by itself"));
        } else if let Some(table) = node.at("proxy").filter(|_| !matches!(driver, Driver::Saltify)) {
            return Err(table
                .origin
                .error("a proxy minion runs on a machine that exists already")
                .hint("use the provider saltify"));
        }
        let identity = IdentityRule::read(node, &driver)?;
        for table in ["grains", "pillar"] {
            check_apart(node.at(table), node.at(&format!("identity.{table}")), table)?;
        }
        Ok(Self {
            id,
            profile: profile.to_owned(),
            provider: provider.to_owned(),
            driver,
            host: node.get("host")?,
            ssh: SshSettings::read(node)?,
            agent: AgentSettings::read(node)?,
            minion: node.get("minion")?.unwrap_or_default(),
            grains: node.get("grains")?.unwrap_or_default(),
            pillar,
            proxy,
            extensions: Extensions::read(node)?,
            key_bits: node.get("keysize")?.map_or(2048, |KeyBits(bits)| bits),
            keygen: node.get("keygen")?.unwrap_or(Keygen::Local),
            private_key: node.get("priv_key")?,
            public_key: node.get("pub_key")?,
            signing_key_file: node.get("master_sign_pub_file")?,
            role: Role::read(node)?,
            actions: Actions::read(node)?,
            apply: Apply::read(node)?,
            looked_up: Vec::new(),
            cloud_grains: node.get("enable_cloud_grains")?.unwrap_or(false),
            listing: None,
            member: None,
            master_config: node.get("master_config")?.unwrap_or_default(),
            id_pattern: node.get("id_pattern")?,
            identity,
            has_signed_claims: false,
            leaves_at_shutdown: node.get("leave_at_shutdown")?.unwrap_or(false),
            wait: node.get("wait")?,
            timeout: node.get("timeout")?,
            answer_timeout: node.get("answer_timeout")?.unwrap_or(Duration::from_secs(90)),
            confirm_timeout: node.get("confirm_timeout")?.map_or(Duration::from_secs(300), |ConfirmTimeout(time)| time),
            via: node.get("via")?,
            wake: Wake::read(node)?,
        })
    }

    /// `alias:driver`, as salt-cloud names a provider.
    pub fn qualified_provider(&self) -> String {
        format!("{}:{}", self.provider.split(':').next().unwrap_or_default(), self.driver.name())
    }

    pub fn check_can_join(&self) -> Result<()> {
        let obstacles = [
            (self.role != Role::Minion, "makes no minion"),
            (self.private_key.is_some(), "has priv_key"),
            (self.proxy.is_some(), "is for proxy minions"),
        ];
        obstacles.iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, why)| {
            Err(Error::new(
                Code::Settings,
                format!("no machine can join with profile `{}`, since it {why}", self.profile),
            )
            .hint("choose another profile, or enrol over SSH"))
        })
    }

    /// With the grains and the pillar that its rule makes of `claims`.
    pub fn vouched_for(mut self, claims: &SignedClaims) -> Result<Self> {
        let Some(rule) = &self.identity else { return Ok(self) };
        let values = rule.values_for(claims)?;
        self.has_signed_claims = values.iter().any(|table| table.as_object().is_some_and(|table| !table.is_empty()));
        [&mut self.grains, &mut self.pillar.values].into_iter().zip(values).for_each(|(own, more)| add(own, more));
        Ok(self)
    }

    pub fn check_id_pattern(&self) -> Result<()> {
        match &self.id_pattern {
            Some(pattern) if !pattern.matches(&self.id) => Err(Error::new(
                Code::IdOutsidePattern,
                format!("profile `{}` is for ids that match `{pattern}`", self.profile),
            )
            .hint("an id decides which pillar a machine is given: choose a matching id, or another profile")),
            _ => Ok(()),
        }
    }
}

fn add(table: &mut Map<String, Json>, more: Json) {
    let Json::Object(more) = more else { return };
    for (key, value) in more {
        match table.get_mut(&key) {
            Some(Json::Object(inner)) => add(inner, value),
            _ => drop(table.insert(key, value)),
        }
    }
}

/// Refuses a value that both a table and the signed claims would set.
fn check_apart(own: Option<&Node>, signed: Option<&Node>, path: &str) -> Result<()> {
    let Some((own, signed)) = own.zip(signed) else { return Ok(()) };
    match (own.table(), signed.table()) {
        (Some(table), Some(more)) if !own.is_reference() || !path.contains('.') => {
            more.iter().try_for_each(|(key, node)| check_apart(table.get(key), Some(node), &format!("{path}.{key}")))
        }
        _ => Err(signed.origin.error(format!("`{path}` is set twice, here and in `identity`")).hint("remove one")),
    }
}

/// Refuses minion options that would undo what enrolment sets up.
fn check_minion_options(id: &MinionId, node: &Node) -> Result<()> {
    for (key, option) in node.at("minion").and_then(Node::table).into_iter().flatten() {
        let why = match (key.as_str(), &option.value) {
            ("id", _) if String::from_node(option).is_ok_and(|named| named == id.as_str()) => continue,
            ("id" | "append_domain" | "id_function", _) => "the minion's id is the NAME that you give",
            ("pki_dir", Value::Text(path)) if path.trim_end_matches('/') == "/etc/salt/pki/minion" => continue,
            ("pki_dir" | "root_dir", _) => "the minion's keys are kept in /etc/salt/pki/minion",
            ("open_mode", Value::Bool(false)) => continue,
            ("open_mode", _) => "it makes the minion accept any master",
            ("verify_master_pubkey_sign" | "always_verify_signature", Value::Bool(true)) => continue,
            ("verify_master_pubkey_sign" | "always_verify_signature" | "master_sign_key_name", _) => {
                "how the minion verifies its master follows from whether the master signs"
            }
            ("master", _) if Vec::<String>::from_node(option).is_ok_and(|all| !all.is_empty()) => continue,
            ("master", _) => {
                let table = node.word_for("minion");
                return Err(option.origin.error(format!("`{table}.master` must be an address, or a list of them")));
            }
            _ => continue,
        };
        return Err(option
            .origin
            .error(format!("`{}.{key}` can't be set: {why}", node.word_for("minion")))
            .hint("remove it"));
    }
    Ok(())
}

/// Refuses master options that would make it other than a signing master in the usual place.
fn check_master_options(node: &Node) -> Result<()> {
    for (key, option) in node.at("master_config").and_then(Node::table).into_iter().flatten() {
        let why = match (key.as_str(), &option.value) {
            ("open_mode" | "auto_accept", Value::Bool(false)) | ("master_sign_pubkey", Value::Bool(true)) => continue,
            ("open_mode" | "auto_accept", _) => "it lets anyone claim any id",
            ("master_sign_pubkey", _) => "a master that provision installs signs its key",
            ("pki_dir" | "root_dir", _) => "the master's keys are kept in /etc/salt/pki/master",
            _ => continue,
        };
        let table = node.word_for("master_config");
        return Err(option.origin.error(format!("`{table}.{key}` can't be set: {why}")).hint("remove it"));
    }
    Ok(())
}

impl FromNode for Keygen {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.as_str() {
            "local" => Ok(Self::Local),
            "target" => Ok(Self::Target),
            _ => Err("must be \"local\" or \"target\"".into()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Via {
    Ssh,
    Salt,
}

impl FromNode for Via {
    fn from_node(node: &Node) -> Result<Self, String> {
        match String::from_node(node)?.as_str() {
            "ssh" => Ok(Self::Ssh),
            "salt" => Ok(Self::Salt),
            _ => Err("must be \"ssh\" or \"salt\"".into()),
        }
    }
}

struct ConfirmTimeout(Duration);

impl FromNode for ConfirmTimeout {
    fn from_node(node: &Node) -> Result<Self, String> {
        let time = Some(Duration::from_node(node)?).filter(|time| (20..=86400).contains(&time.as_secs()));
        time.map(Self).ok_or_else(|| "must be from 20 s to a day".into())
    }
}

struct KeyBits(u16);

impl FromNode for KeyBits {
    fn from_node(node: &Node) -> Result<Self, String> {
        let bits = u16::from_node(node).ok().filter(|bits| (2048..=8192).contains(bits) && bits % 1024 == 0);
        bits.map(Self).ok_or_else(|| "must be a multiple of 1024, from 2048 to 8192".into())
    }
}
