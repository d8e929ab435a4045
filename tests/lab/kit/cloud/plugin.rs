//! A plugin that passes each request to the fake.

use axum::response::Response;
use serde_json::{Value, json};

use super::fake::{Kind, Request, SECRET, answer};
use super::world::{Machine, World};
use crate::kit::ocean::light_setup;
use crate::kit::{LAB, read};

pub const KIND: Kind = Kind {
    provider: |cloud, _| {
        let curl = format!(
            "['curl', '-sf', '-H', 'content-type: application/json', '--data-binary', '@-', '{}']",
            cloud.url()
        );
        format!("driver = 'plugin'\ntoken.env = 'CLOUD_SECRET'\ncommand = {curl}")
    },
    create_request: "create",
    name_of: |request| request.json()["verb"].as_str().unwrap().into(),
    handle,
    throttled: || answer(200, json!({"protocol": 1, "error": {"message": "slow down", "temporary": true}})),
    add_stranger: |world, name| {
        make(world, name, Value::Null);
    },
};

fn make(world: &mut World, name: &str, attempt: Value) -> usize {
    let id = world.next_id();
    world.make(id, name, attempt, light_setup("", &[read(format!("{LAB}/home/.ssh/id_ed25519.pub"))]))
}

fn shown(machine: &Machine) -> Value {
    json!({"id": machine.id, "name": machine.name, "attempt": machine.data, "status": if machine.is_on { "on" } else { "off" }})
}

fn power(world: &mut World, place: usize, action: &str) -> Result<Value, Value> {
    match (action, world.machines[place].is_on) {
        ("start", true) | ("stop", false) => return Ok(false.into()),
        ("start", _) => world.start(place),
        ("stop", _) if world.ignores_shutdown => {
            return Err(json!({"message": "it has not shut down", "temporary": true}));
        }
        ("stop", _) => world.shut_down(place),
        (_, true) => world.reboot(place),
        _ => return Err(json!({"message": "it is off", "temporary": true})),
    }
    Ok(true.into())
}

fn act(world: &mut World, asked: &Value) -> Result<Value, Value> {
    let place = asked["instance"]["id"].as_str().and_then(|id| world.place(id));
    Ok(match (asked["verb"].as_str().unwrap(), place) {
        _ if asked["token"] != SECRET => return Err(json!({"message": format!("{} is no token", asked["token"])})),
        ("find" | "list", _) => world.machines.iter().map(shown).collect(),
        ("draft", _) => "a machine".into(),
        ("create", _) => {
            let place = make(world, asked["name"].as_str().unwrap(), asked["attempt"].clone());
            world.start(place);
            shown(&world.machines[place])
        }
        ("abandon", _) => world.machines.extract_if(.., |it| it.data == asked["attempt"]).count().into(),
        ("reach", Some(place)) => {
            let Machine { address, host, .. } = &world.machines[place];
            json!({"host": format!("root@{}", address.as_ref().unwrap()), "host_key": host.as_ref().map(|host| host.host_key())})
        }
        ("destroy", Some(place)) if world.machines[place].is_protected => {
            return Err(json!({"message": "it is protected"}));
        }
        ("destroy", Some(place)) => json!(world.machines.remove(place).id),
        ("power", Some(place)) => power(world, place, asked["action"].as_str().unwrap())?,
        ("power", None) => return Err(json!({"message": "it does not exist"})),
        _ => Value::Null,
    })
}

fn handle(world: &mut World, request: &Request) -> Response {
    answer(
        200,
        act(world, &request.json()).map_or_else(
            |error| json!({"protocol": 1, "error": error}),
            |result| json!({"protocol": 1, "result": result}),
        ),
    )
}
