//! Each thing that can be asked of a machine, in one round trip.

use std::path::Path;

use secrecy::ExposeSecret;

use super::facts::{Facts, Init};
use super::machine::Machine;
use super::minion_config::MinionConfig;
use crate::agent::{Agent, Encoding, Payload};
use crate::error::{Code, Error, OrFail, Result};
use crate::event::{Event, Events};
use crate::keygen::{self, KeyPair};
use crate::model::{MinionId, PublicPem, Version, random_token};
use crate::ssh::{Call, Reply};

pub(super) const MINION: &str = "salt-minion";

/// What `configure` writes. Whatever is left out stays as it is.
pub struct Files<'a> {
    pub id: &'a MinionId,
    pub take_over: bool,
    pub new_agent: bool,
    pub key: Option<&'a NewKey>,
    pub config: Option<&'a MinionConfig>,
}

pub enum NewKey {
    Minted(KeyPair),
    OnMachine { bits: u16 },
}

/// A secret that only this machine has, and where.
pub struct Nonce {
    pub path: String,
    pub value: String,
}

/// What becomes of a run's changes to a machine. Each is safe to repeat.
#[derive(Clone, Copy)]
pub enum Settlement {
    Commit,
    Halt,
    Undo,
}

pub struct Diagnosis {
    pub running: bool,
    pub log: Vec<String>,
}

impl From<Reply> for Diagnosis {
    fn from(reply: Reply) -> Self {
        let log = reply.all("log").map(|line| line.chars().take(400).collect()).collect();
        Self { running: reply.has("running"), log }
    }
}

impl Machine {
    /// With `tidy`, first undoes any run that died here and that we have no journal of.
    pub async fn probe(&mut self, tidy: bool) -> Result<Facts> {
        let call = if tidy { Call::new("settle_abandoned_run", &[]) } else { Call::default() };
        let reply = self.call("probe the machine", call.then("probe", &[])).await?;
        if reply.get("unsettled") == Some("live") {
            return Err(Error::new(Code::Busy, "another run of provision is changing this machine")
                .hint("wait for it to end, then try again"));
        }
        Facts::read(reply, self.shell().await?.client_address.clone())
    }

    pub async fn begin(&mut self, run: &str, facts: &Facts) -> Result<()> {
        let probed_key = facts.identity.public_key.as_ref().map_or("", PublicPem::as_str);
        self.call("begin", Call::new("begin_run", &[run, probed_key])).await.map(drop)
    }

    pub async fn push(&mut self, agent: &Agent, file: &Path, payload: &Payload, events: &Events) -> Result<()> {
        let damaged = || {
            Error::new(Code::BadDigest, "the cached agent is damaged")
                .hint("run `provision agent prune --all`, then try again")
        };
        let file = tokio::fs::File::open(file).await.map_err(|_| damaged())?;
        // The machine reads exactly this many bytes; any more would reach its shell.
        if file.metadata().await.or_fail(Code::State, || "can't read the cached agent")?.len() != payload.bytes {
            return Err(damaged());
        }
        let unpack = match payload.encoding {
            Encoding::Plain => "cat",
            Encoding::Gzip => "gzip",
            Encoding::Zstd => "zstd",
        };
        let call = Call::new(
            "receive_agent",
            &[&payload.bytes.to_string(), &payload.sha256.to_string(), unpack, &agent.sha256.to_string()],
        );
        let progress = |done| events.send(Event::Transfer { verb: "upload", done, total: payload.bytes });
        self.upload("unpack the agent", call, tokio::io::AsyncReadExt::take(file, payload.bytes), progress)
            .await
            .map(drop)
    }

    /// Runs the agent once, and has it try the masters' ports. Returns the version that it reports.
    pub async fn preflight(&mut self, masters: &[(String, [u16; 2])], events: &Events) -> Result<Option<Version>> {
        let endpoints: Vec<String> =
            masters.iter().flat_map(|(address, ports)| ports.map(|port| format!("{address} {port}"))).collect();
        let reply = self
            .call("try the agent", Call::new("try_agent", &endpoints.iter().map(String::as_str).collect::<Vec<_>>()))
            .await?;
        let blocked: Vec<(&str, &str)> = reply.all("blocked").filter_map(|line| line.split_once(' ')).collect();
        let described = blocked.iter().map(|(address, rest)| format!("{address} port {}", rest.replacen(' ', ": ", 1)));
        let message = format!("the machine can't reach the master at {}", described.collect::<Vec<_>>().join("; "));

        if !blocked.is_empty() && masters.iter().all(|(master, _)| blocked.iter().any(|(address, _)| address == master))
        {
            let [publish, reply] = masters[0].1;
            return Err(Error::new(Code::MasterUnreachable, message).hint(format!(
                "open TCP ports {publish} and {reply} to it, or give another address with --set minion.master=ADDRESS"
            )));
        } else if !blocked.is_empty() {
            events.warn(message);
        }
        Ok(reply.get("version").and_then(|version| version.parse().ok()))
    }

    /// Whether the machine has the private half of its public key.
    pub async fn holds_its_key(&mut self) -> Result<bool> {
        Ok(self.call("check the minion's key", Call::new("check", &["key"])).await?.has("key_pair"))
    }

