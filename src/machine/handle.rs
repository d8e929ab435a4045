//! A machine with our scripts loaded in a root shell. It turns their failures into errors.

use std::sync::LazyLock;

use tokio::io::AsyncRead;

use crate::error::{Code, Error, Result};
use crate::model::MinionId;
use crate::ssh::{Call, Connection, Reply, RootShell, quote};

macro_rules! scripts {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../../bootstrap/", $name)),)*) };
}

pub(super) static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let shell = scripts![
        "common.sh",
        "python.sh",
        "transaction.sh",
        "service.sh",
        "probe.sh",
        "agent.sh",
        "extensions.sh",
        "minion.sh",
        "master.sh",
        "host-key.sh",
        "actions.sh"
    ];
    format!("{shell}\nCHECKS={}\nEXTEND={}", quote(scripts!["checks.py"]), quote(scripts!["extend.py"]))
});

pub struct Machine {
    connection: Connection,
    shell: Option<RootShell>,
    /// The proxy minion that is meant, in place of the machine's own.
    pub(super) proxy: Option<MinionId>,
    pub(super) has_nonce: bool,
}

impl Machine {
    pub fn new(connection: Connection, proxy: Option<&MinionId>) -> Self {
        Self { connection, shell: None, proxy: proxy.cloned(), has_nonce: false }
    }

    /// The open shell, or a new one if the last call was cut short.
    pub(super) async fn shell(&mut self) -> Result<&mut RootShell> {
        if let Some(spent) = self.shell.take_if(|shell| !shell.is_usable()) {
            spent.close().await;
        }
        if self.shell.is_none() {
            let shell = self.connection.root_shell().await?;
            shell.evaluate(&LIBRARY).await?;
            if let Some(id) = &self.proxy {
                shell.evaluate(Call::new("use_proxy", &[id.as_str()]).text()).await?;
            }
            self.shell = Some(shell);
        }
        Ok(self.shell.as_mut().expect("just opened"))
    }

    pub(super) async fn call(&mut self, doing: &str, call: Call) -> Result<Reply> {
        succeeded(doing, self.shell().await?.call(&call).await?)
    }

    pub(super) async fn upload(
        &mut self,
        doing: &str,
        call: Call,
        payload: impl AsyncRead + Unpin,
        progress: impl Fn(u64),
    ) -> Result<Reply> {
        succeeded(doing, self.shell().await?.upload(&call, payload, progress).await?)
    }

    pub async fn close(self) {
        if let Some(shell) = self.shell {
            shell.close().await;
        }
        self.connection.close().await;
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
    ];
    let code = known.into_iter().find(|code| reply.get("error") == Some(code.name())).unwrap_or(Code::Machine);
    let message = reply.get("message").map_or_else(|| format!("could not {doing}"), str::to_owned);
    Err(Error::new(code, message)
        .hint(reply.get("hint").unwrap_or("mend what the machine reports, then try again"))
        .log(reply.noise()))
}
