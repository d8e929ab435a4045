//! How the library talks to whoever runs it: events go out, and answers to prompts come in.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use secrecy::SecretString;

use crate::model::{MinionId, Stage};

#[derive(Debug, Clone)]
pub enum Event {
    Stage(Stage),
    Transfer { verb: &'static str, done: u64, total: u64 },
    Warning(String),
    Note(String),
    Debug(String),
}

/// Receives events. `machine` is `None` for those about the whole run.
pub trait Observer: Send + Sync {
    fn observe(&self, machine: Option<&MinionId>, event: Event);
}

/// Asks the user. A run with no terminal has no prompter.
#[async_trait]
pub trait Prompter: Send + Sync {
    async fn confirm(&self, question: &str) -> bool;
    async fn secret(&self, prompt: &str) -> Option<SecretString>;
}

/// A handle for sending events about the run, or about one machine.
#[derive(Clone)]
pub struct Events {
    observer: Arc<dyn Observer>,
    machine: Option<MinionId>,
    said: Arc<Mutex<HashSet<String>>>,
    /// Those about `machine`, which also go into its report.
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Events {
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self { observer, machine: None, said: Arc::default(), warnings: Arc::default() }
    }

    pub fn about(&self, machine: &MinionId) -> Self {
        Self { machine: Some(machine.clone()), warnings: Arc::default(), ..self.clone() }
    }

    pub fn send(&self, event: Event) {
        self.observer.observe(self.machine.as_ref(), event);
    }

    pub fn warn(&self, text: impl Into<String>) {
        let text = text.into();
        self.warnings.lock().expect("no holder panics").extend(self.machine.as_ref().map(|_| text.clone()));
        self.send(Event::Warning(text));
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().expect("no holder panics"))
    }

    pub fn note(&self, text: impl Into<String>) {
        self.send(Event::Note(text.into()));
    }

    pub fn debug(&self, text: impl Into<String>) {
        self.send(Event::Debug(text.into()));
    }

    /// Says something about the whole run, however many machines come across it.
    pub fn once(&self, kind: fn(String) -> Event, text: impl Into<String>) {
        let text = text.into();
        if self.said.lock().expect("no holder panics").insert(text.clone()) {
            self.observer.observe(None, kind(text));
        }
    }

    pub fn discarded() -> Self {
        struct Deaf;
        impl Observer for Deaf {
            fn observe(&self, _: Option<&MinionId>, _: Event) {}
        }
        Self::new(Arc::new(Deaf))
    }
}
