//! Joins by identity, with an issuer of our own.

use std::sync::Arc;

use serde_json::{Value, json};

use super::admin::{Admin, MASTER, Said, block_on};
use super::fakes;
use crate::error::{Code, Result};
use crate::lifecycle::join::Request;
use crate::serve::proof::samples::{ISSUER, Signatory, claims};
use crate::serve::{Asking, Desk, Entry, Right};
use crate::ssh::Reply;

const RULE: &str = "kind = 'oidc'\nrequire.project = 'shop'\nonce_per = 'instance'\nid = 'web-{name}'";

fn admin_with(rule: &str) -> Admin {
    let admin = Admin::new();
    // The service reads the settings anew, and would lose a provider that is only in the program.
    admin.write("providers/one.toml", "[one]\ndriver = 'custom'");
    admin.write("keys.json", &Signatory(1).key_set());
    let common = format!("issuer = '{ISSUER}'\nkeys = '{}'\nfetch = 'get'", admin.path("keys.json").display());
    admin.write("profiles/group.toml", &format!("[group]\nprovider = 'one'\n[group.identity]\n{common}\n{rule}"));
    admin
}

/// As after a restart of the service.
async fn desk(admin: &Admin) -> Desk {
    Desk::open(admin.opening("").unwrap().open(Arc::new(Said::default())).unwrap()).await.unwrap()
}

fn lines(key: &str, text: &str) -> String {
    text.lines().map(|line| format!("@provision {key} {line}\n")).collect()
}

/// What a machine with this key sends, whose platform signs `more` beside the usual claims.
async fn proof(desk: &Desk, key: &str, more: &Value) -> Result<String> {
    let asking = lines("profile", "group") + &lines("url", "https://10.0.0.1:4507") + &lines("key", key);
    let orders = desk.challenge(&Asking { said: &Reply::of(&asking), earlier: None }).await?;
    let [_, challenge, _, _, audience] = &shlex::split(&orders).unwrap()[..] else { panic!("{orders}") };
    let mut signed = claims(audience, "");
    signed.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Ok(asking + &lines("challenge", challenge) + &lines("proof", &Signatory(1).sign(&signed)))
}

async fn pass(desk: &Desk, proof: &str) -> Result<Right> {
    let orders = desk.attest(&Asking { said: &Reply::of(proof), earlier: None }, &mut Entry::default()).await?;
    Right::shown(&shlex::split(&orders).unwrap()[1], &desk.keys, &desk.ledger)
}

fn join(admin: &Admin, address: &str, more: Value) -> Result<()> {
    block_on(async {
        let (desk, mut right) = (desk(admin).await, None);
        let ask = async |request, said: &Reply| {
            if [Request::Offer, Request::Claim].contains(&request) {
                let key = said.text("minted").or(said.text("public_key")).unwrap_or_default();
                right = Some(pass(&desk, &proof(&desk, &key, &more).await?).await?);
            }
            Ok(desk.decide(right.clone().unwrap(), request, said, &mut Entry::default()).await?.unwrap())
        };
        fakes::join(&admin.world, address, None, ask).await
    })
}

fn code<T>(result: Result<T>) -> Option<Code> {
    result.err().map(|error| error.code)
}

fn key(number: usize) -> String {
    static KEYS: std::sync::LazyLock<Vec<String>> =
        std::sync::LazyLock::new(|| (0..8).map(|_| fakes::new_key().as_str().to_owned()).collect());
    KEYS[number].clone()
}

fn claim(key: &str) -> Reply {
    Reply::of(&(lines("os", "Linux") + &lines("minted", key)))
}

