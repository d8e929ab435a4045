//! The channel to a machine that goes through the master and the machine's own minion.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::error::{Code, Error, Result};
use crate::machine::{Answer, Channel, Courier, Input, Order, Relay};
use crate::master::{Master, Pace, Question};
use crate::model::{MinionId, PublicPem, random_token};
use crate::ssh::{Call, Reply, STEP_TIMEOUT};

/// In seconds: how long one job waits on the machine for a call's reply, at first and at most.
const COURIER_WAIT: u64 = 5;
const LONGEST_COURIER_WAIT: u64 = 30;
/// How long a clone gets to answer too.
const TWIN_WAIT: Duration = Duration::from_secs(1);
/// Any minion can forge a failure, so the real answer gets this long to follow one.
const DOUBT: Duration = Duration::from_secs(8);

pub struct SaltRelay {
    master: Arc<Master>,
    confirm_timeout: Duration,
    line: Mutex<Line>,
}

#[derive(Clone)]
struct Line {
    id: MinionId,
    key: PublicPem,
    patience: Duration,
    session: String,
    /// What the machine calls itself, and when it last answered.
    heard: Option<(String, Instant)>,
    /// Of the latest call.
    number: u32,
    /// That call has been answered, so the minion is there.
    is_up: bool,
}

impl SaltRelay {
    pub fn new(master: Arc<Master>, id: &MinionId, key: &PublicPem, confirm_timeout: Duration) -> Self {
        let (id, key, session) = (id.clone(), key.clone(), random_token());
        let line = Line { id, key, patience: confirm_timeout, session, heard: None, number: 0, is_up: false };
        Self { master, confirm_timeout, line: Mutex::new(line) }
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().expect("no holder panics")
    }

    /// Makes `call` the latest.
    async fn submit(&self, call: &Call, wait: u64) -> Result<Option<Reply>> {
        {
            let mut line = self.line();
            // The watchdog closes a session that has been idle for long.
            if line.heard.take_if(|(_, at)| at.elapsed() > self.confirm_timeout / 2).is_some() {
                line.session = random_token();
            }
            (line.number, line.is_up) = (line.number + 1, false);
        }
        self.exchange(Some(call), wait, unhurried(wait)).await
    }

    async fn await_reply(&self, mut reply: Option<Reply>, limit: Duration) -> Result<Reply> {
        let began = Instant::now();
        loop {
            match reply {
                Some(reply) => {
                    self.line().is_up = true;
                    return Ok(reply);
                }
                None if began.elapsed() > limit => {
                    let message = format!("a step on the machine took over {}", humantime::format_duration(limit));
                    return Err(Error::new(Code::TimedOut, message).hint("check its load and its disk"));
                }
                None => {
                    // Each job slows the call that it asks after, but the watchdog must go on hearing from us.
                    let most = self.line().patience.min(self.confirm_timeout).as_secs() / 3;
                    let wait = (began.elapsed().as_secs() + 10).min(most).clamp(COURIER_WAIT, LONGEST_COURIER_WAIT);
                    reply = self.exchange(None, wait, unhurried(wait)).await?;
                }
            }
        }
    }

    /// One job there and back, about the latest call.
    async fn exchange(&self, call: Option<&Call>, wait: u64, pace: impl Fn(Duration) -> Pace) -> Result<Option<Reply>> {
        let line = self.line().clone();
        let machine = line.heard.as_ref().map(|(machine, _)| machine.as_str());
        let mut order = Order::closing(&line.session);
        (order.machine, order.number, order.call, order.wait) =
            (machine, Some(line.number), call.map(Call::text), wait);
        let order = if machine.is_none() { order.opening(self.confirm_timeout) } else { order };
        let courier = Courier::with(&order, &line.key)?;
        let mut question = self.ask(&courier, pace(line.patience)).await?;

        let (answer, failure) = listen(&courier, &mut question, line.patience, machine.is_none()).await?;
        let Some(answer) = answer else { return Err(self.silence(line.patience, failure)) };
        if let Some(why) = &answer.refused {
            return Err(Error::new(Code::UnsupportedMachine, format!("{why:.200}")).hint("add --via ssh"));
        } else if answer.lost {
            let code = if call.is_some() { Code::ConnectionLost } else { Code::NoAnswer };
            return Err(Error::new(code, "the machine has given the run up, after a reboot or a long silence")
                .hint("see any log that was saved; a slow machine needs a longer confirm_timeout"));
        }
        let twin = match machine {
            None => listen(&courier, &mut question, TWIN_WAIT, false).await?.0.and_then(|other| other.machine),
            Some(machine) => Some(machine.to_owned()),
        };
        if twin.is_some() && twin != answer.machine {
            return Err(Error::new(Code::IdTaken, "two machines answer to this id")
                .hint(format!("`provision doctor {}` shows them; add --via ssh and --host to change one", line.id)));
        }
        self.line().heard = answer.machine.clone().map(|machine| (machine, Instant::now()));
        Ok(answer.reply())
    }

