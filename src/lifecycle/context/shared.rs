//! The settings, the stores and the links that one command has.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::looked_up::LookedUp;
use super::network::Network;
use super::target;
use super::turns::Turns;
use crate::agent::Agents;
use crate::config::{Driver, Overrides, Plan, Settings};
use crate::error::{Code, Error, Result};
use crate::event::{Event, Events};
use crate::lifecycle::policy::Options;
use crate::master::{Link, Location, Locations, Master};
use crate::provider::{Provider, Providers};
use crate::ssh::{Credentials, Target};
use crate::state::{Deed, Login, Record, Store};

pub struct Context {
    pub settings: Arc<Settings>,
    pub overrides: Overrides,
    pub options: Options,
    pub store: Store,
    pub agents: Arc<Agents>,
    pub providers: Arc<Providers>,
    pub credentials: Arc<Credentials>,
    pub network: Arc<dyn Network>,
    pub events: Events,
    pub cancel: CancellationToken,
    pub masters: Locations,
    pub turns: Arc<Turns>,
    pub looked_up: Arc<LookedUp>,
    pub master: OnceCell<Result<Arc<Master>>>,
}

impl Context {
    /// The bridge is started on first use, once.
    pub async fn master(&self) -> Result<&Master> {
        self.shared_master().await.map(Arc::as_ref)
    }

    pub async fn shared_master(&self) -> Result<&Arc<Master>> {
        self.master.get_or_init(|| self.open_master()).await.as_ref().map_err(Error::clone)
    }

    /// A failure is not remembered, since this command may be about to install the master.
    pub async fn master_if_any(&self) -> Option<&Master> {
        self.master.get_or_try_init(async || self.open_master().await.map(Ok)).await.ok()?.as_deref().ok()
    }

