//! Proof that the minion works: a job that goes through the master and comes back from this machine.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::decide::Work;
use super::run::Run;
use super::standing;
use crate::bootstrap::{Diagnosis, Nonce};
use crate::error::{Code, Error, Result};
use crate::master::{Master, News, Watch};
use crate::model::{MinionId, Stage};

/// Long enough for a running minion to sign in again after a key rotation.
const RUNNING_MINION_TIMEOUT: Duration = Duration::from_secs(20);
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

/// A job that is sent again and again, since one that is published too early is lost.
struct Challenge<'a> {
    master: &'a Master,
    id: &'a MinionId,
    nonce: Option<&'a Nonce>,
    watch: Watch,
    jobs: Vec<String>,
    due: Instant,
    interval: Duration,
}

impl<'a> Challenge<'a> {
    fn new(master: &'a Master, id: &'a MinionId, nonce: Option<&'a Nonce>, watch: Watch, first: Duration) -> Self {
        Self {
            master,
            id,
            nonce,
            watch,
            jobs: Vec::new(),
            due: Instant::now() + first,
            interval: Duration::from_secs(1),
        }
    }

    /// Whether the next answer is the right one; `None` if there is none by `until`.
    async fn next_answer(&mut self, until: Instant) -> Result<Option<bool>> {
        loop {
            match timeout_at(until.min(self.due), self.watch.next()).await.ok().transpose()? {
                Some(News::Started) => (self.due, self.interval) = (Instant::now(), Duration::from_secs(1)),
                Some(News::Returned { job, value }) if self.jobs.contains(&job) => {
                    return Ok(Some(
                        value == self.nonce.map_or(Value::Bool(true), |nonce| nonce.value.as_str().into()),
                    ));
                }
                Some(News::Returned { .. }) => {}
                None if Instant::now() >= until => return Ok(None),
                None => {
                    self.jobs.push(match self.nonce {
                        Some(nonce) => self.master.publish(self.id, "file.read", &[&nonce.path]).await?,
                        None => self.master.publish(self.id, "test.ping", &[]).await?,
                    });
                    self.due = Instant::now() + self.interval;
                    self.interval = (self.interval * 2).min(Duration::from_secs(5));
                }
            }
        }
    }
}

impl Run<'_> {
    /// Asks before anything is changed. An unfamiliar machine must be the only one to answer.
    pub async fn who_answers(&mut self, familiar: bool) -> Result<Answer> {
        let (master, id) = (self.context.master().await?, &self.plan.id);
        let nonce = self.machine().leave_nonce().await?;
        let mut challenge = Challenge::new(master, id, Some(&nonce), master.watch(id), Duration::ZERO);
        let mut until = Instant::now() + RUNNING_MINION_TIMEOUT.min(self.plan.answer_timeout);
        let mut answer = Answer::Silent;
        while let Some(right) = challenge.next_answer(until).await? {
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
        // A ping is proof enough only for a key that no other machine ever had under this id.
        let nonce = if work.keys_before.accepted.is_some() { Some(self.machine().leave_nonce().await?) } else { None };
        let (master, limit) = (self.context.master().await?, self.plan.answer_timeout);
        // The start event usually comes first, and brings the job forward.
        let mut challenge =
            Challenge::new(master, &self.plan.id, nonce.as_ref(), watch, Duration::from_secs(6).min(limit / 2));
        let deadline = Instant::now() + limit;
        let mut was_running = true;
        loop {
            let pause = deadline.min(Instant::now() + DIAGNOSIS_INTERVAL);
            match challenge.next_answer(pause).await? {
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
        self.machine().remove_nonce().await?;
        self.enter(Stage::Commit).await
    }
}

fn verdict(diagnosis: Diagnosis, was_running: bool, out_of_time: Option<Duration>) -> Option<Error> {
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
