//! The files that make a machine this master's minion.

use serde_json::{Map, Value, json};

use super::facts::{Facts, Identity};
use super::yaml;
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::model::{Destination, PublicPem, Sha256Digest, Trust};

pub(super) const HEADER: &str = "# Written by provision, which replaces it. Put your own settings in another file.\n";

/// The probe reads the config back, in lines of up to 1 MiB.
const LARGEST_CONFIG: usize = 1_000_000;

const VERIFYING: [&str; 2] = ["verify_master_pubkey_sign", "always_verify_signature"];

/// What a minion must know of its master.
pub struct MasterLink<'a> {
    pub trust: Trust,
    pub anchor: &'a PublicPem,
    /// Where each master is, for a machine that has not been told.
    pub addresses: Vec<Option<&'a str>>,
    pub shares_one_key: bool,
    pub publish_port: u16,
    pub return_port: u16,
    pub transport: &'a str,
    pub wants_signed_returns: bool,
}

#[derive(Debug, Clone)]
pub struct MinionConfig {
    pub drop_in: String,
    /// `None` if the machine has them.
    pub grains: Option<String>,
    pub trust: Trust,
    pub anchor: PublicPem,
    /// Each master's address with its two ports. Empty if somebody else's config names the master.
    pub masters: Vec<(String, [u16; 2])>,
}

impl MinionConfig {
    /// With `keep_address`, a machine that already has a master's address keeps it unless the plan gives one.
    pub fn new(plan: &Plan, link: &MasterLink<'_>, facts: &Facts, keep_address: bool) -> Result<Self> {
        let signed = link.trust == Trust::Signed;
        if !signed && plan.minion.contains_key("verify_master_pubkey_sign") {
            return Err(Error::new(
                Code::Settings,
                "minion.verify_master_pubkey_sign is set, but the master does not sign its key",
            )
            .hint("remove the setting, and the master's key is pinned instead"));
        }
        let mut options = Map::new();
        options.insert("id".into(), json!(plan.id));
        if let Some(master) = master_option(plan, link, facts, keep_address)? {
            options.insert("master".into(), master);
        }
        for (name, value, default) in [
            ("publish_port", json!(link.publish_port), json!(4505)),
            ("master_port", json!(link.return_port), json!(4506)),
            ("transport", json!(link.transport), json!("zeromq")),
            ("minion_sign_messages", json!(link.wants_signed_returns), json!(false)),
        ] {
            if value != default {
                options.insert(name.into(), value);
            }
        }
        options.extend(proxy_options(plan));
        if !link.shares_one_key {
            options.extend(failover(plan)?);
        }
        options.extend(plan.minion.clone().into_iter().filter(|(name, _)| name != "id"));
        options.extend(VERIFYING.map(|name| (name.into(), signed.into())));

        let mut grains = plan.grains.clone();
        if plan.cloud_grains {
            let made_by =
                json!({"driver": plan.driver.name(), "provider": plan.qualified_provider(), "profile": plan.profile});
            grains.insert("salt-cloud".into(), made_by);
        }
        let (drop_in, grains) = (format!("{HEADER}{}", yaml::document(&options)), yaml::document(&grains));
        if drop_in.len() > LARGEST_CONFIG {
            return Err(Error::new(Code::Settings, "the `minion` options are over the limit of 1,000,000 bytes")
                .hint("give it large values as pillar or grains"));
        }
        let applied = facts.identity.applied_grains.clone().unwrap_or_else(|| Sha256Digest::of(""));
        Ok(Self {
            drop_in,
            grains: Some(grains).filter(|grains| facts.identity.grains_differ || Sha256Digest::of(grains) != applied),
            trust: link.trust,
            anchor: link.anchor.clone(),
            masters: endpoints(&options)?,
        })
    }

    /// What the machine has now, changed only in how it verifies its master.
    pub fn retrusted(identity: &Identity, link: &MasterLink<'_>) -> Result<Self> {
        let drop_in = identity.drop_in.as_ref().ok_or_else(|| {
            Error::new(Code::Machine, "the minion's config is no longer provision's")
                .hint("enrol it again with -p PROFILE")
        })?;
        let retrust = |line: &str| match line.split_once(':') {
            Some((name, _)) if VERIFYING.contains(&name) => format!("{name}: {}\n", link.trust == Trust::Signed),
            _ => format!("{line}\n"),
        };
        Ok(Self {
            drop_in: drop_in.lines().map(retrust).collect(),
            grains: None,
            trust: link.trust,
            anchor: link.anchor.clone(),
            masters: Vec::new(),
        })
    }

