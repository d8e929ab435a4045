//! A handle on a machine that we are logged in to. It turns the failures of our scripts into errors.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::io::AsyncRead;

use super::channel::{Channel, Input, Relay};
use crate::error::{Code, Error, Result};
use crate::fault;
use crate::model::{AgentFolder, MinionId};
use crate::ssh::{Call, Reply};

#[derive(Clone)]
pub struct Machine {
    pub(super) channel: Arc<dyn Channel>,
    /// The same, if it goes through the machine's minion.
    pub(super) relay: Option<Arc<dyn Relay>>,
    /// The proxy minion that is meant, in place of the machine's own.
    pub(super) proxy: Option<MinionId>,
    /// Where a first agent is to go.
    agent_folder: AgentFolder,
    pub(super) has_nonce: Arc<AtomicBool>,
}

impl Machine {
    pub fn new(channel: Arc<dyn Channel>, proxy: Option<&MinionId>, agent_folder: &AgentFolder) -> Self {
        Self {
            channel,
            relay: None,
            proxy: proxy.cloned(),
            agent_folder: agent_folder.clone(),
            has_nonce: Arc::default(),
        }
    }

    pub fn over_salt(relay: Arc<dyn Relay>, agent_folder: &AgentFolder) -> Self {
        Self { relay: Some(relay.clone()), ..Self::new(relay, None, agent_folder) }
    }

    pub(super) fn addressed(&self, call: Call) -> Call {
        let proxy = self.proxy.as_ref().map_or_else(Call::default, |id| Call::new("use_proxy", &[id.as_str()]));
        proxy.then("locate_agent", &[self.agent_folder.as_str()]).and(call)
    }

    pub(super) async fn call(&self, doing: &str, call: Call) -> Result<Reply> {
        self.call_within(doing, call, None).await
    }

    pub(super) async fn call_within(&self, doing: &str, call: Call, limit: Option<Duration>) -> Result<Reply> {
        fault::step(doing)?;
        succeeded(doing, self.channel.call(&self.addressed(call), limit).await?)
    }

    pub(super) async fn upload(
        &self,
        doing: &str,
        call: Call,
        mut payload: impl AsyncRead + Unpin + Send,
        progress: impl Fn(u64) + Sync,
    ) -> Result<Reply> {
        fault::step(doing)?;
        let input = Input { bytes: &mut payload, progress: &progress };
        succeeded(doing, self.channel.upload(&self.addressed(call), input).await?)
    }

    pub async fn close(self) {
        self.channel.close().await;
    }
}

pub(super) fn succeeded(doing: &str, reply: Reply) -> Result<Reply> {
    if reply.status == 0 {
        return Ok(reply);
    }
    let known = [
        Code::Busy,
        Code::Agent,
        Code::BadDigest,
        Code::DownloadUnavailable,
        Code::AgentWontRun,
        Code::Extension,
        Code::NoAnswer,
        Code::MachineTaken,
    ];
    let code = known.into_iter().find(|code| reply.get("error") == Some(code.name())).unwrap_or(Code::Machine);
    if reply.noise().any(|line| line.contains("No space left on device") || line.contains("Disk quota exceeded")) {
        return Err(Error::new(Code::Machine, format!("could not {doing}: the machine's disk is full"))
            .hint("free some space there; `df -h` and `df -i` show which file system it is")
            .log(reply.noise()));
    }
    let message = reply.get("message").map_or_else(|| format!("could not {doing}"), str::to_owned);
    Err(Error::new(code, message)
        .hint(reply.get("hint").unwrap_or("mend what the machine reports, then try again"))
        .log(reply.noise()))
}
