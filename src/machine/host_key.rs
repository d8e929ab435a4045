//! Gives a machine a host key that only it has.

use super::handle::Machine;
use crate::error::{Code, OrFail, Result};
use crate::event::Events;
use crate::ssh::{Call, HostKey};

impl Machine {
    /// Makes the key, but does not use it yet.
    pub async fn mint_host_key(&self, events: &Events) -> Result<HostKey> {
        let reply = self.call("make a host key", Call::new("await_cloud_init", &[]).then("mint_host_key", &[])).await?;
        match reply.get("cloud_init") {
            Some("124") => events.warn("cloud-init is still at work after 4 minutes; going on"),
            Some(_) => events.warn("cloud-init reports a fault; `cloud-init status --long` on the machine shows it"),
            None => {}
        }
        HostKey::try_from(reply.get("host_key").unwrap_or_default().to_owned())
            .or_fail(Code::Machine, || "the new host key can't be read")
    }

    pub async fn switch_host_key(&self) -> Result<()> {
        self.call("switch to the new host key", Call::new("switch_host_key", &[])).await.map(drop)
    }
}
