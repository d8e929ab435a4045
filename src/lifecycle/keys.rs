//! Accepts a key at every master or at none, and takes one back.

use serde_json::json;

use super::run::Run;
use super::standing;
use crate::error::{Error, Result};
use crate::master::{Holdings, Link};
use crate::model::{Keys, PublicPem, Stage};
use crate::state::Step;

impl Run<'_> {
    /// The steps that give `key` the id, which are all journalled before the first is taken.
    pub fn preseeding(before: &Holdings, key: &PublicPem) -> Vec<Step> {
        // A denied key beside the accepted one does no harm, and may be evidence.
        let due = before.0.iter().filter(|(_, keys)| keys.accepted.as_ref() != Some(key) || keys.pending.is_some());
        due.map(|(name, keys)| Step::Preseed { before: keys.clone(), ours: key.clone(), at: Some(name.clone()) })
            .collect()
    }

    /// Takes the journal's preseeding steps. Safe to repeat.
    pub async fn accept_key(&self) -> Result<()> {
        let (master, id) = (self.context.master().await?, &self.plan.id);
        for step in &self.journal.steps {
            let Step::Preseed { before, ours, at } = step else { continue };
            let link = master.link(at.as_deref())?;
            if !link.swap_keys(id, &Keys::only(ours), &[before.accepted.as_ref(), Some(ours)]).await? {
                return Err(standing::id_taken("somebody else changed this id's key on the master during the run"));
            }
            if before.accepted.as_ref() != Some(ours) {
                if before.accepted.is_some() {
                    link.forget(id).await?;
                }
                link.fire("salt/key", json!({"result": true, "act": "accept", "id": id})).await;
            }
        }
        Ok(())
    }

    pub async fn take_back_key(&self, before: &Keys, ours: &PublicPem, at: Option<&str>) -> Result<()> {
        let (link, id) = (self.context.master().await?.link(at)?, &self.plan.id);
        // The admin may have rejected the key meanwhile.
        let before = &Keys { rejected: before.rejected.clone().or(link.keys(id).await?.rejected), ..before.clone() };
        let restored = link.swap_keys(id, before, &[Some(ours), before.accepted.as_ref()]).await?;
        let may_have_signed_in = self.journal.steps.contains(&Step::Start);
        if restored && may_have_signed_in && before.accepted.as_ref() != Some(ours) {
            link.forget(id).await?;
            link.rotate().await?;
        }
        Ok(())
    }

    /// Takes the journal's dismissing steps. Another machine's claim to the id stays.
    pub async fn dismiss_keys(&self) -> Result<()> {
        for step in &self.journal.steps {
            let Step::Dismiss { ours, at } = step else { continue };
            let (link, id) = (self.context.master().await?.link(at.as_deref())?, &self.plan.id);
            let mut keys = link.keys(id).await?;
            let offered = [&mut keys.pending, &mut keys.denied].map(|key| key.take_if(|key| key == ours));
            if offered.iter().any(Option::is_some) {
                link.swap_keys(id, &keys, &[keys.accepted.as_ref()]).await?;
            }
        }
        Ok(())
    }

    /// Revokes whichever of `keys` each master has accepted. Returns why each that it missed was missed.
    pub async fn revoke(&mut self, keys: &[PublicPem]) -> Result<Vec<Error>> {
        self.announce(Stage::Revoke);
        let master = self.context.master().await?;
        let mut missed = master.missed.clone();
        for link in &master.links {
            match self.revoke_at(link, keys).await {
                Err(error) if master.links.len() == 1 => return Err(error),
                revoked => missed.extend(revoked.err().map(|error| standing::of_master(&link.name, error))),
            }
        }
        Ok(missed)
    }

    async fn revoke_at(&self, link: &Link, keys: &[PublicPem]) -> Result<()> {
        let ours = Vec::from_iter(keys.iter().map(Some).chain([None]));
        if link.swap_keys(&self.plan.id, &Keys::default(), &ours).await? {
            link.put_pillar(&self.plan.id, None).await?;
            link.forget(&self.plan.id).await?;
        } else {
            self.events.warn("somebody has accepted another key for this id since; that one stays");
        }
        // Also if the key had gone already: deleting its file does not cut a minion off.
        link.rotate().await
    }
}
