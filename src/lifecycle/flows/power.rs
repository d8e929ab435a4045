//! `power`: starts, stops or reboots a machine, through its provider or else by its minion and Wake-on-LAN.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::error::{Code, Error, Result};
use crate::lifecycle::phases::prove::RUNNING_MINION_TIMEOUT;
use crate::lifecycle::phases::wake::wake;
use crate::lifecycle::tx::{Flow, Tx};
use crate::master::Pace;
use crate::model::{Instance, Outcome, Power, Stage};
use crate::state::Record;

/// Its answer tells one boot from the next.
const BOOT_ID: [&str; 2] = ["file.read", "/proc/sys/kernel/random/boot_id"];
const BOOT_TIME: Duration = Duration::from_secs(300);

pub async fn power(tx: &mut Tx<'_>, action: Power) -> Flow<Outcome> {
    let record = checked_record(tx, action)?;
    *tx.record_mut() = record.clone();
    let instance = record.instance.as_ref().filter(|_| record.driver != "saltify");
    let is_proved = record.minion.is_some() && action != Power::Stop;
    if is_proved || instance.is_none() {
        tx.cx.masters.check_cover(record.master.as_ref())?;
    }
    let needs_look = instance.is_none() || (is_proved && action == Power::Reboot);
    let before = if needs_look { boot_id(tx).await? } else { None };
    match (instance, action, &before) {
        (None, Power::Start, Some(_)) => return Ok(Outcome::Unchanged),
        (None, Power::Start, None) if tx.plan.wake.is_none() => {
            return Err(Error::new(Code::Settings, "it is silent, and provision has no way to start it")
                .hint("set wake_on_lan_mac, or tie it to a provider's machine with `provision adopt --tie`")
                .into());
        }
        (None, Power::Stop | Power::Reboot, None) => {
            return Err(Error::new(
                Code::Unreachable,
                format!("its minion is silent, and only that could {action} it"),
            )
            .hint(format!("it may be off; `provision doctor {}` says more", record.id))
            .into());
        }
        _ => {}
    }
    tx.propose([format!(
        "{action} {}",
        instance.map_or("its machine".into(), |it| format!("the machine {} at {}", it.id, record.provider))
    )])?;

    tx.has_begun();
    let asked = (action == Power::Reboot).then(Instant::now);
    let has_changed = match instance {
        Some(instance) => tx.provider().await?.power(instance, action).await?,
        None => by_itself(tx, action).await.map(|()| true)?,
    };
    if is_proved {
        tx.enter(Stage::Prove).await?;
        await_boot(tx, before, asked).await?;
    }
    if let Some(instance) = instance.filter(|_| action != Power::Stop) {
        note_address(tx, instance).await?;
    }
    tx.report.changes.drain(..usize::from(!has_changed));
    Ok(if tx.report.changes.is_empty() { Outcome::Unchanged } else { Outcome::Updated })
}

fn checked_record(tx: &Tx<'_>, action: Power) -> Result<Record> {
    let id = &tx.plan.id;
    match tx.known.record.clone() {
        // To settle a run may take the machine.
        _ if tx.known.journal.is_some() && action != Power::Start => {
            Err(Error::new(Code::Busy, "a run for this id is unfinished")
                .hint(format!("run `provision recover {id}` first")))
        }
        Some(record) if record.proxy => {
            Err(Error::new(Code::Usage, "a proxy minion's machine is not its own")
                .hint("name the machine's own minion"))
        }
        Some(record) => Ok(record),
        None => Err(Error::new(Code::Usage, "there is no record of it")
            .hint(format!("`provision adopt {id}` puts it on record"))),
    }
}

async fn boot_id(tx: &Tx<'_>) -> Result<Option<Value>> {
    tx.cx.master().await?.ask(&tx.plan.id, &BOOT_ID, RUNNING_MINION_TIMEOUT.min(tx.plan.answer_timeout)).await
}

async fn by_itself(tx: &Tx<'_>, action: Power) -> Result<()> {
    let (master, id) = (tx.cx.master().await?, &tx.plan.id);
    match (action, &tx.plan.wake) {
        (Power::Start, how) => return wake(tx, how.as_ref().expect("it was checked")).await,
        (Power::Reboot, _) => return master.order(id, &["system.reboot"]).await,
        (Power::Stop, None) => {
            tx.events.warn("provision has no way to start it again, since wake_on_lan_mac is not set")
        }
        (Power::Stop, _) => {}
    }
    master.order(id, &["system.poweroff"]).await?;
    let deadline = Instant::now() + BOOT_TIME;
    while boot_id(tx).await?.is_some() {
        if Instant::now() > deadline {
            return Err(Error::new(Code::TimedOut, "its minion still answers").hint("see that the minion runs as root"));
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}

async fn has_booted_since(tx: &Tx<'_>, time: Instant) -> Result<bool> {
    let answer = tx.cx.master().await?.ask(&tx.plan.id, &["file.read", "/proc/uptime"], RUNNING_MINION_TIMEOUT).await?;
    let seconds = answer.and_then(|text| text.as_str()?.split(' ').next()?.parse::<f64>().ok());
    Ok(seconds.is_some_and(|seconds| seconds <= time.elapsed().as_secs_f64()))
}

/// An answer from the boot `before` does not count, nor one from before a reboot was `asked` for.
async fn await_boot(tx: &Tx<'_>, before: Option<Value>, asked: Option<Instant>) -> Result<()> {
    let (plan, master) = (tx.plan, tx.cx.master().await?);
    let limit = plan.wait.or(plan.wake.as_ref().map(|wake| wake.boot_time)).unwrap_or(BOOT_TIME) + plan.answer_timeout;
    let mut question = master.question(master.watch_start(&plan.id).await?, &BOOT_ID, Pace::at_once(limit));
    let (until, mut why) = (Instant::now() + limit, "its minion has not answered");
    while let Some(boot) = question.next_answer(until).await? {
        let is_new = match (&before, asked) {
            (Some(before), _) => *before != boot,
            (None, Some(asked)) => has_booted_since(tx, asked).await?,
            (None, None) => true,
        };
        if is_new {
            return Ok(());
        }
        why = "its minion has not answered from a new boot";
    }
    Err(Error::new(Code::NoAnswer, format!("{why} within {}", humantime::format_duration(limit)))
        .hint(format!("`provision doctor {}` says why; a slow machine needs a longer --wait", plan.id)))
}

/// The host key on record still decides whether it is the same machine there.
async fn note_address(tx: &mut Tx<'_>, instance: &Instance) -> Result<()> {
    let Some(old) = tx.record().login.as_ref().map(|login| login.host.clone()).filter(|_| tx.plan.host.is_none())
    else {
        return Ok(());
    };
    let reached = tx.provider().await?.reach(instance).await?;
    let Some(new) = reached.and_then(|access| access.destination).map(|it| it.host).filter(|new| *new != old) else {
        return Ok(());
    };
    tx.report.changes.push(format!("change its address on record from {old} to {new}"));
    tx.record_mut().login.as_mut().expect("it has one").host = new;
    tx.cx.store.save_record(tx.record())
}
