//! Decides what a machine needs, and has it make that ready.

use super::request::Turn;
use super::visit::{Listen, Visit, who_answers};
use crate::config::Transfer;
use crate::error::{Code, Error, Result};
use crate::lifecycle::phases::prove::RUNNING_MINION_TIMEOUT;
use crate::lifecycle::phases::{agent, delivery, pillar, survey};
use crate::lifecycle::policy::Goal;
use crate::lifecycle::policy::decide::{Seen, Work, check_service, decide};
use crate::lifecycle::policy::standing::{Answer, Standing};
use crate::machine::join::{self, Preparation};
use crate::machine::{FileCopy, wheels_in};
use crate::master::Pace;
use crate::model::Outcome;

impl Visit<'_> {
    pub(super) async fn offer_to_stranger(&mut self) -> Result<Turn> {
        let holdings = self.check_vacancy().await?;
        let work = self.work(Standing { holdings, own_key: None, answer: Answer::Silent }).await?;
        Ok((self.prepare(&work).await?, Some("offered")))
    }

    /// For an enrolled minion that has shown that it holds its key.
    pub(super) async fn offer_again(&mut self) -> Result<Turn> {
        let (holdings, is_running) = (self.check_is_settled().await?, self.facts.service.running);
        if is_running && !self.said.has("nonce") {
            return Ok((join::show_nonce("offer"), None));
        }
        let (recorded, own) = (self.tx.known.record.as_ref().and_then(|record| record.claims()), self.claims());
        let is_same = recorded.is_none_or(|recorded| recorded.machine_id == own.machine_id);
        let is_familiar = is_same && recorded.is_some_and(|recorded| recorded.addresses == own.addresses);
        let (listen, limit) = (if is_familiar { Listen::ToTheFirst } else { Listen::ForACopy }, RUNNING_MINION_TIMEOUT);
        let (answer, withdrawal) = match is_running {
            true => who_answers(&self.tx, self.said, listen, Pace::at_once(limit), limit).await?,
            false => (Answer::Silent, String::new()),
        };
        if answer == Answer::Elsewhere || (answer == Answer::Silent && !is_same) {
            return Err(Error::new(Code::IdTaken, "this id is another machine's; this one has a copy of its key")
                .hint("give the copy an id of its own, by a line with --takeover, and then rekey the original"));
        }
        let work = self.work(Standing { holdings, own_key: self.key.clone(), answer }).await?;
        if !work.changes.is_empty() || (self.tx.plan.leaves_at_shutdown && !self.said.has("leaves")) {
            check_service(&self.facts, work.agent.is_some(), work.take_over)?;
            return Ok((withdrawal + &self.prepare(&work).await?, Some("offered")));
        }
        self.keep_record();
        let outcome = self.tx.has_proved(Outcome::Unchanged);
        self.tx.end(Ok(outcome)).await?;
        Ok((withdrawal + &join::finish(&format!("{}: {outcome}", self.tx.plan.id), &[]), Some("unchanged")))
    }

    async fn work(&self, standing: Standing) -> Result<Work> {
        let (tx, facts) = (&self.tx, &self.facts);
        let seen = Seen {
            facts,
            master: tx.cx.master().await?,
            agent: agent::for_minion(tx, facts, Goal::Enrol, standing.own_key.is_some()).await?,
            standing,
            packaging: None,
            damage: None,
            pillar: pillar::changes(tx.cx, tx.plan).await?,
            given_key: None,
            here: tx.record().clone(),
            recorded: tx.known.record.clone(),
            former: survey::former(tx, facts),
        };
        // The machine fetches the agent from us, whatever the settings say of other machines.
        let mut plan = tx.plan.clone();
        plan.agent.transfer = Transfer::Push;
        let work = decide(&plan, Goal::Enrol, &self.options(), seen)?;
        work.warnings.iter().for_each(|warning| tx.events.warn(warning));
        Ok(work)
    }

    async fn prepare(&self, work: &Work) -> Result<String> {
        let (plan, is_first) = (self.tx.plan, work.kept_key.is_none());
        let wheels = plan.extensions.wheels.as_deref().filter(|_| !work.extensions.is_empty());
        let preparation = Preparation {
            files: if is_first { FileCopy::list(&plan.actions.files)? } else { Vec::new() },
            commands: if is_first { &plan.actions.before } else { &[] },
            agent: delivery::whole(&self.tx, work.agent.as_ref(), &self.facts).await?,
            masters: &self.config(!is_first && !work.take_over).await?.masters,
            wheels: wheels.map(wheels_in).transpose()?.unwrap_or_default(),
            extensions: &work.extensions,
            take_over: work.take_over,
            key_bits: is_first.then_some(plan.key_bits),
        };
        preparation.orders(&self.facts, |file, bytes| self.admission.route_to(file, bytes))
    }
}
