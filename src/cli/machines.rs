//! The commands that change machines.

use std::collections::HashSet;
use std::sync::Arc;

use clap::CommandFactory;

use super::Ending;
use super::args::{Cli, CommonArgs, Named, RunArgs};
use super::results::show;
use super::setup::{self, options};
use super::terminal::Terminal;
use crate::config::Plan;
use crate::enrol::{Context, Goal, Options, Report, describe_removal};
use crate::error::{Class, Code, Error, Result, nearest};
use crate::fleet::{self, Task};
use crate::model::MinionId;

fn usage(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(Code::Usage, message).hint(hint)
}

pub async fn enrol_or_remove(cli: &Cli, terminal: &Arc<Terminal>) -> Result<Ending> {
    let ids = setup::ids(&cli.names)?;
    let Some(first) = ids.first() else {
        return Err(usage("no machine is named", "for example: provision -p saltify newhost"));
    };
    if !cli.destroy && cli.profile.is_none() {
        let command = Cli::command();
        return Err(match nearest(first.as_str(), command.get_subcommands().map(clap::Command::get_name)) {
            Some(meant) => usage(
                "no profile is given",
                format!("did you mean `provision {meant}`? A command comes before any flag"),
            ),
            None => {
                usage("no profile is given", format!("for a machine that exists already: provision -p saltify {first}"))
            }
        });
    }
    let options = Options {
        replace: cli.replace,
        takeover: cli.takeover,
        purge: cli.purge,
        keep_machine: cli.keep_machine,
        no_revoke: cli.no_revoke,
        instance: cli.instance.clone(),
        ..options(&cli.run)
    };
    let context = setup::context(&cli.common, &cli.machine, options, terminal)?;

    let plan = |id: MinionId| {
        let record = if cli.destroy {
            context.store.record(&id)?.or(context.store.journal(&id)?.map(|journal| journal.record))
        } else {
            None
        };
        match (record, &cli.profile) {
            (Some(record), _) => context.plan_for(&record),
            (None, Some(profile)) => context.settings.plan(profile, id, &context.overrides),
            (None, None) => context.settings.plain_plan(id, &context.overrides),
        }
    };
    let plans: Vec<Plan> = ids.into_iter().map(plan).collect::<Result<_>>()?;
    if !cli.destroy || cli.machine.host.is_some() || cli.instance.is_some() {
        check_count(&plans, &context)?;
    }
    if cli.destroy && !cli.run.dry_run {
        confirm_removal(&context, &plans, cli.run.yes).await?;
    }
    Ok(run(&context, if cli.destroy { Task::Remove } else { Task::Enrol(Goal::Enrol) }, plans, &cli.run, terminal)
        .await)
}

async fn confirm_removal(context: &Context, plans: &[Plan], yes: bool) -> Result<()> {
    let mut lines = Vec::new();
    for plan in plans {
        let steps = describe_removal(context, plan, context.store.record(&plan.id)?.as_ref());
        lines.push(format!("{}: {}", plan.id, steps.join(", and ")));
    }
    match context.credentials.prompter() {
        _ if yes => lines.into_iter().for_each(|line| context.events.note(line)),
        Some(prompter) if prompter.confirm(&format!("{}\nGo on?", lines.join("\n"))).await => {}
        Some(_) => {
            return Err(Error::new(
                if context.cancel.is_cancelled() { Code::Interrupted } else { Code::Usage },
                "nothing was removed",
            ));
        }
        None => return Err(usage("there is no terminal on which to confirm this", "add -y").log(lines)),
    }
    Ok(())
}

/// `rekey` and `upgrade`.
pub async fn change(goal: Goal, named: &Named, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let context = setup::context(common, &named.machine, options(&named.run), terminal)?;
    let plan = |id: MinionId| match context.store.record(&id)? {
        Some(record) if record.minion.is_some() => context.plan_for(&record),
        _ => Err(usage(
            format!("there is no record of a minion {id}"),
            format!("`provision -p saltify {id}` enrols or adopts it"),
        )),
    };
    let plans = setup::ids(&named.names)?.into_iter().map(plan).collect::<Result<Vec<_>>>()?;
    if plans.is_empty() || named.machine.host.is_some() {
        check_count(&plans, &context)?;
    }
    Ok(run(&context, Task::Enrol(goal), plans, &named.run, terminal).await)
}

pub async fn install_master(
    profile: &str,
    named: &Named,
    common: &CommonArgs,
    terminal: &Arc<Terminal>,
) -> Result<Ending> {
    let context = setup::context(common, &named.machine, options(&named.run), terminal)?;
    let plan =
        |id| context.settings.plan(profile, id, &context.overrides).map(|plan| Plan { make_master: true, ..plan });
    let plans = setup::ids(&named.names)?.into_iter().map(plan).collect::<Result<Vec<_>>>()?;
    check_count(&plans, &context)?;
    Ok(run(&context, Task::Enrol(Goal::Enrol), plans, &named.run, terminal).await)
}

fn check_count(plans: &[Plan], context: &Context) -> Result<()> {
    match plans {
        [] => Err(usage("no machine is named", "give its NAME last")),
        [first, second, ..]
            if context.options.instance.is_some()
                || (first.host.is_some() && first.host == second.host && first.ssh.port == second.ssh.port) =>
        {
            Err(usage(
                "--host or --instance is one machine, but several are named",
                "run once for each, or let each NAME be its address",
            ))
        }
        _ => Ok(()),
    }
}

pub async fn recover(named: &Named, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let master_was_changing = named.names.is_empty() && super::master::recover(named, common, terminal).await?;
    let context = setup::context(common, &named.machine, options(&named.run), terminal)?;
    let ids = if named.names.is_empty() { context.store.unsettled_ids()? } else { setup::ids(&named.names)? };
    let mut plans = Vec::new();
    for id in ids {
        plans.extend(context.store.journal(&id)?.map(|journal| context.plan_for(&journal.record)).transpose()?);
    }
    if plans.is_empty() {
        if !master_was_changing {
            context.events.note("no run was left unfinished");
        }
        return Ok(None);
    }
    Ok(run(&context, Task::Recover, plans, &named.run, terminal).await)
}

async fn run(context: &Arc<Context>, task: Task, plans: Vec<Plan>, args: &RunArgs, terminal: &Terminal) -> Ending {
    let mut endings = HashSet::new();
    let finished = |report: Report| {
        endings.insert(report.error.as_ref().map(Error::class));
        show(&report, terminal);
    };
    fleet::run(context, task, plans, args.jobs.get().into(), finished).await;
    match Vec::from_iter(endings).as_slice() {
        [ending] => *ending,
        mixed if mixed.contains(&Some(Class::Interrupted)) => Some(Class::Interrupted),
        _ => Some(Class::Failed),
    }
}
