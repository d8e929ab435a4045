//! Lets tests break a run at a chosen point, by `PROVISION_TEST_FAULT`. A release build has none of this.

use std::sync::Mutex;

use signal_hook::consts::SIGSTOP;
use signal_hook::low_level::raise;

use crate::error::{Code, Error, Result};
use crate::event::Events;
use crate::model::Stage;

#[cfg(test)]
type Tripwire = Box<dyn FnMut(&str) -> Result<()>>;

#[cfg(test)]
thread_local! {
    /// Tests on fakes hear of each step here.
    pub static TRIPWIRE: std::cell::RefCell<Option<Tripwire>> = const { std::cell::RefCell::new(None) };
}

fn asked(kind: &str) -> Option<String> {
    let fault = cfg!(debug_assertions).then(|| std::env::var("PROVISION_TEST_FAULT").ok())??;
    Some(fault.strip_prefix(kind)?.to_owned())
}

/// For `fail:STAGE` and `hang:STAGE`.
pub async fn after(stage: Stage, events: &Events) -> Result<()> {
    let is_due = |kind| asked(kind).is_some_and(|at| at == stage.to_string());
    if is_due("fail:") {
        return Err(Error::new(Code::Machine, "injected fault"));
    } else if is_due("hang:") {
        events.note(format!("holding after {stage}"));
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// Comes before each write to our files, and each request to a master or a machine.
/// With `stop:`, each step is printed as `step WHAT #N`. With `stop:WHAT #N`, the process also stops before that one.
#[allow(clippy::print_stderr)]
pub fn step(what: &str) -> Result<()> {
    static TAKEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    if let Some(due) = asked("stop:") {
        let mut taken = TAKEN.lock().expect("nothing panics with it");
        taken.push(what.into());
        let name = format!("{what} #{}", taken.iter().filter(|earlier| *earlier == what).count());
        eprintln!("step {name}");
        if due == name {
            // A signal to the process could go to another thread, and let this one take the step first.
            raise(SIGSTOP).expect("a thread may signal itself");
        }
    }
    #[cfg(test)]
    TRIPWIRE.with_borrow_mut(|wire| wire.as_mut().map_or(Ok(()), |wire| wire(what)))?;
    Ok(())
}
