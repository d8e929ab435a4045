//! Becomes root once per shell, by sudo or doas, so that no caller thinks about it.

use russh::Pty;
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;

use super::connection::{Connection, lost};
use super::reply::{Reply, split_answer};
use super::shell::{LOOP, RootShell, quote};
use crate::error::{Code, Error, Result};

const SCRIPT: &str = include_str!("../../bootstrap/become-root.sh");
/// How doas ends its prompt and the script has sudo end its own; and what sudo-rs puts after that.
const PROMPTS: [&str; 2] = [") password: ", "] Password: "];

/// A terminal that passes every byte unchanged.
const RAW: [(Pty, u32); 9] = [
    (Pty::ECHO, 0),
    (Pty::ICANON, 0),
    (Pty::ISIG, 0),
    (Pty::IEXTEN, 0),
    (Pty::IXON, 0),
    (Pty::IXOFF, 0),
    (Pty::ICRNL, 0),
    (Pty::OPOST, 0),
    (Pty::CS8, 1),
];

enum Attempt {
    Root(Box<RootShell>),
    Ended(Reply),
    WrongPassword(SecretString),
}

impl Connection {
    pub async fn root_shell(&self) -> Result<RootShell> {
        let mut refusal: Option<Reply> = None;
        for tool in ["sudo", "doas"] {
            // A terminal slows the upload, so it is used only where the tool insists.
            for terminal in [false, true] {
                let mut refused = Vec::new();
                let reply = loop {
                    match self.attempt(tool, terminal, &refused).await? {
                        Attempt::Root(shell) => return Ok(*shell),
                        Attempt::Ended(reply) => break reply,
                        Attempt::WrongPassword(password) if self.can_ask_again() => refused.push(password),
                        Attempt::WrongPassword(_) => return Err(self.wrong_password(tool)),
                    }
                };
                if !reply.has("client") {
                    return Err(no_shell(&reply));
                }
                let wants_password = tool == "doas" && self.can_answer() && !reply.has("missing");
                let wants_terminal = wants_password || reply.noise().any(|line| line.contains("tty"));
                if !reply.has("missing") {
                    refusal = Some(reply);
                }
                if !wants_terminal {
                    break;
                }
            }
        }
        let why = if refusal.is_some() {
            "may not become root"
        } else {
            "is not root, and the machine has neither sudo nor doas"
        };
        Err(Error::new(Code::NoRoot, format!("{} {why}", self.user))
            .hint("log in as root, allow this user sudo, or set ssh.sudo_password if it needs one")
            .log(refusal.iter().flat_map(Reply::noise)))
    }

    async fn attempt(&self, tool: &str, terminal: bool, refused: &[SecretString]) -> Result<Attempt> {
        let channel = self.channel().await?;
        if terminal {
            channel.request_pty(false, "dumb", 80, 24, 0, 0, &RAW).await.map_err(|_| lost())?;
        }
        channel.exec(true, format!("exec sh -c '{LOOP}'")).await.map_err(|_| lost())?;
        let mut shell = RootShell::on(channel, self.idle_timeout);
        // doas reads a password from a terminal only.
        let mode = if self.can_answer() && (terminal || tool == "sudo") { "ask" } else { "never-ask" };
        // If the login shell has gone already, its last words are read below.
        let _ = shell.evaluate(&format!("{SCRIPT}\nbecome_root {tool} {mode} {}", quote(LOOP))).await;

        let mut reply = Reply::default();
        let mut sent: Option<SecretString> = None;
        loop {
            let line = timeout(self.idle_timeout, shell.output.line(&PROMPTS)).await.map_err(|_| {
                Error::new(Code::TimedOut, "the login shell did not answer")
                    .hint("check that its start-up files ask no question")
                    .log(reply.noise())
            })?;
            match line {
                None => return Ok(Attempt::Ended(reply)),
                Some(line) if is_prompt(&line) && sent.is_none() => {
                    let password = self.sudo_password(tool, refused).await?;
                    shell.send(Zeroizing::new(format!("{}\n", password.expose_secret())).as_bytes()).await?;
                    sent = Some(password);
                }
                Some(line)
                    if let Some(wrong) =
                        sent.take_if(|_| is_prompt(&line) || line.contains("Authentication failed")) =>
                {
                    shell.close().await;
                    return Ok(Attempt::WrongPassword(wrong));
                }
                Some(line) if matches!(split_answer(&line), Some(("root", _))) => {
                    shell.client_address = reply.get("client").map(str::to_owned);
                    return Ok(Attempt::Root(Box::new(shell)));
                }
                Some(line) if sent.as_ref().is_some_and(|password| line.contains(password.expose_secret())) => {}
                Some(line) => reply.push(&line),
            }
        }
    }

    fn can_answer(&self) -> bool {
        self.known_password().is_some() || self.credentials.prompter().is_some()
    }

    fn known_password(&self) -> Option<SecretString> {
        self.passwords.sudo.clone().or_else(|| self.passwords.login.clone())
    }

    fn can_ask_again(&self) -> bool {
        self.passwords.sudo.is_none() && self.credentials.prompter().is_some()
    }

    fn wrong_password(&self, tool: &str) -> Error {
        Error::new(Code::NoRoot, format!("{tool} refused the password of {}", self.user))
            .hint("correct ssh.sudo_password")
    }

    async fn sudo_password(&self, tool: &str, refused: &[SecretString]) -> Result<SecretString> {
        let password = match self.known_password().filter(|_| refused.is_empty()) {
            Some(password) => Some(password),
            None => self.credentials.ask(&format!("{tool} password for {}", self.user), refused).await,
        };
        if password.is_none() && !refused.is_empty() {
            return Err(self.wrong_password(tool));
        }
        // What followed a line break would be run as a command.
        password.filter(|password| !password.expose_secret().contains(['\n', '\r'])).ok_or_else(|| {
            Error::new(Code::NoRoot, format!("{tool} needs a password for {}", self.user))
                .hint("set ssh.sudo_password to one line")
        })
    }
}

fn is_prompt(line: &str) -> bool {
    PROMPTS.iter().any(|prompt| line.ends_with(prompt))
}

fn no_shell(reply: &Reply) -> Error {
    if reply.noise().any(|line| line.contains("is not recognized as")) {
        return Error::new(Code::UnsupportedMachine, "the machine runs Windows")
            .hint("provision enrols Linux machines only");
    }
    match reply.noise().next() {
        Some(_) => Error::new(Code::Ssh, "the login gives no POSIX shell")
            .hint("log in as a user who may run commands")
            .log(reply.noise()),
        None => lost(),
    }
}
