//! Progress on a terminal: the totals, and as many of the active machines as fit.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::model::MinionId;

const MOST_BARS: usize = 12;

pub struct Bars {
    screen: MultiProgress,
    room: usize,
    totals: OnceLock<ProgressBar>,
    /// `None` is the agent's download.
    active: Mutex<HashMap<Option<MinionId>, ProgressBar>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ")
}

impl Bars {
    pub fn on_terminal() -> Option<Self> {
        let (screen, (rows, _)) = (MultiProgress::new(), console::Term::stderr().size());
        let room = usize::from(rows / 2).clamp(1, MOST_BARS);
        (!screen.is_hidden()).then(|| Self { screen, room, totals: OnceLock::new(), active: Mutex::default() })
    }

    pub fn show(&self, visible: bool) {
        let _ = self.screen.clear();
        self.screen.set_draw_target(if visible { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() });
    }

    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        self.screen.suspend(write)
    }

    pub fn totals(&self, done: usize, all: usize, text: &str) {
        let bar = self.totals.get_or_init(|| {
            let bar = ProgressBar::new(all as u64).with_style(style("[{bar:20}] {pos}/{len} {elapsed}  {wide_msg}"));
            self.screen.insert(0, bar)
        });
        bar.enable_steady_tick(Duration::from_secs(1));
        bar.set_position(done as u64);
        bar.set_message(text.to_owned());
    }

    pub fn stage(&self, machine: Option<&MinionId>, text: String) {
        if let Some(bar) = self.bar(machine) {
            bar.set_style(style("{spinner} {prefix:.bold}  {wide_msg} {elapsed}"));
            bar.set_message(text);
        }
    }

    pub fn transfer(&self, machine: Option<&MinionId>, verb: &'static str, done: u64, total: u64) {
        if let Some(bar) = self.bar(machine) {
            bar.set_style(style("{spinner} {prefix:.bold}  {msg} [{wide_bar}] {bytes}/{total_bytes} {elapsed}"));
            bar.set_message(verb);
            bar.set_length(total.max(done));
            bar.set_position(done);
        }
    }

    pub fn end(&self, machine: Option<&MinionId>) {
        self.active().remove(&machine.cloned()).iter().for_each(|bar| self.remove(bar));
    }

    pub fn end_all(&self) {
        std::mem::take(&mut *self.active()).values().chain(self.totals.get()).for_each(|bar| self.remove(bar));
    }

    fn remove(&self, bar: &ProgressBar) {
        bar.finish_and_clear();
        self.screen.remove(bar);
    }

    fn active(&self) -> MutexGuard<'_, HashMap<Option<MinionId>, ProgressBar>> {
        self.active.lock().expect("no holder panics")
    }

    /// A machine for which there is no room gets a bar with a later event.
    fn bar(&self, machine: Option<&MinionId>) -> Option<ProgressBar> {
        let (mut active, key) = (self.active(), machine.cloned());
        if machine.is_some() && active.len() >= self.room && !active.contains_key(&key) {
            return None;
        }
        let new_bar = || {
            let name = machine.map_or("agent", MinionId::as_str).to_owned();
            let bar = self.screen.add(ProgressBar::no_length().with_style(style("")).with_prefix(name));
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        };
        Some(active.entry(key).or_insert_with(new_bar).clone())
    }
}
