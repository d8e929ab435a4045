//! Makes exactly one droplet, or takes back whatever was made.
//!
//! The API has no idempotency key, so each attempt has a tag, by which its droplet is found if a reply is lost.

use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{Reply, read};
use super::dns::Dns;
use super::driver::{DigitalOcean, Notes, Progress, tag_of};
use super::droplet::Droplet;
use super::{catalogue, user_data};
use crate::config::Interface;
use crate::error::{Code, Error, Result};
use crate::keygen;
use crate::model::{Attempt, Instance};
use crate::ssh::HostKey;

const MOST_REQUESTS: u32 = 4;
/// A key that was just added to the account may not be known everywhere yet.
const NEW_KEY_LAG: Duration = Duration::from_secs(30);
/// After this long, whatever an attempt made has shown up, with its tag.
const SETTLED_AFTER: Duration = Duration::from_secs(900);

#[derive(Deserialize)]
struct Action {
    status: String,
}

impl DigitalOcean {
    fn progress(&self, change: impl FnOnce(&mut Progress)) {
        change(self.progress.lock().expect("no holder panics").get_or_insert_default());
    }

    /// What is left of an attempt once its droplet has gone.
    pub(super) async fn discard_marks(&self, attempt: &str) -> Result<()> {
        self.discard_login_key(attempt).await?;
        if let Err(error) = self.api.delete(&["tags", &tag_of(attempt)]).await {
            self.events.debug(format!("its empty tag stays: {error}"));
        }
        Ok(())
    }

    pub(super) async fn create_droplet(&self, name: &str, attempt: &Attempt) -> Result<Instance> {
        self.progress(|_| {});
        let catalogue::Order { mut request, mut account_keys, .. } =
            catalogue::order(&self.api, &self.settings).await?;
        let (tag, host_key) = (tag_of(&attempt.token), keygen::mint_ssh_key());
        account_keys.extend(self.provide_login_key(name, &attempt.token).await?);
        request["name"] = name.into();
        request["ssh_keys"] = account_keys.into();
        request["tags"] = self.settings.tags.iter().chain([&tag]).cloned().collect();
        request["user_data"] = user_data::compose(self.settings.user_data.as_ref(), &host_key)?.into();

        let (id, action, was_repeated) = self.request_droplet(name, &tag, &request).await?;
        self.events.note(format!("created droplet {id}"));
        let droplet = self.await_address(id, action).await?;
        if was_repeated {
            self.delete_tagged(&tag, Some(id)).await?;
        }
        let mut notes: Notes = read(&attempt.notes)?;
        if let Some(dns) = &mut notes.dns {
            dns.publish(&self.api, &public_addresses(&droplet)).await?;
        }
        let notes =
            Notes { attempt: Some(attempt.token.clone()), host_key: Some(HostKey::new(&host_key.public)), ..notes };
        Ok(Instance { id: id.to_string(), name: name.to_owned(), notes: json!(notes) })
    }

    /// The droplet's id, the id of its create action, and whether it was asked for more than once.
    async fn request_droplet(&self, name: &str, tag: &str, request: &Value) -> Result<(u64, Option<u64>, bool)> {
        let (mut requests, began) = (0, Instant::now());
        loop {
            requests += 1;
            self.progress(|progress| progress.unanswered = Some(Instant::now()));
            let reply = self.api.post_once(&["droplets"], request).await;
            let (found, lost) = match reply {
                Reply::Refused(_, error) => {
                    self.progress(|progress| progress.unanswered = None);
                    if error.message.contains("invalid key identifiers") && began.elapsed() < NEW_KEY_LAG {
                        requests -= 1;
                        sleep(self.settings.poll_interval).await;
                        continue;
                    }
                    return Err(error);
                }
                Reply::Done(reply) => (
                    reply["droplet"]["id"].as_u64().map(|id| (id, reply["links"]["actions"][0]["id"].as_u64())),
                    Error::new(Code::ProviderUnavailable, "DigitalOcean's reply names no droplet"),
                ),
                Reply::Lost(error) => (None, error),
            };
            let found = match found {
                None => {
                    self.events.note(format!("{lost}; looking for the droplet by its tag"));
                    let deadline = Instant::now() + self.settings.lost_reply_timeout;
                    self.await_tagged(name, tag, deadline).await?.first().map(|droplet| (droplet.id, None))
                }
                found => found,
            };
            self.progress(|progress| {
                (progress.unanswered, progress.droplet, progress.in_doubt) =
                    (None, found.map(|(id, _)| id), found.is_none());
            });
            match found {
                Some((id, action)) => return Ok((id, action, requests > 1)),
                None if requests < MOST_REQUESTS => {}
                None => {
                    return Err(lost);
                }
            }
        }
    }

    /// Empty if none has come by `deadline`. A droplet of this name without the tag is neither adopted nor ignored.
    async fn await_tagged(&self, name: &str, tag: &str, deadline: Instant) -> Result<Vec<Droplet>> {
        loop {
            let is_last_look = Instant::now() >= deadline;
            let tagged = self.tagged(tag).await?;
            if !tagged.is_empty() {
                return Ok(tagged);
            } else if is_last_look {
                break;
            }
            sleep(self.settings.poll_interval.min(deadline - Instant::now())).await;
        }
        let (tagged, untagged): (Vec<_>, Vec<_>) =
            self.named(name).await?.into_iter().partition(|droplet| droplet.tags.iter().any(|own| own == tag));
        match untagged.first().filter(|_| tagged.is_empty()) {
            Some(Droplet { id, .. }) => Err(Error::new(
                Code::ProviderUnavailable,
                format!(
                    "droplet {id} has this name but not the tag {tag}, so it may or may not be ours, and is billed"
                ),
            )
            .hint("run `provision recover` in a minute, or destroy it in the control panel")),
            None => Ok(tagged),
        }
    }

