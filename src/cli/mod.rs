//! The `provision` command.

mod adopt;
mod agents;
mod args;
mod audit;
mod bars;
mod catalogue;
mod changes;
mod confirmation;
mod doctor;
mod foreign_flags;
mod help;
mod history;
mod instances;
mod join_line;
mod machines;
mod master;
mod parsing;
mod pillar;
mod power;
mod prompt;
mod prune;
mod relocation;
mod results;
mod rollout;
mod roster;
mod selection;
mod setup;
mod show;
mod status;
mod summary;
mod sync;
mod terminal;
mod tokens;
mod word_order;

use std::process::ExitCode;
use std::sync::Arc;

use console::Style;
use tokio::signal::unix::{SignalKind, signal};

use self::args::{Cli, Command, ConfigCommand, MachineArgs, MasterCommand};
use self::changes::Change;
use self::summary::Ending;
use self::terminal::Terminal;
use crate::config::parse_duration;
use crate::error::{Class, Code, Error, OrFail, Result};
use crate::lifecycle::Options;

/// For the binary alone: it is not part of the library's API.
pub fn main() -> ExitCode {
    let cli = parsing::parse(std::env::args_os().collect());
    let terminal = Arc::new(Terminal::new(&cli.common));
    let runtime = tokio::runtime::Runtime::new().expect("the system can start threads");
    let result = runtime.block_on(async {
        watch_signals(terminal.clone());
        dispatch(&cli, &terminal).await
    });
    // Work on the cache that was interrupted is thrown away anyway.
    runtime.shutdown_background();

    terminal.end_progress(None);
    let ending = result.unwrap_or_else(|error| {
        terminal.failure(&error);
        Some(error.class())
    });
    if terminal.output_failed() {
        terminal.say("error", Style::new().red(), None, "the results could not be written to standard output");
    }
    ending.or(terminal.output_failed().then_some(Class::Failed)).map_or(0, Class::exit_status).into()
}

