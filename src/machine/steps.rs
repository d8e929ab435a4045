//! Each thing that can be asked of a machine, in one round trip.

use std::path::Path;
use std::sync::atomic::Ordering;

use reqwest::Url;
use tokio::io::AsyncReadExt;

use super::facts::Facts;
use super::handle::Machine;
use super::orders::{self, Diagnosis, Files, NewKey, Settlement};
use super::packages::Packaging;
use crate::agent::{Agent, LARGEST_TARBALL, Payload, damaged, shown};
use crate::error::{Code, Error, OrFail, Result};
use crate::event::{Event, Events};
use crate::keygen;
use crate::model::{PublicPem, Version};
use crate::ssh::{Call, Reply};

/// A secret that only this machine has, and where.
pub struct Nonce {
    pub path: String,
    pub value: String,
}

impl Machine {
    pub async fn probe(&self) -> Result<Facts> {
        let reply = self.call("probe the machine", Call::new("probe", &[])).await?;
        if reply.get("unsettled") == Some("live") {
            return Err(Error::new(Code::Busy, "another run of provision is changing this machine")
                .hint("wait for it to end, then try again"));
        }
        Facts::read(reply, self.channel.client_address().await?)
    }

    pub async fn begin(&self, run: &str, facts: &Facts) -> Result<()> {
        let call = Call::new("begin_run", &[run, orders::probed_key(facts)]);
        // The guard comes first, or a power cut between the two would leave the lock to nobody.
        let guard = self.relay.as_ref().map(|_| Call::new("guard_run", &[run]));
        self.call("begin", guard.unwrap_or_default().and(call)).await.map(drop)
    }

    /// `false` if `payload` is a delta, and the installed agent does not have the rest as it should.
    pub async fn push(&self, agent: &Agent, file: &Path, payload: &Payload, events: &Events) -> Result<bool> {
        let file = tokio::fs::File::open(file).await.map_err(|_| damaged())?;
        // The machine reads exactly this many bytes; any more would reach its shell.
        if file.metadata().await.or_fail(Code::State, || "can't read the cached agent")?.len() != payload.bytes {
            return Err(damaged());
        }
        let call = Call::new("receive_agent", &orders::receiving(agent, payload).each_ref().map(String::as_str));
        let is_delta = payload.packing.base.is_some();
        let call = if is_delta { call.then("reuse_files", &[]) } else { call };
        let progress = |done| events.send(Event::Transfer { verb: "upload", done, total: payload.bytes });
        let reply = self.upload("unpack the agent", call, file.take(payload.bytes), progress).await?;
        Ok(!is_delta || reply.has("reused"))
    }

    /// Has the machine fetch `agent` from `url`, and check it.
    pub async fn pull(&self, agent: &Agent, url: &Url) -> Result<()> {
        let protocols = if url.scheme() == "https" { "=https" } else { "=http,https" };
        // A URL is printable ASCII, in which curl's config escapes what JSON does.
        let config = format!("url = {}\nproto = \"{protocols}\"\n", serde_json::Value::from(url.as_str()));
        let (most, sha256) = (LARGEST_TARBALL.to_string(), agent.sha256.to_string());
        self.call("pull the agent", Call::new("pull_agent", &[&config, &shown(url), &most, &sha256])).await.map(drop)
    }

    /// Returns the version that the agent reports.
    pub async fn preflight(&self, masters: &[(String, [u16; 2])], events: &Events) -> Result<Option<Version>> {
        orders::judge_trial(&self.call("try the agent", orders::trial(masters)).await?, masters, events)
    }

    /// Whether the machine has the private half of its public key.
    pub async fn holds_its_key(&self) -> Result<bool> {
        Ok(self.call("check the minion's key", Call::new("check_key", &[])).await?.has("key_pair"))
    }

    /// Returns the public half of any new key.
    pub async fn configure(&self, files: &Files<'_>, facts: &Facts, events: &Events) -> Result<Option<PublicPem>> {
        let (call, limit) =
            (orders::configure(files, facts, self.proxy.as_ref()), files.packaging.map(Packaging::step_limit));
        let reply = self.call_within("write the minion's files", call, limit).await?;
        tell_of_configuration(&reply, events)?;
        files.masters_to_try().map(|masters| orders::judge_trial(&reply, masters, events)).transpose()?;
        let public_half = |key: &NewKey| match key {
            NewKey::Minted(key) => Ok(key.public.clone()),
            NewKey::OnMachine { .. } | NewKey::Waiting => minted_key(&reply),
        };
        files.key.map(public_half).transpose()
    }

