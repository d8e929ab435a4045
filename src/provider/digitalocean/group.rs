//! The droplets that `sync` follows.

use serde::Deserialize;

use super::api::Api;
use super::droplet::{Droplet, droplets};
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

pub async fn members(api: &Api, group: Option<&Group>) -> Result<Vec<Droplet>> {
    match group {
        None => droplets(api, &[]).await,
        Some(Group::Tag(tag)) => Ok(droplets(api, &[("tag_name", tag)])
            .await?
            .into_iter()
            .filter(|droplet| droplet.tags.contains(tag))
            .collect()),
        Some(Group::Pool(pool)) => pooled(api, pool).await,
    }
}

/// Members have no names. One list of all droplets costs fewer requests than asking for each.
async fn pooled(api: &Api, wanted: &str) -> Result<Vec<Droplet>> {
    let pools: Vec<Pool> = api.list(&["droplets", "autoscale"], &[], "autoscale_pools").await?;
    let pool = match Vec::from_iter(pools.iter().filter(|pool| pool.id == wanted || pool.name == wanted))[..] {
        [pool] => pool,
        ref found => {
            let message = format!("the account has {} autoscale pools called {wanted}", found.len());
            return Err(Error::new(Code::Provider, message).hint("set sync_pool to the pool's id"));
        }
    };
    let members: Vec<Member> = api.list(&["droplets", "autoscale", &pool.id, "members"], &[], "droplets").await?;
    let is_member =
        |droplet: &Droplet| members.iter().any(|member| member.droplet_id == droplet.id && member.status != "deleting");
    Ok(droplets(api, &[]).await?.into_iter().filter(is_member).collect())
}
