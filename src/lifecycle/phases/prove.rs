//! Proof that the minion works: a job that goes through the master and comes back from this machine.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::error::{Code, Error, Result};
use crate::lifecycle::policy::decide::Work;
use crate::lifecycle::policy::standing::Answer;
use crate::lifecycle::policy::verdict::verdict;
use crate::lifecycle::tx::Tx;
use crate::machine::Machine;
use crate::master::{Pace, Question, Watch};
use crate::model::Stage;

/// Long enough for a running minion to sign in again after a key rotation.
pub const RUNNING_MINION_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a second holder of the key gets to answer too.
const TWIN_TIMEOUT: Duration = Duration::from_secs(3);
const DIAGNOSIS_INTERVAL: Duration = Duration::from_secs(2);

/// Asks before anything is changed. An unfamiliar machine must be the only one to answer.
pub async fn who_answers(tx: &Tx<'_>, machine: &Machine, is_familiar: bool) -> Result<Answer> {
    let (master, nonce) = (tx.cx.master().await?, machine.leave_nonce().await?);
    // A machine that needs long to start a minion must not be taken for silent, and restarted, at each run.
    let limit = RUNNING_MINION_TIMEOUT.clamp(tx.plan.answer_timeout / 5, tx.plan.answer_timeout);
    let mut question =
        master.question(master.watch(tx.answers_as()), &["file.read", &nonce.path], Pace::at_once(limit));
    let answer = hear(&mut question, &nonce.value, is_familiar, limit).await?;
    machine.withdraw(&question.unanswered).await?;
    machine.remove_nonce().await.map(|()| answer)
}

/// Whose answers come to a `question` that only this machine answers with `nonce`.
pub async fn hear(question: &mut Question<'_>, nonce: &str, is_familiar: bool, limit: Duration) -> Result<Answer> {
    let (mut until, mut answer) = (Instant::now() + limit, Answer::Silent);
    while let Some(value) = question.next_answer(until).await? {
        let right = value == nonce;
        answer = if right { Answer::Here } else { Answer::Elsewhere };
        if is_familiar || !right {
            break;
        }
        until = until.min(Instant::now() + TWIN_TIMEOUT);
    }
    Ok(answer)
}

pub async fn prove(tx: &mut Tx<'_>, machine: &Machine, work: &Work, watch: Watch) -> Result<()> {
    tx.enter(Stage::Prove).await?;
    // A ping is proof enough only if no other machine has an accepted key for this id.
    let needs_nonce = work.keys_before.accepted().next().is_some() || tx.record().proxy;
    let nonce = if needs_nonce { Some(machine.leave_nonce().await?) } else { None };
    let (master, limit) = (tx.cx.master().await?, tx.plan.answer_timeout);
    let (began, pace) = (Instant::now(), Pace::after_start(limit));
    let (mut question, expected) = match &nonce {
        Some(nonce) => (master.question(watch, &["file.read", &nonce.path], pace), Value::from(nonce.value.as_str())),
        None => (master.shared_ping(watch, pace, tx.presence.others()), Value::Bool(true)),
    };
    let answered = await_answer(tx, machine, work, &mut question, &expected).await;
    answered.and(machine.withdraw(&question.unanswered).await)?;
    if !work.pillar.is_empty() {
        prove_pillar(tx, Some(machine), began.elapsed()).await?;
    }
    machine.remove_nonce().await?;
    prove_device(tx, Some(machine)).await
}

async fn await_answer(
    tx: &Tx<'_>,
    machine: &Machine,
    work: &Work,
    question: &mut Question<'_>,
    expected: &Value,
) -> Result<()> {
    let (began, limit, mut was_running) = (Instant::now(), tx.plan.answer_timeout, true);
    let deadline = began + limit;
    loop {
        // Looking costs a slow machine time too.
        let pause = deadline.min(Instant::now() + DIAGNOSIS_INTERVAL.max(began.elapsed() / 10));
        match question.next_answer(pause).await?.map(|value| value == *expected) {
            Some(true) => return Ok(()),
            Some(false) if work.kept_key.is_some() => {
                return Err(Error::new(Code::IdTaken, "another machine answers to this id").hint(
                    "one of the two is a copy: enrol that under another id with --takeover, then rekey the original",
                ));
            }
            // The replaced minion may answer until the master rotates its key.
            Some(false) if Instant::now() < deadline => continue,
            _ => sleep_until(pause).await,
        }
        let diagnosis = machine.diagnose().await?;
        let running = diagnosis.running;
        if let Some(error) = verdict(diagnosis, was_running, (Instant::now() >= deadline).then_some(limit)) {
            // No minion can answer a master that is restarting.
            return tx.cx.master().await?.check_takes_jobs().await.and(Err(error));
        }
        was_running = running;
    }
}

