//! The only place that prints. Results go to stdout; progress, notes and errors to stderr.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use console::{Style, style};
use indicatif::HumanBytes;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::args::CommonArgs;
use super::bars::Bars;
use crate::error::{Error, harmless, harmless_json};
use crate::event::{Event, Observer};
use crate::model::{MinionId, Stage};

pub struct Terminal {
    pub json: bool,
    pub cancel: CancellationToken,
    verbose: bool,
    quiet: bool,
    /// Absent where plain lines are wanted.
    bars: Option<Bars>,
    began: Instant,
    output_failed: AtomicBool,
    /// The lines that wait while a question is open.
    held: Mutex<Option<Vec<(Stream, String)>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Out,
    Err,
}

/// Harmless lines, in columns.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> Vec<String> {
    let mut rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| harmless(cell)).collect()).collect();
    rows.insert(0, header.iter().map(|&title| title.to_owned()).collect());
    let widths: Vec<usize> =
        (0..header.len()).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn failure_json(error: &Error) -> serde_json::Value {
    serde_json::json!({"id": null, "outcome": "failed", "error": error})
}

fn doing(stage: Stage) -> &'static str {
    match stage {
        Stage::Acquire => "finding the machine",
        Stage::Create => "creating the machine",
        Stage::Connect => "logging in",
        Stage::Probe => "looking at the machine",
        Stage::Push => "sending the agent",
        Stage::Preflight => "trying the agent and the master's ports",
        Stage::Configure => "writing keys and config",
        Stage::Preseed => "accepting the key",
        Stage::Start => "starting Salt",
        Stage::Prove => "waiting for it to answer",
        Stage::Finish => "running its first actions",
        Stage::Commit => "saving the record",
        Stage::Apply => "applying its states",
        Stage::Undo => "taking back the changes",
        Stage::Revoke => "revoking the key",
        Stage::Remove => "removing",
    }
}

impl Terminal {
    pub fn new(common: &CommonArgs) -> Self {
        let (verbose, quiet) = (common.is_verbose(), common.is_quiet());
        Self {
            json: common.wants_json(),
            cancel: CancellationToken::new(),
            verbose,
            quiet,
            bars: Bars::on_terminal().filter(|_| !verbose && !quiet),
            began: Instant::now(),
            output_failed: AtomicBool::new(false),
            held: Mutex::default(),
        }
    }

    pub fn show_bars(&self, visible: bool) {
        self.bars.iter().for_each(|bars| bars.show(visible));
    }

    fn beside_bars<T>(&self, write: impl FnOnce() -> T) -> T {
        match &self.bars {
            Some(bars) => bars.suspend(write),
            None => write(),
        }
    }

