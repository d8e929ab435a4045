//! The fake DigitalOcean, for the conformance suite.

use super::{Boot, Ocean, Saboteur};
use crate::kit::Admin;
use crate::kit::cloud::{Fake, SECRET, WAITS};

impl Fake for Ocean {
    fn serve(&self, admin: &Admin, profile: &str) -> Admin {
        let root = format!("http://127.0.0.1:{}/v2", self.server.port);
        admin.write(
            "settings/providers/sky.toml",
            &format!("[sky]\ndriver = 'digitalocean'\ntoken.env = 'CLOUD_SECRET'\napi_root = '{root}'\n{WAITS}"),
        );
        admin.write("settings/profiles/cloud.toml", &format!("[cloud]\nprovider = 'sky'\n{profile}"));
        admin.with("CLOUD_SECRET", SECRET)
    }

    fn create_request(&self) -> &'static str {
        "POST droplets"
    }

    fn sabotage(&self, saboteur: Saboteur) {
        Ocean::sabotage(self, saboteur);
    }

    fn boot(&self, _: &'static str) {
        self.state().account.boot = Boot::Light;
    }

    fn machines(&self, name: &str) -> Vec<bool> {
        self.state().account.droplets.iter().filter(|it| it.request["name"] == name).map(|it| !it.is_off).collect()
    }

    fn add(&self, name: &str) {
        Ocean::add(self, name, Boot::Hollow);
    }

    fn remove(&self, name: &str) {
        self.state().account.droplets.retain(|it| it.request["name"] != name);
    }

    fn protect(&self, name: &str, is_protected: bool) {
        self.state().account.droplets.iter_mut().find(|it| it.request["name"] == name).unwrap().is_protected =
            is_protected;
    }

    fn ignore_shutdown(&self) {
        self.state().account.ignores_shutdown = true;
    }

    fn leftovers(&self) -> Vec<String> {
        let account = &self.state().account;
        let made = account.keys.iter().map(|key| key["name"].to_string()).chain(account.tags.clone());
        let droplets = account.droplets.iter().map(|it| it.request["name"].as_str().unwrap().to_owned());
        made.filter(|name| name.contains("provision")).chain(droplets).collect()
    }
}