    /// Stops any running minion, then puts the agent, the keys, the config and the service in place.
    /// Returns the public half of any new key.
    pub async fn configure(&mut self, files: &Files<'_>, facts: &Facts, events: &Events) -> Result<Option<PublicPem>> {
        let mut call = Call::new("suspend_service", &[MINION]);
        if files.take_over {
            call = call.then("take_over", &[]);
        }
        call = call.then("expect_minion_files", &[]).then("install_agent", &[]);
        if !facts.packaged {
            call = call.then("link_commands", &[MINION, "salt-call"]);
        }
        call = match files.key {
            Some(NewKey::Minted(key)) => call.then("put_key", &[key.private.expose_secret(), key.public.as_str()]),
            Some(NewKey::OnMachine { bits }) => call.then("mint_key", &[&bits.to_string()]),
            None => call,
        };
        if let Some(config) = files.config {
            call = call.then("put_trust", &[config.anchor_file(), config.anchor.as_str()]);
            call = call.then("put_config", &[files.id.as_str(), &config.drop_in]);
            let applied = facts.identity.applied_grains.as_deref().filter(|_| !files.take_over);
            if applied.unwrap_or_default() != config.grains {
                call = call.then("put_grains", &[&config.grains]);
            }
        }
        if files.new_agent || !facts.service.defined {
            let installed = facts.installed.as_ref().filter(|_| !files.new_agent);
            let folder = installed
                .and_then(|salt| salt.launcher.rsplit_once('/'))
                .map_or(super::AGENT_FOLDER, |(folder, _)| folder);
            call = call.then("define_service", &[MINION, &service_text(facts.init, MINION, folder)]);
        }

        let reply = self.call("write the minion's files", call.then("check_config", &[])).await?;
        if let Some(backup) = reply.get("backup") {
            events.note(format!("its old keys and config are kept on it, in {backup}"));
        }
        for option in reply.all("shadowed") {
            events.warn(format!("another file in /etc/salt/minion.d overrides minion.{option}"));
        }
        if reply.has("overruled") {
            let options = reply.all("overruled").collect::<Vec<_>>().join(", ");
            return Err(Error::new(
                Code::MachineTaken,
                format!("other config in /etc/salt on the machine sets {options}"),
            )
            .hint("remove that, or use --takeover to back up all of its config and start afresh"));
        }
        let public_half = |key: &NewKey| match key {
            NewKey::Minted(key) => Ok(key.public.clone()),
            NewKey::OnMachine { .. } => {
                keygen::read_public(&reply.text("minted").unwrap_or_default()).ok_or_else(|| {
                    Error::new(Code::Machine, "what the machine made is not an RSA key").hint("set keygen to \"local\"")
                })
            }
        };
        files.key.map(public_half).transpose()
    }

    /// `None` takes a staged key away again.
    pub async fn stage_signing_key(&mut self, key: Option<&PublicPem>) -> Result<()> {
        let call =
            key.map_or(Call::new("unstage_signing_key", &[]), |key| Call::new("stage_signing_key", &[key.as_str()]));
        self.call("stage the signing key", call).await.map(drop)
    }

    pub async fn start_minion(&mut self) -> Result<()> {
        self.call("start the minion", Call::new("mark_log", &[]).then("launch_service", &[MINION])).await.map(drop)
    }

    pub async fn diagnose(&mut self) -> Result<Diagnosis> {
        self.call("read the minion's log", Call::new("diagnose", &[])).await.map(Diagnosis::from)
    }

    pub async fn leave_nonce(&mut self) -> Result<Nonce> {
        self.has_nonce = true;
        let value = format!("nonce-{}", random_token());
        let reply = self.call("leave a nonce", Call::new("leave_nonce", &[&random_token(), &value])).await?;
        // The path goes into a job that another machine may run, so this one gets no say in it.
        let is_ours = |path: &&str| {
            let (folder, name) = path.rsplit_once("/provision-nonce-").unwrap_or_default();
            ["/run", "/var/run", "/etc"].contains(&folder) && name.chars().all(|c| c.is_ascii_hexdigit())
        };
        let path =
            reply.get("path").filter(is_ours).ok_or_else(|| Error::new(Code::Machine, "could not leave a nonce"))?;
        Ok(Nonce { path: path.to_owned(), value })
    }

    pub async fn remove_nonce(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_nonce) {
            self.call("remove the nonce", Call::new("remove_nonce", &[])).await?;
        }
        Ok(())
    }

    pub async fn settle(&mut self, run: &str, how: Settlement) -> Result<()> {
        let (doing, function) = match how {
            Settlement::Commit => ("remove what was replaced", "commit_run"),
            Settlement::Halt => ("stop what was started", "halt_run"),
            Settlement::Undo => ("restore the machine", "undo_run"),
        };
        self.call(doing, Call::new(function, &[run])).await.map(drop)
    }

    pub async fn install_agent(&mut self) -> Result<()> {
        self.call("put the agent in place", Call::new("install_agent", &[])).await.map(drop)
    }

    pub async fn remove_minion(&mut self, purge: bool, events: &Events) -> Result<()> {
        self.remove("remove the minion", Call::new("remove_minion", if purge { &["purge"] } else { &[] }), events).await
    }

    pub async fn remove_agent(&mut self, events: &Events) -> Result<()> {
        self.remove("remove the agent", Call::new("purge_agent", &[]), events).await
    }

    async fn remove(&mut self, doing: &str, call: Call, events: &Events) -> Result<()> {
        let reply = self.call(doing, call).await?;
        if let Some(why) = reply.get("kept") {
            events.note(format!("Salt stays on the machine, since {why}"));
        }
        Ok(())
    }
}

/// `folder` is one of the few that the probe looks in, so it needs no quoting.
pub(super) fn service_text(init: Init, name: &str, folder: &str) -> String {
    let template = match init {
        Init::Systemd => include_str!("../../bootstrap/services/systemd.service"),
        Init::OpenRc => include_str!("../../bootstrap/services/openrc.sh"),
        Init::SysV => include_str!("../../bootstrap/services/sysv.sh"),
        Init::None => "",
    };
    template.replace("@NAME@", name).replace("@FOLDER@", folder)
}
