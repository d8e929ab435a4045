//! `pillar --who`: which accepted ids can read a key.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::Result;
use crate::lifecycle::{Context, asker};
use crate::master::Asker;
use crate::model::MinionId;

#[derive(Serialize)]
pub struct Reader {
    pub id: MinionId,
    /// It gets the key without asking.
    pub given: bool,
    /// Those in which it has only to ask for the key.
    pub environments: Vec<String>,
    /// Its pillar does not render whole, so it may be able to read more.
    pub errors: Vec<String>,
}

impl Reader {
    pub fn can_read(&self) -> bool {
        self.given || !self.environments.is_empty()
    }
}

/// Gives `found` each id that can read `key` or anything below it, or of which that is not known.
pub async fn readers(context: &Context, key: &str, mut found: impl FnMut(Reader)) -> Result<()> {
    let link = context.master().await?.first();
    let has_key = |keys: &IndexMap<String, Value>| {
        keys.keys().any(|path| path.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with(':')))
    };
    for name in BTreeSet::from_iter(link.accepted_ids().await?) {
        let Ok(id) = name.parse::<MinionId>() else {
            context.events.warn(format!("{name:?} is not checked, since provision can't work with such an id"));
            continue;
        };
        let outline = async {
            let record = context.store.record(&id).ok()??;
            context.resolve_record(&record, None, &context.overrides).await.ok()?.into_outline().ok()
        };
        let (plan, no_grains) = (outline.await, Map::new());
        let asker = plan.as_ref().map_or(Asker { minion: &id, grains: &no_grains, asked: Map::new() }, asker);
        let preview = link.pillar_preview(&asker, None, None, false).await?;
        let has_it = preview.environments.iter().filter(|it| it.keys.as_ref().is_some_and(has_key));
        let errors = preview.environments.iter().flat_map(|it| &it.errors).chain(&preview.errors);
        let reader = Reader {
            id,
            given: has_key(&preview.keys),
            environments: has_it.map(|environment| environment.name.clone()).collect(),
            errors: BTreeSet::from_iter(errors.cloned()).into_iter().collect(),
        };
        if reader.can_read() || !reader.errors.is_empty() {
            found(reader);
        }
    }
    if link.audit().await?.iter().any(|(code, ..)| code.starts_with("pillar_by_")) {
        let doubt = "some pillar rules go by what a minion claims, so others may be able to read it too; `provision audit` lists them";
        context.events.warn(doubt);
    }
    Ok(())
}
