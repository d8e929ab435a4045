//! The commands that change machines.

use std::sync::Arc;

use clap::CommandFactory;

use super::args::{Cli, CommonArgs, InstallArgs, Named};
use super::confirmation::confirm;
use super::rollout;
use super::selection::{ending_for, nothing_named};
use super::setup::{self, options, usage};
use super::summary::Ending;
use super::terminal::Terminal;
use crate::commands::rollout::{Job, Rollout, check_distinct};
use crate::commands::{Among, Chosen, Tally, choose, enrol, recover, remove};
use crate::config::{Entry, Role};
use crate::error::{Result, nearest};
use crate::lifecycle::{Context, Options};

pub async fn enrol_or_remove(cli: &Cli, terminal: &Arc<Terminal>) -> Result<Ending> {
    check_usage(cli)?;
    let options = Options {
        replace: cli.replace || cli.reimaged,
        reimaged: cli.reimaged,
        check: cli.waves.check(),
        takeover: cli.takeover,
        reinstall: cli.reinstall,
        purge: cli.purge,
        keep_machine: cli.keep_machine,
        no_revoke: cli.no_revoke,
        instance: cli.instance.clone(),
        ..options(&cli.run)
    };
    let context = setup::context(&cli.common, &cli.machine.with(&cli.states), options, terminal)?;

    let tally = cli.selection.inventory()?.and_then(|inventory| Tally::of(&context, &inventory));
    let mut chosen = match cli.target()?.filter(|_| cli.destroy) {
        Some(target) => choose(&context, &target, Among::Accepted, cli.selection.profile.as_deref()).await?,
        None => Chosen { entries: cli.selection.entries(&context).await?, ..Chosen::default() },
    };
    if cli.retry_failed {
        let no_file =
            || usage("--retry-failed is about the last run of a file", "name it with -m, --roster or --hosts");
        tally.as_ref().ok_or_else(no_file)?.keep_unfinished(&mut chosen.entries, cli.destroy)?;
        if chosen.entries.is_empty() {
            context.events.note("its last run has left nothing undone");
            return Ok(None);
        }
    }
    let rollout = if cli.destroy {
        removal(&context, cli, &chosen).await?
    } else {
        enrolment(&context, cli, &chosen.entries).await?
    };
    let Some(tally) = tally else {
        return Ok(ending_for(
            &chosen,
            rollout::run(&context, rollout, &cli.run, cli.waves.waves(), terminal).await.ending(),
            terminal,
        ));
    };

    let taken = tally.begin(&chosen.entries, &rollout.jobs, cli.destroy).await;
    let summary = rollout::run(&context, rollout, &cli.run, cli.waves.waves(), terminal).await;
    tally.note(&taken, |id| !summary.unfinished.contains(id)).await;
    if (1..taken.len()).contains(&summary.unfinished.len()) && !cli.run.dry_run {
        context.events.note("with --retry-failed, the same command takes only the machines that are not done");
    }
    Ok(summary.ending())
}

async fn removal(context: &Context, cli: &Cli, chosen: &Chosen) -> Result<Rollout> {
    let rollout = remove::removal(context, &chosen.entries).await?;
    if cli.machine.host.is_some() || cli.instance.is_some() {
        check_distinct(&rollout.jobs, context)?;
    }
    if chosen.by_claim {
        context.events.warn("grains, addresses and pillar can be a minion's own claim, so any minion can put itself on this list, or keep itself off it");
    }
    if !cli.run.dry_run {
        confirm(context, remove::listing(&rollout), cli.run.yes, "nothing was removed").await?;
    }
    Ok(rollout)
}

async fn enrolment(context: &Context, cli: &Cli, entries: &[Entry]) -> Result<Rollout> {
    let rollout = enrol::enrolment(context, entries, None).await?;
    let first = |role| rollout.jobs.iter().filter_map(Job::plan).find(|plan| plan.role == role);
    if let (Some(master), Some(_), []) = (first(Role::Master), first(Role::Minion), &cli.common.master[..]) {
        return Err(usage(
            format!("{} is to be a master, so it is not clear whose minions the others are", master.id),
            format!("add --master ssh://{}, or name the master and the others in separate runs", master.id),
        ));
    }
    Ok(rollout)
}

fn check_usage(cli: &Cli) -> Result<()> {
    if cli.destroy {
        return cli.target()?.map(drop).ok_or_else(nothing_named);
    } else if cli.selection.inventory()?.is_some() {
        return Ok(());
    }
    let ids = setup::ids(&cli.selection.names)?;
    let first = ids.first().ok_or_else(|| usage("no machine is named", "for example: provision -p saltify newhost"))?;
    if cli.selection.profile.is_some() {
        return Ok(());
    }
    let program = Cli::command();
    Err(match nearest(first.as_str(), program.get_subcommands().map(clap::Command::get_name).chain(["help"])) {
        Some(meant) if meant == first.as_str() => {
            usage(format!("`{meant}` comes after a flag"), format!("the command comes first: provision {meant} FLAGS"))
        }
        Some(meant) => usage(
            format!("there is no command `{first}`"),
            format!("did you mean `provision {meant}`? A machine needs a profile, such as -p saltify"),
        ),
        None => usage(
            "no profile is given",
            format!("for a machine that exists already: provision -p saltify {}", cli.selection.names[0]),
        ),
    })
}

pub async fn install_master(
    profile: &str,
    InstallArgs { reinstall, named }: &InstallArgs,
    common: &CommonArgs,
    terminal: &Arc<Terminal>,
) -> Result<Ending> {
    let options = Options { reinstall: *reinstall, ..options(&named.run) };
    let context = setup::context(common, &named.machine, options, terminal)?;
    let entries = setup::entries(&named.names, Some(profile))?;
    let rollout = enrol::enrolment(&context, &entries, Some(Role::Master)).await?;
    Ok(rollout::run(&context, rollout, &named.run, Default::default(), terminal).await.ending())
}

pub async fn recover(named: &Named, common: &CommonArgs, terminal: &Arc<Terminal>) -> Result<Ending> {
    let master_was_changing = named.names.is_empty() && super::master::recover(named, common, terminal).await?;
    let context = setup::context(common, &named.machine, options(&named.run), terminal)?;
    let rollout = recover::recovery(&context, &setup::ids(&named.names)?).await?;
    if rollout.jobs.is_empty() && !master_was_changing {
        context.events.note("no run was left unfinished");
    }
    let ending = rollout::run(&context, rollout, &named.run, Default::default(), terminal).await.ending();
    if named.names.is_empty() && !named.run.dry_run {
        recover::tidy(&context).await?;
    }
    Ok(ending)
}
