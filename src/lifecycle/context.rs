//! What all the machines of one command share.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::looked_up::LookedUp;
use super::turns::Turns;
use super::{standing, target};
use crate::agent::Agents;
use crate::config::{Overrides, Plan, Settings};
use crate::error::{Code, Error, Result};
use crate::event::{Event, Events};
use crate::master::{Location, Locations, Master};
use crate::provider::{Provider, Providers};
use crate::ssh::{Credentials, Target};
use crate::state::{Record, Store};

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub replace: bool,
    pub takeover: bool,
    pub keep_on_failure: bool,
    pub dry_run: bool,
    pub purge: bool,
    pub keep_machine: bool,
    pub no_revoke: bool,
    /// The provider's id of the machine that is meant.
    pub instance: Option<String>,
    /// This command is the one that is changing the master.
    pub changes_master: bool,
}

pub struct Context {
    pub settings: Arc<Settings>,
    pub overrides: Overrides,
    pub options: Options,
    pub store: Store,
    pub agents: Arc<Agents>,
    pub providers: Arc<Providers>,
    pub credentials: Arc<Credentials>,
    pub events: Events,
    pub cancel: CancellationToken,
    pub masters: Locations,
    pub turns: Arc<Turns>,
    pub looked_up: Arc<LookedUp>,
    pub master: OnceCell<Result<Master>>,
}

impl Context {
    /// The bridge is started on first use, once.
    pub async fn master(&self) -> Result<&Master> {
        self.master.get_or_init(|| self.open_master()).await.as_ref().map_err(Error::clone)
    }

    /// A failure is not remembered, since this command may be about to install the master.
    pub async fn master_if_any(&self) -> Option<&Master> {
        self.master.get_or_try_init(async || self.open_master().await.map(Ok)).await.ok()?.as_ref().ok()
    }

    async fn open_master(&self) -> Result<Master> {
        let open = async |named: &Location| {
            let opened = async { Master::open(&self.way_to(named).await?, &self.credentials, &self.events).await };
            match (opened.await, self.masters.0.len()) {
                (Err(error), 2..) => Err(standing::of_master(&named.to_string(), error)),
                (opened, _) => opened,
            }
        };
        Master::of_several(join_all(self.masters.0.iter().map(open)).await)
    }

    /// For a command that is about one master.
    pub async fn only_master(&self) -> Result<Location> {
        match self.masters.0.as_slice() {
            [only] => self.way_to(only).await,
            _ => Err(Error::new(Code::Usage, "this command is about one master, and several are named")
                .hint("name one with --master")),
        }
    }

    /// A master that we installed is reached by its record.
    pub async fn way_to(&self, named: &Location) -> Result<Location> {
        let mut location = named.clone();
        let id = location.remote.as_ref().and_then(|target| target.destination.host.parse().ok());
        let record = id.map(|id| self.store.record(&id)).transpose()?.flatten();
        if let Some(record) = record.filter(|record| record.runs_master) {
            let plan = self.resolve_record(&record, None, &Overrides::default())?.into_plan(&Default::default())?;
            let gone = || Error::new(Code::NoMaster, format!("the master's machine, {}, no longer exists", record.id));
            let target = self.recorded_target(&plan, &record).await?;
            location.remote = Some(target.ok_or_else(|| gone().hint("make it again with `provision master install`"))?);
        }
        Ok(location)
    }

    /// For work with a master that was restarted, which Ctrl-C no longer stops if it is `undoing`.
    pub fn with_master(&self, master: Master, undoing: bool) -> Self {
        let cancel = if undoing { CancellationToken::new() } else { self.cancel.clone() };
        Self { cancel, master: OnceCell::new_with(Some(Ok(master))), ..self.renewed() }
    }

    /// For a command that runs for days: it has forgotten the master, and all that was looked up or has failed.
    pub fn renewed(&self) -> Self {
        self.credentials.secrets.forget();
        Self {
            settings: self.settings.clone(),
            overrides: self.overrides.clone(),
            options: self.options.clone(),
            store: self.store.clone(),
            agents: Arc::new(self.agents.renewed()),
            providers: self.providers.clone(),
            credentials: self.credentials.clone(),
            events: self.events.clone(),
            cancel: self.cancel.clone(),
            masters: self.masters.clone(),
            turns: self.turns.clone(),
            looked_up: Arc::default(),
            master: OnceCell::new(),
        }
    }

    pub async fn provider(&self, plan: &Plan) -> Result<Arc<dyn Provider>> {
        self.providers.open(plan, &self.credentials.secrets, &self.events.about(&plan.id)).await
    }

    /// `None` if the record's machine has gone, or was never logged in to.
    pub(super) async fn recorded_target(&self, plan: &Plan, record: &Record) -> Result<Option<Target>> {
        let (Some(instance), Some(login)) = (&record.instance, &record.login) else { return Ok(None) };
        let access = self.provider(plan).await?.reach(instance).await?;
        Ok(access.map(|access| target::same_machine(plan, login, access)))
    }

    /// The records of this master's minions, and of machines that were meant to be.
    pub fn own_records(&self) -> Result<Vec<Record>> {
        let mut records = self.store.records()?;
        records.retain(|record| record.master.as_ref().is_some_and(|master| self.masters.cover(master)));
        Ok(records)
    }

    pub fn check_master(&self, recorded: Option<&String>) -> Result<()> {
        match recorded.filter(|master| !self.masters.cover(master)) {
            Some(master) => {
                Err(Error::new(Code::Usage, format!("its record is of the master at {master}, not {}", self.masters))
                    .hint("choose that master with -c or --master, or other records with --state"))
            }
            None => Ok(()),
        }
    }

    pub async fn mention_pending_rotation(&self) {
        for link in self.master.get().into_iter().flatten().flat_map(|master| &master.links) {
            if link.rotation_pending().await {
                let wait = link.facts.rotation_interval;
                self.events.once(Event::Note, format!("the master rotates its session key within {wait} s; until then a revoked minion that is still connected can run jobs"));
            }
        }
    }

    /// Gives up on `work` at Ctrl-C or when the machine's time is up.
    pub(super) async fn interruptible<T>(&self, plan: &Plan, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = plan.timeout.unwrap_or_default();
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Error::new(Code::Interrupted, "interrupted").hint("it is safe to run the same command again")),
            result = Box::pin(work) => result,
            () = tokio::time::sleep(limit), if plan.timeout.is_some() => {
                Err(Error::new(Code::TimedOut, format!("it was not done within {}", humantime::format_duration(limit))).hint("try again, or raise --timeout"))
            }
        }
    }
}
