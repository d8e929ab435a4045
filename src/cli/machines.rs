//! The commands that change machines.

use std::sync::Arc;

use clap::CommandFactory;

use super::Ending;
use super::args::{Cli, CommonArgs, Named};
use super::rollout::{self, check_distinct};
use super::setup::{self, options, usage};
use super::terminal::Terminal;
use crate::commands::{Rollout, Task};
use crate::config::{Entry, Plan, Remarks, Role};
use crate::error::{Code, Error, Result, nearest};
use crate::lifecycle::{Context, Goal, Options, describe_removal};

pub async fn enrol_or_remove(cli: &Cli, terminal: &Arc<Terminal>) -> Result<Ending> {
    check_usage(cli)?;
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

    let entries = cli.selection.entries(&context)?;
    let (task, rollout) = match cli.destroy {
        true => (Task::Remove, removal(&context, cli, &entries).await?),
        false => (Task::Enrol(Goal::Enrol), enrolment(&context, cli, &entries).await?),
    };
    Ok(rollout::run(&context, task, rollout, terminal).await)
}

async fn removal(context: &Context, cli: &Cli, entries: &[Entry]) -> Result<Rollout> {
    let mut plans = Vec::new();
    for entry in entries {
        plans.push(context.plan_removal(entry).await?);
    }
    if cli.machine.host.is_some() || cli.instance.is_some() {
        check_distinct(&plans, context)?;
    }
    if !cli.run.dry_run {
        confirm_removal(context, &plans, cli.run.yes).await?;
    }
    let reversed = rollout::requirements(entries, &plans).into_iter().map(|(machine, required)| (required, machine));
    Ok(Rollout { requirements: reversed.collect(), ..rollout::of(plans, &cli.run) })
}

async fn enrolment(context: &Context, cli: &Cli, entries: &[Entry]) -> Result<Rollout> {
    let (plans, remarks) = plan_enrolments(context, entries).await?;
    check_distinct(&plans, context)?;
    remarks.tell(&context.events);
    // One machine's run does this first of all, and reports it under its id.
    for plan in plans.iter().filter(|_| plans.len() > 1) {
        let checked = context.check_secrets(plan).await.err().filter(|error| error.code == Code::Secret);
        checked.map_or(Ok(()), |error| Err(Error { message: format!("{}: {error}", plan.id), ..error }))?;
    }
    if let Some(master) = plans.iter().find(|plan| plan.role == Role::Master)
        && plans.iter().any(|plan| plan.role == Role::Minion)
        && cli.common.master.is_empty()
    {
        return Err(usage(
            format!("{} is to be a master, so it is not clear whose minions the others are", master.id),
            format!("add --master ssh://{}, or name the master and the others in separate runs", master.id),
        ));
    }
    Ok(Rollout { requirements: rollout::requirements(entries, &plans), ..rollout::of(plans, &cli.run) })
}

async fn plan_enrolments(context: &Context, entries: &[Entry]) -> Result<(Vec<Plan>, Remarks)> {
    let (mut plans, mut remarks) = (Vec::new(), Remarks::default());
    for entry in entries {
        let resolved = context.settings.resolve(entry, &context.overrides)?;
        remarks.add(&resolved.remarks);
        plans.push(context.plan(resolved).await?);
    }
    Ok((plans, remarks))
}

fn check_usage(cli: &Cli) -> Result<()> {
    if cli.selection.inventory()?.is_some() {
        return Ok(());
    }
    let ids = setup::ids(&cli.selection.names)?;
    let first = ids.first().ok_or_else(|| usage("no machine is named", "for example: provision -p saltify newhost"))?;
    if cli.destroy || cli.selection.profile.is_some() {
        return Ok(());
    }
    Err(match nearest(first.as_str(), Cli::command().get_subcommands().map(clap::Command::get_name)) {
        Some(meant) if meant == first.as_str() => {
            usage(format!("`{meant}` comes after a flag"), format!("the command comes first: provision {meant} FLAGS"))
        }
        Some(meant) => usage(
            format!("there is no command `{first}`"),
            format!("did you mean `provision {meant}`? A machine needs a profile, such as -p saltify"),
        ),
        None => {
            usage("no profile is given", format!("for a machine that exists already: provision -p saltify {first}"))
        }
    })
}

async fn confirm_removal(context: &Context, plans: &[Plan], yes: bool) -> Result<()> {
    let mut lines = Vec::new();
    for plan in plans {
        let steps = describe_removal(context, plan).await?;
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
    let mut plans = Vec::new();
    for id in setup::ids(&named.names)? {
        let record = context.store.record(&id)?.filter(|record| record.minion.is_some()).ok_or_else(|| {
            usage(
                format!("there is no record of a minion {id}"),
                format!("`provision -p saltify {id}` enrols or adopts it"),
            )
        })?;
        plans.push(context.plan_for(&record).await?);
    }
    if plans.is_empty() || named.machine.host.is_some() {
        check_distinct(&plans, &context)?;
    }
    Ok(rollout::run(&context, Task::Enrol(goal), rollout::of(plans, &named.run), terminal).await)
}

pub async fn install_master(
    profile: &str,
    named: &Named,
    common: &CommonArgs,
    terminal: &Arc<Terminal>,
) -> Result<Ending> {
    let context = setup::context(common, &named.machine, options(&named.run), terminal)?;
    let entries = Vec::from_iter(setup::ids(&named.names)?.into_iter().map(|id| Entry::new(id, Some(profile))));
    let (mut plans, remarks) = plan_enrolments(&context, &entries).await?;
    plans.iter_mut().for_each(|plan| plan.role = Role::Master);
    remarks.tell(&context.events);
    check_distinct(&plans, &context)?;
    Ok(rollout::run(&context, Task::Enrol(Goal::Enrol), rollout::of(plans, &named.run), terminal).await)
}

pub async fn recover(named: &Named, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let master_was_changing = named.names.is_empty() && super::master::recover(named, common, terminal).await?;
    let context = setup::context(common, &named.machine, options(&named.run), terminal)?;
    let ids = if named.names.is_empty() { context.store.unsettled_ids()? } else { setup::ids(&named.names)? };
    let mut plans = Vec::new();
    for id in ids {
        if let Some(journal) = context.store.journal(&id)? {
            let resolved = context.resolve_record(&journal.record, None, &context.overrides);
            plans.push(context.plan_to_settle(&journal.record, resolved).await?);
        }
    }
    if plans.is_empty() {
        if !master_was_changing {
            context.events.note("no run was left unfinished");
        }
        return Ok(None);
    }
    Ok(rollout::run(&context, Task::Recover, rollout::of(plans, &named.run), terminal).await)
}
