//! `--apply`: the states, once the minion is enrolled. Nothing here is undone, so the id is not locked.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::{Apply, Plan};
use crate::error::{Code, Error, Result};
use crate::event::Event;
use crate::lifecycle::context::Context;
use crate::lifecycle::report::Report;
use crate::master::Ended;
use crate::model::{Outcome, Stage, States};
use crate::state::Deed;

/// Adds to the report of an enrolment that has succeeded. Whatever happens, its outcome stands.
pub async fn apply(cx: &Context, plan: &Plan, mut report: Report) -> Report {
    let Some(wanted) = plan.apply.as_ref().filter(|_| report.error.is_none()) else { return report };
    if cx.options.dry_run {
        report.changes.push(format!("apply {wanted}"));
        return Report { outcome: Outcome::Planned, ..report };
    }
    let (began, spent) = (Instant::now(), Duration::from_secs_f64(report.seconds));
    cx.events.about(&plan.id).send(Event::Stage(Stage::Apply));
    let limit = plan.timeout.map_or(wanted.timeout, |whole| whole.saturating_sub(spent).min(wanted.timeout));
    let limited = Plan { timeout: Some(Duration::from_secs(limit.as_secs())), ..plan.clone() };
    let applied = cx.interruptible(&limited, run(cx, plan, wanted, &mut report.states)).await;
    let applied = async {
        applied?;
        mark_ready(cx, plan).await
    }
    .await;
    report.error = applied.err().map(|error| about_states(plan, error).during(Stage::Apply));
    if report.error.is_some() || report.states.as_ref().is_some_and(|states| states.changed > 0) {
        let outcome = if report.error.is_some() { Outcome::Failed } else { Outcome::Updated };
        let changes = [format!("apply {wanted}")].into_iter().chain(report.states.as_ref().map(States::totals));
        cx.add_to_history(
            Deed::new("apply", outcome, changes).about(&plan.id).at(&cx.masters).with_error(report.error.as_ref()),
        );
    }
    report.lasted(spent + began.elapsed())
}

async fn run(cx: &Context, plan: &Plan, wanted: &Apply, result: &mut Option<States>) -> Result<()> {
    // Long enough for a reboot.
    let (master, patience) = (cx.master().await?, plan.answer_timeout * 4);
    let lost = |when: &str| {
        let waited = humantime::format_duration(patience);
        Error::new(Code::MinionLost, format!("the minion stopped answering {when}, and was not back within {waited}"))
            .hint("it stays enrolled; see whether the machine is up, and whether a state has changed its minion or network")
    };
    let mut run =
        master.start_states(&plan.id, &wanted.sls, patience).await?.ok_or_else(|| lost("before its states"))?;
    let returned = match run.await_end(patience).await? {
        Ended::Returned(returned) => returned,
        Ended::Silent => return Err(lost("while its states ran")),
        Ended::Lost { has_restarted } => {
            let why = match has_restarted {
                true => "the minion or its machine restarted before they were reported",
                false => "the minion has ended their run, and no result has come",
            };
            return Err(Error::new(Code::StatesUnknown, format!("it is not known whether its states hold: {why}"))
                .hint("it is enrolled, and answers; the same command applies them again"));
        }
    };
    let states = result.insert(States::read(&returned, &cx.credentials.secrets.mask(&plan.pillar).await));
    if let Some(trouble) = states.trouble() {
        let hint = format!(
            "it stays enrolled; mend that and run this again. `salt-run jobs.lookup_jid {}` shows all that Salt said",
            run.job
        );
        return Err(Error::new(Code::StatesFailed, trouble).hint(hint).log(states.lines(15)));
    }
    master.ask(&plan.id, &["test.true"], patience).await?.map(drop).ok_or_else(|| lost("after its states"))
}

/// A launch hook may be waiting for the states of a machine that has joined.
async fn mark_ready(cx: &Context, plan: &Plan) -> Result<()> {
    if !cx.store.record(&plan.id)?.is_some_and(|record| record.awaits_states()) {
        return Ok(());
    }
    let _lock = cx.store.lock(&plan.id, &cx.events).await?;
    let Some(mut record) = cx.store.record(&plan.id)? else { return Ok(()) };
    record.joined.iter_mut().for_each(|joined| joined.awaits_states = false);
    cx.store.save_record(&record)
}

/// Any other exit status would say that the enrolment has been undone.
fn about_states(plan: &Plan, error: Error) -> Error {
    let look = format!("it stays enrolled, and its states may go on; `salt {} state.running` shows that", plan.id);
    match error.code {
        Code::StatesFailed | Code::StatesUnknown | Code::MinionLost => error,
        Code::Interrupted => error.hint(look),
        _ => Error::new(Code::StatesUnknown, format!("it is not known whether its states hold: {error}"))
            .hint(format!("{look}. apply_timeout and --timeout limit the wait")),
    }
}