#[test]
fn signed_claims_give_the_id_the_grains_and_the_pillar_for_good() {
    let admin = admin_with(&format!("{RULE}\ngrains.zone = '{{zone}}'\npillar.signed.project = '{{project}}'"));
    let machine = json!({"instance": "1", "name": "a", "zone": "{project}", "email": "PRIVATE"});
    join(&admin, "metal", machine.clone()).unwrap();
    let holds = || {
        let world = admin.world.get();
        assert_eq!(world.hosts["metal"].grain("zone"), "{project}");
        assert!(world.masters[MASTER].pillar["web-a"].contains("shop"));
    };
    holds();
    assert!(!format!("{:?}", admin.files()).contains("PRIVATE"));
    admin.run("-p group web-a").succeeds();
    admin.run("rekey web-a").succeeds();
    join(&admin, "metal", machine).unwrap();
    holds();
}

#[test]
fn a_minion_can_not_converge_to_another_profile_and_can_to_its_own_after_a_change_over_ssh() {
    let (admin, machine) = (admin_with(RULE), json!({"instance": "1", "name": "a"}));
    let own = std::fs::read_to_string(admin.path("profiles/group.toml")).unwrap().replace("'one'", "'saltify'");
    admin.write("profiles/group.toml", &format!("{own}\n[other]\nextends = 'group'"));
    join(&admin, "metal", machine.clone()).unwrap();
    admin.run("rekey web-a host=metal").succeeds();
    join(&admin, "metal", machine.clone()).unwrap();
    admin.run("-p other web-a").succeeds();
    assert_eq!(code(join(&admin, "metal", machine)), Some(Code::ProofSpent));
}

#[test]
fn sync_follows_a_machine_whose_id_is_not_its_name() {
    let admin = admin_with(&format!("{RULE}\ninstance = 'instance'"));
    let own = std::fs::read_to_string(admin.path("profiles/group.toml")).unwrap();
    admin.write("profiles/group.toml", &own.replace("[group]\n", "[group]\nid_pattern = 'web-.*'\n"));
    let instances = ["a", "b"].map(|name| {
        let id = admin.world.get().launch("one", name, None).id;
        join(&admin, &format!("one-{id}"), json!({"instance": id, "name": name})).unwrap();
        id
    });
    admin.world.get().terminate("one", &instances[0]);
    admin.run("sync group").succeeds();
    assert_eq!(["web-a", "web-b"].map(|id| admin.world.get().accepted(MASTER, id).is_some()), [false, true]);
}

#[test]
fn a_proof_that_the_rule_does_not_allow_gets_no_pass() {
    let admin = admin_with(RULE);
    for (more, refusal) in [
        (json!({"instance": "1", "name": "a", "project": "other"}), Code::BadProof),
        (json!({"instance": "1", "name": "a", "project": null}), Code::BadProof),
        (json!({"instance": "1"}), Code::BadProof),
        (json!({"name": "a"}), Code::BadProof),
        (json!({"instance": ["1", "2"], "name": "a"}), Code::BadProof),
        (json!({"instance": "1", "name": "a/../b"}), Code::BadId),
    ] {
        assert_eq!(code(join(&admin, "metal", more)), Some(refusal));
    }
    admin.write("profiles/group.toml", "[group]\nprovider = 'one'");
    assert_eq!(code(join(&admin, "metal", json!({"instance": "1", "name": "a"}))), Some(Code::BadProof));
}

#[test]
fn a_proof_is_for_one_service_one_challenge_and_one_key() {
    let (admin, other, machine) = (admin_with(RULE), admin_with(RULE), json!({"instance": "1", "name": "a"}));
    block_on(async {
        let (own, restarted, elsewhere) = (desk(&admin).await, desk(&admin).await, desk(&other).await);
        let (shown, fresh) =
            (proof(&own, &key(0), &machine).await.unwrap(), proof(&own, &key(0), &machine).await.unwrap());
        let with_other_key = shown.replace(&lines("key", &key(0)), &lines("key", &key(1)));
        let with_other_challenge = fresh + &lines("challenge", Reply::of(&shown).get("challenge").unwrap());
        for (desk, shown, why) in [
            (&own, &with_other_key, "another audience"),
            (&own, &with_other_challenge, "another audience"),
            (&elsewhere, &shown, "another audience"),
            (&restarted, &shown, "the challenge"),
        ] {
            assert!(pass(desk, shown).await.unwrap_err().message.contains(why));
        }
        let right = pass(&own, &shown).await.unwrap();
        assert!(pass(&own, &shown).await.unwrap_err().message.contains("has been used"));
        let claimed = own.decide(right, Request::Claim, &claim(&key(1)), &mut Entry::default()).await;
        assert!(claimed.unwrap_err().message.contains("for another key"));
    });
    assert_eq!(admin.world.get().accepted(MASTER, "web-a"), None);
}

