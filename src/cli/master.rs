//! `provision master sign`, `rotate` and `setup-pillar`

use std::sync::Arc;

use serde_json::json;

use super::args::{ChangeArgs, CommonArgs, MachineArgs, Named, RunArgs, WaveArgs};
use super::terminal::Terminal;
use super::{results, setup};
use crate::commands::rollout::Pace;
use crate::commands::{self, Change};
use crate::error::{Code, Error, Result};
use crate::lifecycle::Options;
use crate::model::Outcome;

pub async fn sign(args: &ChangeArgs, waves: &WaveArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<()> {
    let outcome = with_change(&args.run, &args.machine, args.force, waves, common, terminal, commands::sign).await?;
    show(outcome, terminal);
    Ok(())
}

pub async fn rotate(args: &ChangeArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<()> {
    let outcome =
        with_change(&args.run, &args.machine, args.force, &WaveArgs::default(), common, terminal, commands::rotate)
            .await?;
    show(outcome, terminal);
    Ok(())
}

pub async fn set_up_pillar(
    options: Options,
    may_restart: bool,
    common: &CommonArgs,
    terminal: &Arc<Terminal>,
) -> Result<()> {
    let context = setup::context(common, &MachineArgs::default(), options, terminal)?;
    for master in &context.masters.0 {
        let changes = commands::set_up_pillar(&context, master, may_restart).await?;
        let outcome = match (changes.is_empty(), context.options.dry_run) {
            (true, _) => Outcome::Unchanged,
            (_, true) => Outcome::Planned,
            _ => Outcome::Updated,
        };
        if terminal.json {
            terminal
                .print_json(&json!({"id": null, "master": master.to_string(), "outcome": outcome, "changes": changes}));
        } else {
            terminal.print(&format!("the master at {master}: {outcome}"));
            changes.iter().for_each(|change| terminal.print(&format!("  - {change}")));
        }
    }
    Ok(())
}

/// `false` if no change to the master was cut short.
pub async fn recover(named: &Named, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<bool> {
    let found = with_change(
        &named.run,
        &named.machine,
        false,
        &WaveArgs::default(),
        common,
        terminal,
        commands::recover_master,
    )
    .await?;
    if found {
        show(if named.run.dry_run { Outcome::Planned } else { Outcome::Updated }, terminal);
    }
    Ok(found)
}

async fn with_change<T>(
    run: &RunArgs,
    machine: &MachineArgs,
    force: bool,
    waves: &WaveArgs,
    common: &CommonArgs,
    terminal: &Arc<Terminal>,
    work: impl AsyncFnOnce(&Change<'_>) -> Result<T>,
) -> Result<T> {
    if machine.host.is_some() || machine.host_key.is_some() {
        return Err(Error::new(
            Code::Usage,
            "--host and --host-key are about one machine, and this command is about all",
        )
        .hint("a master on another machine is named with --master ssh://USER@HOST"));
    }
    let options = Options { changes_master: true, keep_on_failure: false, check: waves.check(), ..setup::options(run) };
    let context = setup::context(common, machine, options, terminal)?;
    let finished = |report| results::show(&report, terminal);
    let pace = Pace { waves: waves.waves(), ..Pace::of(run.jobs.get().into()) };
    let result = work(&Change { context: &context, force, pace, finished: &finished }).await;
    terminal.end_all_progress();
    result
}

fn show(outcome: Outcome, terminal: &Terminal) {
    if terminal.json {
        terminal.print_json(&json!({"id": null, "outcome": outcome}));
    } else {
        terminal.print(&format!("the master: {outcome}"));
    }
}
