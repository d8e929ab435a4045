//! The shell text that a joining machine is sent. `bootstrap/join.sh` runs it, and reports back.

use super::facts::Facts;
use super::library::LIBRARY;
use super::orders::{self, Files, Settlement};
use crate::agent::{Agent, Payload};
use crate::config::Requirement;
use crate::error::{Class, Error};
use crate::model::{AgentFolder, MinionId};
use crate::ssh::{Call, quote};

pub const SECOND_TRIAL: &str = "second_trial";

/// It only defines functions until its last line, so a transfer that is cut short does nothing.
pub fn script(url: &str, pin: &str) -> String {
    let join = include_str!("../../bootstrap/join.sh");
    format!("{}\n{join}\nURL={}\nPIN={}\njoin \"$@\"\n", *LIBRARY, quote(url), quote(pin))
}

fn then_ask(call: Call, step: &str) -> String {
    call.then("next", &[step]).text().to_owned()
}

/// Has the machine settle a run that died on it, and begin again.
pub fn settle_first(run: &str, how: Settlement) -> String {
    format!("{}introduce \"${{1-}}\"\n", how.of(run).text())
}

/// Has the machine look again, now that it knows where a first agent is to go.
pub fn want_agent_in(folder: &AgentFolder) -> String {
    format!("{}introduce \"${{1-}}\"\n", Call::new("want_agent_in", &[folder.as_str()]).text())
}

/// All that can fail before the token is spent.
pub fn prepare(
    facts: &Facts,
    agent: Option<(&Agent, &Payload)>,
    masters: &[(String, [u16; 2])],
    extensions: &[Requirement],
    bits: u16,
) -> String {
    let mut call = Call::default();
    if let Some((agent, payload)) = agent {
        let route = format!("agent/{}/{}", agent.sha256, payload.encoding.unpacker());
        let [bytes, sum, unpacker, digest] = orders::receiving(agent, payload);
        call = call.then("fetch_agent", &[&route, &bytes, &sum, &unpacker, &digest]).then("say", &["new_agent"]);
    }
    call = call.and(orders::trial(masters));
    if !extensions.is_empty() {
        call = call.and(orders::extend(extensions));
    }
    let call = call.then("mint_waiting_key", &[&bits.to_string()]);
    format!("begin_run \"$RUN\" {}\n{}", quote(orders::probed_key(facts)), then_ask(call, "claim"))
}

/// The report keeps the first trial's lines too, so a mark parts the two.
pub fn repeat_trial(masters: &[(String, [u16; 2])]) -> String {
    then_ask(Call::new("say", &[SECOND_TRIAL]).and(orders::trial(masters)), "claim")
}

pub fn configure(files: &Files<'_>, facts: &Facts) -> String {
    then_ask(orders::configure(files, facts, None), "start")
}

pub fn start() -> String {
    orders::start(None).text().to_owned() + &await_proof(true)
}

/// A minion that has stopped is noted, since the service keeps nothing between two requests.
pub fn await_proof(was_running: bool) -> String {
    let call = Call::new("diagnose", &[]);
    leave_nonce(if was_running { call } else { call.then("say", &["stopped"]) })
}

/// Goes before other orders.
pub fn withdraw(jobs: &[String]) -> String {
    orders::withdraw(jobs).text().to_owned()
}

/// For a machine that has joined before.
pub fn prove_again() -> String {
    leave_nonce(Call::default())
}

fn leave_nonce(call: Call) -> String {
    let (leaving, value) = orders::leave_nonce();
    then_ask(call.and(leaving).then("say", &["nonce", &value]), "proof")
}

pub fn finish(news: &str) -> String {
    format!("commit_run \"$RUN\"\n{}", Call::new("remove_nonce", &[]).then("say", &["joined", news]).text())
}

/// Goes after `finish`. With the ticket, the machine asks after its states until it is told `applied`.
pub fn await_states(ticket: &str) -> String {
    Call::new("say", &["ticket", ticket]).text().to_owned()
}

pub fn applied(news: &str) -> String {
    Call::new("say", &["applied", news]).text().to_owned()
}

/// It needs none of our functions, so it also serves in place of the script.
pub fn refusal(id: Option<&MinionId>, error: &Error, class: Class) -> String {
    let about = id.map_or(String::new(), |id| format!("{id}: "));
    let mut lines = vec![format!("error: {about}{:.600}", error.message)];
    lines.extend(error.log.iter().map(|line| format!("  | {line}")));
    lines.extend(error.hint.iter().map(|hint| format!("  hint: {hint}")));
    let words = Vec::from_iter(lines.iter().map(|line| quote(&line.replace(char::is_control, " "))));
    format!("printf '%s\\n' {} >&2\nexit {}\n", words.join(" "), class.exit_status())
}
