//! The shell text that a joining machine is sent. `bootstrap/join.sh` runs it, and reports back.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::actions::{FileCopy, SaltCall};
use super::facts::Facts;
use super::library::CALLERS_LIBRARY;
use super::orders::{self, Files, Settlement};
use crate::agent::{Agent, Payload};
use crate::config::{Fetch, Requirement, ShellLine};
use crate::error::{Class, Code, Error, OrFail, Result};
use crate::model::{AgentFolder, MinionId};
use crate::ssh::{Call, quote};

pub const SECOND_TRIAL: &str = "second_trial";

/// It only defines functions until its last line, so a transfer that is cut short does nothing.
pub fn script(url: &str, pin: &str) -> String {
    format!("{}\nURL={}\nPIN={}\njoin \"$@\"\n", *CALLERS_LIBRARY, quote(url), quote(pin))
}

/// For a line with no token, whose arguments say the rest.
pub fn script_by_identity(pin: &str) -> String {
    format!("{}\nt=\nURL=$1\nPROFILE=$2\nTAKEOVER=${{3-}}\nPIN={}\njoin\n", *CALLERS_LIBRARY, quote(pin))
}

/// For the script that `prepare_to_leave` has written.
pub fn script_to_leave() -> String {
    format!("{}\nt=\nleave\n", *CALLERS_LIBRARY)
}

pub fn answer_challenge(challenge: &str, fetch: &Fetch, audience: &str) -> String {
    let (function, source) = match fetch {
        Fetch::Command(line) => ("proof_by_command", line),
        Fetch::Aws(root) => ("proof_by_aws", root),
        Fetch::Gce(root) => ("proof_by_gce", root),
    };
    Call::new("answer_challenge", &[challenge, function, source, audience]).text().to_owned()
}

/// Goes before a refusal, which then counts only if the machine has tried often enough.
pub const ATTEST_ANEW: &str = "[ -z \"${may_repeat-}\" ] || { stale=yes; return 0; }\n";

pub fn keep_pass(pass: &str) -> String {
    Call::new("keep_pass", &[pass]).text().to_owned()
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

/// All that can fail before the right to join is spent.
pub struct Preparation<'a> {
    pub files: Vec<FileCopy>,
    pub commands: &'a [ShellLine],
    pub agent: Option<(Agent, PathBuf, Payload)>,
    pub masters: &'a [(String, [u16; 2])],
    pub wheels: Vec<PathBuf>,
    pub extensions: &'a [Requirement],
    pub take_over: bool,
    /// `None` for a minion that keeps its key.
    pub key_bits: Option<u16>,
}

impl Preparation<'_> {
    /// `route_to` gives the route by which this machine alone can fetch a file of that size.
    pub fn orders(&self, facts: &Facts, route_to: impl Fn(&Path, u64) -> String) -> Result<String> {
        let metadata =
            |path: &Path| path.metadata().or_fail(Code::Settings, || format!("can't read {}", path.display()));
        let download = |call: Call, route: &str, what: &str, function: &str, arguments: &[String]| {
            let arguments = arguments.iter().map(String::as_str);
            call.then("download", &Vec::from_iter([route, what, function].into_iter().chain(arguments)))
        };
        let mut call = Call::default();
        for file in &self.files {
            let found: Metadata = metadata(&file.local)?;
            call =
                download(call, &route_to(&file.local, found.len()), "a file", "receive_file", &file.receiving(&found));
        }
        for (index, line) in self.commands.iter().enumerate() {
            call = call.then("act", &[&format!("before {index}"), "run_line", &line.text]);
        }
        if let Some((agent, file, payload)) = &self.agent {
            // The usual route is closed to a right that is spent.
            let route = match self.key_bits {
                Some(_) => format!("agent/{}/{}", agent.sha256, payload.packing.encoding.unpacker()),
                None => route_to(file, payload.bytes),
            };
            call = download(call, &route, "the agent", "receive_agent", &orders::receiving(agent, payload));
            call = call.then("say", &["new_agent"]);
        }
        call = call.and(orders::trial(self.masters));
        for wheel in &self.wheels {
            let (bytes, name) = (metadata(wheel)?.len(), wheel.file_name().unwrap_or_default().to_string_lossy());
            call =
                download(call, &route_to(wheel, bytes), "a wheel", "receive_wheel", &[bytes.to_string(), name.into()]);
        }
        if !self.extensions.is_empty() {
            call = call.and(orders::extend(self.extensions));
        }
        if self.take_over {
            call = call.then("say", &["take_over"]);
        }
        if let Some(bits) = self.key_bits {
            call = call.then("mint_waiting_key", &[&bits.to_string()]);
        }
        Ok(format!("begin_run \"$RUN\" {}\n{}", quote(orders::probed_key(facts)), then_ask(call, "claim")))
    }
}

/// The report keeps the first trial's lines too, so a mark parts the two.
pub fn repeat_trial(masters: &[(String, [u16; 2])]) -> String {
    then_ask(Call::new("say", &[SECOND_TRIAL]).and(orders::trial(masters)), "claim")
}

pub fn configure(files: &Files<'_>, facts: &Facts, is_to_leave: bool) -> String {
    let mut call = orders::configure(files, facts, None);
    if is_to_leave {
        let script = include_str!("../../bootstrap/services/leave.sh");
        call = call.then("prepare_to_leave", &[script, include_str!("../../bootstrap/services/leave.service")]);
    }
    then_ask(call, "start")
}

pub fn start() -> String {
    orders::start(None).text().to_owned() + &await_proof(true)
}

/// A minion that has stopped is noted, since the service keeps nothing between two requests.
pub fn await_proof(was_running: bool) -> String {
    let call = Call::new("diagnose", &[]);
    leave_nonce(if was_running { call } else { call.then("say", &["stopped"]) }, "proof")
}

/// Runs the `calls` from the `first` on, after a `pause` in seconds. The minion must then answer once more.
pub fn act(calls: &[SaltCall], first: usize, pause: u64) -> String {
    let mut call = Call::new("sleep", &[&pause.to_string()]);
    for (index, SaltCall { line, runs_states, .. }) in calls.iter().enumerate().skip(first) {
        let function = if *runs_states { "run_states" } else { "run_line" };
        call = call.then("act", &[&format!("after {index}"), function, &line.text]);
    }
    call.then("note", &["acted"]).text().to_owned() + &await_proof(true)
}

/// Goes before other orders.
pub fn withdraw(jobs: &[String]) -> String {
    orders::withdraw(jobs).text().to_owned()
}

/// For a machine that has joined before.
pub fn show_nonce(step: &str) -> String {
    leave_nonce(Call::default(), step)
}

fn leave_nonce(call: Call, step: &str) -> String {
    let (leaving, value) = orders::leave_nonce();
    then_ask(call.and(leaving).then("say", &["nonce", &value]), step)
}

/// The `last` lines are run after the commit.
pub fn finish(news: &str, last: &[ShellLine]) -> String {
    let mut call = Call::new("remove_nonce", &[]).then("say", &["joined", news]);
    if !last.is_empty() {
        let run = |lines: Call, line: &ShellLine| {
            lines.then("try_line", &[&format!("inline_script ({})", line.origin), &line.text])
        };
        call = call.then("afterwards", &[last.iter().fold(Call::default(), run).text()]);
    }
    format!("commit_run \"$RUN\"\n{}", call.text())
}

pub fn has_left(news: &str) -> String {
    Call::new("forget_minion", &[]).then("say", &["left", news]).text().to_owned()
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
