//! `provision doctor`

use std::cell::Cell;
use std::sync::Arc;

use super::args::{CommonArgs, DoctorArgs, MachineArgs};
use super::setup::{self, usage};
use super::status::PATIENCE;
use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::{self, Among, Verdict, choose};
use crate::error::{Class, Code, Result};
use crate::lifecycle::Options;
use crate::lifecycle::policy::diagnosis::Finding;

pub async fn run(args: &DoctorArgs, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let machine = MachineArgs {
        host: args.host.clone(),
        identity: args.identity.clone(),
        jump: args.jump.clone(),
        ssh_config: args.ssh_config.clone(),
        host_key: args.host_key.clone(),
        accept_new_host_key: args.accept_new_host_key,
        ..MachineArgs::default()
    };
    let (target, is_healthy) = (args.look.targets.target()?, Cell::new(true));
    let finished = |verdict: Verdict| {
        is_healthy.set(is_healthy.get() && verdict.healthy);
        show(&verdict, terminal);
    };
    match (target, setup::context(common, &machine, Options::default(), terminal)) {
        (None, Err(error)) if error.code == Code::Settings => {
            finished(Verdict::new(None, false, vec![Finding::of("settings", &error)]))
        }
        (None, context) => finished(commands::checkup(&*context?).await),
        (Some(target), context) => {
            let context = context?;
            let chosen = choose(&context, &target, Among::Known, None).await?;
            if (args.host.is_some() || args.host_key.is_some()) && chosen.entries.len() > 1 {
                return Err(usage("--host and --host-key are about one machine, and several are chosen", "name one"));
            }
            commands::doctor(&context, &chosen, args.look.timeout.unwrap_or(PATIENCE), finished).await?;
        }
    }
    Ok((!is_healthy.get()).then_some(Class::Failed))
}

fn show(verdict: &Verdict, terminal: &Terminal) {
    let about = verdict.id.as_deref().unwrap_or("the master and provision");
    if terminal.json {
        return terminal.print_json(verdict);
    } else if verdict.healthy {
        let doubt = if verdict.examined { "" } else { ", as far as the master can tell; its machine was not examined" };
        terminal.print(&format!("{about}: healthy{doubt}"));
    }
    for Finding { code, message, hint } in &verdict.findings {
        let prefix = verdict.id.as_ref().map_or(String::new(), |id| format!("{id}: "));
        terminal.print(&format!("{prefix}{code}: {message}"));
        terminal.print(&format!("  fix: {hint}"));
    }
}
