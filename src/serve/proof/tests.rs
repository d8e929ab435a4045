use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use super::member::check_ec2;
use super::samples::{CERTIFICATE, DOCUMENT, ISSUER, Signatory, claims, encoded};
use super::{check_young, document, jwt};
use crate::config::{AwsRule, Ec2Group};
use crate::error::{Code, Result};
use crate::model::Instance;
use crate::provider::Described;

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, why: &str) {
    let error = result.unwrap_err();
    assert!(error.code == Code::BadProof && error.message.contains(why), "{error:?}");
}

fn verified(token: &str) -> Result<crate::model::SignedClaims> {
    jwt::verify(token, &jwt::keys_in(&Signatory(1).key_set()).unwrap(), ISSUER, "us")
}

#[test]
fn a_token_must_be_the_issuers_for_us_and_for_now() {
    let with = |name: &str, value: Value| {
        let mut changed = claims("us", "7");
        changed[name] = value;
        changed.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        verified(&Signatory(1).sign(&changed))
    };
    assert_eq!(with("aud", json!(["other", "us"])).unwrap().one("instance"), Some("7"));
    refused(with("iss", json!("https://issuer.example/")), "another issuer");
    refused(with("aud", json!("them")), "another audience");
    refused(with("exp", json!(1)), "expired");
    refused(with("nbf", json!(99_999_999_990_u64)), "not valid yet");
    refused(with("nbf", json!("99999999990")), "`nbf`");
    for name in ["iss", "aud", "exp"] {
        refused(with(name, Value::Null), name);
        assert!(with(name, json!({})).is_err());
    }
    refused(verified(&Signatory(2).sign(&claims("us", "7"))), "no key");
}

#[test]
fn a_token_chooses_neither_its_algorithm_nor_its_key() {
    let (good, content) = (Signatory(1).sign(&claims("us", "7")), encoded(claims("us", "8").to_string()));
    let [header, _, signature] = Vec::from_iter(good.split('.'))[..] else { panic!("{good}") };
    refused(verified(&format!("{header}.{content}.{signature}")), "no key");
    refused(verified(&format!("{}.{content}.", encoded(r#"{"alg":"none"}"#))), "no signed JWT");

    // With the public key for a secret, and with a secret that the set has by mistake.
    let mut set: Value = serde_json::from_str(&Signatory(1).key_set()).unwrap();
    let public = ed25519_dalek::SigningKey::from_bytes(&[1; 32]).verifying_key().to_bytes();
    set["keys"].as_array_mut().unwrap().push(json!({"kty": "oct", "kid": "k", "k": encoded(public)}));
    let signed = format!("{}.{content}", encoded(r#"{"alg":"HS256","kid":"k"}"#));
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&public).unwrap().chain_update(&signed).finalize().into_bytes();
    let keys = jwt::keys_in(&set.to_string()).unwrap();
    refused(jwt::verify(&format!("{signed}.{}", encoded(mac)), &keys, ISSUER, "us"), "no key");
}

#[test]
fn a_key_set_says_what_is_wrong_with_it() {
    let set = Signatory(1).key_set();
    assert_eq!(jwt::keys_in(&set.replace("[{", r#"[{"kty": "future"}, {"#)).unwrap().len(), 1);
    for (text, why) in [
        (set.replace("\"kid\"", "\"use\":\"enc\",\"kid\""), "no public signing key"),
        (r#"{"kty": "RSA"}"#.into(), "no list `keys`"),
        (CERTIFICATE.into(), "not JSON"),
        (json!({"keys": vec![0; 101]}).to_string(), "over 100"),
    ] {
        assert!(jwt::keys_in(&text).err().unwrap().contains(why), "{text}");
    }
    let for_another = jwt::keys_in(&set.replace("\"kid\"", "\"alg\":\"ES256\",\"kid\"")).unwrap();
    refused(jwt::verify(&Signatory(1).sign(&claims("us", "7")), &for_another, ISSUER, "us"), "no key");
}

#[test]
fn a_document_counts_only_as_the_regions_certificate_has_signed_it() {
    let signers = document::signers_in(CERTIFICATE).unwrap();
    assert_eq!(document::verify(DOCUMENT, &signers).unwrap().one("accountId"), Some("111111111111"));

    let mut bytes = BASE64_STANDARD.decode(DOCUMENT.replace('\n', "")).unwrap();
    let account = bytes.windows(12).position(|window| window == b"111111111111").unwrap();
    bytes[account] = b'2';
    refused(document::verify(&BASE64_STANDARD.encode(bytes), &signers), "altered");

    let forged = include_str!("../../../tests/fixtures/identity/with-own-certificate.txt");
    refused(document::verify(forged, &signers), "has not signed");
    let stranger = document::signers_in(include_str!("../../../tests/fixtures/identity/stranger.pem")).unwrap();
    assert!(document::verify(forged, &stranger).is_ok());
    refused(document::verify(r#"{"accountId": "111111111111"}"#, &signers), "no signed");
}

#[test]
fn a_certificate_may_be_copied_from_a_web_page() {
    let clean = document::signers_in(CERTIFICATE).unwrap();
    for untidy in [
        CERTIFICATE.replace('\n', "\r\n  "),
        CERTIFICATE.replace('\n', "\u{a0}"),
        format!("Ireland\n{CERTIFICATE}\nCopy"),
    ] {
        assert_eq!(document::signers_in(&untidy).unwrap(), clean);
    }
    assert_eq!(document::signers_in(&CERTIFICATE.repeat(2)).unwrap().len(), 2);
    let short = include_str!("../../../tests/fixtures/identity/short.pem");
    for (text, why) in [(short, "RSA-2048"), (&CERTIFICATE[..400], "damaged"), (&CERTIFICATE[30..], "BEGIN")] {
        assert!(document::signers_in(text).unwrap_err().contains(why));
    }
}

#[test]
fn an_instance_must_be_young_in_the_group_and_at_its_address() {
    let (max_age, group) = (Duration::from_secs(900), Ec2Group::AutoScaling("web".into()));
    let rule = AwsRule { certificate: "".into(), group, max_age, checks_address: true };
    let signed = document::verify(DOCUMENT, &document::signers_in(CERTIFICATE).unwrap()).unwrap();
    let started = humantime::parse_rfc3339("2026-01-01T00:00:00Z").unwrap();
    assert!(check_young(&rule, &signed, started + max_age).is_ok());
    refused(check_young(&rule, &signed, started + max_age + Duration::from_secs(1)), "over 15m ago");

    let [own, other] = ["10.0.0.1", "10.0.0.2"].map(|address| address.parse().ok());
    let tagged = |key: &str, value: &str| Described {
        addresses: Vec::from_iter(own),
        tags: [(key.into(), value.into())].into(),
        ..Described::of(Instance { id: "i-1".into(), name: String::new(), notes: Value::Null })
    };
    let member = tagged("aws:autoscaling:groupName", "web");
    assert!(check_ec2(&rule, &member, own).is_ok());
    refused(check_ec2(&rule, &member, other), "address");
    refused(check_ec2(&rule, &tagged("aws:autoscaling:groupName", "db"), own), "group");
    let by_tag = AwsRule { group: Ec2Group::Tag("role".into(), "web".into()), checks_address: false, ..rule };
    assert!(check_ec2(&by_tag, &tagged("role", "web"), other).is_ok());
    refused(check_ec2(&by_tag, &member, own), "tag");
}
