//! One suite for the fake master and machine, and for the real ones.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::admin::{Admin, MASTER, Said, block_on};
use crate::commands::{Opening, set_up_pillar};
use crate::config::{Entry, Plan};
use crate::error::Code;
use crate::lifecycle::policy::masters;
use crate::lifecycle::{Context, Linger};
use crate::machine::{Facts, Files, Machine, MinionConfig, NewKey, Settlement};
use crate::master::Matcher;
use crate::model::{Install, Keys, PublicPem};
use crate::ssh::Target;
use crate::state::ConfigMark;

const PATIENCE: Duration = Duration::from_secs(90);

async fn keys_and_pillar(cx: &Context) {
    let (master, id) = (cx.master().await.unwrap(), &"stored".parse().unwrap());
    let (link, [one, two]) = (master.first(), ["one", "two"].map(|text| PublicPem::from(text.to_owned())));
    assert_eq!(link.keys(id).await.unwrap(), Keys::default());
    assert!(!link.swap_keys(id, &Keys::only(&one), &[Some(&two)]).await.unwrap());
    assert!(link.swap_keys(id, &Keys { denied: Some(two.clone()), ..Keys::only(&one) }, &[None]).await.unwrap());
    assert_eq!(link.accepted_ids().await.unwrap(), ["stored"]);
    assert_eq!(master.ask(id, &["test.ping"], Duration::from_secs(1)).await.unwrap(), None);
    let rejected = Keys { rejected: Some(two.clone()), ..Keys::default() };
    assert!(link.swap_keys(id, &Keys { pending: Some(one.clone()), ..rejected.clone() }, &[Some(&one)]).await.unwrap());
    assert_eq!(link.clear_keys(id, &[Some(&one)]).await.unwrap(), None);
    link.clear_keys(id, &[None]).await.unwrap();
    assert_eq!((link.keys(id).await.unwrap(), link.accepted_ids().await.unwrap().len()), (rejected, 0));

    let change = async |wanted: Value| link.pillar_change(id, &wanted).await.unwrap();
    assert!(change(json!({})).await.is_none());
    let first = change(json!({"a": 1})).await.unwrap();
    link.put_pillar(id, first.after.as_deref()).await.unwrap();
    assert!(first.before.is_none() && change(json!({"a": 1})).await.is_none());
    assert_eq!(change(json!({})).await.map(|it| (it.before, it.after)), Some((first.after, None)));
    link.put_pillar(id, None).await.unwrap();
    assert!(change(json!({})).await.is_none());
}

async fn log_in(cx: &Context, plan: &Plan) -> Machine {
    let (destination, settings) = (plan.host.clone().unwrap(), plan.ssh.clone());
    let target =
        Target { destination, settings, known: Default::default(), moved: false, wait: Duration::ZERO, fresh: false };
    Machine::new(cx.network.log_in(&target, &cx.events).await.unwrap().channel, None, &plan.agent.folder)
}

/// A real shell takes a moment to notice that its connection has gone.
async fn probe_when_free(machine: &Machine) -> Facts {
    for _ in 0..300 {
        match machine.probe().await {
            Err(error) if error.code == Code::Busy => tokio::time::sleep(Duration::from_millis(100)).await,
            facts => return facts.unwrap(),
        }
    }
    panic!("it stays busy")
}

/// Begins the run `name`, and takes it as far as a minion with a new key that answers.
async fn install(cx: &Context, plan: &Plan, machine: &Machine, name: &str) -> PublicPem {
    let (master, facts) = (cx.master().await.unwrap(), machine.probe().await.unwrap());
    let config = MinionConfig::new(plan, &masters::link(&master.links), &facts, false).unwrap();
    machine.begin(name, &facts).await.unwrap();
    if facts.installed.is_none() {
        let agent = cx.agents.list(&cx.events).unwrap().pop().unwrap();
        let (file, payload) = cx.agents.payload(&agent, &crate::agent::Packing::TAR, &cx.events).await.unwrap();
        machine.push(&agent, &file, &payload, &cx.events).await.unwrap();
    }
    let closed = [("127.0.0.1".to_owned(), [1, 2])];
    assert_eq!(machine.preflight(&closed, &cx.events).await.unwrap_err().code, Code::MasterUnreachable);
    assert_eq!(machine.preflight(&config.masters, &cx.events).await.unwrap(), Some(master.facts.version.clone()));
    let (new_agent, key) = (facts.installed.is_none(), Some(&NewKey::OnMachine { bits: 2048 }));
    let files = Files {
        id: &plan.id,
        take_over: false,
        new_agent,
        packaging: None,
        extensions: &[],
        keep_edits: false,
        key,
        config: Some(&config),
    };
    let key = machine.configure(&files, &facts, &cx.events).await.unwrap().unwrap();
    assert!(
        master.first().swap_keys(&plan.id, &Keys::only(&key), &[facts.identity.public_key.as_ref()]).await.unwrap()
    );
    machine.start_minion().await.unwrap();
    let nonce = machine.leave_nonce().await.unwrap();
    assert_eq!(master.ask(&plan.id, &["file.read", &nonce.path], PATIENCE).await.unwrap(), Some(nonce.value.into()));
    machine.remove_nonce().await.unwrap();
    key
}

