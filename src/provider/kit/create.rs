//! Makes exactly one server, or takes back whatever was made.
//!
//! Each attempt has a mark, by which its server is found if a reply is lost.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::cloud::{Filter, Launch, Notes, Order, Server};
use super::dialect::{Reply, read};
use super::managed::{Managed, Progress};
use super::patience::Patience;
use super::user_data;
use crate::error::{Class, Code, Error, Result};
use crate::keygen::{self, SshKeyPair};
use crate::model::{Attempt, HostKeyPin, Instance};
use crate::ssh::HostKey;

const MOST_REQUESTS: u32 = 4;
/// After this long, whatever an attempt made has shown up, with its mark.
const SETTLED_AFTER: Duration = Duration::from_secs(900);

fn notes_of(attempt: &Attempt) -> Result<Notes> {
    Ok(Notes { attempt: Some(attempt.token.clone()), ..read(&attempt.notes)? })
}

impl Managed {
    pub(super) fn user_data(&self, host_key: &SshKeyPair) -> Result<Option<String>> {
        let compose = |largest| {
            user_data::compose(self.settings.user_data.as_ref(), host_key, self.cloud.cloud_config(), largest)
        };
        self.cloud.terms().largest_user_data.map(compose).transpose()
    }

    /// What is left of an attempt once its server has gone.
    pub(super) async fn discard_marks(&self, token: &str) -> Result<()> {
        self.discard_login_key(token).await?;
        if let Err(error) = self.cloud.discard_mark(token).await {
            self.events.debug(format!("its unused mark stays: {error}"));
        }
        Ok(())
    }

    pub(super) async fn create_server(&self, name: &str, attempt: &Attempt) -> Result<Instance> {
        self.progress(|_| {});
        let (mut notes, host_key) = (notes_of(attempt)?, keygen::mint_ssh_key());
        let (user_data, login_key) = (self.user_data(&host_key)?, self.provide_login_key(&attempt.token).await?);
        notes.host_key = user_data.as_ref().map(|_| HostKey::new(&host_key.public));
        let order = Order { name, notes: &notes, login_key, is_key_minted: self.own_keys.is_empty(), user_data };

        let (launch, was_repeated) = self.request_server(&order, &self.cloud.prepare(&order).await?).await?;
        self.events.note(format!("created {}", self.called(&launch.id)));
        self.cloud.complete(&launch, &order).await.inspect_err(|error| {
            self.progress(|progress| progress.failed_for_good = error.class() != Class::Temporary);
        })?;
        let server = self.await_address(&launch.id, Some(&launch)).await?;
        if was_repeated {
            self.delete_twins(&notes, Some(&server.id)).await?;
        }
        self.cloud.publish(&server, &mut notes).await?;
        if notes.host_key.is_none() && !self.has_other_trust {
            notes.pin = Some(self.await_host_key(&server).await?);
        }
        Ok(Instance { id: server.id, name: name.to_owned(), notes: json!(notes) })
    }

    async fn await_host_key(&self, server: &Server) -> Result<HostKeyPin> {
        let mut patience = Patience::of(&self.settings);
        loop {
            if let Some(pin) = self.cloud.host_key(server, true).await? {
                return Ok(pin);
            }
            patience.wait(&format!("the host key of {} can't be learnt", self.called(&server.id))).await?;
        }
    }

    /// With whether it was asked for more than once.
    async fn request_server(&self, order: &Order<'_>, request: &Value) -> Result<(Launch, bool)> {
        let found = |ids: Vec<String>| ids.into_iter().next().map(|id| Launch { id, ticket: Value::Null });
        let mut requests = 0;
        loop {
            requests += 1;
            self.progress(|progress| progress.unanswered = Some(Instant::now()));
            let (launch, is_final) = match self.cloud.launch(request).await {
                Reply::Done(launch) => (Ok(launch), true),
                Reply::Refused(refusal) if requests == 1 => {
                    self.progress(|progress| progress.unanswered = None);
                    return Err(refusal.error);
                }
                // It may have met the server of the request that was lost.
                Reply::Refused(refusal) => (found(self.made_by(order.notes).await?).ok_or(refusal.error), true),
                Reply::Lost(error) => {
                    self.events.note(format!("{error}; looking for the {} by its mark", self.cloud.terms().server));
                    let marked = self.await_marked(order.name, order.notes, Instant::now()).await?;
                    (found(marked).ok_or(error), requests == MOST_REQUESTS)
                }
            };
            self.progress(|progress| {
                progress.server = launch.as_ref().ok().map(|launch| launch.id.clone());
                (progress.unanswered, progress.in_doubt) = (None, launch.is_err());
            });
            if launch.is_ok() || is_final {
                return launch.map(|launch| (launch, requests > 1));
            }
        }
    }

