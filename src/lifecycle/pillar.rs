//! A machine's own pillar on the master, and the secrets that a plan needs.

use serde_json::Value;

use super::context::Context;
use super::prove::RUNNING_MINION_TIMEOUT;
use super::run::Run;
use crate::config::Plan;
use crate::error::{Code, Error, Result};
use crate::master::{Asker, PillarChange};
use crate::state::Step;

/// By the master's name.
pub type PillarChanges = Vec<(String, PillarChange)>;

pub fn asker(plan: &Plan) -> Asker<'_> {
    let asked = plan.minion.iter().filter(|(name, _)| ["saltenv", "pillarenv"].contains(&name.as_str()));
    let mut asked = serde_json::Map::from_iter(asked.map(|(name, value)| (name.clone(), value.clone())));
    if plan.minion.get("pillarenv_from_saltenv") == Some(&true.into()) {
        let saltenv = asked.get("saltenv").cloned();
        asked.entry("pillarenv").or_insert(saltenv.into());
    }
    Asker { minion: &plan.id, grains: &plan.grains, asked }
}

impl Context {
    /// Fetches all that an enrolment will need, so that none is missed half way.
    pub async fn check_secrets(&self, plan: &Plan) -> Result<()> {
        self.credentials.passwords(&plan.ssh).await?;
        self.credentials.secrets.resolve_optional("priv_key", plan.private_key.as_ref()).await?;
        self.credentials.secrets.fill(&plan.pillar).await?;
        self.provider(plan).await.map(drop)
    }
}

impl Run<'_> {
    pub async fn pillar_changes(&self) -> Result<PillarChanges> {
        let (wanted, mut changes) = (self.context.credentials.secrets.fill(&self.plan.pillar).await?, Vec::new());
        for link in &self.context.master().await?.links {
            changes.extend(link.pillar_change(&self.plan.id, &wanted).await?.map(|change| (link.name.clone(), change)));
        }
        Ok(changes)
    }

    /// Not while the id's last holder still has its key.
    pub async fn store_pillar(&mut self, changes: &PillarChanges) -> Result<()> {
        for (name, PillarChange { before, after }) in changes {
            self.will(Step::Pillar { at: name.clone(), before: before.clone() })?;
            self.put_pillar(name, after.as_deref()).await?;
        }
        Ok(())
    }

    pub async fn put_pillar(&self, master: &str, sealed: Option<&str>) -> Result<()> {
        self.context.master().await?.link(Some(master))?.put_pillar(&self.plan.id, sealed).await
    }

    /// Only the names of its keys cross the event bus.
    pub async fn prove_pillar(&self) -> Result<()> {
        let mut wanted = self.plan.pillar.values.keys().peekable();
        if wanted.peek().is_none() {
            return Ok(());
        }
        let limit = self.plan.answer_timeout.max(RUNNING_MINION_TIMEOUT);
        let listed = self.context.master().await?.ask(&self.plan.id, &["pillar.ls"], limit).await?;
        let listed = listed.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        wanted.find(|key| !listed.contains(&key.as_str().into())).map_or(Ok(()), |key| {
            Err(Error::new(
                Code::Master,
                format!("the minion answers, but the master does not give it the pillar `{key}`"),
            )
            .hint("restart the master if `master setup-pillar` has not; otherwise see its log"))
        })
    }

    /// For a dry run, which must not fail for it.
    pub async fn summarise_pillar(&mut self) {
        match async { self.context.master().await?.first().pillar_rules(&asker(self.plan)).await }.await {
            Ok(environments) => {
                self.report.pillar =
                    environments.into_iter().filter(|it| !it.rules.is_empty() || !it.errors.is_empty()).collect()
            }
            Err(error) => self.events.warn(format!("its pillar can't be shown: {error}")),
        }
    }
}
