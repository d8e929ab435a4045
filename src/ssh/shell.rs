//! A POSIX shell on the machine that stays open and runs one call at a time.
//!
//! Scripts and their values travel on its standard input, so they are in no process's arguments
//! and no sudo log, and the login shell sees only `LOOP`, which csh and fish read as sh does.

use std::fmt::Write;
use std::pin::Pin;
use std::time::Duration;

use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use secrecy::zeroize::Zeroizing;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::timeout;

use super::connection::lost;
use super::reply::{PREFIX, Reply, split_answer};
use crate::error::{Code, Error, OrFail, Result};

pub(super) const LOOP: &str = r#"while IFS= read -r request; do eval "$(printf %b "$request")"; done"#;
const LONGEST_LINE: usize = 1 << 20;
const MOST_ANSWERS: usize = 8 << 20;
/// For a step that says nothing while it works. A dead link is noticed sooner, by keepalives.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(600);

/// `text` as one shell word.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// `script` as one line of ASCII, from which `printf %b` gives it back.
fn encode(script: &str) -> Zeroizing<String> {
    let mut line = Zeroizing::new(String::with_capacity(script.len() * 2));
    for byte in script.bytes() {
        match byte {
            b'\\' => line.push_str(r"\\"),
            b'\n' => line.push_str(r"\n"),
            b' '..=b'~' => line.push(byte.into()),
            _ => write!(line, r"\0{byte:03o}").expect("a string grows"),
        }
    }
    line.push('\n');
    line
}

/// Shell functions to run in turn, each with arguments that stay text.
#[derive(Default)]
pub struct Call(Zeroizing<String>);

impl Call {
    pub fn new(function: &'static str, arguments: &[&str]) -> Self {
        Self::default().then(function, arguments)
    }

    pub fn then(mut self, function: &'static str, arguments: &[&str]) -> Self {
        self.0.push_str(function);
        for argument in arguments {
            self.0.push(' ');
            self.0.push_str(&Zeroizing::new(quote(argument)));
        }
        self.0.push('\n');
        self
    }

