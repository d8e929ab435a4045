//! Gives a pass to a machine whose platform vouches for it.

use std::time::{Duration, UNIX_EPOCH};

use super::challenge::{Challenges, audience};
use super::keys::ServiceKeys;
use super::ledger::Ledger;
use super::log::Entry;
use super::pass::Pass;
use super::proof::{IssuerKeys, check_member, check_young, read_proof};
use super::right::{host_of, no_rule};
use crate::config::{self, IdentityRule, Plan, Platform};
use crate::error::{Code, Error, Result};
use crate::keygen;
use crate::lifecycle::Context;
use crate::lifecycle::join::Voucher;
use crate::machine::join;
use crate::model::{MinionId, Sha256Digest, seconds_since_1970};
use crate::ssh::Reply;
use crate::state::Vouched;

/// It travels in a header.
const LARGEST_PASS: usize = 12 << 10;
pub const STALE: &str = "the challenge has been used, has expired, or is from before the service's restart";

#[derive(Default)]
pub struct Notary {
    pub challenges: Challenges,
    issuers: IssuerKeys,
}

/// What `attest` in bootstrap/attest.sh has said.
pub struct Asking<'a> {
    pub said: &'a Reply,
    /// From the first proof of this run of the line.
    pub earlier: Option<Pass>,
}

impl Asking<'_> {
    fn fingerprint(&self) -> Option<String> {
        Some(keygen::read_public(&self.said.text("key")?)?.fingerprint())
    }

    /// For no id in particular.
    async fn plan(&self, context: &Context) -> Result<(Plan, IdentityRule)> {
        let profile = self.said.get("profile").unwrap_or_default();
        if !context.settings.library.has_profile(profile)? {
            return Err(no_rule());
        }
        let entry = config::Entry::new(MinionId::sample(), Some(profile));
        let resolved = context.settings.resolve(&entry, &context.overrides)?;
        if !resolved.sets("identity") {
            return Err(no_rule());
        }
        let plan = context.plan_for_newcomer(resolved).await?;
        plan.identity.clone().map(|rule| (plan, rule)).ok_or_else(no_rule)
    }
}

impl Notary {
    pub async fn challenge(&self, context: &Context, keys: &ServiceKeys, asking: &Asking<'_>) -> Result<String> {
        let ((_, rule), challenge) = (asking.plan(context).await?, self.challenges.issue(keys));
        Ok(join::answer_challenge(
            &challenge,
            &rule.fetch,
            &audience(keys, &challenge, asking.fingerprint().as_deref()),
        ))
    }

    /// `entry` gains what becomes known of the machine.
    pub async fn attest(
        &self,
        context: &Context,
        keys: &ServiceKeys,
        ledger: &Ledger,
        asking: &Asking<'_>,
        entry: &mut Entry,
    ) -> Result<String> {
        let (said, (plan, rule), key) = (asking.said, asking.plan(context).await?, asking.fingerprint());
        let host = said.get("url").and_then(host_of);
        let host = host
            .ok_or_else(|| Error::new(Code::Usage, "the line has no URL of the service").hint("copy the whole line"))?;
        let (challenge, proof) = (said.get("challenge").unwrap_or_default(), said.text("proof").unwrap_or_default());
        let (mut claims, sole_name) =
            read_proof(&rule.platform, &proof, &audience(keys, challenge, key.as_deref()), &self.issuers).await?;
        // Before the provider is asked, which any customer of the platform could otherwise have us do.
        let is_aws = matches!(rule.platform, Platform::Aws(_));
        rule.check_required_where(&claims, |name| !is_aws || !name.starts_with("tag."))?;

        let once = rule.once(&claims)?;
        let name = Sha256Digest::of(serde_json::json!([rule.platform.signer(), rule.once_per, once]).to_string());
        let (name, now) = (name.to_string()[..32].to_owned(), seconds_since_1970());
        (entry.token, entry.instance) = (Some(name.clone()), Some(format!("{once:.200}")));
        entry.fingerprint.clone_from(&key);
        let earlier = asking.earlier.as_ref().filter(|pass| pass.name == name && pass.check_valid(false).is_ok());
        let began = earlier.map_or(now, |pass| pass.began);
        match (ledger.first_use(&name)?, &rule.platform) {
            (None, Platform::Aws(aws)) => check_young(aws, &claims, UNIX_EPOCH + Duration::from_secs(began))?,
            (None, _) => {}
            (Some(first), _) => {
                // `rekey` may have given it another since.
                let record = context.store.record(&first.id)?.filter(|record| record.joined_by() == Some(&name));
                let present = record.and_then(|record| record.minion).map(|minion| minion.public_key.fingerprint());
                if key.as_ref() != Some(&first.fingerprint) && (key.is_none() || key != present) {
                    entry.id = Some(first.id.clone());
                    return Err(first.refusal());
                }
            }
        }
        let instance = check_member(context, &plan, &rule, &mut claims, entry.from).await?;
        rule.check_required(&claims)?;
        let id = entry.id.insert(rule.id_for(&claims)?).clone();
        rule.values_for(&claims)?;

        let voucher = Voucher { vouched: Vouched { claims: rule.used(claims), sole_name }, instance };
        let takeover = said.get("takeover") == Some("takeover");
        let pass =
            keys.seal(&Pass { name, profile: plan.profile, id, key, voucher, host, takeover, began, issued: now });
        if pass.len() > LARGEST_PASS {
            return Err(Error::new(Code::BadProof, "the claims that the rule uses are over 8 KiB").hint("use fewer"));
        } else if !self.challenges.use_up(keys, challenge) {
            return Err(Error::new(Code::BadProof, STALE).hint("run the line again"));
        }
        Ok(join::keep_pass(&pass))
    }
}
