//! A token or a pass that has been verified, as the join sees it.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::keys::{Sealed, ServiceKeys};
use super::ledger::Ledger;
use super::log::{AuditLog, Entry};
use super::pass::Pass;
use super::token::{Scope, Terms, Use};
use crate::config::{self, Plan};
use crate::error::{Code, Error, Result};
use crate::lifecycle::Context;
use crate::lifecycle::join::{Admission, Grant};
use crate::model::{Destination, MinionId, PublicPem, seconds_since_1970};
use crate::ssh::Reply;

const TIME_TO_FETCH: u64 = 7200;

#[derive(Debug, Clone)]
pub enum Right {
    Token(Terms),
    Pass(Pass),
}

/// Lets the holder of one right fetch one file of ours.
#[derive(Serialize, Deserialize)]
pub struct Permit {
    pub holder: String,
    pub file: PathBuf,
    pub bytes: u64,
    pub expires: u64,
}

impl Sealed for Permit {
    const PREFIX: &str = "pvf1_";
}

pub fn host_of(url: &str) -> Option<String> {
    Some(url.strip_prefix("https://")?.parse::<Destination>().ok()?.host)
}

pub fn no_rule() -> Error {
    Error::new(Code::BadProof, "the service has no `identity` rule for this profile").hint("ask for a new line")
}

impl Right {
    pub fn shown(text: &str, keys: &ServiceKeys, ledger: &Ledger) -> Result<Self> {
        match keys.verify(text) {
            Some(id) => ledger.get(id).map(Self::Token),
            None => keys.unseal(text).map(Self::Pass).ok_or_else(|| {
                Error::new(Code::BadToken, "the token is missing, altered, or not this service's")
                    .hint("copy the whole line")
            }),
        }
    }

    pub fn name(&self) -> &String {
        match self {
            Self::Token(terms) => &terms.id,
            Self::Pass(pass) => &pass.name,
        }
    }

    /// For a request that would take a use.
    pub fn check_usable(&self, ledger: &Ledger) -> Result<()> {
        match self {
            Self::Token(terms) => ledger.get(&terms.id)?.check_usable(),
            Self::Pass(pass) => ledger.first_use(&pass.name)?.map_or(Ok(()), |first| Err(first.refusal())),
        }
    }

    /// Notes the machine's id in `entry`. A token then forgets its uses, of which a crowd would each hold a copy.
    pub fn settle_id(&mut self, said: &Reply, entry: &mut Entry) -> Result<MinionId> {
        let terms = match self {
            Self::Pass(pass) => return Ok(entry.id.insert(pass.id.clone()).clone()),
            Self::Token(terms) => terms,
        };
        let id = entry.id.insert(terms.id_for(said.get("name"), said.get("host_name"))?).clone();
        if terms.spent.iter().all(|taken| taken.id != id) {
            terms.check_usable()?;
        }
        terms.spent = Vec::new();
        Ok(id)
    }

    pub async fn plan(&self, context: &Context, id: MinionId) -> Result<Plan> {
        let (profile, overrides) = match self {
            Self::Token(terms) => (&terms.profile, context.overrides.clone().beneath(&terms.overrides()?)),
            Self::Pass(pass) => (&pass.profile, context.overrides.clone()),
        };
        let resolved = context.settings.resolve(&config::Entry::new(id.clone(), Some(profile)), &overrides)?;
        let plan = Plan { id, ..context.plan_for_newcomer(resolved).await? };
        match self {
            Self::Token(_) => Ok(plan),
            Self::Pass(_) if plan.identity.is_none() => Err(no_rule()),
            Self::Pass(pass) => plan.vouched_for(&pass.voucher.vouched.claims),
        }
    }

    pub fn grant(&self) -> Grant {
        let id = self.name().clone();
        match self {
            Self::Token(terms) => Grant {
                id,
                is_shared: matches!(terms.scope, Scope::Pattern(_)),
                host: host_of(&terms.url).unwrap_or_default(),
                expires: terms.expires,
                replace: terms.replace,
                takeover: terms.takeover,
                voucher: None,
            },
            Self::Pass(pass @ Pass { host, takeover, voucher, .. }) => Grant {
                id,
                host: host.clone(),
                expires: pass.expires(),
                takeover: *takeover,
                voucher: Some(voucher.clone()),
                ..Grant::default()
            },
        }
    }
}

pub struct Presented<'a> {
    pub right: &'a Right,
    pub grant: Grant,
    pub keys: &'a ServiceKeys,
    pub ledger: &'a Ledger,
    pub audit: &'a AuditLog,
    pub entry: &'a Entry,
}

#[async_trait]
impl Admission for Presented<'_> {
    fn grant(&self) -> &Grant {
        &self.grant
    }

    fn check_usable(&self) -> Result<()> {
        self.right.check_usable(self.ledger)
    }

    async fn spend(&self, id: &MinionId, key: &PublicPem, resuming: bool) -> Result<()> {
        let taken = Use { id: id.clone(), fingerprint: key.fingerprint() };
        match self.right {
            Right::Token(terms) => self.ledger.spend(&terms.id, taken, resuming).await?,
            Right::Pass(pass) => {
                pass.check_is_for(&taken.fingerprint, resuming)?;
                self.ledger.spend_instance(&pass.name, taken, resuming).await?;
            }
        }
        // Before the key is accepted, so that nobody gets in unlogged.
        self.audit.announce(&Entry { decision: "admitted", fingerprint: Some(key.fingerprint()), ..self.entry.clone() })
    }

    fn route_to(&self, file: &Path, bytes: u64) -> String {
        let (holder, expires) = (self.grant.id.clone(), seconds_since_1970() + TIME_TO_FETCH);
        format!("file/{}", self.keys.seal(&Permit { holder, file: file.into(), bytes, expires }))
    }
}