    async fn ask<'a>(&'a self, courier: &'a Courier, pace: Pace) -> Result<Question<'a>> {
        let id = self.line().id.clone();
        let watch = self.master.watch_start(&id).await?;
        Ok(self.master.question(watch, &["provision.python", &courier.script], pace))
    }

    fn silence(&self, patience: Duration, failure: Option<Reply>) -> Error {
        match failure {
            Some(failure) => Error::new(Code::UnsupportedMachine, "its minion can't take calls over Salt")
                .hint("it needs cmd.run, Python's cryptography, and its key in /etc/salt/pki/minion; or add --via ssh")
                .log(failure.noise().last()),
            None => {
                let waited = humantime::format_duration(Duration::from_secs(patience.as_secs()));
                Error::new(Code::Unreachable, format!("its minion did not answer through the master within {waited}"))
                    .hint(format!("`provision doctor {}` says why; --via ssh logs in instead", self.line().id))
            }
        }
    }
}

fn unhurried(wait: u64) -> impl Fn(Duration) -> Pace {
    move |limit| Pace::unhurried(limit, Duration::from_secs(wait))
}

/// The first sealed answer, or else the last return that was none. A master that is restarting is waited for.
async fn listen(
    courier: &Courier,
    question: &mut Question<'_>,
    patience: Duration,
    is_first_contact: bool,
) -> Result<(Option<Answer>, Option<Reply>)> {
    let (mut until, mut failure) = (Instant::now() + patience, None);
    loop {
        let returned = match question.next_answer(until).await {
            Ok(Some(returned)) => Reply::of(returned.as_str().unwrap_or_default()),
            Ok(None) => return Ok((None, failure)),
            Err(error) if error.code == Code::ConnectionLost || Instant::now() >= until => return Err(error),
            Err(_) => {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        match courier.open(&returned) {
            Some(answer) => return Ok((Some(answer), None)),
            // A job that a restart has killed says nothing.
            None if is_first_contact && returned.noise().next().is_some() => {
                (until, failure) = (until.min(Instant::now() + DOUBT), Some(returned))
            }
            None => {}
        }
    }
}

#[async_trait]
impl Channel for SaltRelay {
    async fn call(&self, call: &Call, limit: Option<Duration>) -> Result<Reply> {
        self.await_reply(self.submit(call, COURIER_WAIT).await?, limit.unwrap_or(STEP_TIMEOUT)).await
    }

    async fn upload(&self, call: &Call, input: Input<'_>) -> Result<Reply> {
        let id = self.line().id.clone();
        let served = self.master.serve(&id, input.bytes).await?;
        let call = Call::new("fetch_served", &[&served.name, &served.sha256]).then("eval", &[call.text()]);
        self.call(&call, Some(STEP_TIMEOUT * 6)).await
    }

    async fn client_address(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// If this fails, the watchdog closes the session by itself.
    async fn close(&self) {
        let line = self.line().clone();
        if line.is_up
            && let Ok(courier) = Courier::with(&Order::closing(&line.session), &line.key)
        {
            let pace = Pace::resumed(DOUBT * 2);
            let _ = async { listen(&courier, &mut self.ask(&courier, pace).await?, DOUBT * 2, false).await }.await;
        }
    }
}

#[async_trait]
impl Relay for SaltRelay {
    fn expect(&self, id: &MinionId, key: &PublicPem) {
        let mut line = self.line();
        (line.id, line.key) = (id.clone(), key.clone());
    }

    fn be_patient(&self, patience: Duration) {
        self.line().patience = patience;
    }

    async fn hand_over(&self, call: &Call) -> Result<()> {
        self.submit(call, 0).await.map(drop)
    }

    async fn await_stop(&self) -> Result<()> {
        let id = self.line().id.clone();
        self.master.watch(&id).await_stop().await
    }

    async fn collect(&self) -> Result<Reply> {
        self.await_reply(self.exchange(None, COURIER_WAIT, Pace::after_start).await?, STEP_TIMEOUT).await
    }
}
