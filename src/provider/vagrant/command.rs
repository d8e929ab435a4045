//! Runs `vagrant`, one call at a time for each machine.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::process::Command;

use super::output;
use crate::config::VagrantSettings;
use crate::durable::Lock;
use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::provider::kit::process;

const LOCK_ERRORS: [&str; 3] = ["MachineActionLockedError", "MachineLocked", "EnvironmentLockedError"];
const SETTINGS_ERRORS: [&str; 2] = ["NoEnvironmentError", "MachineNotFound"];

/// What it printed. `turn` is the machine's lock, which `vagrant` keeps for as long as it runs.
pub async fn run(settings: &VagrantSettings, events: &Events, words: &[&str], turn: Option<&Lock>) -> Result<String> {
    let (verb, limit, began) = (words[0], settings.up_timeout, Instant::now());
    loop {
        events.debug(format!("vagrant {}", words.join(" ")));
        let ran = process::run(command(settings, words, turn)?, Default::default(), None, limit).await;
        let ran = ran.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => Error::new(
                Code::TimedOut,
                format!("`vagrant {verb}` did not finish in {}", humantime::format_duration(limit)),
            )
            .hint("try again, or raise vagrant_up_timeout"),
            _ => Error::new(Code::Provider, format!("can't run `vagrant`: {error}"))
                .hint("install Vagrant, and put it on PATH"),
        })?;
        if ran.status.success() {
            return Ok(ran.stdout);
        }

        let exit =
            output::lines(&ran.stdout).find(|line| line.kind == "error-exit").map_or(Vec::new(), |line| line.data);
        let class = exit.first().and_then(|class| class.rsplit("::").next()).unwrap_or_default();
        let code = match class {
            // Somebody else is making it, and a later `up` would pass that machine off as ours.
            "MachineActionLockedError" if verb == "up" => Code::ProviderRefused,
            _ if LOCK_ERRORS.contains(&class) && began.elapsed() < limit => {
                events.debug("somebody else is running vagrant on this machine");
                tokio::time::sleep(Duration::from_millis(rand::random_range(1000..4000))).await;
                continue;
            }
            _ if LOCK_ERRORS.contains(&class) => Code::Busy,
            _ if SETTINGS_ERRORS.contains(&class) => Code::Settings,
            _ => Code::Provider,
        };
        let shown = output::lines(&ran.stdout).filter(|line| line.kind == "ui").filter_map(|mut line| line.data.pop());
        let said: Vec<String> = shown.chain([ran.stderr.clone()]).collect();
        return Err(Error::new(code, format!("`vagrant {verb}` failed in {}", settings.cwd.display()))
            .hint(if code == Code::Settings {
                "check `cwd` and `machine`"
            } else {
                "mend what Vagrant reports, then try again"
            })
            .log(process::tail(&said.join("\n"))));
    }
}

fn command(settings: &VagrantSettings, words: &[&str], turn: Option<&Lock>) -> Result<Command> {
    // Boxes and machines belong to the user who ran sudo, and not to root.
    let run_as = settings.run_as.clone().or_else(|| std::env::var("SUDO_USER").ok());
    let mut command = match run_as.filter(|user| user != "root" && rustix::process::geteuid().is_root()) {
        Some(user) => {
            let mut command = Command::new("runuser");
            command.args(["-u", &user, "--", "vagrant"]);
            command
        }
        None => Command::new("vagrant"),
    };
    command
        .args(words)
        .arg("--machine-readable")
        .current_dir(&settings.cwd)
        .env("VAGRANT_CWD", &settings.cwd)
        .env("VAGRANT_CHECKPOINT_DISABLE", "1")
        // Tells a Vagrantfile's triggers not to call us in turn.
        .env("PROVISION_RUNS_VAGRANT", "1")
        // If we are killed, the lock stays with it, so a recovery waits for it to end.
        .stdin(turn.map(Lock::share).transpose()?.map_or_else(Stdio::null, Stdio::from));
    Ok(command)
}
