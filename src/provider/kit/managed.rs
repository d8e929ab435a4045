//! What the parts of the kit share about one machine's provider.

use std::path::PathBuf;
use std::sync::Mutex;

use serde_json::json;
use tokio::time::Instant;

use super::cloud::{Cloud, Filter, Launch, Notes, Server, State};
use super::patience::Patience;
use crate::config::{CloudSettings, Plan};
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::model::Instance;
use crate::state::Store;

pub struct Managed {
    pub(super) cloud: Box<dyn Cloud>,
    pub(super) settings: CloudSettings,
    pub(super) own_keys: Vec<PathBuf>,
    pub(super) key_folder: PathBuf,
    /// The admin has said what to believe of the host key.
    pub(super) has_other_trust: bool,
    pub(super) events: Events,
    pub(super) progress: Mutex<Option<Progress>>,
}

/// What this process knows of its own attempt.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// When a request was sent whose outcome is not known.
    pub unanswered: Option<Instant>,
    pub server: Option<String>,
    pub failed_for_good: bool,
    /// A request was lost, and its server never seen.
    pub in_doubt: bool,
}

impl Managed {
    pub fn new(
        cloud: impl Cloud + 'static,
        settings: &CloudSettings,
        plan: &Plan,
        store: &Store,
        events: Events,
    ) -> Self {
        Self {
            cloud: Box::new(cloud),
            settings: settings.clone(),
            own_keys: plan.ssh.keys.clone(),
            key_folder: store.login_keys(),
            has_other_trust: plan.ssh.accept_new_host_key || plan.ssh.host_key.is_some(),
            events,
            progress: Mutex::default(),
        }
    }

    pub(super) fn progress(&self, change: impl FnOnce(&mut Progress)) {
        change(self.progress.lock().expect("no holder panics").get_or_insert_default());
    }

    /// Such as `droplet 7`.
    pub(super) fn called(&self, id: &str) -> String {
        format!("{} {id}", self.cloud.terms().server)
    }

    pub(super) async fn blank_notes(&self) -> Result<Notes> {
        Ok(Notes { account: self.cloud.account().await?, ..Notes::default() })
    }

    /// Each once, though a list may shift between its pages.
    pub(super) async fn listed(&self, filter: Filter<'_>) -> Result<Vec<(Instance, Server)>> {
        let (notes, mut seen) = (json!(self.blank_notes().await?), std::collections::HashSet::new());
        let mut servers = self.cloud.list(filter).await?;
        // What is found by its mark gets deleted, so the cloud's own filter is not taken on trust.
        servers.retain(|server| match filter {
            Filter::Named(name) => server.name.eq_ignore_ascii_case(name),
            Filter::Made(made) => made.attempt.is_some() && server.mark == made.attempt,
            Filter::All | Filter::Group => true,
        } && seen.insert(server.id.clone()));
        let instance =
            |server: &Server| Instance { id: server.id.clone(), name: server.name.clone(), notes: notes.clone() };
        Ok(servers.into_iter().map(|server| (instance(&server), server)).collect())
    }

    pub(super) async fn made_by(&self, notes: &Notes) -> Result<Vec<String>> {
        Ok(self.listed(Filter::Made(notes)).await?.into_iter().map(|(instance, _)| instance.id).collect())
    }

    /// To another account, our server looks as if it had gone.
    pub(super) async fn check_account(&self, notes: &Notes) -> Result<()> {
        let has_traces =
            async || Result::<_>::Ok(self.cloud.has_traces_of(notes).await? || !self.made_by(notes).await?.is_empty());
        if notes.account == self.cloud.account().await? || (notes.attempt.is_some() && has_traces().await?) {
            return Ok(());
        }
        let server = self.cloud.terms().server;
        Err(Error::new(
            Code::Provider,
            format!(
                "its {server} was last seen with another token, account or region, and this one has no trace of it"
            ),
        )
        .hint("use the former settings; if you know that it has gone, give -d --keep-machine and no --instance"))
    }

    /// A new id may be unknown for a while, or for good if the server could not be placed.
    pub(super) async fn await_address(&self, id: &str, launch: Option<&Launch>) -> Result<Server> {
        let mut patience = Patience::of(&self.settings);
        loop {
            let status = match self.cloud.get(id).await? {
                Some(server) if server.state == State::Running && server.address.is_some() => return Ok(server),
                server => server.map_or("unknown".into(), |server| server.status),
            };
            if let Some(launch) = launch
                && self.cloud.has_failed(launch).await?
            {
                self.progress(|progress| progress.failed_for_good = true);
                let message = format!("{} failed to create {}", self.cloud.terms().cloud, self.called(id));
                return Err(Error::new(Code::ProviderUnavailable, message).hint("try again, perhaps in another region"));
            }
            patience.wait(&format!("{} is {status:.40}, with no address to use", self.called(id))).await?;
        }
    }
}
