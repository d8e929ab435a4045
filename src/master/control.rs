//! Changes a master's own config and restarts it. The bridge can't: it needs a running master, and is not root.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;

use super::launch;
use super::location::Location;
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::ssh::{Credentials, Reply, quote};

const LIBRARY: &str = concat!(
    include_str!("../../bootstrap/common.sh"),
    include_str!("../../bootstrap/disk.sh"),
    include_str!("../../bootstrap/service-state.sh"),
    include_str!("../../bootstrap/service.sh"),
    include_str!("../../bootstrap/probe.sh"),
    include_str!("../../bootstrap/master-control.sh")
);
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Control<'a> {
    pub location: Location,
    /// The user's shell line that restarts the master.
    pub restart: Option<String>,
    pub credentials: &'a Arc<Credentials>,
    pub events: &'a Events,
}

impl Control<'_> {
    pub async fn check_can_restart(&self) -> Result<()> {
        self.call("restart the master", "check_restart", "").await
    }

    pub async fn check_can_configure(&self) -> Result<()> {
        self.call("change the master's config", "check_config_folder", "").await
    }

    pub async fn restart(&self) -> Result<()> {
        self.events.note("restarting the master");
        self.call("restart the master", "restart_master", "").await
    }

    pub async fn set_signing(&self, on: bool) -> Result<()> {
        self.call("change the master's config", if on { "switch_signing_on" } else { "switch_signing_off" }, "").await
    }

    pub async fn restore_old_key(&self, pki_dir: &str) -> Result<()> {
        self.call("restore the master's key", "restore_old_key", pki_dir).await
    }

    pub async fn discard_old_key(&self, pki_dir: &str) -> Result<()> {
        self.call("remove the master's old key", "discard_old_key", pki_dir).await
    }

    async fn call(&self, doing: &str, function: &str, argument: &str) -> Result<()> {
        let script = format!(
            "{LIBRARY}\nMASTER_CONFIG={}\nRESTART={}\n(set -e; locate_agent \"$AGENT\"; {function} {}) </dev/null 2>&1\nsay end $?",
            quote(&self.location.config_dir.to_string_lossy()),
            quote(self.restart.as_deref().unwrap_or_default()),
            quote(argument)
        );
        let mut pipes = launch::shell(&self.location, &script, self.credentials, self.events).await?;
        let mut reply = Reply::default();
        let read = async {
            while !reply.has("end")
                && let Some(line) = pipes.lines.next().await
            {
                reply.push(&line);
            }
        };
        if tokio::time::timeout(PATIENCE, read).await.is_ok() && reply.get("end") == Some("0") {
            return Ok(());
        }
        Err(Error::new(Code::Master, reply.get("message").map_or_else(|| format!("could not {doing}"), str::to_owned))
            .hint(reply.get("hint").unwrap_or("run provision as root, and check the setting master_restart"))
            .log(reply.noise()))
    }
}