    /// Empty if none has come for a request of that time.
    async fn await_marked(&self, name: &str, notes: &Notes, sent: Instant) -> Result<Vec<String>> {
        let mut patience =
            Patience::for_only(self.settings.lost_reply_timeout.saturating_sub(sent.elapsed()), &self.settings);
        let mut marked = self.made_by(notes).await?;
        while marked.is_empty() && patience.lasts().await {
            marked = self.made_by(notes).await?;
        }
        let terms = self.cloud.terms();
        if !marked.is_empty() || !terms.marks_lag {
            return Ok(marked);
        }
        // One of this name with no mark is neither adopted nor ignored.
        let named = self.listed(Filter::Named(name)).await?.into_iter().map(|(_, server)| server);
        let (ours, others): (Vec<_>, Vec<_>) = named.partition(|server| server.mark == notes.attempt);
        match others.first().filter(|_| ours.is_empty()) {
            Some(other) => {
                let (other, mark) = (self.called(&other.id), format!("{}{}", terms.mark, notes.token()));
                let message =
                    format!("{other} has this name but not the {mark}, so it may or may not be ours, and is billed");
                Err(Error::new(Code::ProviderUnavailable, message)
                    .hint("run `provision recover` in a minute, or destroy it in the control panel"))
            }
            None => Ok(ours.into_iter().map(|server| server.id).collect()),
        }
    }

    pub(super) async fn abandon_server(&self, name: &str, attempt: &Attempt) -> Result<()> {
        let notes = &notes_of(attempt)?;
        self.check_account(notes).await?;
        let progress = self.progress.lock().expect("no holder panics").clone();

        // With no progress, the attempt was a killed process's, which may have sent its request just now.
        let (mut doomed, mut expected_since) = (Vec::new(), (attempt.age() <= SETTLED_AFTER).then(Instant::now));
        let in_doubt =
            progress.as_ref().is_some_and(|own| own.server.is_none() && (own.in_doubt || own.unanswered.is_some()));
        if let Some(Progress { unanswered, server, failed_for_good, .. }) = progress {
            expected_since = unanswered;
            if let Some(id) = server {
                let was_known = self.delete_unrecorded(&id, notes).await?;
                expected_since = (!was_known && !failed_for_good).then(Instant::now);
            }
        }
        let terms = self.cloud.terms();
        if let Some(since) = expected_since {
            self.events.note(format!("looking for any {} that is still on its way", terms.server));
            doomed = self.await_marked(name, notes, since).await?;
        }
        if doomed.is_empty() {
            doomed = self.made_by(notes).await?;
        }
        if doomed.is_empty() && in_doubt {
            let (server, mark, token) = (terms.server, terms.mark, &attempt.token);
            let article = if server.starts_with('i') { "an" } else { "a" };
            let message = format!(
                "perhaps {article} {server} with the {mark}{token}: its request was lost, and it has not shown up"
            );
            return Err(Error::new(Code::ProviderUnavailable, message));
        }
        for id in doomed {
            self.delete_unrecorded(&id, notes).await?;
        }
        self.discard_marks(&attempt.token).await
    }

    async fn delete_unrecorded(&self, id: &str, notes: &Notes) -> Result<bool> {
        // The server costs money, so it goes all the same.
        if let Err(error) = self.cloud.withdraw(notes, Some(id)).await {
            self.events.warn(error.message);
        }
        self.cloud.delete(id).await.map_err(|error| error.about(format!("{}, which is still billed", self.called(id))))
    }

    /// A request that was taken for lost may have made a second server after all.
    pub(super) async fn delete_twins(&self, notes: &Notes, but: Option<&String>) -> Result<()> {
        for id in self.made_by(notes).await?.iter().filter(|id| Some(*id) != but) {
            self.events.note(format!("destroying {}, which a repeated request made", self.called(id)));
            self.cloud.delete(id).await?;
        }
        Ok(())
    }
}