#[test]
fn an_instance_gets_no_second_key_in_a_race_after_a_restart_or_after_a_revoke() {
    let admin = admin_with(RULE);
    let answers = block_on(async {
        let (desk, mut racers) = (desk(&admin).await, Vec::new());
        for number in 0..8 {
            let shown = proof(&desk, &key(number), &json!({"instance": "1", "name": number})).await.unwrap();
            racers.push((pass(&desk, &shown).await.unwrap(), claim(&key(number))));
        }
        let race = async |(right, said)| code(desk.decide(right, Request::Claim, &said, &mut Entry::default()).await);
        futures_util::future::join_all(racers.into_iter().map(race)).await
    });
    assert_eq!(answers.iter().filter(|answer| **answer == Some(Code::ProofSpent)).count(), 7, "{answers:?}");
    assert_eq!(admin.world.get().masters[MASTER].keys.values().filter(|keys| keys.accepted.is_some()).count(), 1);

    let machine = json!({"instance": "2", "name": "b"});
    join(&admin, "metal", machine.clone()).unwrap();
    assert_eq!(code(join(&admin, "spare", machine.clone())), Some(Code::ProofSpent));
    admin.run("-d web-b remove_config_on_destroy=false").succeeds();
    for address in ["metal", "spare"] {
        assert_eq!(code(join(&admin, address, machine.clone())), Some(Code::ProofSpent));
    }
}

#[test]
fn an_id_moves_only_when_the_provider_says_that_its_instance_has_gone() {
    let admin = admin_with(&format!("{RULE}\ninstance = 'instance'"));
    let [first, second] = [(); 2].map(|()| admin.world.get().launch("one", "a", None).id);
    let signed = |instance: &str| json!({"instance": instance, "name": "a"});
    assert_eq!(code(join(&admin, "metal", signed("99"))), Some(Code::Busy));
    join(&admin, &format!("one-{first}"), signed(&first)).unwrap();
    assert_eq!(code(join(&admin, &format!("one-{second}"), signed(&second))), Some(Code::IdTaken));
    admin.world.get().terminate("one", &first);
    join(&admin, &format!("one-{second}"), signed(&second)).unwrap();
    assert_eq!(admin.known("web-a").record.unwrap().instance_id(), Some(&second));
}

#[test]
fn on_compute_engine_a_newer_instance_of_the_name_shows_that_the_former_has_gone() {
    let admin = admin_with("kind = 'gce'\nrequire.project_id = 'shop'");
    let signed = |id: u32, zone: &str, made: u32| {
        let block = json!({"project_id": "shop", "zone": zone, "instance_id": id.to_string(), "instance_name": "web-a", "instance_creation_timestamp": made});
        json!({"google": {"compute_engine": block}})
    };
    let of_an_account = json!({"project_id": "shop", "instance_id": "1", "instance_name": "web-a"});
    assert!(join(&admin, "metal", of_an_account).unwrap_err().message.contains("format=full"));
    join(&admin, "metal", signed(1, "a", 100)).unwrap();
    for rival in [signed(2, "b", 200), signed(3, "a", 50)] {
        assert_eq!(code(join(&admin, "spare", rival)), Some(Code::IdTaken));
    }
    join(&admin, "spare", signed(4, "a", 200)).unwrap();
}
