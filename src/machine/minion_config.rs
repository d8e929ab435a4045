//! The files that make a machine this master's minion.

use serde_json::{Map, Value, json};

use super::facts::{Facts, Identity};
use super::yaml;
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::model::{Destination, MinionId, PublicPem, Sha256Digest, Trust};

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
    /// A minion can listen to all of them at once, and not only to one at a time.
    pub shares_one_key: bool,
    pub publish_port: u16,
    pub return_port: u16,
    pub transport: &'a str,
    pub wants_signed_returns: bool,
}

impl MasterLink<'_> {
    /// Each with its default.
    fn options(&self) -> [(&'static str, Value, Value); 5] {
        [
            ("publish_port", json!(self.publish_port), json!(4505)),
            ("master_port", json!(self.return_port), json!(4506)),
            ("transport", json!(self.transport), json!("zeromq")),
            ("minion_sign_messages", json!(self.wants_signed_returns), json!(false)),
            ("master_finger", json!(""), json!("")),
        ]
    }

    fn verifying(&self) -> Map<String, Value> {
        VERIFYING.into_iter().map(|name| (name.into(), (self.trust == Trust::Signed).into())).collect()
    }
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
    /// No other file may have a say in `master`.
    pub is_move: bool,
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
        for (name, value, default) in link.options() {
            // A move has set it against what somebody else's config says of the old master.
            let line = yaml::document(&Map::from_iter([(name.into(), value.clone())]));
            let was_set = facts.identity.drop_in.as_ref().is_some_and(|text| text.contains(&format!("\n{line}")));
            if value != default || (was_set && keep_address && !facts.identity.foreign_config.is_empty()) {
                options.insert(name.into(), value);
            }
        }
        options.extend(proxy_options(plan));
        if !link.shares_one_key {
            options.extend(failover(plan)?);
        }
        options.extend(plan.minion.clone().into_iter().filter(|(name, _)| name != "id"));
        options.extend(link.verifying());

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
            is_move: false,
        })
    }

    /// What the machine has now, changed only in how it verifies its master.
    pub fn retrusted(identity: &Identity, link: &MasterLink<'_>) -> Self {
        Self::amended(identity, link, link.verifying())
    }

    pub fn renamed(id: &MinionId, identity: &Identity, link: &MasterLink<'_>) -> Self {
        Self::amended(identity, link, Map::from_iter([("id".into(), json!(id))]))
    }

    /// `address` is the new master's, if the admin has given it.
    pub fn moved(
        plan: &Plan,
        address: Option<&Value>,
        facts: &Facts,
        old: &MasterLink<'_>,
        new: &MasterLink<'_>,
    ) -> Result<Self> {
        let (identity, master) = (&facts.identity, address.cloned().map_or_else(|| addresses(new, facts), Ok)?);
        let mut options = Map::from_iter([("id".into(), json!(plan.id)), ("master".into(), master)]);
        for ((name, value, default), (_, former, _)) in new.options().into_iter().zip(old.options()) {
            let is_set_elsewhere = match name {
                "master_finger" => identity.has_foreign_finger,
                _ => former != default && !identity.foreign_config.is_empty(),
            };
            options.insert(name.into(), if value != default || is_set_elsewhere { value } else { Value::Null });
        }
        if !new.shares_one_key {
            options.extend(failover(plan)?);
        } else if !old.shares_one_key {
            options.extend(failover(plan)?.into_iter().map(|(name, _)| (name, Value::Null)));
        }
        options.extend(new.verifying());
        Ok(Self { masters: endpoints(&options)?, is_move: true, ..Self::amended(identity, new, options) })
    }

    /// Each option takes the place of its line, or is added. A null one is taken out.
    fn amended(identity: &Identity, link: &MasterLink<'_>, mut options: Map<String, Value>) -> Self {
        let written = |mut options: Map<String, Value>| {
            options.retain(|_, value| !value.is_null());
            yaml::document(&options)
        };
        let mut drop_in = String::new();
        for line in identity.drop_in.as_deref().unwrap_or(HEADER).lines() {
            let option = line.split_once(':').and_then(|(name, _)| options.shift_remove_entry(name));
            drop_in += &option.map_or(format!("{line}\n"), |option| written(Map::from_iter([option])));
        }
        drop_in += &written(options);
        Self {
            drop_in,
            grains: None,
            trust: link.trust,
            anchor: link.anchor.clone(),
            masters: Vec::new(),
            is_move: false,
        }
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
    if keep_address && link.addresses.len() == 1 {
        let mut lines = facts.identity.drop_in.iter().flat_map(|text| text.lines());
        if let Some(master) = lines.find_map(|line| serde_json::from_str(line.strip_prefix("master:")?).ok()) {
            return Ok(Some(master));
        }
        // It reached this master by config that is not ours, if only by Salt's default name.
        if facts.identity.foreign_master.is_some() || facts.identity.master_key.is_some() {
            return Ok(None);
        }
    }
    addresses(link, facts).map(Some)
}

fn addresses(link: &MasterLink<'_>, facts: &Facts) -> Result<Value> {
    let address = |known: &Option<&str>| {
        known.or(facts.client_address.as_deref()).map(Value::from).ok_or_else(|| {
            Error::new(Code::Settings, "the address at which the machine can reach the master is not known")
                .hint("add --set minion.master=ADDRESS")
        })
    };
    match link.addresses.as_slice() {
        [only] => address(only),
        several => several.iter().map(address).collect(),
    }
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
