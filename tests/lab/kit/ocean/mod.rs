//! A fake DigitalOcean on loopback, whose droplets are lab hosts.

mod account;
mod back_door;
mod catalogue;
mod droplet;
mod spec;

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use serde_json::{Value, json};

pub use self::account::md5_fingerprint;
use self::account::{Account, Reply, refusal};
pub use self::catalogue::VPC;
pub use self::droplet::{Boot, light_setup};
pub use self::spec::SPEC;
use super::{Admin, Host, LAB, Server, eventually, read};

pub const TOKEN: &str = "dop_v1_MARKER";

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Throttle,
    /// A 503, with nothing done.
    FailBefore,
    /// These three come after the work is done.
    FailAfter,
    DropReply,
    Stall,
}

pub type Saboteur = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

pub struct State {
    pub account: Account,
    /// Each is like `GET droplets/1001`.
    pub requests: Vec<String>,
    violations: Vec<String>,
    saboteur: Saboteur,
}

pub struct Ocean {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

impl State {
    fn serve(
        &mut self,
        method: &str,
        path: &str,
        query: &account::Query,
        token: bool,
        body: &Value,
    ) -> (Reply, Option<Fault>) {
        let within = path.strip_prefix("/v2/").unwrap();
        let request = format!("{method} {within}");
        let fault = (self.saboteur)(&request);
        let mut reply = match fault {
            _ if !token => refusal(401, "Unable to authenticate you"),
            Some(Fault::Throttle) => refusal(429, "Too many requests"),
            Some(Fault::FailBefore) => refusal(503, "Service unavailable"),
            _ => self.account.handle(method, &Vec::from_iter(within.split('/')), query, body),
        };
        if fault == Some(Fault::FailAfter) {
            reply = refusal(500, "Server error");
        }
        if let Some(spec) = &*SPEC {
            let names = Vec::from_iter(query.keys().map(String::as_str));
            let checked =
                spec.check_request(method, path, &names, body).and(spec.check_reply(method, path, reply.0, &reply.1));
            self.violations.extend(checked.err().map(|why| format!("{request}: {why}")));
        }
        self.requests.push(request);
        (reply, fault)
    }
}

impl Ocean {
    pub fn new(boot: Boot) -> Self {
        let state = State {
            account: Account::new(boot),
            requests: Vec::new(),
            violations: Vec::new(),
            saboteur: Box::new(|_| None),
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let handler = async move |method: Method, uri: Uri, Query(query), headers: HeaderMap, body: Bytes| {
            let token = headers.get("authorization").is_some_and(|value| *value == format!("Bearer {TOKEN}"));
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let ((status, reply), fault) = tokio::task::block_in_place(|| {
                shared.lock().unwrap().serve(method.as_str(), uri.path(), &query, token, &body)
            });
            let response = Response::builder().header("ratelimit-remaining", "4000");
            match fault {
                Some(Fault::Stall) => std::future::pending().await,
                Some(Fault::DropReply) => {
                    response.body(Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>("cut")])))
                }
                Some(Fault::Throttle) => {
                    response.status(status).header("retry-after", "1").body(reply.to_string().into())
                }
                _ => response.status(status).body(reply.to_string().into()),
            }
            .unwrap()
        };
        Self { server: Server::new(Router::new().fallback(handler)), state }
    }

    /// Gives the admin a provider `ocean` and a profile `cloud`, which gets `profile` too.
    pub fn serve(&self, admin: &Admin, profile: &str) -> Admin {
        let provider = format!(
            "[ocean]\ndriver = 'digitalocean'\napi_root = 'http://127.0.0.1:{}/v2'\nwait_for_ip_interval = '1s'\nlost_reply_timeout = '3s'",
            self.server.port
        );
        admin.write("settings/providers/ocean.toml", &provider);
        admin.write("settings/profiles/cloud.toml", &format!("[cloud]\nprovider = 'ocean'\n{profile}"));
        admin.with("DIGITALOCEAN_TOKEN", TOKEN)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn sabotage(&self, saboteur: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        self.state().saboteur = Box::new(saboteur);
    }

    pub fn fail_once(&self, request: &'static str, fault: Fault) {
        let mut fault = Some(fault);
        self.sabotage(move |asked| fault.take_if(|_| asked.starts_with(request)));
    }

    pub fn count(&self, request: &str) -> usize {
        self.state().requests.iter().filter(|asked| asked.starts_with(request)).count()
    }

    pub fn ids(&self, name: &str) -> Vec<String> {
        self.state()
            .account
            .droplets
            .iter()
            .filter(|it| it.request["name"] == name)
            .map(|it| it.id.to_string())
            .collect()
    }

    pub fn with_host<T>(&self, name: &str, act: impl FnOnce(&Host) -> T) -> T {
        let host = self.state().account.droplets.iter().find(|it| it.request["name"] == name).unwrap().host();
        eventually("the droplet has booted", || host.get().is_some());
        act(host.get().unwrap())
    }

    /// A droplet that somebody else made, with the lab's login key.
    pub fn add(&self, name: &str, boot: Boot) -> String {
        let account = &mut self.state().account;
        account.add_key(&json!({"name": "laptop", "public_key": read(format!("{LAB}/home/.ssh/id_ed25519.pub"))}));
        let key = account.keys.iter().find(|key| key["name"] == "laptop").unwrap()["id"].clone();
        let id =
            account.create(&json!({"name": name, "size": "s-1vcpu-1gb", "ssh_keys": [key]}), boot).1["droplet"]["id"]
                .to_string();
        account.droplets.last_mut().unwrap().looks = 2;
        id
    }

    /// No droplet, and none of what comes with one.
    #[track_caller]
    pub fn assert_empty(&self, admin: &Admin) {
        let account = &self.state().account;
        assert_eq!(Vec::from_iter(account.droplets.iter().map(|it| it.id)), [0; 0]);
        assert!(
            !account.keys.iter().any(|key| key["name"].as_str().unwrap().starts_with("provision ")),
            "a minted key is left"
        );
        assert!(!account.tags.iter().any(|tag| tag.starts_with("provision:")), "a tag is left");
        // The history, and the note of when minions last answered, outlast them.
        assert_eq!(
            admin
                .sh("find state -type f ! -path '*/locks/*' ! -path '*/seen/*' ! -name history.jsonl 2>/dev/null || :"),
            ""
        );
    }
}

impl Drop for Ocean {
    fn drop(&mut self) {
        let mut state = self.state();
        state.account.droplets.clear();
        assert!(std::thread::panicking() || state.violations.is_empty(), "against the spec: {:#?}", state.violations);
    }
}
