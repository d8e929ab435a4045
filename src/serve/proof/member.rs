//! What the provider says of the machine that a proof is about.

use std::net::IpAddr;
use std::time::SystemTime;

use crate::config::bad_proof;
use crate::config::{AwsRule, Driver, Ec2Group, IdentityRule, Plan, Platform};
use crate::error::{Code, Error, Result};
use crate::lifecycle::Context;
use crate::model::{Instance, SignedClaims};
use crate::provider::Described;

/// Auto Scaling sets it, and no user can.
const GROUP_TAG: &str = "aws:autoscaling:groupName";

/// A document never expires, so a copy is as good as the original for as long as the instance counts as young.
pub fn check_young(rule: &AwsRule, claims: &SignedClaims, now: SystemTime) -> Result<()> {
    let started = claims.one("pendingTime").and_then(|time| humantime::parse_rfc3339_weak(time).ok());
    let started = started.ok_or_else(|| bad_proof("the document has no pendingTime"))?;
    if now.duration_since(started).unwrap_or_default() > rule.max_age {
        let limit = humantime::format_duration(rule.max_age);
        return Err(bad_proof(format!("the instance was started over {limit} ago"))
            .hint("ask for a token, or raise identity.max_age"));
    }
    Ok(())
}

/// `None` if the rule names no instance. EC2's tags are added to `claims`.
pub async fn check_member(
    context: &Context,
    plan: &Plan,
    rule: &IdentityRule,
    claims: &mut SignedClaims,
    from: Option<IpAddr>,
) -> Result<Option<Instance>> {
    let Some(id) = rule.instance_id(claims)? else { return Ok(None) };
    if let (Platform::Aws(_), Driver::Ec2(ec2)) = (&rule.platform, &plan.driver)
        && ec2.region.as_ref().is_some_and(|region| claims.one("region") != Some(region))
    {
        return Err(bad_proof("the instance is in another region than the profile's provider"));
    }
    let not_yet = |why: &str| Err(Error::new(Code::Busy, format!("the instance {id:.100} {why}")));
    let described = match context.provider(plan).await?.describe(id).await? {
        // A provider may take a while to know a new one.
        None => return not_yet("is unknown to its provider"),
        Some(Described { is_running: Some(false), .. }) => return not_yet("is not running yet"),
        Some(Described { is_running: None, .. }) => return Err(bad_proof("the instance is stopped or terminated")),
        Some(described) => described,
    };
    if let Platform::Aws(rule) = &rule.platform {
        check_ec2(rule, &described, from)?;
        described.tags.iter().for_each(|(key, value)| claims.set(format!("tag.{key}"), value));
    }
    Ok(Some(described.instance))
}

pub(super) fn check_ec2(rule: &AwsRule, described: &Described, from: Option<IpAddr>) -> Result<()> {
    let (key, value) = match &rule.group {
        Ec2Group::AutoScaling(name) => (GROUP_TAG, name),
        Ec2Group::Tag(key, value) => (key.as_str(), value),
    };
    if described.tags.get(key) != Some(value) {
        return Err(bad_proof("the instance is not in the rule's group, or lacks its tag"));
    } else if rule.checks_address && from.is_none_or(|from| !described.addresses.contains(&from)) {
        return Err(bad_proof("the request does not come from an address of the instance")
            .hint("behind NAT or a load balancer, identity.check_address must be false"));
    }
    Ok(())
}
