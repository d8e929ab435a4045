//! Serves one cloud's API, and breaks it on request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use reqwest::Url;
use serde_json::Value;

use super::world::World;
use crate::kit::ocean::{Fault, Saboteur};
use crate::kit::{Admin, Host, Server};

/// Every fake's credential.
pub const SECRET: &str = "dop_v1_MARKER";

/// A back door to a fake, for the conformance suite.
pub trait Fake {
    /// Gives the admin a provider `sky`, and a profile `cloud`, which gets `profile` too.
    fn serve(&self, admin: &Admin, profile: &str) -> Admin;
    /// What the request that makes a machine is called.
    fn create_request(&self) -> &'static str;
    fn sabotage(&self, saboteur: Saboteur);
    /// From now on machines are lab hosts, with these options.
    fn boot(&self, options: &'static str);
    /// For each machine of this name, whether it is on.
    fn machines(&self, name: &str) -> Vec<bool>;
    /// Somebody else's, which is on. It gets the id of the machine that went last, if the cloud uses ids again.
    fn add(&self, name: &str);
    fn remove(&self, name: &str);
    fn protect(&self, name: &str, is_protected: bool);
    fn ignore_shutdown(&self);
    /// All that provision has made there.
    fn leftovers(&self) -> Vec<String>;
}

pub struct Request {
    pub method: String,
    pub path: String,
    /// Of the query and of a form.
    pub fields: HashMap<String, String>,
    pub query: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Request {
    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

pub fn answer(status: u16, body: impl ToString) -> Response {
    Response::builder().status(status).body(body.to_string().into()).unwrap()
}

pub struct Kind {
    /// The provider's settings.
    pub provider: fn(&Cloud, &Admin) -> String,
    pub create_request: &'static str,
    pub name_of: fn(&Request) -> String,
    pub handle: fn(&mut World, &Request) -> Response,
    pub throttled: fn() -> Response,
    pub add_stranger: fn(&mut World, &str),
}

pub struct State {
    pub world: World,
    pub requests: Vec<String>,
    saboteur: Saboteur,
    /// It grows with each new saboteur, which ends the stalls of the former.
    era: usize,
}

pub struct Cloud {
    pub server: Server,
    kind: &'static Kind,
    state: Arc<Mutex<State>>,
}

impl State {
    fn serve(&mut self, kind: &Kind, request: &Request) -> (Response, Option<Fault>) {
        let name = (kind.name_of)(request);
        let fault = (self.saboteur)(&name);
        self.requests.push(name);
        let response = match fault {
            Some(Fault::Throttle) => (kind.throttled)(),
            Some(Fault::FailBefore) => answer(503, ""),
            _ => (kind.handle)(&mut self.world, request),
        };
        (if fault == Some(Fault::FailAfter) { answer(502, "") } else { response }, fault)
    }
}

impl Cloud {
    pub fn new(kind: &'static Kind) -> Self {
        let state = Arc::new(Mutex::new(State {
            world: World::default(),
            requests: Vec::new(),
            saboteur: Box::new(|_| None),
            era: 0,
        }));
        let shared = state.clone();
        let handler = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let query = uri.query().unwrap_or_default().to_owned();
            let is_form = headers.get("content-type").is_some_and(|kind| kind == "application/x-www-form-urlencoded");
            let encoded: Url = format!("x:?{query}&{}", if is_form { &body } else { "" }).parse().unwrap();
            let fields = encoded.query_pairs().into_owned().collect();
            let request = Request { method: method.to_string(), path: uri.path().into(), fields, query, headers, body };
            let ((response, fault), era) = tokio::task::block_in_place(|| {
                let mut state = shared.lock().unwrap();
                (state.serve(kind, &request), state.era)
            });
            while fault == Some(Fault::Stall) && shared.lock().unwrap().era == era {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let cut = || Response::new(Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>("cut")])));
            if fault == Some(Fault::DropReply) { cut() } else { response }
        };
        Self { server: Server::new(Router::new().fallback(handler)), kind, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    pub fn with_host<T>(&self, name: &str, act: impl FnOnce(&Host) -> T) -> T {
        act(self.state().world.named(name).host.as_ref().unwrap())
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        self.state().world.machines.clear();
    }
}

impl Fake for Cloud {
    fn serve(&self, admin: &Admin, profile: &str) -> Admin {
        admin.write("settings/providers/sky.toml", &format!("[sky]\n{}", (self.kind.provider)(self, admin)));
        admin.write("settings/profiles/cloud.toml", &format!("[cloud]\nprovider = 'sky'\n{profile}"));
        admin.with("CLOUD_SECRET", SECRET).with("AWS_EC2_METADATA_DISABLED", "true")
    }

    fn create_request(&self) -> &'static str {
        self.kind.create_request
    }

    fn sabotage(&self, saboteur: Saboteur) {
        let mut state = self.state();
        (state.saboteur, state.era) = (saboteur, state.era + 1);
    }

    fn boot(&self, options: &'static str) {
        self.state().world.host_options = Some(options);
    }

    fn machines(&self, name: &str) -> Vec<bool> {
        self.state().world.machines.iter().filter(|it| it.name == name).map(|it| it.is_on).collect()
    }

    fn add(&self, name: &str) {
        let world = &mut self.state().world;
        (self.kind.add_stranger)(world, name);
        let place = world.machines.len() - 1;
        world.machines[place].looks = 9;
        world.start(place);
    }

    fn remove(&self, name: &str) {
        self.state().world.machines.retain(|it| it.name != name);
    }

    fn protect(&self, name: &str, is_protected: bool) {
        self.state().world.named(name).is_protected = is_protected;
    }

    fn ignore_shutdown(&self) {
        self.state().world.ignores_shutdown = true;
    }

    fn leftovers(&self) -> Vec<String> {
        let world = &mut self.state().world;
        let things = ["keys", "volumes"].into_iter().flat_map(|kind| world.all(kind).clone());
        let mut all = Vec::from_iter(things.map(|it| it["name"].to_string()).filter(|name| name.contains("provision")));
        all.extend(world.machines.iter().map(|it| it.name.clone()));
        all
    }
}

/// Short, since the fakes are quick.
pub const WAITS: &str = "wait_for_ip_interval = '100ms'\nlost_reply_timeout = '300ms'\n";
