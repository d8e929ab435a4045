//! The master's pillar: what an id would be given, and the pillar that we store for one.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::link::Link;
use crate::error::Result;
use crate::model::MinionId;

/// Who asks for pillar.
#[derive(Serialize)]
pub struct Asker<'a> {
    pub minion: &'a MinionId,
    pub grains: &'a Map<String, Value>,
    /// Its saltenv and pillarenv.
    pub asked: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    pub environments: Vec<Environment>,
    /// All that it is given without asking, by pillar.get's paths.
    pub keys: IndexMap<String, Value>,
    pub errors: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Environment {
    pub name: String,
    /// If not, the minion still has only to ask for it.
    pub given: bool,
    pub rules: Vec<Rule>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<IndexMap<String, Value>>,
    pub errors: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule {
    pub target: String,
    pub matcher: String,
    #[serde(rename = "where")]
    pub place: String,
    pub sls: Vec<String>,
}

/// An id's stored pillar, encrypted, as it is and as it should be.
#[derive(Debug, Clone, Deserialize)]
pub struct PillarChange {
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Link {
    /// It renders only the top files.
    pub async fn pillar_rules(&self, asker: &Asker<'_>) -> Result<Vec<Environment>> {
        let _turn = self.slow_turn.lock().await;
        self.client.request("pillar_rules", json!(asker)).await
    }

    /// `planned` takes the place of the stored pillar. Unless they are to be revealed, no values leave the master.
    /// The id has the grains of `like`.
    pub async fn pillar_preview(
        &self,
        asker: &Asker<'_>,
        like: Option<&MinionId>,
        planned: Option<Value>,
        reveal: bool,
    ) -> Result<Preview> {
        let mut arguments = json!(asker);
        (arguments["planned"], arguments["reveal"]) = (planned.into(), reveal.into());
        arguments["like"] = json!(like);
        self.client.request("pillar_preview", arguments).await
    }

    /// Where the pillar singles this id out, if it does.
    pub async fn own_pillar(&self, minion: &MinionId) -> Result<Option<String>> {
        self.client.request("own_pillar", json!({"minion": minion})).await
    }

    /// `None` if `wanted` is what is stored. It changes nothing.
    pub async fn pillar_change(&self, minion: &MinionId, wanted: &Value) -> Result<Option<PillarChange>> {
        self.client.request("pillar_change", json!({"minion": minion, "wanted": wanted})).await
    }

    pub async fn put_pillar(&self, minion: &MinionId, sealed: Option<&str>) -> Result<()> {
        self.client.request("put_pillar", json!({"minion": minion, "sealed": sealed})).await
    }

    /// `None` if the master's keyring can't.
    pub async fn decrypt(&self, message: &str) -> Result<Option<String>> {
        self.client.request("decrypt", json!({"sealed": message})).await
    }
}