    /// A new id may be unknown for a while, or for good if the droplet could not be placed.
    pub(super) async fn await_address(&self, id: u64, action: Option<u64>) -> Result<Droplet> {
        let deadline = Instant::now() + self.settings.address_timeout;
        let mut pause = Duration::from_millis(500);
        loop {
            sleep(pause.min(self.settings.poll_interval)).await;
            pause = (pause * 2).min(self.settings.poll_interval);
            let droplet = self.droplet(&id.to_string()).await?;
            if let Some(droplet) = droplet.clone().filter(|droplet| droplet.ready_at(self.settings.interface).is_some())
            {
                return Ok(droplet);
            }
            if let Some(action) = action {
                let action: Option<Action> = self.api.get(&["actions", &action.to_string()], "action").await?;
                if action.is_some_and(|action| action.status == "errored") {
                    self.progress(|progress| progress.failed_for_good = true);
                    return Err(Error::new(
                        Code::ProviderUnavailable,
                        format!("DigitalOcean failed to create droplet {id}"),
                    )
                    .hint("try again, perhaps in another region"));
                }
            }
            if Instant::now() >= deadline {
                let limit = humantime::format_duration(self.settings.address_timeout);
                let status = droplet.map_or("unknown".into(), |droplet| droplet.status);
                return Err(Error::new(
                    Code::TimedOut,
                    format!("droplet {id} is {status}, with no address to use, after {limit}"),
                )
                .hint("try again, or raise wait_for_ip_timeout"));
            }
        }
    }

    pub(super) async fn abandon_droplet(&self, name: &str, attempt: &Attempt) -> Result<()> {
        let (tag, patience) = (tag_of(&attempt.token), self.settings.lost_reply_timeout);
        let notes: Notes = read(&attempt.notes)?;
        self.check_account(&notes, &tag).await?;
        let progress = self.progress.lock().expect("no holder panics").clone();
        let is_old = attempt.age() > SETTLED_AFTER;
        let still_billed = |id: u64| {
            move |error: Error| Error { message: format!("droplet {id}, which is still billed: {error}"), ..error }
        };

        // With no progress, the attempt was a killed process's, which may have sent its request just now.
        let (mut doomed, mut expected_since) = (Vec::new(), (!is_old).then(Instant::now));
        let in_doubt =
            progress.as_ref().is_some_and(|own| own.droplet.is_none() && (own.in_doubt || own.unanswered.is_some()));
        if let Some(Progress { unanswered, droplet, failed_for_good, .. }) = progress {
            expected_since = unanswered;
            if let Some(id) = droplet {
                let was_known = self.delete_with_records(id, &notes.dns).await.map_err(still_billed(id))?;
                expected_since = (!was_known && !failed_for_good).then(Instant::now);
            }
        }
        if let Some(since) = expected_since {
            self.events.note("looking for a droplet that may still be on its way");
            doomed = self.await_tagged(name, &tag, since + patience).await?;
        }
        if doomed.is_empty() {
            doomed = self.tagged(&tag).await?;
        }
        if doomed.is_empty() && in_doubt {
            let message =
                format!("perhaps a droplet with the tag {tag}: its request was lost, and it has not shown up");
            return Err(Error::new(Code::ProviderUnavailable, message));
        }
        for Droplet { id, .. } in doomed {
            self.delete_with_records(id, &notes.dns).await.map_err(still_billed(id))?;
        }
        self.discard_marks(&attempt.token).await
    }

    /// Its records go first, since only its addresses tell which they are.
    async fn delete_with_records(&self, id: u64, dns: &Option<Dns>) -> Result<bool> {
        if let Some(mut dns) = dns.clone()
            && let Some(droplet) = self.droplet(&id.to_string()).await?
        {
            let withdrawn =
                async { dns.discover(&self.api, &public_addresses(&droplet)).await.and(dns.withdraw(&self.api).await) };
            // The droplet costs money, so it goes all the same.
            if let Err(error) = withdrawn.await {
                self.events.warn(format!("a DNS record of the droplet may be left: {error}"));
            }
        }
        self.api.delete(&["droplets", &id.to_string()]).await
    }

    /// A request that was taken for lost may have made a second droplet after all.
    pub(super) async fn delete_tagged(&self, tag: &str, but: Option<u64>) -> Result<()> {
        for Droplet { id, .. } in self.tagged(tag).await?.into_iter().filter(|droplet| Some(droplet.id) != but) {
            self.events.note(format!("destroying droplet {id}, which a repeated request made"));
            self.api.delete(&["droplets", &id.to_string()]).await?;
        }
        Ok(())
    }
}

fn public_addresses(droplet: &Droplet) -> Vec<IpAddr> {
    droplet.addresses(Interface::Public).collect()
}