/// With the one minion that `install` has made, beside an id that has only a rejected key.
async fn estate(cx: &Context, plan: &Plan, machine: &Machine, facts: &Facts) {
    let (master, ids) = (cx.master().await.unwrap(), ["stored".to_owned(), plan.id.to_string()]);
    assert_eq!(Vec::from_iter(master.all_ids().await.unwrap()), ids);
    let states = master.holdings_of(&ids).await.unwrap().into_iter().map(|held| held.merged().state());
    assert_eq!(Vec::from_iter(states), ["rejected", "accepted"]);
    assert_eq!(master.cached_at(&ids[..1]).await.unwrap(), [None]);
    for (kind, expression, found) in
        [(Matcher::Glob, "*", &ids[1..]), (Matcher::Grain, "role:web", &ids[1..]), (Matcher::Grain, "role:db", &[])]
    {
        let matched = master.matching(kind, expression).await.unwrap();
        assert_eq!((&Vec::from_iter(matched.ids)[..], matched.by_claim), (found, kind == Matcher::Grain));
    }
    let checkup = master.first().checkup().await.unwrap();
    assert!(checkup.closed_ports.is_empty() && checkup.unreadable_keys.is_empty() && checkup.time > 0);

    let grains = [(ids[1].clone(), json!({"role": "db", "rack": 1}).as_object().unwrap().clone())].into();
    let presence = cx.census(&ids[1..], &grains, PATIENCE, Linger::Briefly).await.unwrap().remove(&ids[1]).unwrap();
    assert_eq!(presence.wrong_grains, [r#"its grain role is "web", not "db""#, "it lacks the grain rack"]);
    let (sighting, mark) = (presence.sighting, ConfigMark::of(facts.identity.drop_in.as_ref().unwrap()));
    assert_eq!((sighting.obstacle(), sighting.trust, presence.twin), (None, Some(master.facts.trust()), None));
    assert_eq!(sighting.version().as_ref(), Some(&master.facts.version));
    assert!(!sighting.claims().host_keys.is_empty());

    for (function, passed) in [("test.true", true), ("test.false", false), ("no.such", false)] {
        let answer = master.ask(&plan.id, &["provision.check", function], PATIENCE).await.unwrap().unwrap();
        assert_eq!(answer["passed"], passed, "{answer}");
    }

    let found = machine.examine(4505).await.unwrap();
    for setup in [sighting.setup.unwrap(), found.setup] {
        assert_eq!((setup.drop_in.as_ref(), &setup.masters), (Some(&mark.sha256), &mark.masters));
        assert_eq!(setup.master_places, ["/etc/salt/minion.d/provision.conf:3"]);
        assert_eq!((setup.install, setup.service.as_deref()), (Some(Install::Onedir), Some("salt-minion")));
        assert!(setup.is_enabled && setup.has_init && !setup.is_masked);
    }
    assert!(found.is_running && found.has_salt && found.damage.is_none() && !found.is_crashing);
    let config = found.config.unwrap();
    assert_eq!((config.id.as_str(), config.verifies), (plan.id.as_str(), true));
    assert_eq!((&config.public_key, &config.signing_key), (&facts.identity.public_key, &master.facts.signing_key));
    assert!(config.unresolved.is_empty() && config.publish_blocked.is_empty() && config.return_blocked.is_empty());
}

async fn transaction(cx: &Context) {
    let resolved = cx.settings.resolve(&Entry::new("web-1".parse().unwrap(), Some("saltify")), &cx.overrides);
    let plan = &cx.plan(resolved.unwrap()).await.unwrap();
    let (first, second) = (log_in(cx, plan).await, log_in(cx, plan).await);
    let bare = first.probe().await.unwrap();
    assert!(bare.installed.is_none() && !bare.service.defined && bare.abandoned.is_none());

    let key = install(cx, plan, &first, "enrol").await;
    assert_eq!(second.probe().await.unwrap_err().code, Code::Busy);
    assert_eq!(second.begin("other", &bare).await.unwrap_err().code, Code::Busy);
    first.close().await;
    let found = probe_when_free(&second).await.abandoned.unwrap();
    assert_eq!((found.run.as_str(), found.is_serving), ("enrol", true));
    assert!(!second.settle("other", Settlement::Undo).await.unwrap());
    assert!(second.settle("enrol", Settlement::Commit).await.unwrap());
    assert!(!second.settle("enrol", Settlement::Commit).await.unwrap());
    assert!(!second.settle("enrol", Settlement::Undo).await.unwrap());
    let enrolled = second.probe().await.unwrap();
    let (service, config) = (
        enrolled.service,
        MinionConfig::new(plan, &masters::link(&cx.master().await.unwrap().links), &enrolled, true).unwrap(),
    );
    assert!(service.running && service.enabled && service.runs_agent && !service.foreign && !service.masked);
    assert!(config.is_trusted_by(&enrolled.identity) && config.grains.is_none());
    assert_eq!(
        (&enrolled.identity.public_key, &enrolled.identity.drop_in),
        (&Some(key.clone()), &Some(config.drop_in))
    );

    estate(cx, plan, &second, &enrolled).await;

    let manifest = cx.agents.manifest(&cx.agents.list(&cx.events).unwrap().pop().unwrap(), &cx.events).await.unwrap();
    assert!(second.find_damage(&manifest).await.unwrap().is_none());

    assert_ne!(install(cx, plan, &second, "rekey").await, key);
    assert!(second.settle("rekey", Settlement::Halt).await.unwrap());
    assert!(!second.diagnose().await.unwrap().running);
    assert!(second.settle("rekey", Settlement::Undo).await.unwrap());
    let undone = second.probe().await.unwrap();
    assert_eq!((undone.identity.public_key, undone.service.running), (Some(key), true));

    second.remove_minion("removal", true, &cx.events).await.unwrap();
    let removed = second.probe().await.unwrap();
    assert!(removed.installed.is_none() && removed.identity.public_key.is_none() && removed.abandoned.is_none());
    assert!(!removed.service.defined && !removed.service.running);
}

/// A bridge outlives its master, whose keys it can still read.
async fn stopped(cx: &Context, stop: impl FnOnce()) {
    let master = cx.master().await.unwrap();
    master.check_takes_jobs().await.unwrap();
    stop();
    assert_eq!(master.check_takes_jobs().await.unwrap_err().code, Code::TimedOut);
    assert!(master.keys(&"stored".parse().unwrap()).await.unwrap().rejected.is_some());
    assert_eq!(cx.renewed().master().await.err().unwrap().code, Code::MasterStopped);
}

async fn suite(cx: &Context, stop_master: impl FnOnce()) {
    keys_and_pillar(cx).await;
    transaction(cx).await;
    stopped(cx, stop_master).await;
}

#[test]
fn the_fakes_keep_it() {
    let admin = Admin::new();
    let cx = admin.opening("host=metal grains.role=web").unwrap().open(Arc::new(Said::default())).unwrap();
    block_on(suite(&cx, || admin.world.get().masters.get_mut(MASTER).unwrap().is_up = false));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn real_salt_and_a_real_machine_keep_it() {
    let lab = |script: &str, words: &[&str]| {
        let ran = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/bin").join(script))
            .args(words)
            .output()
            .unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap().trim().to_owned()
    };
    lab("master", &["up", "contract", "3007.16", "master_sign_pubkey: True"]);
    let (folder, address) = (tempfile::tempdir().unwrap(), lab("host", &["up", "contract"]));
    let settings = format!(
        "host = 'root@{address}'\ngrains.role = 'web'\nmaster_python = '/run/lab/masters/contract/salt/bin/python3'
        agent.mirror = 'http://127.0.0.1:1'
        ssh = {{ key = '/run/lab/home/.ssh/id_ed25519', config = '/dev/null', known_hosts = [], accept_new_host_key = true }}"
    );
    std::fs::write(folder.path().join("provision.toml"), settings).unwrap();
    let [settings, state, cache] = ["", "state", "cache"].map(|name| Some(folder.path().join(name)));
    let opening = Opening {
        settings,
        state,
        cache,
        config_dir: "/run/lab/masters/contract/etc/salt".into(),
        ..Opening::default()
    };
    let cx = opening.open(Arc::new(Said::default())).unwrap();
    let agent = Path::new(&std::env::var("LAB_CACHE").unwrap()).join("salt-3007.16/agent.tar");
    cx.agents.local(&agent, &[], false, &cx.events).await.unwrap();
    set_up_pillar(&cx, &cx.masters.0[0], false).await.unwrap();
    suite(&cx, || drop(lab("master", &["stop", "contract"]))).await;
}
