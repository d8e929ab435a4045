//! Which signed claims let a machine in, and what becomes of them.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use super::platform::{Fetch, Platform};
use super::template::Template;
use crate::config::drivers::Driver;
use crate::config::node::{Node, Value, join};
use crate::config::read::{FromNode, must_be};
use crate::error::{Code, Error, Result};
use crate::model::{MinionId, SignedClaims};

/// Every customer of a platform has these alike, or chooses them.
const COMMON_CLAIMS: [&str; 5] = ["iss", "aud", "exp", "nbf", "iat"];

#[derive(Debug, Clone)]
pub struct IdentityRule {
    pub platform: Platform,
    pub fetch: Fetch,
    /// Each claim must have one of its values.
    require: BTreeMap<String, Vec<String>>,
    pub once_per: String,
    /// The claim that is the machine's id at the profile's provider.
    pub instance: Option<String>,
    id: Template,
    pub grains: Template,
    pub pillar: Template,
}

impl IdentityRule {
    pub(in crate::config) fn read(node: &Node, driver: &Driver) -> Result<Option<Self>> {
        let Some(table) = node.at("identity") else { return Ok(None) };
        let platform = Platform::read(node, table, driver)?;
        let (once_per, id) = match (&platform, driver) {
            (Platform::Aws(_), Driver::Ec2(ec2)) => {
                let (before, after) = ec2.member_name.clone().unwrap_or_default();
                (Some("instanceId"), Some(format!("{before}{{instanceId}}{after}")))
            }
            (Platform::Gce(_), _) => (Some("instance_id"), Some("{instance_name}".into())),
            _ => (None, None),
        };
        let table_of = |key| {
            node.get::<Map<_, _>>(key)?;
            Result::<_>::Ok(node.get(key)?.unwrap_or_else(Template::empty_table))
        };
        let rule = Self {
            fetch: platform.fetch(node, table)?,
            require: node.get("identity.require")?.map(|Required(claims)| claims).unwrap_or_default(),
            once_per: match once_per.filter(|_| table.at("once_per").is_none()) {
                Some(claim) => claim.into(),
                None => {
                    node.required_by(table, "identity.once_per", "the claim that tells one machine from all others")?
                }
            },
            instance: match platform {
                Platform::Aws(_) => Some("instanceId".into()),
                _ => node.get("identity.instance")?,
            },
            id: match id.filter(|_| table.at("id").is_none()) {
                Some(text) => Template::of(&text),
                None => node
                    .get::<String>("identity.id")
                    .and_then(|_| node.required_by(table, "identity.id", "text such as \"web-{instance}\""))?,
            },
            grains: table_of("identity.grains")?,
            pillar: table_of("identity.pillar")?,
            platform,
        };
        rule.check(table, driver).map(|()| Some(rule))
    }

    fn check(&self, table: &Node, driver: &Driver) -> Result<()> {
        let fault = |key: &str, why: &str, hint: &str| {
            Err(table.at(key).unwrap_or(table).origin.error(format!("`identity.{key}` {why}")).hint(hint))
        };
        let names = |owners: &[&str]| owners.iter().any(|name| self.require.contains_key(*name));
        let (names_owner, example) = match self.platform {
            Platform::Aws(_) => (names(&["accountId"]), "accountId = \"123456789012\""),
            Platform::Gce(_) => (names(&["project_id", "project_number"]), "project_id = \"shop\""),
            Platform::Oidc(_) => {
                (self.require.keys().any(|name| !COMMON_CLAIMS.contains(&name.as_str())), "project = \"shop\"")
            }
        };
        let mut sample = SignedClaims::default();
        self.id.names().into_iter().for_each(|name| sample.set(name, "a"));
        if !names_owner {
            let hint =
                format!("any customer of the platform has a valid proof; set it to a table such as {{ {example} }}");
            fault("require", "names no account, project or repository", &hint)
        } else if sample.0.is_empty() {
            fault("id", "has no claim in it", "write one in braces, as in \"web-{instance}\"")
        } else if self.id_for(&sample).is_err() {
            fault("id", "can't give a minion id", "an id has letters, digits, '.', '-' and '_'")
        } else if COMMON_CLAIMS.contains(&self.once_per.as_str()) {
            fault("once_per", "does not tell one machine from another", "name the claim that has the machine's id")
        } else if self.instance.is_some() && matches!(driver, Driver::Saltify) {
            fault("instance", "needs a provider that has machines", "remove it, or set `provider` to their cloud")
        } else {
            Ok(())
        }
    }

