//! The end of a move or a rename: the minion's former place is given up.

use super::keys;
use super::underway::Underway;
use crate::error::{Code, Error, Result};
use crate::master::Locations;
use crate::model::{Outcome, Stage};
use crate::state::{Deed, Record};

/// Both the old masters and the new ones must be named.
pub(super) fn check_masters(run: &Underway<'_>) -> Result<()> {
    let (masters, new) = (&run.cx.masters, run.journal.record.master.as_ref());
    match run.journal.former().zip(new) {
        Some(((_, old), new)) if old != new && !(masters.cover(old) && masters.cover(new)) => {
            Err(Error::new(Code::Busy, format!("its move from the master at {old} to {new} is unfinished"))
                .hint("run that move again, or `provision recover` with a --master for each"))
        }
        _ => masters.check_cover(new),
    }
}

/// Only once the machine has committed. Safe to repeat.
pub(super) async fn leave(run: &mut Underway<'_>) -> Result<()> {
    run.announce(Stage::Revoke);
    let (cx, (id, masters)) = (run.cx, run.journal.former().expect("it has a former place"));
    let key = &run.journal.record.minion.as_ref().expect("it is a minion").public_key;
    let (master, own) = (cx.master().await?, &run.plan.id);
    let before = master.holdings(own).await?;
    for name in Locations::names_in(masters) {
        keys::revoke_at(run, id, master.link(Some(name))?, std::slice::from_ref(key)).await?;
    }
    // Two masters may share their keys in a way that could not be seen beforehand, such as a database.
    for (name, held) in before.0.iter().filter(|(name, _)| Locations::names_in(masters).all(|old| old != name)) {
        let link = master.link(Some(name))?;
        if held.accepted.as_ref() == Some(key) && link.keys(own).await?.accepted.is_none() {
            link.swap_keys(own, held, &[None]).await?;
            run.events.warn(format!("its key stays accepted at {masters}, since {name} shares its keys with that"));
        }
    }
    let is_its = |record: &Record| record.minion.as_ref().is_some_and(|minion| minion.public_key == *key);
    if *id != run.plan.id && cx.store.record(id)?.is_some_and(|record| is_its(&record)) {
        cx.store.remove_record(id)?;
        let deed = Deed::new("rename", Outcome::Updated, [format!("rename it to {}", run.plan.id)]);
        cx.add_to_history(deed.about(id).at(&cx.masters));
    }
    Ok(())
}
