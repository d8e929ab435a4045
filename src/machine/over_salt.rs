//! What is asked of a machine that is reached through its own minion. `bootstrap/watchdog.sh` carries it out.

use std::time::Duration;

use super::facts::{Facts, Init};
use super::handle::{Machine, succeeded};
use super::minion_config::MinionConfig;
use super::orders::{self, Files};
use super::steps::{minted_key, tell_of_configuration};
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::fault;
use crate::model::{MinionId, PublicPem};
use crate::ssh::{Call, STEP_TIMEOUT};

/// How a guarded run has ended.
pub struct Dismissed {
    /// It was open until now.
    pub resumed: bool,
    pub is_undone: bool,
    /// What the changed minion logged, if it is undone.
    pub log: Option<String>,
}

impl Facts {
    /// The watchdog must be able to stop and start the very minion that has answered, and to wake after a reboot.
    pub fn check_can_be_guarded(&self) -> Result<()> {
        let why = match self.init {
            Init::OpenRc | Init::SysV => "a change over Salt needs systemd, to go back after a reboot",
            _ if !self.service.running => "its minion does not run as the service salt-minion",
            _ => return Ok(()),
        };
        Err(Error::new(Code::UnsupportedMachine, why).hint("add --via ssh"))
    }
}

impl Machine {
    pub fn is_over_salt(&self) -> bool {
        self.relay.is_some()
    }

    /// From now on `id` is asked, and only the holder of `key` is believed.
    pub fn expect(&self, id: &MinionId, key: &PublicPem) {
        self.relay.iter().for_each(|relay| relay.expect(id, key));
    }

    /// How long the minion may be silent from now on.
    pub fn be_patient(&self, patience: Duration) {
        self.relay.iter().for_each(|relay| relay.be_patient(patience));
    }

    async fn hand_over(&self, doing: &str, call: Call) -> Result<()> {
        fault::step(doing)?;
        let relay = self.relay.as_ref().expect("it is reached over Salt");
        relay.hand_over(&self.addressed(Call::new("await_courier", &[]).and(call))).await
    }

    /// Mints a key of `bits`, if any, and gives running jobs `limit` to end.
    pub async fn prepare_restart(
        &self,
        bits: Option<u16>,
        publish_port: u16,
        limit: Duration,
        events: &Events,
    ) -> Result<Option<PublicPem>> {
        let mint = |bits: u16| Call::new("mint_waiting_key", &[&bits.to_string(), &publish_port.to_string()]);
        let call = bits.map(mint).unwrap_or_default().then("await_jobs", &[&limit.as_secs().to_string()]);
        let reply = self.call_within("wait for its jobs", call, Some(limit + STEP_TIMEOUT)).await?;
        for function in reply.all("running_job").take(5) {
            events.warn(format!("it is restarted although a job of {function:.100} still runs"));
        }
        bits.map(|_| minted_key(&reply)).transpose()
    }

    /// Returns when the machine has the order to write the files and restart the minion.
    pub async fn order_restart(&self, run: &str, files: &Files<'_>, facts: &Facts) -> Result<()> {
        let call = Call::new("keep_course", &[run]).then("go_back_on_failure", &[]);
        let call = call.and(orders::configure(files, facts, None)).then("refuse_overruled", &[]);
        self.hand_over("order the restart", call.and(orders::start(None))).await
    }

    /// A job of the old minion may bring that reply, so a later one has to show that the new minion works.
    pub async fn await_restart(&self, run: &str, events: &Events) -> Result<()> {
        let relay = self.relay.as_ref().expect("it is reached over Salt");
        tell_of_configuration(&succeeded("restart the minion", relay.collect().await?)?, events)?;
        self.call("prove the minion", Call::new("keep_course", &[run])).await.map(drop)
    }

    /// From now on the machine switches by itself between `config` and the pinned key, as the master does.
    pub async fn post_follower(&self, publish_port: u16, config: &MinionConfig) -> Result<()> {
        let call = Call::new("post_follower", &[&publish_port.to_string(), &config.drop_in]);
        self.call("have it follow the master", call).await.map(drop)
    }

    pub async fn answers(&self) -> bool {
        self.call("look for the minion", Call::new(":", &[])).await.is_ok()
    }

    pub async fn recall(&self, run: &str) -> Result<()> {
        self.hand_over("call the change off", Call::new("recall_run", &[run])).await
    }

    pub async fn dismiss_watchdog(&self, run: &str, commit: bool) -> Result<Dismissed> {
        let (doing, how) = if commit { ("confirm the change", "commit") } else { ("restore the machine", "undo") };
        let reply = self.call(doing, Call::new("dismiss_watchdog", &[run, how])).await?;
        Ok(Dismissed { resumed: reply.has("resumed"), is_undone: reply.has("undone"), log: reply.text("whole_log") })
    }

    /// `purge` is `None` to leave the minion's files. No reply can come back.
    pub async fn order_removal(&self, run: &str, purge: Option<bool>, shut_down: bool) -> Result<()> {
        let remove = |purge| orders::removal(run, orders::remove_minion(purge, Call::new("report_stop", &[])));
        let call = purge.map(remove).unwrap_or_default();
        let call = if shut_down { call.then("shut_down", &[]) } else { call };
        self.hand_over("order the removal", call.then("clear_desk", &[])).await
    }

    /// Returns when a machine that is to remove its minion says that it has stopped it. It may never say so.
    pub async fn await_stop(&self) -> Result<()> {
        self.relay.as_ref().expect("it is reached over Salt").await_stop().await
    }
}