async fn dispatch(cli: &Cli, terminal: &Arc<Terminal>) -> Result<Ending> {
    let context = |machine: &MachineArgs| setup::context(&cli.common, machine, Options::default(), terminal);
    let common = &cli.common;
    match &cli.command {
        None if cli.query => {
            let timeout = cli.machine.timeout.as_deref().and_then(|text| parse_duration(text).ok());
            until_interrupted(terminal, status::run(&*context(&cli.machine)?, cli.target()?, timeout, terminal)).await
        }
        None if cli.list_providers || cli.list_profiles.is_some() => {
            catalogue::of_settings(&*context(&cli.machine)?, cli, terminal).map(|()| None)
        }
        None => match catalogue::asked(cli) {
            Some(asked) => until_interrupted(terminal, catalogue::run(&*context(&cli.machine)?, cli, asked, terminal))
                .await
                .map(|()| None),
            None => machines::enrol_or_remove(cli, terminal).await,
        },
        Some(Command::Status(args)) => {
            let context = context(&MachineArgs::default())?;
            until_interrupted(terminal, status::run(&context, args.targets.target()?, args.timeout, terminal)).await
        }
        Some(Command::Adopt(args)) => until_interrupted(terminal, adopt::run(args, common, terminal)).await,
        Some(Command::Doctor(args)) => until_interrupted(terminal, doctor::run(args, common, terminal)).await,
        Some(Command::History(args)) => {
            history::run(args, &*context(&MachineArgs::default())?, terminal).map(|()| None)
        }
        Some(Command::Rekey { afresh, aimed }) => {
            changes::run(Change::Rekey { afresh: *afresh }, aimed, common, terminal).await
        }
        Some(Command::Upgrade { reinstall, install, aimed }) => {
            changes::run(
                Change::Upgrade { reinstall: *reinstall, install: install.as_deref() },
                aimed,
                common,
                terminal,
            )
            .await
        }
        Some(Command::Rollback(aimed)) => changes::run(Change::Rollback, aimed, common, terminal).await,
        Some(Command::Move(args)) => relocation::move_minions(args, common, terminal).await,
        Some(Command::Rename(args)) => relocation::rename(args, common, terminal).await,
        Some(Command::Power(args)) => power::run(args, common, terminal).await,
        Some(Command::Instances { provider }) => {
            until_interrupted(
                terminal,
                instances::run(&*context(&MachineArgs::default())?, provider.as_deref(), terminal),
            )
            .await
        }
        Some(Command::Prune(args)) => prune::run(args, common, terminal).await,
        Some(Command::Master(MasterCommand::Install { profile, install })) => {
            machines::install_master(profile, install, common, terminal).await
        }
        Some(Command::Master(MasterCommand::Sign { change, waves })) => {
            master::sign(change, waves, common, terminal).await.map(|()| None)
        }
        Some(Command::Master(MasterCommand::Rotate(args))) => {
            master::rotate(args, common, terminal).await.map(|()| None)
        }
        Some(Command::Master(MasterCommand::SetupPillar { dry_run, no_restart, yes })) => {
            let options = Options { dry_run: *dry_run, yes: *yes, ..Options::default() };
            master::set_up_pillar(options, !no_restart, common, terminal).await.map(|()| None)
        }
        Some(Command::Pillar(args)) => {
            until_interrupted(terminal, pillar::run(args, &*context(&MachineArgs::default())?, terminal)).await
        }
        Some(Command::Audit(args)) => {
            until_interrupted(terminal, audit::run(args, &*context(&MachineArgs::default())?, terminal)).await
        }
        Some(Command::Recover(named)) => machines::recover(named, common, terminal).await,
        Some(Command::Sync(args)) => sync::run(args, common, terminal).await,
        Some(Command::Token(command)) => {
            tokens::run(command, common, &*context(&MachineArgs::default())?, terminal).await.map(|()| None)
        }
        Some(Command::JoinLine(args)) => {
            join_line::run(args, common, &*context(&MachineArgs::default())?, terminal).await.map(|()| None)
        }
        Some(Command::Serve(args)) => tokens::serve(args, common, terminal).await.map(|()| None),
        Some(Command::Agent(command)) => {
            until_interrupted(terminal, agents::run(command, &*context(&MachineArgs::default())?, terminal))
                .await
                .map(|()| None)
        }
        Some(Command::Config(ConfigCommand::Show { selection, machine })) => {
            show::plans(&*context(machine)?, selection, terminal).await.map(|()| None)
        }
        Some(Command::Roster(args)) => {
            until_interrupted(terminal, roster::run(&*context(&MachineArgs::default())?, args, terminal))
                .await
                .map(|()| None)
        }
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut help::command(), "provision", &mut script);
            terminal.print_own(&String::from_utf8_lossy(&script));
            Ok(None)
        }
        Some(Command::Man { folder }) => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(help::command(), folder))
            .or_fail(Code::Usage, || format!("can't write to {}", folder.display()))
            .map(|()| None),
    }
}

/// For commands that have nothing to undo.
async fn until_interrupted<T>(terminal: &Terminal, work: impl Future<Output = Result<T>>) -> Result<T> {
    terminal.cancel.run_until_cancelled(work).await.ok_or_else(Error::interrupted)?
}

/// The first signal has the work undone. A second Ctrl-C leaves that to the journal.
fn watch_signals(terminal: Arc<Terminal>) {
    let [mut interrupt, mut terminate, mut hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
            .map(|kind| signal(kind).expect("a signal that can be caught"));
    let hangup_counts = std::io::IsTerminal::is_terminal(&std::io::stderr());
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            // Under nohup, stderr is never a terminal.
            _ = hangup.recv(), if hangup_counts => {}
        }
        terminal.cancel.cancel();
        // `timeout` and some shells deliver one signal twice.
        let _ = tokio::time::timeout(std::time::Duration::from_millis(300), async {
            while interrupt.recv().await.is_some() {}
        })
        .await;
        interrupt.recv().await;
        terminal.show_bars(false);
        terminal.say("warning", Style::new().yellow(), None, "stopped before all was undone; run `provision recover`");
        std::process::exit(Class::Interrupted.exit_status().into());
    });
}