/// Leaves no job in the queue of a `machine` that we are logged in to.
async fn ask(tx: &Tx<'_>, machine: Option<&Machine>, job: &str, pace: Pace, limit: Duration) -> Result<Option<Value>> {
    let master = tx.cx.master().await?;
    let mut question = master.question(master.watch_start(&tx.plan.id).await?, &[job], pace);
    let answer = question.next_answer(Instant::now() + limit).await?;
    if let Some(machine) = machine {
        machine.withdraw(&question.unanswered).await?;
    }
    Ok(answer)
}

/// Only the names of its keys cross the event bus. The minion's first answer took `slowness`.
pub async fn prove_pillar(tx: &Tx<'_>, machine: Option<&Machine>, slowness: Duration) -> Result<()> {
    let mut wanted = tx.plan.pillar.values.keys().peekable();
    if wanted.peek().is_none() {
        return Ok(());
    }
    let limit = tx.plan.answer_timeout.max(RUNNING_MINION_TIMEOUT);
    let listed = ask(tx, machine, "pillar.ls", Pace::resumed(slowness), limit).await?;
    let listed = listed.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    wanted.find(|key| !listed.contains(&key.as_str().into())).map_or(Ok(()), |key| {
        Err(Error::new(Code::Master, format!("the minion answers, but the master does not give it the pillar `{key}`"))
            .hint("restart the master if `master setup-pillar` has not; otherwise see its log"))
    })
}

/// A proxy passes a ping on to its device. The machine on which this run has `started` it can say why it does not.
pub async fn prove_device(tx: &Tx<'_>, started: Option<&Machine>) -> Result<()> {
    let ping = ask(tx, started, "test.ping", Pace::at_once(tx.plan.answer_timeout), tx.plan.answer_timeout);
    if !tx.record().proxy || ping.await? == Some(Value::Bool(true)) {
        return Ok(());
    }
    let error = Error::new(Code::NoAnswer, "the proxy minion runs, but its device does not answer")
        .hint("check the device's address and login in `proxy`");
    let Some(machine) = started else { return Err(error) };
    Err(error.log(machine.diagnose().await?.log))
}

/// The admin's own test of a minion that has been changed.
pub async fn check_health(tx: &Tx<'_>, machine: &Machine) -> Result<()> {
    let Some(function) = tx.cx.options.check.first() else { return Ok(()) };
    let job = Vec::from_iter(["provision.check"].into_iter().chain(tx.cx.options.check.iter().map(String::as_str)));
    let (master, limit) = (tx.cx.master().await?, tx.plan.answer_timeout);
    // It may take a while, and is seldom lost, since the minion has just answered.
    let mut question = master.question(master.watch(&tx.plan.id), &job, Pace::resumed(limit * 2));
    let answer = question.next_answer(Instant::now() + limit).await?;
    machine.withdraw(&question.unanswered).await?;
    let hint = "the change is undone; see what the check says on a minion that is as it was";
    match answer {
        Some(answer) if answer["passed"] == true => Ok(()),
        Some(answer) => {
            let said =
                tx.cx.credentials.secrets.mask(&tx.plan.pillar).await(answer["said"].as_str().unwrap_or_default());
            let lines = said.lines().take(15).map(|line| format!("{line:.400}"));
            Err(Error::new(Code::CheckFailed, format!("the check {function} has failed")).hint(hint).log(lines))
        }
        None => {
            let waited = humantime::format_duration(limit);
            Err(Error::new(Code::CheckFailed, format!("the check {function} did not end within {waited}"))
                .hint("the change is undone; a slow check needs a longer answer_timeout"))
        }
    }
}
