//! Shows a run on many machines.

use std::sync::Arc;

use super::args::RunArgs;
use super::results::show_among;
use super::summary::Summary;
use super::terminal::Terminal;
use crate::commands::rollout::{self, Pace, Rollout, Waves};
use crate::lifecycle::{Context, Report};

pub async fn run(
    context: &Arc<Context>,
    rollout: Rollout,
    args: &RunArgs,
    waves: Waves,
    terminal: &Terminal,
) -> Summary {
    let pace = Pace { at_once: args.jobs.get().into(), max_failures: args.max_failures.map(usize::from), waves };
    let (mut summary, all) = (Summary::default(), rollout.jobs.len());
    let show_totals =
        |summary: &Summary| (all > 1).then(|| terminal.show_totals(summary.count(), all, &summary.totals()));
    show_totals(&summary);
    let finished = |report: Report| {
        show_among(&report, summary.add(&report), terminal);
        show_totals(&summary);
    };
    rollout::run(context, rollout, pace, finished).await;
    terminal.end_all_progress();
    if all > 1 {
        summary.show(terminal);
    }
    summary
}