    pub fn anchor_file(&self) -> &'static str {
        match self.trust {
            Trust::Signed => "master_sign.pub",
            Trust::Pinned => "minion_master.pub",
        }
    }

    pub fn is_trusted_by(&self, identity: &Identity) -> bool {
        let held = if self.trust == Trust::Signed { &identity.signing_key } else { &identity.master_key };
        let wanted = format!("verify_master_pubkey_sign: {}", self.trust == Trust::Signed);
        held.as_ref() == Some(&self.anchor)
            && identity.drop_in.iter().flat_map(|text| text.lines()).any(|line| line == wanted)
    }
}

fn master_option(plan: &Plan, link: &MasterLink<'_>, facts: &Facts, keep_address: bool) -> Result<Option<Value>> {
    if let Some(master) = plan.minion.get("master") {
        return Ok(Some(master.clone()));
    }
    let address = |known: &Option<&str>| {
        known.or(facts.client_address.as_deref()).map(Value::from).ok_or_else(|| {
            Error::new(Code::Settings, "the address at which the machine can reach the master is not known")
                .hint("add --set minion.master=ADDRESS")
        })
    };
    let [only] = link.addresses.as_slice() else {
        return link.addresses.iter().map(address).collect::<Result<_>>().map(Some);
    };
    if keep_address {
        let mut lines = facts.identity.drop_in.iter().flat_map(|text| text.lines());
        if let Some(master) = lines.find_map(|line| serde_json::from_str(line.strip_prefix("master:")?).ok()) {
            return Ok(Some(master));
        }
        // It reached this master by config that is not ours, if only by Salt's default name.
        if facts.identity.foreign_master.is_some() || facts.identity.master_key.is_some() {
            return Ok(None);
        }
    }
    address(only).map(Some)
}

/// By default all proxies on a machine share one key pair. The places are those of `use_proxy` in common.sh.
fn proxy_options(plan: &Plan) -> Map<String, Value> {
    let (Some(proxy), id) = (&plan.proxy, &plan.id) else { return Map::new() };
    let mut options = json!({
        "pki_dir": format!("/etc/salt/pki/proxy/{id}"),
        "cachedir": format!("/var/cache/salt/proxy/{id}"),
        "extension_modules": format!("/var/cache/salt/proxy/{id}/extmods"),
        "pidfile": format!("/var/run/salt-proxy@{id}.pid"),
        "log_file": format!("/var/log/salt/proxy-{id}"),
        "append_minionid_config_dirs": ["default_include"],
        // With none, a proxy of 3008 hangs in its first sync.
        "saltenv": "base",
    });
    if let Some(config) = &proxy.config {
        options["proxy"] = config.clone();
    }
    options.as_object().cloned().unwrap_or_default()
}

/// A minion keeps one master key at a time, and checks each job against it.
fn failover(plan: &Plan) -> Result<Map<String, Value>> {
    if plan.minion.get("master_type").is_some_and(|kind| kind != "failover") {
        return Err(Error::new(
            Code::Settings,
            "the masters have different keys, so a minion can use only one at a time",
        )
        .hint("remove minion.master_type, or give them copies of one master.pem and master.pub"));
    }
    let options = [("master_type", json!("failover")), ("master_alive_interval", json!(10)), ("retry_dns", json!(0))];
    Ok(options.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn endpoints(options: &Map<String, Value>) -> Result<Vec<(String, [u16; 2])>> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let port = |name, default| options.get(name).and_then(|value| text(value).parse().ok()).unwrap_or(default);
    let masters =
        options.get("master").map(|master| master.as_array().cloned().unwrap_or_else(|| vec![master.clone()]));
    let endpoint = |master: &Value| {
        let master: Destination =
            text(master).parse().map_err(|why| Error::new(Code::Settings, format!("minion.master is wrong: {why}")))?;
        Ok((master.host, [port("publish_port", 4505), master.port.unwrap_or(port("master_port", 4506))]))
    };
    masters.iter().flatten().map(endpoint).collect()
}
