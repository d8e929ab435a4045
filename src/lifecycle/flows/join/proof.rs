//! Has the minion answer through the master, sees its first actions through, and ends the join.

use std::time::Duration;

use super::claim::TIME_TO_CONFIGURE;
use super::request::Turn;
use super::visit::{Listen, Visit, who_answers};
use crate::error::{Code, Error, Result};
use crate::lifecycle::phases::{actions, prove};
use crate::lifecycle::policy::standing::Answer;
use crate::lifecycle::policy::verdict::verdict;
use crate::machine::{COMMAND_TIMEOUT, Diagnosis, Ran, join};
use crate::master::Pace;
use crate::model::{Outcome, seconds_since_1970};

/// How long one request waits for the proof. The machine's curl waits 90 s.
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
const LONGEST_ROUND: Duration = Duration::from_secs(50);

impl Visit<'_> {
    pub(super) async fn prove(&mut self) -> Result<Turn> {
        let (plan, now) = (self.tx.plan, seconds_since_1970());
        let allowed = plan.answer_timeout + Duration::from_secs(TIME_TO_CONFIGURE);
        if self.said.has("acted") && self.tx.run().journal.is_joining(now + allowed.as_secs()) {
            self.set_deadline(allowed)?;
        }
        let journal = &self.tx.run().journal;
        let (is_proved, is_late) = (journal.proved, !journal.is_joining(now));
        let left = Duration::from_secs(journal.deadline.unwrap_or_default().saturating_sub(now));
        let waited = allowed.saturating_sub(left);
        let round = (waited / 2).min(left).clamp(SHORTEST_ROUND, LONGEST_ROUND);
        let (answer, withdrawal) = match is_proved {
            true => (Answer::Here, String::new()),
            false => who_answers(&self.tx, self.said, Listen::PastOthers, Pace::resumed(waited), round).await?,
        };
        if answer == Answer::Here {
            prove::prove_pillar(&self.tx, None, waited).await?;
            let (orders, decision) = self.go_on().await?;
            return Ok((withdrawal + &orders, decision));
        }
        let diagnosis = Diagnosis::from(self.said);
        let running = diagnosis.running;
        match verdict(diagnosis, !self.said.has("stopped"), is_late.then_some(plan.answer_timeout)) {
            Some(error) => Err(self.with_remedy(error, "mend that")),
            None => Ok((withdrawal + &join::await_proof(running), None)),
        }
    }

    fn set_deadline(&mut self, from_now: Duration) -> Result<()> {
        self.tx.run().journal.deadline = Some(seconds_since_1970() + from_now.as_secs());
        self.tx.will([])
    }

    /// With a minion that has answered.
    async fn go_on(&mut self) -> Result<Turn> {
        let (calls, is_new) = (actions::salt_calls(self.tx.plan), !self.tx.record().kept_its_key());
        if is_new && !calls.is_empty() && !self.said.has("acted") {
            self.set_deadline(COMMAND_TIMEOUT)?;
            return Ok((join::act(&calls, 0, 0), None));
        }
        // Only now, so that `sync` never takes up a join that is under way.
        if let Some(instance) = self.admission.grant().voucher.as_ref().and_then(|voucher| voucher.instance.clone()) {
            (self.tx.record_mut().instance, self.tx.record_mut().synced) = (Some(instance), true);
        }
        let outcome = self.tx.has_proved(if is_new { Outcome::Enrolled } else { Outcome::Updated });
        self.tx.end(Ok(outcome)).await?;
        self.tx.add_to_history(self.tx.deed(outcome, &self.changes()));
        Ok((self.finish(outcome), Some(if is_new { "enrolled" } else { "updated" })))
    }

    fn finish(&self, outcome: Outcome) -> String {
        let last = if outcome == Outcome::Enrolled { &self.tx.plan.actions.after[..] } else { &[] };
        join::finish(&format!("{}: {outcome}", self.tx.plan.id), last)
    }

    /// For a machine that has not heard the end, or that can't sign.
    pub(super) async fn prove_again(&self) -> Result<Turn> {
        let limit = prove::RUNNING_MINION_TIMEOUT;
        let (Answer::Here, withdrawal) =
            who_answers(&self.tx, self.said, Listen::ToTheFirst, Pace::at_once(limit), limit).await?
        else {
            return Err(Error::new(
                Code::NoAnswer,
                "this key has joined already, and no job through the master reaches this machine",
            )
            .hint("see whether salt-minion runs, and whether the machine is a copy of another"));
        };
        let outcome = match self.tx.known.record.as_ref().filter(|record| self.is_the_run_of(record)) {
            Some(record) if record.kept_its_key() => Outcome::Updated,
            Some(_) => Outcome::Enrolled,
            None => Outcome::Unchanged,
        };
        Ok((withdrawal + &self.finish(outcome), Some("unchanged")))
    }

    /// The refusal for a command that has failed, or the orders for one that only has to wait.
    pub(super) async fn judge_failure(&self, has_claimed: bool) -> Result<String> {
        let named = self.said.get("action").and_then(|action| action.split_once(' '));
        let (when, index) =
            named.and_then(|(when, index)| Some((when, index.parse::<usize>().ok()?))).unwrap_or_default();
        let (calls, ran) = (actions::salt_calls(self.tx.plan), Ran::from(&self.said.since("action")));
        match (when, self.tx.plan.actions.before.get(index), calls.get(index).filter(|_| has_claimed)) {
            ("before", Some(line), _) => actions::judge(&self.tx, "preflight_cmds", line, ran)?,
            ("after", _, Some(call)) => {
                let judged = match call.runs_states {
                    true => actions::must_wait(&self.tx, &call.line, ran, true).await,
                    false => actions::judge(&self.tx, call.key, &call.line, ran).map(|()| false),
                };
                if judged.map_err(|error| self.with_remedy(error, "mend that"))? {
                    return Ok(join::act(&calls, index, actions::BUSY_PAUSE.as_secs()));
                }
            }
            _ => {}
        }
        Err(Error::new(Code::CommandFailed, "a first action has failed")
            .hint("its settings have changed meanwhile; try again"))
    }
}
