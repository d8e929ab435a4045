//! A provider whose servers are fake hosts.

use async_trait::async_trait;

use super::world::{Shared, World};
use crate::error::{Code, Error, Result};
use crate::fault;
use crate::model::{Attempt, Instance};
use crate::provider::{self, Access, Draft, Vouch};

pub struct Provider {
    pub name: &'static str,
    pub world: Shared,
}

impl Provider {
    /// A request can be lost on its way there, and its reply on the way back.
    async fn request<T>(&self, act: impl FnOnce(&mut World) -> T) -> Result<T> {
        fault::step("ask the provider")?;
        tokio::task::yield_now().await;
        let reply = act(&mut self.world.get());
        fault::step("hear from the provider")?;
        tokio::task::yield_now().await;
        Ok(reply)
    }

    fn instances(&self, world: &World, attempt: Option<&String>) -> Vec<Instance> {
        let own = world
            .servers
            .iter()
            .filter(|((at, _), it)| at == self.name && (attempt.is_none() || it.attempt.as_ref() == attempt));
        own.map(|((_, id), server)| Instance { id: id.clone(), name: server.name.clone(), notes: Default::default() })
            .collect()
    }
}

#[async_trait]
impl provider::Provider for Provider {
    async fn find(&self, name: &str) -> Result<Option<Instance>> {
        Ok(self.list().await?.into_iter().find(|instance| instance.name == name))
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        self.request(|world| self.instances(world, None)).await
    }

    async fn draft(&self, name: &str) -> Result<Draft> {
        Ok(Draft { summary: name.into(), ..Draft::default() })
    }

    async fn create(&self, name: &str, attempt: &Attempt) -> Result<Instance> {
        let made = self.request(|world| world.launch(self.name, name, Some(&attempt.token))).await?;
        Ok(Instance { notes: "known only from its making".into(), ..made })
    }

    async fn abandon(&self, _: &str, attempt: &Attempt) -> Result<()> {
        self.request(|world| {
            self.instances(world, Some(&attempt.token)).iter().for_each(|it| world.terminate(self.name, &it.id))
        })
        .await
    }

    async fn reach(&self, instance: &Instance) -> Result<Option<Access>> {
        let address = format!("{}-{}", self.name, instance.id);
        let host_key = self.request(|world| world.hosts.get(&address).map(|host| host.host_key.clone())).await?;
        Ok(host_key.map(|key| Access {
            destination: address.parse().ok(),
            host_key: Vouch::Key(key),
            ..Access::default()
        }))
    }

    async fn destroy(&self, instance: &Instance) -> Result<()> {
        self.request(|world| match world.servers.get(&(self.name.into(), instance.id.clone())) {
            Some(server) if server.is_protected => Err(Error::new(Code::Provider, "it is protected")),
            _ => {
                world.terminate(self.name, &instance.id);
                Ok(())
            }
        })
        .await?
    }
}
