//! Proof that the minion works: a job that goes through the master and comes back from this machine.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::decide::Work;
use super::run::Run;
use super::standing;
use crate::error::{Code, Error, Result};
use crate::machine::Diagnosis;
use crate::master::{Question, Watch};
use crate::model::Stage;

/// Long enough for a running minion to sign in again after a key rotation.
pub const RUNNING_MINION_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a second holder of the key gets to answer too.
const TWIN_TIMEOUT: Duration = Duration::from_secs(3);
const DIAGNOSIS_INTERVAL: Duration = Duration::from_secs(2);
/// What a minion logs when it refuses its master, in lower case.
const REFUSALS: [&str; 3] =
    ["signature verification failed", "the master key has changed", "public key did not authenticate"];

/// Who read the nonce back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Here,
    Elsewhere,
    Silent,
}

impl Run<'_> {
    /// Asks before anything is changed. An unfamiliar machine must be the only one to answer.
    pub async fn who_answers(&mut self, familiar: bool) -> Result<Answer> {
        let (master, id) = (self.context.master().await?, &self.plan.id);
        let nonce = self.machine().leave_nonce().await?;
        let mut question = Question::new(master, master.watch(id), &["file.read", &nonce.path], Duration::ZERO);
        let mut until = Instant::now() + RUNNING_MINION_TIMEOUT.min(self.plan.answer_timeout);
        let mut answer = Answer::Silent;
        while let Some(value) = question.next_answer(until).await? {
            let right = value == nonce.value;
            answer = if right { Answer::Here } else { Answer::Elsewhere };
            if familiar || !right {
                break;
            }
            until = until.min(Instant::now() + TWIN_TIMEOUT);
        }
        self.machine().remove_nonce().await?;
        Ok(answer)
    }

    pub async fn prove(&mut self, work: &Work, watch: Watch) -> Result<()> {
        self.enter(Stage::Prove).await?;
        // A ping is proof enough only if no other machine has an accepted key for this id.
        let nonce = if work.keys_before.accepted().next().is_some() || self.journal.record.proxy {
            Some(self.machine().leave_nonce().await?)
        } else {
            None
        };
        let (master, limit) = (self.context.master().await?, self.plan.answer_timeout);
        let (job, expected) = match &nonce {
            Some(nonce) => (vec!["file.read", &nonce.path], Value::from(nonce.value.as_str())),
            None => (vec!["test.ping"], Value::Bool(true)),
        };
        // The start event usually comes first, and brings the job forward.
        let mut question = Question::new(master, watch, &job, Duration::from_secs(6).min(limit / 2));
        let deadline = Instant::now() + limit;
        let mut was_running = true;
        loop {
            let pause = deadline.min(Instant::now() + DIAGNOSIS_INTERVAL);
            match question.next_answer(pause).await?.map(|value| value == expected) {
                Some(true) => break,
                Some(false) if work.kept_key.is_some() => {
                    return Err(standing::id_taken("another machine answers to this id"));
                }
                // The replaced minion may answer until the master rotates its key.
                Some(false) if Instant::now() < deadline => continue,
                _ => sleep_until(pause).await,
            }
            let diagnosis = self.machine().diagnose().await?;
            let running = diagnosis.running;
            if let Some(error) = verdict(diagnosis, was_running, (Instant::now() >= deadline).then_some(limit)) {
                return Err(error);
            }
            was_running = running;
        }
        if !work.pillar.is_empty() {
            self.prove_pillar().await?;
        }
        self.machine().remove_nonce().await?;
        self.prove_device().await
    }

    /// A proxy passes a ping on to its device.
    pub async fn prove_device(&mut self) -> Result<()> {
        if !self.journal.record.proxy {
            return Ok(());
        }
        let answer = self.context.master().await?.ask(&self.plan.id, &["test.ping"], self.plan.answer_timeout).await?;
        if answer == Some(Value::Bool(true)) {
            return Ok(());
        }
        let log = if self.journal.steps.is_empty() { Vec::new() } else { self.machine().diagnose().await?.log };
        Err(Error::new(Code::NoAnswer, "the proxy minion runs, but its device does not answer")
            .hint("check the device's address and login in `proxy`")
            .log(log))
    }
}

pub fn verdict(diagnosis: Diagnosis, was_running: bool, out_of_time: Option<Duration>) -> Option<Error> {
    let refuses = diagnosis.log.iter().any(|line| REFUSALS.iter().any(|refusal| line.to_lowercase().contains(refusal)));
    let error = if refuses {
        Error::new(Code::MasterNotTrusted, "the minion refused the master that it reached: its key or signature is not our master's")
            .hint("check that minion.master leads to this master, and that the master was restarted after any change to its keys")
    } else if !diagnosis.running && !was_running {
        Error::new(Code::NoAnswer, "the minion stopped soon after it started")
            .hint("see its log; --keep-on-failure leaves its files for a look")
    } else {
        Error::new(Code::NoAnswer, format!("the minion did not answer within {}", humantime::format_duration(out_of_time?)))
            .hint("see its log, and check that nothing filters the master's ports; a slow machine needs a longer answer_timeout")
    };
    Some(error.log(diagnosis.log))
}