    /// Boxed, or each future that may need the master would hold this one, and a debug build's stack would run out.
    fn open_master(&self) -> BoxFuture<'_, Result<Arc<Master>>> {
        self.open_masters().map(|opened| opened.map(Arc::new)).boxed()
    }

    async fn open_masters(&self) -> Result<Master> {
        let open = async |named: &Location| {
            let opened = async { self.master_at(&self.way_to(named).await?).await };
            match (opened.await, self.masters.0.len()) {
                (Err(error), 2..) => Err(error.about(format!("{named} was not reached"))),
                (opened, _) => opened,
            }
        };
        Master::of_several(join_all(self.masters.0.iter().map(open)).await)
    }

    pub async fn master_at(&self, location: &Location) -> Result<Master> {
        Link::over(self.network.bridge(location, "work", &self.events).await?, location, &self.events)
            .await
            .map(Master::from)
    }

    /// Waits until a master that is starting takes jobs.
    pub async fn await_master(&self, location: &Location, limit: Duration) -> Result<Master> {
        let deadline = Instant::now() + limit;
        loop {
            let attempt = async {
                let master = self.master_at(location).await?;
                master.check_takes_jobs().await.map(|()| master)
            };
            match attempt.await {
                Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_secs(1)).await,
                result => return result,
            }
        }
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
            let listed = record.listing.as_ref().and_then(|listing| self.listed_without_salt(listing));
            let plan = self.resolve_listed(&record, listed, &Overrides::default())?.into_plan(&Default::default())?;
            let gone = || Error::new(Code::NoMaster, format!("the master's machine, {}, no longer exists", record.id));
            let target = Box::pin(self.recorded_target(&plan, &record)).await?;
            location.remote = Some(target.ok_or_else(|| gone().hint("make it again with `provision master install`"))?);
        }
        Ok(location)
    }

    /// For work with a master that was restarted, which Ctrl-C no longer stops if it is `undoing`.
    pub fn with_master(&self, master: Master, undoing: bool) -> Self {
        let cancel = if undoing { CancellationToken::new() } else { self.cancel.clone() };
        Self { cancel, master: OnceCell::new_with(Some(Ok(master.into()))), ..self.renewed() }
    }

    /// For a move, in which its own masters come first.
    pub fn beside(&self, others: &Locations) -> Result<Self> {
        if let Some(both) = others.0.iter().find(|other| self.masters.cover(&other.to_string())) {
            return Err(Error::new(Code::Usage, format!("the master at {both} is both the old and the new one"))
                .hint("-c or --master names the old master, and --to the new one"));
        }
        Ok(Self { masters: Locations([&self.masters.0[..], &others.0].concat()), ..self.renewed() })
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
            network: self.network.clone(),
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

    /// The provider that `record` names. At any other, its instance's id may be a stranger's machine.
    pub async fn provider_of(&self, plan: &Plan, record: &Record, events: &Events) -> Result<Arc<dyn Provider>> {
        let needs_none = !record.has_provider_address() && matches!(plan.driver, Driver::Saltify);
        if !needs_none && !record.has_provider_of(plan) {
            let message = format!(
                "its machine is at {}:{}, and the settings now give {}",
                record.provider,
                record.driver,
                plan.qualified_provider()
            );
            return Err(Error::new(Code::Settings, message).hint("restore that provider in the settings"));
        }
        self.providers.open(plan, &self.credentials.secrets, events).await
    }

    /// `None` if the record's machine has gone, or was never logged in to.
    pub async fn recorded_target(&self, plan: &Plan, record: &Record) -> Result<Option<Target>> {
        let (Some(instance), Some(login)) = (&record.instance, &record.login) else { return Ok(None) };
        let access = match record.has_provider_address() {
            true => self.provider_of(plan, record, &self.events.about(&record.id)).await?.reach(instance).await?,
            false => Some(Default::default()),
        };
        Ok(access.map(|access| target::same_machine(plan, login, access)))
    }

    /// A minion chooses its own id. If that is all we have for an address, only this very command can vouch for a stranger there.
    pub fn distrust_guessed_address(&self, plan: &Plan, recorded: Option<&Login>, target: &mut Target) {
        let is_guessed = recorded.is_none() && plan.host.is_none() && target.destination.host == plan.id.as_str();
        target.settings.accept_new_host_key &= !is_guessed || self.overrides.sets("ssh.accept_new_host_key");
    }

    /// For a change that is made outside a `Tx`.
    pub fn add_to_history(&self, deed: Deed) {
        if !self.options.dry_run {
            self.store.history().add(&[deed], &self.events);
        }
    }

    /// Fetches all that an enrolment will need, so that none is missed half way.
    pub async fn check_secrets(&self, plan: &Plan) -> Result<()> {
        self.credentials.passwords(&plan.ssh).await?;
        self.credentials.secrets.resolve_optional("priv_key", plan.private_key.as_ref()).await?;
        self.credentials.secrets.fill(&plan.pillar).await?;
        self.provider(plan).await.map(drop)
    }

    /// Whether it is the record of one of this master's minions, or of a machine that was meant to be.
    pub fn owns(&self, record: &Record) -> bool {
        record.master.as_ref().is_some_and(|master| self.masters.cover(master))
    }

    /// The records for which `concerns` holds. All are read once for a command, and only those are read again.
    pub fn records_where(&self, concerns: impl Fn(&Record) -> bool) -> Result<Vec<Record>> {
        let all = self.looked_up.records.get_or_init(|| Ok(self.store.records()?.passing_over(&self.events)));
        let candidates = all.as_ref().map_err(Error::clone)?.iter().filter(|record| concerns(record));
        candidates
            .filter_map(|record| self.store.record(&record.id).map(|now| now.filter(&concerns)).transpose())
            .collect()
    }

    /// With no terminal, or with `-y`, nobody is asked.
    pub async fn confirm_restart(&self, master: impl Display, why: &str) -> Result<()> {
        let question =
            format!("This restarts the master at {master}, {why}. Jobs that are under way may be lost.\nGo on?");
        match self.credentials.prompter().filter(|_| !self.options.yes) {
            Some(prompter) if !prompter.confirm(&question).await => {
                let code = if self.cancel.is_cancelled() { Code::Interrupted } else { Code::Usage };
                Err(Error::new(code, "the master was not restarted, and nothing was changed").hint("-y does not ask"))
            }
            _ => Ok(()),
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

    /// Gives up on `work` at Ctrl-C, when the machine's time is up, or if it panics.
    pub async fn interruptible<T, E: From<Error>>(
        &self,
        plan: &Plan,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let limit = plan.timeout.unwrap_or_default();
        let error = tokio::select! {
            biased;
            () = self.cancel.cancelled() => Error::interrupted().hint("it is safe to run the same command again"),
            ended = AssertUnwindSafe(Box::pin(work)).catch_unwind() => match ended {
                Ok(result) => return result,
                Err(_) => Error::panicked(),
            },
            () = tokio::time::sleep(limit), if plan.timeout.is_some() => {
                Error::new(Code::TimedOut, format!("it was not done within {}", humantime::format_duration(limit))).hint("try again, or raise --timeout")
            }
        };
        Err(error.into())
    }
}
