//! What a command must not spend: jobs on the master, and bytes on the link.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::admin::{Admin, OLD_VERSION, Ran, Said, block_on};

fn counting(admin: &Admin, line: &str, step: &'static str) -> (Ran, usize) {
    let taken = Rc::new(Cell::new(0));
    let count = taken.clone();
    let ran = admin.run_with(line, move |_, what| {
        count.set(count.get() + usize::from(what == step));
        None
    });
    (ran, taken.get())
}

#[test]
fn machines_that_are_enrolled_together_share_their_pings() {
    for apart in [Duration::ZERO, Duration::from_millis(400)] {
        let (admin, ids) = (Admin::new(), Vec::from_iter((1..=30).map(|number| format!("n{number}"))));
        for (place, id) in (0..).zip(&ids) {
            admin.world.get().add_host(id);
            admin.world.get().hosts.get_mut(id).unwrap().login_time = apart * place;
        }
        let (ran, jobs) = counting(&admin, &format!("-p saltify --at-once=30 {}", ids.join(" ")), "publish");
        assert!(ran.succeeds().reports.len() == 30 && jobs < 15, "{jobs}, {apart:?} apart");
    }
}

#[test]
fn an_upgrade_sends_a_delta_and_then_the_whole_if_the_old_agent_does_not_serve() {
    for (is_patched, uploads) in [(false, 1), (true, 2)] {
        let admin = Admin::new();
        admin.run(&format!("-p saltify web-1 host=metal agent.version={OLD_VERSION}")).succeeds();
        admin.world.get().hosts.get_mut("metal").unwrap().disk.is_agent_patched = is_patched;
        let (ran, sent) = counting(&admin, "upgrade web-1", "unpack the agent");
        assert_eq!((sent, ran.succeeds().has_said("is sent whole")), (uploads, is_patched));
        assert!(admin.answers("web-1"));
    }
}

#[test]
fn a_delta_is_kept_apart_from_the_whole_copies_and_leaves_the_cache_with_its_base() {
    let admin = Admin::new();
    admin.run(&format!("-p saltify web-1 host=metal agent.version={OLD_VERSION}")).succeeds();
    admin.run("upgrade web-1").succeeds();
    let context = admin.opening("").unwrap().open(Arc::new(Said::default())).unwrap();
    let newer = context.agents.list(&context.events).unwrap().remove(1);
    let home = admin.path(&format!("cache/agents/{}", newer.sha256));
    let deltas = || {
        let described: Value = serde_json::from_slice(&std::fs::read(home.join("agent.json")).unwrap()).unwrap();
        assert!(!described["payloads"].to_string().contains("base"));
        let files = format!("{:?}", crate::durable::list(&home).unwrap());
        (described.to_string().matches("\"base\"").count(), files.matches("agent-from-").count())
    };
    for (keeps_base, left) in [(true, 1), (false, 0)] {
        block_on(context.agents.prune(|agent| keeps_base || agent.sha256 == newer.sha256, &context.events)).unwrap();
        assert_eq!(deltas(), (left, left));
    }
}
