//! The droplets that `sync` follows.

use serde::Deserialize;

use super::driver::DigitalOcean;
use super::droplet::Droplet;
use crate::config::Group;
use crate::error::{Code, Error, Result};

#[derive(Deserialize)]
struct Pool {
    id: String,
    name: String,
}

#[derive(Deserialize)]
struct Member {
    droplet_id: u64,
    status: String,
}

impl DigitalOcean {
    pub(super) async fn group(&self) -> Result<Vec<Droplet>> {
        match &self.settings.group {
            None => self.droplets(&[]).await,
            Some(Group::Tag(tag)) => self.tagged(tag).await,
            Some(Group::Pool(pool)) => self.pooled(pool).await,
        }
    }

    /// Members have no names. One list of all droplets costs fewer requests than asking for each.
    async fn pooled(&self, wanted: &str) -> Result<Vec<Droplet>> {
        let pools: Vec<Pool> = self.api.list(&["droplets", "autoscale"], &[], "autoscale_pools").await?;
        let pool = match Vec::from_iter(pools.iter().filter(|pool| pool.id == wanted || pool.name == wanted))[..] {
            [pool] => pool,
            ref found => {
                let message = format!("the account has {} autoscale pools called {wanted}", found.len());
                return Err(Error::new(Code::Provider, message).hint("set sync_pool to the pool's id"));
            }
        };
        let members: Vec<Member> =
            self.api.list(&["droplets", "autoscale", &pool.id, "members"], &[], "droplets").await?;
        let is_member = |droplet: &Droplet| {
            members.iter().any(|member| member.droplet_id == droplet.id && member.status != "deleting")
        };
        Ok(self.droplets(&[]).await?.into_iter().filter(is_member).collect())
    }
}
