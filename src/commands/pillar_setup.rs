//! `master setup-pillar`

use super::master_change::START_TIMEOUT;
use crate::error::{Error, Result};
use crate::lifecycle::Context;
use crate::master::{Control, Location, PillarSetup};
use crate::model::Outcome;
use crate::state::Deed;

/// What was changed, or in a dry run would be.
pub async fn set_up_pillar(context: &Context, named: &Location, may_restart: bool) -> Result<Vec<String>> {
    let Context { settings, overrides, credentials, events, store, .. } = context;
    let _lock = store.lock_master_change(events).await?;
    let control = Control {
        location: context.way_to(named).await?,
        restart: settings.master_restart(overrides)?,
        credentials,
        events,
    };
    let setup = PillarSetup::plan(&control.location, credentials, events).await?;
    let (mut changes, restarts) = (setup.due.changes.clone(), setup.due.restart && may_restart);
    if restarts {
        let hint = |error: Error| Error {
            hint: error.hint.as_ref().map(|hint| format!("{hint}, or add --no-restart")),
            ..error
        };
        control.check_can_restart().await.map_err(hint)?;
        changes.push("restart the master".into());
    }
    if context.options.dry_run {
        return Ok(changes);
    } else if restarts {
        context.confirm_restart(named, "so that it can keep each machine's pillar").await?;
    }
    let restart = async || {
        control.restart().await?;
        context.await_master(&control.location, START_TIMEOUT).await.map(drop)
    };
    if let Err(error) = setup.apply().await {
        return setup.undo().await.and(Err(error));
    }
    if restarts && let Err(error) = restart().await {
        setup.undo().await?;
        let state =
            if restart().await.is_ok() { "it runs as before" } else { "its config is as before, but it may be down" };
        return Err(Error { message: format!("{error}; {state}"), ..error });
    }
    if setup.due.restart && !may_restart {
        events.warn("restart the master before you give a machine pillar");
    }
    setup.finish().await?;
    if !changes.is_empty() {
        context.add_to_history(Deed::new("master setup-pillar", Outcome::Updated, changes.clone()).at(named));
    }
    Ok(changes)
}
