//! Logs in to the machine, and looks around.

use std::time::Duration;

use super::acquire::Found;
use crate::config::SshSettings;
use crate::error::{Code, Error, Result};
use crate::lifecycle::policy::{Goal, admission};
use crate::lifecycle::tx::Tx;
use crate::machine::{Facts, Machine};
use crate::model::Stage;
use crate::ssh::{KnownKeys, Target};
use crate::state::Login;

pub async fn connect(tx: &mut Tx<'_>, Found { target, seeded_key }: &Found, goal: Goal) -> Result<Machine> {
    tx.enter(Stage::Connect).await?;
    tx.report.host = Some(target.destination.host.clone());
    tx.run().await_turn(target).await?;
    let (machine, login) = match tx.run().log_in(target).await {
        // With no master, no mending of SSH would help.
        Err(error) if tx.needs_master() => return tx.cx.master().await.and(Err(error)),
        opened => opened?,
    };
    tx.record_mut().login = Some(login.clone());
    let recorded = tx.known.record.as_ref().filter(|record| record.has_host_key_of(tx.record()));
    admission::check_pattern(tx.plan, goal, recorded)?;
    let runs_master = recorded.is_some_and(|record| record.runs_master);
    tx.record_mut().runs_master |= runs_master;
    if seeded_key.is_some() && *seeded_key == login.host_keys.machine && !tx.cx.options.dry_run {
        return replace_host_key(tx, &machine, target, login).await;
    }
    Ok(machine)
}

/// For work that leaves any minion on the machine as it is.
pub fn keep_recorded_minion(tx: &mut Tx<'_>) -> Result<()> {
    let Some(record) = tx.known.record.clone().filter(|record| record.minion.is_some()) else { return Ok(()) };
    if !record.has_host_key_of(tx.record()) {
        return Err(Error::new(Code::IdTaken, "this name is on record for a minion on another machine")
            .hint("choose another name, or remove that minion with -d"));
    }
    let own = tx.record_mut();
    (own.master, own.minion, own.profile, own.listing) = (record.master, record.minion, record.profile, record.listing);
    own.joined = record.joined;
    (own.adopted, own.config, own.agent_change) = (record.adopted, record.config, record.agent_change);
    Ok(())
}

/// No secret is sent until a new connection has shown the new key.
async fn replace_host_key(tx: &mut Tx<'_>, machine: &Machine, target: &Target, mut login: Login) -> Result<Machine> {
    let successor = machine.mint_host_key(&tx.events).await?;
    login.host_keys.successor = Some(successor.clone());
    remember(tx, login.clone())?;
    machine.switch_host_key().await?;

    let target = Target {
        settings: SshSettings { host_key: None, ..target.settings.clone() },
        known: KnownKeys { machine: Some(successor), successor: None, ..login.host_keys },
        wait: Duration::from_secs(30),
        fresh: true,
        ..target.clone()
    };
    let (machine, login) = tx.run().log_in(&target).await?;
    remember(tx, login).map(|()| machine)
}

/// A machine that outlives a failed run must not be locked behind a key that we forgot.
fn remember(tx: &mut Tx<'_>, login: Login) -> Result<()> {
    tx.record_mut().login = Some(login.clone());
    let instance = tx.record().instance.clone();
    let Some(record) = tx.known.record.as_mut().filter(|record| record.instance == instance) else { return Ok(()) };
    record.login = Some(login);
    tx.cx.store.save_record(record)
}

pub async fn probe(tx: &mut Tx<'_>, machine: &Machine) -> Result<Facts> {
    tx.enter(Stage::Probe).await?;
    tx.run().probe(machine).await
}
