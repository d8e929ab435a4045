//! What the fake of any cloud holds: machines, which may be lab hosts, and other things by kind.

use std::collections::HashMap;

use serde_json::Value;

use crate::kit::{Host, sh, unique};

/// Nothing in the lab has it.
pub const NOWHERE: &str = "10.77.250.1";

#[derive(Default)]
pub struct Machine {
    pub id: String,
    pub name: String,
    /// Whatever its cloud keeps of it.
    pub data: Value,
    pub is_on: bool,
    pub is_protected: bool,
    /// How often it was asked after. A new one is missing or half there at first.
    pub looks: u32,
    pub address: Option<String>,
    pub host: Option<Host>,
    /// The shell lines that do cloud-init's work.
    pub setup: String,
    is_stopped: bool,
}

#[derive(Default)]
pub struct World {
    pub machines: Vec<Machine>,
    /// Keys, volumes, tasks and the like.
    pub things: HashMap<&'static str, Vec<Value>>,
    /// The options of a machine's lab host. With none, it has only an address.
    pub host_options: Option<&'static str>,
    pub ignores_shutdown: bool,
    /// A fault that only one cloud has, by name.
    pub quirk: &'static str,
    last_id: u64,
}

impl World {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        1000 + self.last_id
    }

    pub fn all(&mut self, kind: &'static str) -> &mut Vec<Value> {
        self.things.entry(kind).or_default()
    }

    /// Its place in `machines`. It is off.
    pub fn make(&mut self, id: impl ToString, name: &str, data: Value, setup: String) -> usize {
        self.machines.push(Machine { id: id.to_string(), name: name.into(), data, setup, ..Machine::default() });
        self.machines.len() - 1
    }

    pub fn place(&self, id: &str) -> Option<usize> {
        self.machines.iter().position(|machine| machine.id == id)
    }

    pub fn named(&mut self, name: &str) -> &mut Machine {
        self.machines.iter_mut().find(|machine| machine.name == name).unwrap()
    }

    pub fn provide_host(&mut self, place: usize) {
        let machine = &mut self.machines[place];
        if let (None, Some(options)) = (&machine.host, self.host_options) {
            machine.host = Some(Host::up(&format!("--layer agent --no-login {options}"), &machine.setup));
        }
    }

    /// After a stop it has another address.
    pub fn start(&mut self, place: usize) {
        self.provide_host(place);
        let machine = &mut self.machines[place];
        let mut address = machine.host.as_ref().map_or(NOWHERE.into(), |host| host.address.clone());
        if let Some(host) = machine.host.as_ref().filter(|_| machine.is_stopped) {
            let number: usize = unique("").parse().unwrap();
            address = format!("10.77.{}.{}", 200 + number / 250, 1 + number % 250);
            sh(&format!("ip -n {} address add {address}/16 dev eth0", host.name));
            host.control("start");
        }
        (machine.is_on, machine.is_stopped, machine.address) = (true, false, Some(address));
    }

    pub fn cut_power(&mut self, place: usize) {
        let machine = &mut self.machines[place];
        machine.host.iter().for_each(|host| host.control("stop"));
        (machine.is_on, machine.is_stopped, machine.address) = (false, true, None);
    }

    pub fn shut_down(&mut self, place: usize) {
        if !self.ignores_shutdown {
            self.cut_power(place);
        }
    }

    pub fn reboot(&mut self, place: usize) {
        self.machines[place].host.iter().for_each(|host| ["stop", "start"].iter().for_each(|verb| host.control(verb)));
    }
}
