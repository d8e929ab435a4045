//! Whether the agent on a machine is still as it was sent.

use super::handle::Machine;
use crate::error::Result;
use crate::ssh::Call;

#[derive(Debug, Clone, Default)]
pub struct Damage {
    /// The files that are missing or differ. None, if the agent only fails to load.
    pub files: Vec<String>,
}

impl Machine {
    /// With an empty manifest, it only has to load.
    pub async fn find_damage(&self, manifest: &[u8]) -> Result<Option<Damage>> {
        let call = Call::new("verify_agent", &[&manifest.len().to_string()]);
        let reply = self.upload("check the agent", call, manifest, drop).await?;
        let files = Vec::from_iter(reply.all("differs").map(str::to_owned));
        Ok((!files.is_empty() || !reply.has("loads")).then_some(Damage { files }))
    }
}