    /// `None` takes a staged key away again.
    pub async fn stage_signing_key(&self, key: Option<&PublicPem>) -> Result<()> {
        let call =
            key.map_or(Call::new("unstage_signing_key", &[]), |key| Call::new("stage_signing_key", &[key.as_str()]));
        self.call("stage the signing key", call).await.map(drop)
    }

    pub async fn start_minion(&self) -> Result<()> {
        self.call("start the minion", orders::start(self.proxy.as_ref())).await.map(drop)
    }

    pub async fn diagnose(&self) -> Result<Diagnosis> {
        self.call("read the minion's log", Call::new("diagnose", &[])).await.map(|reply| Diagnosis::from(&reply))
    }

    /// What the minion has logged since this run started it.
    pub async fn read_log(&self) -> Result<Option<String>> {
        Ok(self.call("save the minion's log", Call::new("say_whole_log", &["1000000"])).await?.text("whole_log"))
    }

    /// Takes those of `jobs` that have not begun off the minion's queue.
    pub async fn withdraw(&self, jobs: &[String]) -> Result<()> {
        if !jobs.is_empty() {
            self.call("withdraw the spare jobs", orders::withdraw(jobs)).await?;
        }
        Ok(())
    }

    pub async fn leave_nonce(&self) -> Result<Nonce> {
        self.has_nonce.store(true, Ordering::Relaxed);
        let (call, value) = orders::leave_nonce();
        let reply = self.call("leave a nonce", call).await?;
        Ok(Nonce { path: orders::nonce_path(&reply)?.to_owned(), value })
    }

    pub async fn remove_nonce(&self) -> Result<()> {
        if self.has_nonce.swap(false, Ordering::Relaxed) {
            self.call("remove the nonce", Call::new("remove_nonce", &[])).await?;
        }
        Ok(())
    }

    /// `false` if the machine has no unsettled run of that name.
    pub async fn settle(&self, run: &str, how: Settlement) -> Result<bool> {
        let doing = match how {
            Settlement::Commit => "remove what was replaced",
            Settlement::Halt => "stop what was started",
            Settlement::Undo => "restore the machine",
        };
        Ok(self.call(doing, how.of(run)).await?.has("resumed"))
    }

    pub async fn install_agent(&self) -> Result<()> {
        self.call("put the agent in place", Call::new("install_agent", &[]).then("secure_run", &[])).await.map(drop)
    }

    pub async fn remove_minion(&self, run: &str, purge: bool, events: &Events) -> Result<()> {
        self.remove("remove the minion", run, orders::remove_minion(purge, Call::default()), events).await
    }

    pub async fn remove_agent(&self, run: &str, events: &Events) -> Result<()> {
        self.remove("remove the agent", run, Call::new("purge_agent", &[]), events).await
    }

    async fn remove(&self, doing: &str, run: &str, call: Call, events: &Events) -> Result<()> {
        let reply = self.call(doing, orders::removal(run, call)).await?;
        for link in reply.all("stuck_link").take(20) {
            events.note(format!("the link {link:.100} stays, since its folder is read-only"));
        }
        if let Some(why) = reply.get("kept") {
            events.note(format!("Salt stays on the machine, since {why}"));
        }
        Ok(())
    }
}

pub(super) fn tell_of_configuration(reply: &Reply, events: &Events) -> Result<()> {
    if let Some(backup) = reply.get("backup") {
        events.note(format!("its old keys and config are kept on it, in {backup}"));
    }
    if let Some(folder) = reply.get("edits") {
        events.warn(format!("the files that were changed in its agent are kept in {folder:.300}"));
    }
    reply
        .all("restarted")
        .for_each(|service| events.note(format!("{service} runs from the same agent, and was restarted")));
    orders::judge_configuration(reply, events)
}

pub(super) fn minted_key(reply: &Reply) -> Result<PublicPem> {
    keygen::read_public(&reply.text("minted").unwrap_or_default()).ok_or_else(|| {
        Error::new(Code::Machine, "what the machine made is not an RSA key").hint("set keygen to \"local\"")
    })
}
