//! What the masters know of many ids, in a few requests. An id here is as the master has it, valid for us or not.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::group::Master;
use super::holdings::Holdings;
use super::link::Link;
use crate::error::Result;
use crate::model::Keys;

/// A master on another machine answers in lines of up to 1 MiB.
const PAGE: usize = 200;

/// By the names that Salt has for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Matcher {
    Glob,
    Grain,
    Compound,
    Nodegroup,
}

#[derive(Debug, Default, Deserialize)]
pub struct Matched {
    /// All are accepted.
    pub ids: BTreeSet<String>,
    /// The target goes by something that a minion says of itself, such as a grain.
    pub by_claim: bool,
}

/// The health of one master.
#[derive(Debug, Default, Deserialize)]
pub struct Checkup {
    /// By its own clock, in seconds since 1970.
    pub time: u64,
    /// It drops a request that is more seconds old than this, unless that is 0.
    pub request_ttl: u64,
    pub full_folders: Vec<String>,
    pub closed_ports: Vec<u16>,
    pub unreadable_keys: Vec<String>,
}

impl Link {
    pub async fn checkup(&self) -> Result<Checkup> {
        self.client.request("checkup", json!({})).await
    }

    async fn for_each<T: DeserializeOwned>(&self, operation: &'static str, ids: &[String]) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for page in ids.chunks(PAGE) {
            all.extend(self.client.request::<Vec<T>>(operation, json!({"minions": page})).await?);
        }
        Ok(all)
    }
}

impl Master {
    /// Those that have a key in any state.
    pub async fn all_ids(&self) -> Result<BTreeSet<String>> {
        let each = self.links.iter().map(|link| link.client.request::<Vec<String>>("all_ids", json!({})));
        Ok(try_join_all(each).await?.into_iter().flatten().collect())
    }

    pub async fn accepted_ids(&self) -> Result<BTreeSet<String>> {
        Ok(try_join_all(self.links.iter().map(Link::accepted_ids)).await?.into_iter().flatten().collect())
    }

    pub async fn matching(&self, kind: Matcher, expression: &str) -> Result<Matched> {
        let mut all = Matched::default();
        for link in &self.links {
            let Matched { ids, by_claim } =
                link.client.request("match", json!({"kind": kind, "expression": expression})).await?;
            all.ids.extend(ids);
            all.by_claim |= by_claim;
        }
        Ok(all)
    }

    /// In the order of `ids`.
    pub async fn holdings_of(&self, ids: &[String]) -> Result<Vec<Holdings>> {
        let mut all = vec![Holdings::default(); ids.len()];
        for link in &self.links {
            let held = link.for_each::<Keys>("keys_of", ids).await?;
            all.iter_mut().zip(held).for_each(|(holdings, keys)| holdings.0.push((link.name.clone(), keys)));
        }
        Ok(all)
    }

    /// When a master last had the grains of each, in seconds since 1970.
    pub async fn cached_at(&self, ids: &[String]) -> Result<Vec<Option<u64>>> {
        self.latest("cached_at", ids).await
    }

    /// The same for when its key was last written.
    pub async fn accepted_at(&self, ids: &[String]) -> Result<Vec<Option<u64>>> {
        self.latest("accepted_at", ids).await
    }

    async fn latest(&self, operation: &'static str, ids: &[String]) -> Result<Vec<Option<u64>>> {
        let mut all = vec![None; ids.len()];
        for link in &self.links {
            let times = link.for_each::<Option<u64>>(operation, ids).await?;
            all.iter_mut().zip(times).for_each(|(latest, time)| *latest = time.max(*latest));
        }
        Ok(all)
    }
}
