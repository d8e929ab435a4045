//! Installs a master, from the same agent as a minion.

use super::facts::Facts;
use super::handle::Machine;
use super::orders::{Diagnosis, judge_configuration, service_text};
use super::{minion_config, yaml};
use crate::config::Plan;
use crate::error::Result;
use crate::event::Events;
use crate::ssh::Call;

const MASTER: &str = "salt-master";

pub fn master_config(plan: &Plan) -> String {
    let mut options = plan.master_config.clone();
    options.insert("master_sign_pubkey".into(), true.into());
    format!("{}{}", minion_config::HEADER, yaml::document(&options))
}

impl Machine {
    pub async fn configure_master(&self, config: &str, facts: &Facts, events: &Events) -> Result<()> {
        let mut call =
            (Call::new("suspend_service", &[MASTER]).then("install_agent", &[]).then("put_master_config", &[config]))
                .then(
                    "link_commands",
                    &[MASTER, "salt", "salt-key", "salt-run", "salt-call", "salt-cp", "salt-ssh", "salt-pip"],
                );
        if !facts.master.service.defined {
            call =
                call.then("define_service", &[MASTER, &service_text(facts.init, MASTER, facts.agent_folder.as_str())]);
        }
        self.call("write the master's files", call).await.and_then(|reply| judge_configuration(&reply, events))
    }

    pub async fn start_master(&self) -> Result<()> {
        self.call("start the master", Call::new("launch_service", &[MASTER]).then("secure_run", &[])).await.map(drop)
    }

    pub async fn diagnose_master(&self) -> Result<Diagnosis> {
        self.call("read the master's log", Call::new("diagnose_master", &[])).await.map(|reply| Diagnosis::from(&reply))
    }
}
