//! The stages that change things. Each journals its step first.

use serde_json::json;

use super::decide::Work;
use super::run::Run;
use super::standing;
use crate::config::Keygen;
use crate::error::Result;
use crate::event::Event;
use crate::machine::{Facts, Files, Init, NewKey};
use crate::master::Watch;
use crate::model::{Outcome, PublicPem, Stage, Trust};
use crate::state::Step;

impl Run<'_> {
    /// The key is minted while the agent travels.
    pub async fn push_and_mint(&mut self, facts: &Facts, work: &Work) -> Result<Option<NewKey>> {
        self.enter(Stage::Push).await?;
        let (bits, turns) = (self.plan.key_bits, self.context.turns.clone());
        let needs_key = work.kept_key.is_none() && work.given_key.is_none();
        let minting = (needs_key && self.plan.keygen == Keygen::Local)
            .then(|| tokio::spawn(async move { turns.mint(bits).await }));
        if let (Outcome::Enrolled, Some(login)) = (work.outcome, &self.journal.record.login) {
            let kwargs = json!({"name": self.plan.id, "host": login.host, "port": login.port, "username": login.user});
            let (tag, data) = self.event("deploying", "executing deploy script", json!({"kwargs": kwargs}));
            self.context.master().await?.fire_in_passing(&tag, &data);
        }
        self.begin_with(facts, work.agent.as_ref(), work.outcome == Outcome::Enrolled).await?;
        Ok(match minting {
            Some(minting) => Some(NewKey::Minted(minting.await.expect("key generation does not panic"))),
            None => work.given_key.clone().map(NewKey::Minted).or(needs_key.then_some(NewKey::OnMachine { bits })),
        })
    }

    pub async fn preflight(&mut self, work: &Work) -> Result<()> {
        self.enter(Stage::Preflight).await?;
        let events = self.events.clone();
        let masters = work.config.as_ref().map_or(&[][..], |config| &config.masters);
        self.report.agent_version =
            self.machine().preflight(masters, &events).await?.or(self.report.agent_version.take());
        if work.key_in_doubt && !self.machine().holds_its_key().await? {
            return Err(standing::id_taken("the machine has this id's public key, but not its private key")
                .hint("remove its folder in /etc/salt/pki on the machine, then choose another id or add --replace"));
        }
        if !work.extensions.is_empty() {
            let wheels = self.plan.extensions.wheels.as_deref();
            self.machine().extend_agent(&work.extensions, wheels).await?;
        }
        Ok(())
    }

    pub async fn configure(&mut self, facts: &Facts, work: &Work, key: Option<NewKey>) -> Result<Option<PublicPem>> {
        self.enter(Stage::Configure).await?;
        let files = Files {
            id: &self.plan.id,
            take_over: work.take_over,
            new_agent: work.agent.is_some(),
            key: key.as_ref(),
            config: work.config.as_ref(),
        };
        let events = self.events.clone();
        self.machine().configure(&files, facts, &events).await
    }

    pub async fn preseed(&mut self, work: &Work, minted: Option<PublicPem>) -> Result<()> {
        self.enter(Stage::Preseed).await?;
        let key = minted.or(work.kept_key.clone()).expect("a key is kept or minted");
        self.record_minion(&key, self.context.master().await?.facts.trust());
        self.journal.steps.extend(Self::preseeding(&work.keys_before, &key));
        self.context.store.save_journal(&self.journal)?;
        self.accept_key().await?;
        self.store_pillar(&work.pillar).await
    }

    /// Listens for the minion before it is started.
    pub async fn start(&mut self, facts: &Facts) -> Result<Watch> {
        self.enter(Stage::Start).await?;
        let master = self.context.master().await?;
        let watch = master.watch_start(&self.plan.id).await?;
        self.will(Step::Start)?;
        self.machine().start_minion().await?;
        if facts.init == Init::None {
            self.events.warn("the machine has no init system that we know, so the minion will not survive a restart");
        }
        if master.facts.trust() == Trust::Pinned {
            let advice = "the master does not sign, so its key is pinned; signing would let that key change without a visit to each minion";
            self.events.once(Event::Note, advice);
        }
        Ok(watch)
    }
}
