//! What the user has asked for around a first enrolment: files and commands.

use std::time::Duration;

use regex::Regex;
use serde_json::Value;
use tokio::time::Instant;

use crate::config::{Plan, Role, ShellLine};
use crate::error::{Code, Error, Result};
use crate::lifecycle::tx::Tx;
use crate::machine::{COMMAND_TIMEOUT, FileCopy, Machine, Ran, SaltCall};
use crate::model::{Stage, States};

pub const BUSY_PAUSE: Duration = Duration::from_secs(3);

/// As lines of a plan. A file that is missing stops the run here.
pub fn listed(Plan { actions, .. }: &Plan) -> Result<Vec<String>> {
    let counts = [
        (FileCopy::list(&actions.files)?.len(), "copy the files of file_map"),
        (actions.before.len(), "run preflight_cmds"),
        (actions.after.len(), "run inline_script"),
        (actions.sync.iter().len(), "sync its modules"),
        (actions.start_action.iter().len(), "run start_action"),
    ];
    Ok(counts.iter().filter(|(count, _)| *count > 0).map(|(_, change)| change.to_string()).collect())
}

/// They may be what lets the machine reach the master.
pub async fn before(tx: &Tx<'_>, machine: &Machine) -> Result<()> {
    for file in FileCopy::list(&tx.plan.actions.files)? {
        machine.copy_file(&file).await?;
    }
    for line in &tx.plan.actions.before {
        run_line(tx, machine, "preflight_cmds", line).await?;
    }
    Ok(())
}

pub async fn after(tx: &mut Tx<'_>, machine: &Machine) -> Result<()> {
    let calls = salt_calls(tx.plan);
    if !calls.is_empty() {
        tx.enter(Stage::Finish).await?;
    }
    for SaltCall { key, line, runs_states } in &calls {
        if *runs_states { run_states(tx, machine, line).await? } else { run_line(tx, machine, key, line).await? }
    }
    Ok(())
}

pub fn salt_calls(Plan { actions, .. }: &Plan) -> Vec<SaltCall> {
    let call = |key, arguments: &str, origin: &str, runs_states| {
        let text = format!("salt-call --retcode-passthrough --no-color {arguments}");
        SaltCall { key, line: ShellLine { text, origin: origin.into() }, runs_states }
    };
    let sync =
        actions.sync.map(|kind| call("sync_after_install", &format!("saltutil.sync_{kind}"), "the settings", false));
    let start = actions.start_action.as_ref().map(|line| match unqueued(&line.text) {
        Some(text) => call("start_action", &format!("--out=json {text}"), &line.origin, true),
        None => call("start_action", &line.text, &line.origin, false),
    });
    sync.into_iter().chain(start).collect()
}

/// `None` if it is no state run. Told to queue, a busy salt-call would hand the run to the minion and exit 0.
fn unqueued(arguments: &str) -> Option<String> {
    let pattern = |text| Regex::new(text).expect("a valid pattern");
    let function = pattern(
        r#"^(\s*(-\S+\s+(\w+\s+)?)*['"]?state\.(apply|highstate|sls|sls_id|top|single|high|low)['"]?)(\s|;|$)"#,
    );
    let (start, rest) = arguments.split_at(function.captures(arguments)?.get(1)?.end());
    Some(format!("{start} queue=False{}", pattern(r"\squeue=\w+").replace(rest, "")))
}

/// It waits its turn by trying again.
async fn run_states(tx: &Tx<'_>, machine: &Machine, line: &ShellLine) -> Result<()> {
    let (began, mut has_waited) = (Instant::now(), false);
    while must_wait(tx, line, machine.run_states(&line.text).await?, began.elapsed() < COMMAND_TIMEOUT).await? {
        if !std::mem::replace(&mut has_waited, true) {
            tx.events.note("start_action waits for a state run of the minion's own");
        }
        tokio::time::sleep(BUSY_PAUSE.max(began.elapsed() / 10)).await;
    }
    Ok(())
}

/// Judges a state run. `true` if it has met another, and `may_wait` for that.
pub async fn must_wait(tx: &Tx<'_>, line: &ShellLine, mut ran: Ran, may_wait: bool) -> Result<bool> {
    let mask = tx.cx.credentials.secrets.mask(&tx.plan.pillar).await;
    let returned = serde_json::Deserializer::from_str(&ran.result).into_iter::<Value>().next().and_then(Result::ok);
    let states = returned.map(|returned| States::read(&returned["local"], &mask));
    match states.and_then(|states| Some((states.trouble()?, states))) {
        Some((_, states)) if states.met_another_run() && may_wait => Ok(true),
        Some((trouble, states)) => Err(Error::new(
            Code::CommandFailed,
            format!("start_action ({}): {trouble}", line.origin),
        )
        .hint(
            "mend that and try again. With --apply or `apply` in its place, a failed state leaves the minion enrolled",
        )
        .log(states.lines(15))),
        None => {
            // The line has asked for another form of output.
            let last = Vec::from_iter(ran.result.lines().rev().take(20).map(&mask));
            ran.output.extend(last.into_iter().rev());
            judge(tx, "start_action", line, ran).map(|()| false)
        }
    }
}

/// The run is committed by now, so a line may even reboot the machine. As in salt-cloud, a failure only warns.
pub async fn last(tx: &mut Tx<'_>) {
    let plan = tx.plan;
    if matches!(plan.role, Role::Master | Role::Agent)
        && (plan.actions.start_action.is_some() || plan.actions.sync.is_some())
    {
        tx.events.warn("it has no minion, so start_action and sync_after_install are not run");
    }
    if plan.role != Role::Minion && !(plan.extensions.wanted.is_empty() && plan.pillar.values.is_empty()) {
        tx.events.warn("it has no minion, so it is given no extensions and no pillar");
    }
    if plan.role != Role::Minion && plan.apply.is_some() {
        tx.events.warn("it has no minion, so no states are applied");
    }
    let Some(machine) = tx.run().machine.clone() else { return };
    for line in &plan.actions.after {
        match tx.cx.interruptible(plan, run_line(tx, &machine, "inline_script", line)).await {
            Ok(()) => {}
            Err(error) if error.code == Code::CommandFailed => tx.events.warn(error.message),
            Err(error) => return tx.events.warn(format!("inline_script stops at {}: {error}", line.origin)),
        }
    }
}

async fn run_line(tx: &Tx<'_>, machine: &Machine, key: &str, line: &ShellLine) -> Result<()> {
    judge(tx, key, line, machine.run_line(&line.text).await?)
}

pub fn judge(tx: &Tx<'_>, key: &str, line: &ShellLine, mut ran: Ran) -> Result<()> {
    // Bash quotes the line in which it finds a syntax error.
    let is_quoted =
        |printed: &String| line.text.lines().any(|own| !own.is_empty() && printed.ends_with(&format!("{own}'")));
    ran.output.retain(|printed| !is_quoted(printed));
    ran.output.iter().for_each(|printed| tx.events.debug(format!("{key}: {printed}")));
    ran.exit_status.map_or(Ok(()), |status| {
        Err(Error::new(Code::CommandFailed, format!("{key} ({}) ended with status {status}", line.origin))
            .hint("mend the command and try again; what it did itself is not undone")
            .log(ran.output))
    })
}
