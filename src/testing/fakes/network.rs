//! The ways to the fakes: a channel to each host, and the bridge's JSON lines to each master.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::host::Host;
use super::master::Master;
use super::relay::FakeRelay;
use super::world::{Shared, World};
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::fault;
use crate::lifecycle::{Network, Session};
use crate::machine::{Channel, Input, Relay};
use crate::master::{Location, Pipes};
use crate::model::{MinionId, PublicPem};
use crate::ssh::{Call, KnownKeys, Reply, Target};

pub struct FakeNetwork(pub Shared);

/// It lives until it is dropped.
pub struct FakeShell {
    world: Shared,
    address: String,
    number: usize,
}

impl FakeShell {
    pub fn on(world: &Shared, address: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self { world: world.clone(), address: address.into(), number: COUNT.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn execute(&self, text: &str) -> Result<(i32, String)> {
        self.world
            .get()
            .execute(&self.address, self.number, text)
            .ok_or_else(|| Error::new(Code::ConnectionLost, "lost"))
    }
}

impl Drop for FakeShell {
    fn drop(&mut self) {
        self.world.get().end_shell(self.number);
    }
}

#[async_trait]
impl Channel for FakeShell {
    async fn call(&self, call: &Call, _: Option<Duration>) -> Result<Reply> {
        let (status, said) = self.execute(call.text())?;
        fault::step("hear from the machine")?;
        tokio::task::yield_now().await;
        let mut reply = Reply::of(&said);
        reply.status = status;
        Ok(reply)
    }

    async fn upload(&self, call: &Call, _: Input<'_>) -> Result<Reply> {
        self.call(call, None).await
    }

    async fn client_address(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn close(&self) {
        self.world.get().end_shell(self.number);
    }
}

#[async_trait]
impl Network for FakeNetwork {
    async fn log_in(&self, target: &Target, _: &Events) -> Result<Session> {
        fault::step("log in")?;
        let address = &target.destination.host;
        let host = self.0.get().hosts.get(address).filter(|host| host.takes_logins).cloned();
        let Host { host_key: shown, login_time, .. } =
            host.ok_or_else(|| Error::new(Code::Unreachable, format!("{address} does not answer")))?;
        if !login_time.is_zero() {
            tokio::time::sleep(login_time).await;
        }
        if !target.moved && target.known.machine.as_ref().is_some_and(|known| *known != shown) {
            return Err(Error::new(Code::HostKeyChanged, format!("{address} has another host key")));
        }
        let host_keys = KnownKeys { machine: Some(shown), ..KnownKeys::default() };
        Ok(Session { channel: Arc::new(FakeShell::on(&self.0, address)), user: "root".into(), port: 22, host_keys })
    }

    fn relay(
        &self,
        master: &Arc<crate::master::Master>,
        id: &MinionId,
        key: &PublicPem,
        _: Duration,
    ) -> Arc<dyn Relay> {
        let (world, masters) = (self.0.clone(), master.links.iter().map(|link| link.name.clone()).collect());
        Arc::new(FakeRelay { world, masters, minion: (id.to_string(), key.clone()).into(), kept: Default::default() })
    }

    async fn bridge(&self, location: &Location, _: &'static str, _: &Events) -> Result<Pipes> {
        let (world, name) = (self.0.clone(), location.to_string());
        let master = match &location.remote {
            Some(target) => world
                .get()
                .hosts
                .get(&target.destination.host)
                .filter(|it| it.disk.master_is_running)
                .map(|_| Master::at("installed")),
            None => world.get().masters.get(&name).cloned(),
        };
        let greeting = match master.filter(|master| master.is_up) {
            Some(master) => json!({"ready": master.facts()}),
            None => json!({"fatal": {"code": "stopped", "message": ""}}),
        };
        let (input, requests) = tokio::io::duplex(1 << 20);
        let requests = stream::unfold(BufReader::new(requests).lines(), async |mut lines| {
            Some((lines.next_line().await.ok()??, lines))
        });
        let replies = requests
            .flat_map(move |line| stream::iter(serve(&mut world.get(), &name, &serde_json::from_str(&line).unwrap())));
        let lines = stream::iter([greeting]).chain(replies).map(|message| format!("@bridge {message}"));
        Ok(Pipes { input: Box::pin(input), lines: lines.boxed(), host: None })
    }
}

fn serve(world: &mut World, name: &str, request: &Value) -> Vec<Value> {
    let (to, with) = (&request["number"], &request["with"]);
    if request["do"] == "match" {
        return vec![json!({"reply": {"to": to, "value": world.matching(name, with)}})];
    } else if request["do"] != "publish" && request["do"] != "call_roll" {
        let value = world.masters.get_mut(name).unwrap().serve(request["do"].as_str().unwrap(), with);
        return vec![json!({"reply": {"to": to, "value": value}})];
    } else if world.masters.get(name).is_some_and(|master| !master.is_up) {
        return vec![json!({"reply": {"to": to, "error": {"code": "unresponsive", "message": "it is down"}}})];
    }
    let job = format!("{name} {to}");
    if request["do"] == "call_roll" {
        return [json!({"reply": {"to": to, "value": job}})]
            .into_iter()
            .chain(world.call_roll(name, &job, with))
            .collect();
    }
    let mut said = vec![json!({"reply": {"to": to, "value": job}})];
    for id in with["minions"].as_array().unwrap().iter().map(|id| id.as_str().unwrap()) {
        if with["function"] == "state.apply" {
            said.extend(world.apply_states(name, id, &job, &with["arguments"][0]["mods"]));
            continue;
        }
        said.extend(world.obeying(name, id).into_iter().map(|host| {
            let value =
                host.answer(with["function"].as_str().unwrap(), &with["arguments"], world.masters[name].pillar.get(id));
            json!({"returned": {"minion": id, "job": job, "value": value}})
        }));
    }
    said
}