    pub fn and(mut self, later: Self) -> Self {
        self.0.push_str(&later.0);
        self
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

pub struct Output {
    channel: ChannelReadHalf,
    pending: Vec<u8>,
}

impl Output {
    /// The next line, or an unfinished one that ends with a prompt. `None` when the channel has closed.
    pub async fn line(&mut self, prompts: &[&str]) -> Option<String> {
        loop {
            let whole = self.pending.len() > LONGEST_LINE
                || prompts.iter().any(|prompt| self.pending.ends_with(prompt.as_bytes()));
            let end = self.pending.iter().position(|byte| *byte == b'\n').map(|at| at + 1);
            if let Some(end) = end.or(whole.then_some(self.pending.len())) {
                let line: Vec<u8> = self.pending.drain(..end).collect();
                return Some(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned());
            }
            match self.channel.wait().await {
                Some(ChannelMsg::Data { data } | ChannelMsg::ExtendedData { data, .. }) => {
                    self.pending.extend_from_slice(&data)
                }
                Some(ChannelMsg::Close | ChannelMsg::Failure) | None if self.pending.is_empty() => return None,
                Some(ChannelMsg::Close | ChannelMsg::Failure) | None => self.pending.push(b'\n'),
                Some(_) => {}
            }
        }
    }

    /// Reads into `reply` until the call ends (`true`), or asks for its payload (`false`).
    async fn collect(&mut self, reply: &mut Reply) -> Result<bool> {
        let mut kept = 0;
        loop {
            let line = self.line(&[]).await.ok_or_else(|| lost().log(reply.noise()))?;
            match split_answer(&line) {
                Some(("send", _)) => return Ok(false),
                Some(("end", status)) => {
                    reply.status = status.parse().unwrap_or(1);
                    return Ok(true);
                }
                Some(_) => kept += line.len(),
                None => {}
            }
            if kept > MOST_ANSWERS {
                return Err(Error::new(Code::Machine, "the machine answered with over 8 MiB"));
            }
            reply.push(&line);
        }
    }
}

pub struct RootShell {
    pub(super) output: Output,
    input: ChannelWriteHalf<Msg>,
    idle_timeout: Duration,
    /// No call was left half way, so the next line that we send is read as a call.
    in_step: bool,
    /// The address from which the machine saw us come.
    pub client_address: Option<String>,
}

impl RootShell {
    pub(super) fn on(channel: Channel<Msg>, idle_timeout: Duration) -> Self {
        let (channel, input) = channel.split();
        Self {
            output: Output { channel, pending: Vec::new() },
            input,
            idle_timeout,
            in_step: true,
            client_address: None,
        }
    }

    pub fn is_usable(&self) -> bool {
        self.in_step
    }

    pub(super) async fn send(&self, bytes: &[u8]) -> Result<()> {
        send(&self.input, bytes.to_vec(), self.idle_timeout).await
    }

    /// Runs `script` in the shell itself, so that the functions it defines stay.
    pub async fn evaluate(&self, script: &str) -> Result<()> {
        self.send(encode(script).as_bytes()).await
    }

    pub async fn call(&mut self, call: &Call, limit: Option<Duration>) -> Result<Reply> {
        let limit = limit.unwrap_or(STEP_TIMEOUT);
        self.in_step = false;
        self.evaluate(&Zeroizing::new(format!("(set -e\n{}) </dev/null 2>&1\necho \"{PREFIX}end $?\"", *call.0)))
            .await?;
        let mut reply = Reply::default();
        self.in_step = timeout(limit, self.output.collect(&mut reply)).await.map_err(|_| stuck(limit))??;
        Ok(reply)
    }

    /// Runs a call that says `send` and then reads all of `payload`. If it fails the shell ends,
    /// or it would take the rest of the payload for calls.
    pub async fn upload(
        &mut self,
        call: &Call,
        mut payload: impl AsyncRead + Unpin,
        progress: impl Fn(u64),
    ) -> Result<Reply> {
        self.in_step = false;
        self.evaluate(&format!(
            "(set -e\n{}) 2>&1\nstatus=$?\necho \"{PREFIX}end $status\"\n[ $status = 0 ] || exit",
            *call.0
        ))
        .await?;
        let mut reply = Reply::default();
        if timeout(STEP_TIMEOUT, self.output.collect(&mut reply)).await.map_err(|_| stuck(STEP_TIMEOUT))?? {
            return Ok(reply);
        }
        let (input, idle_timeout) = (&self.input, self.idle_timeout);
        let sending = async {
            let mut sent = 0;
            loop {
                let mut chunk = Vec::with_capacity(256 << 10);
                let length =
                    payload.read_buf(&mut chunk).await.or_fail(Code::Agent, || "can't read the file to send")?;
                if length == 0 {
                    break;
                }
                send(input, chunk, idle_timeout).await?;
                sent += length as u64;
                progress(sent);
            }
            tokio::time::sleep(STEP_TIMEOUT).await;
            Err(stuck(STEP_TIMEOUT))
        };
        // Output is read all the while: a machine that can't write stops reading.
        tokio::select! {
            biased;
            ended = self.output.collect(&mut reply) => ended?,
            failed = sending => failed?,
        };
        self.in_step = reply.status == 0;
        Ok(reply)
    }

    /// Gives the channel to a program that the shell has been told to `exec`.
    pub fn into_streams(self) -> (Output, Pin<Box<dyn AsyncWrite + Send>>) {
        (self.output, Box::pin(self.input.make_writer()))
    }

    pub async fn close(self) {
        // The channel may have gone already, which is all that we want.
        let _ = timeout(Duration::from_secs(1), self.input.close()).await;
    }
}

async fn send(input: &ChannelWriteHalf<Msg>, bytes: Vec<u8>, idle_timeout: Duration) -> Result<()> {
    match timeout(idle_timeout, input.data_bytes(bytes)).await {
        Ok(sent) => sent.map_err(|_| lost()),
        Err(_) => Err(Error::new(Code::TimedOut, format!("the transfer stalled for {} s", idle_timeout.as_secs()))
            .hint("run the same command again, or raise ssh.idle_timeout")),
    }
}

fn stuck(limit: Duration) -> Error {
    Error::new(Code::TimedOut, format!("a step on the machine did not finish in {} minutes", limit.as_secs() / 60))
        .hint("check its load and its disks")
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 64, ..crate::testing::seeded() })]
        #[test]
        fn any_text_reaches_a_real_shell_unchanged(text in r#"([^\x00]|['"`$\\!%\n]|\\c|\$\(exit\)){0,40}"#) {
            let mut shell = Command::new("sh").args(["-c", LOOP]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            shell.stdin.take().unwrap().write_all(encode(&Call::new("printf %s", &[&text]).0).as_bytes()).unwrap();
            prop_assert_eq!(String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap(), text);
        }
    }
}