    /// It names the claim and what the proof has, but not what the rule wants.
    pub fn check_required(&self, claims: &SignedClaims) -> Result<()> {
        self.check_required_where(claims, |_| true)
    }

    pub fn check_required_where(&self, claims: &SignedClaims, is_due: impl Fn(&str) -> bool) -> Result<()> {
        for (name, allowed) in self.require.iter().filter(|(name, _)| is_due(name)) {
            match claims.0.get(name) {
                Some(values) if values.iter().any(|value| allowed.contains(value)) => {}
                Some(values) => {
                    return Err(bad_proof(format!("the rule does not allow the {name} {:.100?}", values.join(", "))));
                }
                None => return Err(lacks(name)),
            }
        }
        Ok(())
    }

    pub fn id_for(&self, claims: &SignedClaims) -> Result<MinionId> {
        let text = self.id.fill(claims).map_err(|name| lacks(&name))?;
        (text.as_str().unwrap_or_default().parse())
            .map_err(|why: String| Error::new(Code::BadId, why).hint("make identity.id of other claims"))
    }

    /// The grains and the pillar.
    pub fn values_for(&self, claims: &SignedClaims) -> Result<[Json; 2]> {
        let fill = |template: &Template| template.fill(claims).map_err(|name| lacks(&name));
        Ok([fill(&self.grains)?, fill(&self.pillar)?])
    }

    /// Those that the rule makes something of. The rest are not kept.
    pub fn used(&self, mut claims: SignedClaims) -> SignedClaims {
        let used = [&self.id, &self.grains, &self.pillar].map(Template::names).concat();
        claims.0.retain(|name, _| used.contains(&name.as_str()) || *name == self.once_per);
        claims
    }

    pub fn once<'a>(&self, claims: &'a SignedClaims) -> Result<&'a str> {
        claims.one(&self.once_per).ok_or_else(|| lacks(&self.once_per))
    }

    pub fn instance_id<'a>(&self, claims: &'a SignedClaims) -> Result<Option<&'a str>> {
        self.instance.as_ref().map(|name| claims.one(name).ok_or_else(|| lacks(name))).transpose()
    }
}

pub fn bad_proof(why: impl Into<String>) -> Error {
    Error::new(Code::BadProof, why)
        .hint("compare the profile's `identity` table with the machine and what its platform signs")
}

fn lacks(name: &str) -> Error {
    bad_proof(format!("the proof has no claim `{name}` with one value"))
}

struct Required(BTreeMap<String, Vec<String>>);

impl FromNode for Required {
    fn from_node(node: &Node) -> Result<Self, String> {
        node.table().ok_or_else(|| must_be("a table", node))?;
        let (mut claims, mut waiting) = (BTreeMap::new(), vec![(String::new(), node)]);
        while let Some((name, node)) = waiting.pop() {
            let values = match &node.value {
                Value::Table(inner) if name.is_empty() || !inner.is_empty() => {
                    waiting.extend(inner.iter().map(|(key, node)| (join(&name, key), node)));
                    continue;
                }
                Value::Bool(value) => vec![value.to_string()],
                _ => Vec::<String>::from_node(node).unwrap_or_default(),
            };
            if values.is_empty() || values.iter().any(|value| value.trim().is_empty()) {
                return Err(format!("must give `{name}` a value, or a list of values"));
            } else if claims.insert(name.clone(), values).is_some() {
                return Err(format!("has `{name}` twice"));
            }
        }
        Ok(Self(claims))
    }
}
