//! Questions on the terminal, one at a time.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use async_trait::async_trait;
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Mutex, oneshot};

use super::terminal::Terminal;
use crate::error::harmless;
use crate::event::Prompter;

pub struct TtyPrompter {
    terminal: Arc<Terminal>,
    turn: Mutex<()>,
}

/// Puts the terminal right again, also when Ctrl-C drops the question.
struct Asking<'a> {
    terminal: &'a Terminal,
    modes: Option<Termios>,
    answered: bool,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        if let Some(modes) = &self.modes {
            let _ = termios::tcsetattr(std::io::stdin(), OptionalActions::Now, modes);
        }
        if !self.answered {
            let _ = writeln!(std::io::stderr());
        }
        self.terminal.release();
    }
}

impl TtyPrompter {
    /// `None` if there is nobody to ask.
    pub fn on(terminal: &Arc<Terminal>) -> Option<Arc<dyn Prompter>> {
        (std::io::stdin().is_terminal() && std::io::stderr().is_terminal())
            .then(|| Arc::new(Self { terminal: terminal.clone(), turn: Mutex::default() }) as _)
    }

    async fn ask(&self, prompt: &str, echo: bool) -> Option<SecretString> {
        let _turn = self.turn.lock().await;
        self.terminal.hold();
        let modes = termios::tcgetattr(std::io::stdin()).ok();
        let mut asking = Asking { terminal: &self.terminal, modes, answered: false };
        if !echo {
            let mut silent = asking.modes.clone()?;
            silent.local_modes = (silent.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
            termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &silent).ok()?;
        }
        write!(std::io::stderr(), "{}", prompt.split('\n').map(harmless).collect::<Vec<_>>().join("\n")).ok()?;

        let (sender, typed) = oneshot::channel();
        std::thread::spawn(|| sender.send(std::io::stdin().lines().next()));
        let line = tokio::select! {
            line = typed => line.ok().flatten().and_then(Result::ok),
            () = self.terminal.cancel.cancelled() => None,
        };
        asking.answered = line.is_some();
        line.map(Into::into)
    }
}

#[async_trait]
impl Prompter for TtyPrompter {
    async fn confirm(&self, question: &str) -> bool {
        let answer = self.ask(&format!("{question} [y/N] "), true).await;
        answer.is_some_and(|answer| ["y", "yes"].contains(&answer.expose_secret().trim().to_lowercase().as_str()))
    }

    async fn secret(&self, prompt: &str) -> Option<SecretString> {
        self.ask(&format!("{prompt}: "), false).await.filter(|answer| !answer.expose_secret().is_empty())
    }
}
