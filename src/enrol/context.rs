//! What all the machines of one command share.

use std::sync::Arc;

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::agent::Agents;
use crate::config::{Overrides, Plan, Settings};
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::journal::{Record, Store};
use crate::master::{Location, Master};
use crate::ssh::Credentials;

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub replace: bool,
    pub takeover: bool,
    pub keep_on_failure: bool,
    pub dry_run: bool,
    pub purge: bool,
}

pub struct Context {
    pub settings: Settings,
    pub overrides: Overrides,
    pub options: Options,
    pub store: Store,
    pub agents: Agents,
    pub credentials: Arc<Credentials>,
    pub events: Events,
    pub cancel: CancellationToken,
    pub location: Location,
    pub master: OnceCell<Result<Master>>,
}

impl Context {
    /// The bridge is started on first use, once.
    pub async fn master(&self) -> Result<&Master> {
        let master = self.master.get_or_init(|| Master::open(&self.location, &self.credentials, &self.events)).await;
        master.as_ref().map_err(Error::clone)
    }

    /// The plan for a command that was given only a name: its record, between its profile and the flags.
    pub fn plan_for(&self, record: &Record) -> Result<Plan> {
        let mut overrides = Overrides::default();
        if let Some(login) = record.login.as_ref().filter(|_| !record.has_provider_address()) {
            overrides.text("the record", "host", &login.host);
            overrides.text("the record", "ssh.user", &login.user);
            overrides.text("the record", "ssh.port", &login.port.to_string());
        }
        let overrides = overrides.beneath(&self.overrides);
        if self.settings.profile_names().any(|name| name == record.profile) {
            let mut with_provider = Overrides::default();
            with_provider.text("the record", "provider", &record.provider);
            return self.settings.plan(&record.profile, record.id.clone(), &with_provider.beneath(&overrides));
        }
        if record.has_provider_address() {
            return Err(Error::new(
                Code::Settings,
                format!("it was made with the profile `{}`, which is not in the settings", record.profile),
            )
            .hint("restore that profile, or name its folder with --settings"));
        }
        self.settings.plain_plan(record.id.clone(), &overrides)
    }

    pub fn check_master_of(&self, record: &Record) -> Result<()> {
        if record.master == self.location.to_string() {
            return Ok(());
        }
        Err(Error::new(Code::Usage, format!("its record is of the master at {}, not {}", record.master, self.location))
            .hint("choose that master with -c or --master"))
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