    fn held(&self) -> MutexGuard<'_, Option<Vec<(Stream, String)>>> {
        self.held.lock().expect("printing does not panic")
    }

    /// Keeps what other machines have to say from burying a question.
    pub fn hold(&self) {
        self.show_bars(false);
        *self.held() = Some(Vec::new());
    }

    pub fn release(&self) {
        self.held().take().into_iter().flatten().for_each(|(stream, line)| self.write(stream, &line));
        self.show_bars(true);
    }

    /// A closed pipe must not end a run half way, so a failure is only noted.
    fn write(&self, stream: Stream, line: &str) {
        let written = self.beside_bars(|| match stream {
            Stream::Out => writeln!(std::io::stdout(), "{line}"),
            Stream::Err => writeln!(std::io::stderr(), "{line}"),
        });
        if stream == Stream::Out && written.is_err_and(|error| error.kind() != std::io::ErrorKind::BrokenPipe) {
            self.output_failed.store(true, Ordering::Relaxed);
        }
    }

    pub fn output_failed(&self) -> bool {
        self.output_failed.load(Ordering::Relaxed)
    }

    fn out(&self, line: &str) {
        match self.held().as_mut().filter(|_| std::io::stdout().is_terminal()) {
            Some(held) => held.push((Stream::Out, line.to_owned())),
            None => self.write(Stream::Out, line),
        }
    }

    fn err(&self, line: &str) {
        match self.held().as_mut() {
            Some(held) => held.push((Stream::Err, line.to_owned())),
            None => self.write(Stream::Err, line),
        }
    }

    pub fn print(&self, line: &str) {
        self.out(&harmless(line));
    }

    /// For text that holds nothing from outside.
    pub fn print_own(&self, text: &str) {
        self.out(text.trim_end());
    }

    pub fn print_json(&self, value: &impl Serialize) {
        self.out(&harmless_json(value));
    }

    pub fn print_table(&self, header: &[&str], rows: &[Vec<String>]) {
        table(header, rows).iter().for_each(|line| self.out(line));
    }

    /// A line on stderr that is for people, and so stays out of the results.
    pub fn tell(&self, line: &str) {
        self.err(&harmless(line));
    }

    /// One line on stderr, such as `warning: web-1: …`.
    pub fn say(&self, label: &str, colour: Style, machine: Option<&MinionId>, text: &str) {
        let about = machine.map_or(String::new(), |id| format!("{id}: "));
        self.err(&format!("{} {about}{}", colour.bold().for_stderr().apply_to(format!("{label}:")), harmless(text)));
    }

    pub fn error(&self, machine: Option<&MinionId>, error: &Error, left: &[String]) {
        self.say("error", Style::new().red(), machine, &error.message);
        for line in &error.log {
            self.err(&format!("  | {}", harmless(line)));
        }
        error.hint.iter().for_each(|hint| self.detail("hint:", hint));
        left.iter().for_each(|left| self.detail("left:", left));
    }

    /// A line beneath an error.
    pub fn detail(&self, label: &str, text: &str) {
        self.err(&format!("  {} {}", style(label).cyan().for_stderr(), harmless(text)));
    }

    /// An error that is about no one machine.
    pub fn failure(&self, error: &Error) {
        self.error(None, error, &[]);
        if self.json {
            self.print_json(&failure_json(error));
        }
    }

    pub fn has_bars(&self) -> bool {
        self.bars.is_some()
    }

    pub fn show_totals(&self, done: usize, all: usize, totals: &str) {
        self.bars.iter().for_each(|bars| bars.totals(done, all, totals));
    }

    pub fn end_progress(&self, machine: Option<&MinionId>) {
        self.bars.iter().for_each(|bars| bars.end(machine));
    }

    pub fn end_all_progress(&self) {
        self.bars.iter().for_each(Bars::end_all);
    }

    fn progress_line(&self, machine: Option<&MinionId>, text: &str) {
        let about = machine.map_or(String::new(), |id| format!("{id}: "));
        self.err(&format!("[{:5.1}s] {about}{}", self.began.elapsed().as_secs_f64(), harmless(text)));
    }
}

impl Observer for Terminal {
    fn observe(&self, machine: Option<&MinionId>, event: Event) {
        match (event, &self.bars) {
            (Event::Warning(text), _) => self.say("warning", Style::new().yellow(), machine, &text),
            _ if self.quiet => {}
            (Event::Note(text), _) => self.say("note", Style::new().cyan(), machine, &text),
            (Event::Debug(text), _) if self.verbose => self.progress_line(machine, &text),
            (Event::Stage(stage), Some(bars)) => bars.stage(machine, format!("{stage}: {}", doing(stage))),
            (Event::Transfer { verb, done, total }, Some(bars)) => bars.transfer(machine, verb, done, total),
            (Event::Stage(stage), None) => self.progress_line(machine, &format!("{stage}: {}", doing(stage))),
            (Event::Transfer { verb, done, total }, None) if done == total => {
                self.progress_line(machine, &format!("{verb}ed {}", HumanBytes(total)));
            }
            (Event::Transfer { .. } | Event::Debug(_), _) => {}
        }
    }
}
