use serde_json::json;

use crate::config::Plan;
use crate::config::testing::{Folder, complaint_of};
use crate::error::Result;
use crate::model::SignedClaims;

const OIDC: &str = "kind = 'oidc'\nissuer = 'https://a.example'\nonce_per = 'vm'\nid = 'web-{vm}'\nfetch = 'get'\nrequire.project = 'shop'";
const AWS: &str = "kind = 'aws'\ncertificate = 'a.pem'\nrequire.accountId = '1'";

fn plan(provider: &str, rule: &str, assignments: &[&str]) -> Result<Plan> {
    let profile = format!(
        "[p]\nprovider = '{provider}'\ngrains.app.tier = 'front'\npillar.db.pass = {{ env = 'A' }}\n[p.identity]\n{rule}"
    );
    Folder::with(&[("profiles/p.toml", &profile), ("providers/a.toml", "[aws]\ndriver = 'ec2'")]).plan("p", assignments)
}

fn claims(value: serde_json::Value) -> SignedClaims {
    SignedClaims::of(value.as_object().unwrap())
}

#[test]
fn a_rule_that_would_let_strangers_in_or_can_not_work_is_refused() {
    let without_require = OIDC.replace("require.project = 'shop'", "");
    for (provider, rule, set, why) in [
        ("saltify", &*without_require, "identity.kind=oidc", "names no account"),
        ("saltify", &without_require, "identity.require={}", "names no account"),
        ("saltify", &without_require, "identity.require.iss=a", "names no account"),
        ("saltify", OIDC, "identity.require.project=[]", "a value"),
        ("saltify", OIDC, "identity.require.project=''", "a value"),
        ("saltify", OIDC, "identity.kind=gce", "project_id"),
        ("saltify", OIDC, "identity.kind=azure", "must be \"oidc\""),
        ("saltify", OIDC, "identity.keys=http://a.example/keys", "https URL"),
        ("saltify", OIDC, "identity.issuer=http://a.example", "can't be found"),
        ("saltify", OIDC, "identity.id=web", "no claim"),
        ("saltify", OIDC, "identity.id='web-{vm'", "brace"),
        ("saltify", OIDC, "identity.id='web/{vm}'", "minion id"),
        ("saltify", OIDC, "identity.once_per=aud", "one machine from another"),
        ("saltify", OIDC, "identity.group=web", "means nothing"),
        ("saltify", OIDC, "identity.instance=vm", "needs a provider"),
        ("saltify", OIDC, "identity.requires.a=b", "did you mean"),
        ("saltify", AWS, "identity.group=web", "driver is ec2"),
        ("aws", AWS, "identity.kind=aws", "every instance of the account"),
        ("aws", "kind = 'aws'\ngroup = 'web'", "identity.require.accountId=1", "regions-certs"),
        ("aws", "kind = 'aws'\ngroup = 'web'\ncertificate = 'a'", "identity.require.region=a", "accountId"),
    ] {
        let complaint = complaint_of(plan(provider, rule, &[set]));
        assert!(complaint.contains(why), "{set}: {complaint}");
    }
}

#[test]
fn each_required_claim_must_have_an_allowed_value() {
    let rule = plan("saltify", OIDC, &["identity.require.k8s.ns=['a', 'b']"]).unwrap().identity.unwrap();
    let passes = |value| rule.check_required(&claims(value)).is_ok();
    assert!(passes(json!({"project": "shop", "k8s": {"ns": "b"}})));
    assert!(passes(json!({"project": ["x", "shop"], "k8s.ns": "a"})));
    assert!(!passes(json!({"project": "shop"})));
    assert!(!passes(json!({"project": "shop2", "k8s": {"ns": "b"}})));
}

#[test]
fn claims_become_the_id_grains_and_pillar_and_stay_text() {
    let set = ["identity.grains.app.zone='{zone}'", "identity.pillar.db.of='{vm} in {zone}'"];
    let plan = plan("saltify", OIDC, &set).unwrap();
    let (rule, signed) = (plan.identity.clone().unwrap(), claims(json!({"vm": 7, "zone": "{vm}", "other": 1})));
    assert_eq!(rule.id_for(&signed).unwrap().as_str(), "web-7");
    assert!(rule.id_for(&claims(json!({"vm": "../a"}))).is_err());
    assert!(plan.clone().vouched_for(&claims(json!({"vm": 7}))).is_err());
    let plan = plan.vouched_for(&rule.used(signed)).unwrap();
    assert_eq!(json!(plan.grains), json!({"app": {"tier": "front", "zone": "{vm}"}}));
    assert_eq!(json!(plan.pillar.values), json!({"db": {"pass": null, "of": "7 in {vm}"}}));
}

#[test]
fn a_claim_takes_the_place_of_no_other_setting() {
    for set in ["identity.pillar.db='{vm}'", "identity.grains.app.tier='{vm}'"] {
        assert!(complaint_of(plan("saltify", OIDC, &[set])).contains("is set twice"));
    }
}

#[test]
fn aws_takes_its_group_and_names_from_the_profile() {
    let rule = plan("aws", AWS, &["sync_group=web", "member_name='web-{instance}'"]).unwrap().identity.unwrap();
    assert_eq!(rule.id_for(&claims(json!({"instanceId": "i-0a"}))).unwrap().as_str(), "web-i-0a");
}
