//! Starts, stops and reboots a server.

use super::cloud::{Server, State};
use super::managed::Managed;
use super::patience::Patience;
use crate::error::{Code, Error, Result};
use crate::model::{Instance, Power};

impl Managed {
    pub(super) fn is_off(&self, instance: &Instance, server: &Server) -> Error {
        Error::new(Code::Unreachable, format!("{} is {:.40}", self.called(&server.id), server.status))
            .hint(format!("`provision power start {}` starts it", instance.name))
    }

    pub(super) async fn switch(&self, instance: &Instance, action: Power) -> Result<bool> {
        let server = self.await_state(instance, "has not settled", |state| state != State::Changing).await?;
        match (action, server.state) {
            (Power::Start, State::Running) | (Power::Stop, State::Off) => return Ok(false),
            (Power::Reboot, State::Off) => return Err(self.is_off(instance, &server)),
            _ => self.cloud.power(&server, action).await?,
        }
        match action {
            Power::Start => self.await_address(&instance.id, None).await?,
            Power::Stop => {
                let ignored = "has not shut down, and provision never cuts the power";
                self.await_state(instance, ignored, |state| state == State::Off).await?
            }
            Power::Reboot => server,
        };
        Ok(true)
    }

    async fn await_state(&self, instance: &Instance, otherwise: &str, is_due: fn(State) -> bool) -> Result<Server> {
        let (mut patience, called) = (Patience::of(&self.settings), self.called(&instance.id));
        loop {
            let server = self.cloud.get(&instance.id).await?.ok_or_else(|| {
                Error::new(Code::Provider, format!("{called} does not exist in this account"))
                    .hint("`provision instances` shows what does, and `provision -d` revokes a minion that has gone")
            })?;
            if is_due(server.state) {
                return Ok(server);
            }
            patience.wait(&format!("{called} {otherwise}: it is {:.40}", server.status)).await?;
        }
    }
}
