//! Logs in to the machine, and looks around.

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::run::Run;
use super::target;
use crate::config::SshSettings;
use crate::error::{Code, Error, Result};
use crate::machine::{Facts, Machine};
use crate::model::Stage;
use crate::ssh::{Connection, KnownKeys, Target};
use crate::state::{Login, Record};

impl Run<'_> {
    pub async fn connect(&mut self, target: &Target) -> Result<()> {
        self.enter(Stage::Connect).await?;
        self.report.host = Some(target.destination.host.clone());
        self.await_turn(target).await?;
        let login = match self.log_in(target).await {
            // With no master, no mending of SSH would help.
            Err(error) if !self.masterless => return self.context.master().await.and(Err(error)),
            login => login?,
        };
        self.journal.record.runs_master |=
            self.is_recorded_machine() && self.recorded.iter().any(|record| record.runs_master);
        if self.seeded_key.is_some() && self.seeded_key == login.host_keys.machine && !self.context.options.dry_run {
            self.replace_host_key(target, login).await?;
        }
        Ok(())
    }

    async fn await_turn(&mut self, Target { destination, settings, .. }: &Target) -> Result<()> {
        let port = destination.port.or(settings.port).unwrap_or(22);
        let place =
            format!("{:?}", (&destination.host, port, &settings.jump, &settings.options, &settings.proxy_command));
        let waiting = || self.events.debug("waiting for another run on its machine");
        self.machine_lock = None;
        self.machine_lock =
            Some(self.context.store.machine_lock(&hex::encode(&Sha256::digest(place)[..12]), waiting).await?);
        Ok(())
    }

    /// Whether it showed the host key that its record has.
    pub fn is_recorded_machine(&self) -> bool {
        let host_key = |record: &Record| record.login.as_ref()?.host_keys.machine.clone();
        self.recorded.as_ref().and_then(host_key).is_some_and(|key| Some(key) == host_key(&self.journal.record))
    }

    /// For work that leaves any minion on the machine as it is.
    pub fn keep_recorded_minion(&mut self) -> Result<()> {
        let Some(record) = self.recorded.clone().filter(|record| record.minion.is_some()) else { return Ok(()) };
        if !self.is_recorded_machine() {
            return Err(Error::new(Code::IdTaken, "this name is on record for a minion on another machine")
                .hint("choose another name, or remove that minion with -d"));
        }
        let own = &mut self.journal.record;
        (own.master, own.minion, own.profile, own.listing) =
            (record.master, record.minion, record.profile, record.listing);
        Ok(())
    }

    pub fn is_at_recorded_place(&self) -> bool {
        let place = |record: &Record| match record.has_provider_address() {
            true => record.instance.as_ref().map(|instance| instance.id.clone()),
            false => record.login.as_ref().map(|login| format!("{} {}", login.host, login.port)),
        };
        self.recorded.as_ref().and_then(place) == place(&self.journal.record)
    }

    async fn log_in(&mut self, target: &Target) -> Result<Login> {
        let connection = Connection::open(target, &self.context.credentials, &self.events).await?;
        let login = self.journal.record.login.insert(target::login_of(target, &connection)).clone();
        if let Some(earlier) = self.machine.replace(Machine::new(connection, self.journal.record.proxy_id())) {
            earlier.close().await;
        }
        Ok(login)
    }

    /// No secret is sent until a new connection has shown the new key.
    async fn replace_host_key(&mut self, target: &Target, mut login: Login) -> Result<()> {
        let events = self.events.clone();
        let successor = self.machine().mint_host_key(&events).await?;
        login.host_keys.successor = Some(successor.clone());
        self.remember(login.clone())?;
        self.machine().switch_host_key().await?;

        let target = Target {
            settings: SshSettings { host_key: None, ..target.settings.clone() },
            known: KnownKeys { machine: Some(successor), successor: None, ..login.host_keys },
            wait: Duration::from_secs(30),
            fresh: true,
            ..target.clone()
        };
        let login = self.log_in(&target).await?;
        self.remember(login)
    }

    /// A machine that outlives a failed run must not be locked behind a key that we forgot.
    fn remember(&mut self, login: Login) -> Result<()> {
        self.journal.record.login = Some(login.clone());
        match self.recorded.as_mut().filter(|record| record.instance == self.journal.record.instance) {
            Some(record) => {
                record.login = Some(login);
                self.context.store.save_record(record)
            }
            None => Ok(()),
        }
    }

    pub async fn probe(&mut self) -> Result<Facts> {
        self.enter(Stage::Probe).await?;
        let tidy = !self.context.options.dry_run;
        self.machine().probe(tidy).await
    }
}
