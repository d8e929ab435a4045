//! Starts the bridge under the master's Python: here, or on another machine over SSH.

use std::pin::Pin;
use std::process::Stdio;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::process::Command;

use super::location::Location;
use crate::error::{Code, Error, OrFail, Result};
use crate::event::Events;
use crate::ssh::{Connection, Credentials, quote};

const FIND_PYTHON: &str = include_str!("../../bootstrap/python.sh");
const LOADER: &str = include_str!("bridge/loader.py");

/// The bridge ends when its input is dropped.
pub struct Pipes {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// Standard output and standard error together.
    pub lines: BoxStream<'static, String>,
    /// The name or address at which another machine was reached.
    pub host: Option<String>,
}

/// `purpose` is `setup` for a bridge that stays root, `render` for one template, and otherwise `work`.
pub async fn launch(
    location: &Location,
    purpose: &'static str,
    credentials: &Arc<Credentials>,
    events: &Events,
) -> Result<Pipes> {
    let python = location.python.clone().unwrap_or_default();
    let script = format!(
        "{FIND_PYTHON}\nexec_master_python {} -c {} {} {purpose}",
        quote(&python.to_string_lossy()),
        quote(LOADER),
        quote(&location.config_dir.to_string_lossy())
    );
    shell(location, &script, credentials, events).await
}

/// Runs `script` on the master's machine: as this user here, and as root elsewhere.
pub async fn shell(
    location: &Location,
    script: &str,
    credentials: &Arc<Credentials>,
    events: &Events,
) -> Result<Pipes> {
    let Some(target) = &location.remote else { return launch_here(script) };

    let connection = Connection::open(target, credentials, events).await.map_err(|error| {
        let hint =
            format!("check that `ssh {}` works; the master's host key must be in known_hosts", target.destination);
        Error { message: format!("the master: {error}"), ..error }.hint(hint)
    })?;
    let (shell, host) = (connection.root_shell().await?, Some(connection.host.clone()));
    shell.evaluate(script).await?;
    let (output, input) = shell.into_streams();
    let lines = stream::unfold((output, connection), |(mut output, connection)| async move {
        output.line(&[]).await.map(|line| (line, (output, connection)))
    });
    Ok(Pipes { input, lines: lines.boxed(), host })
}

fn launch_here(script: &str) -> Result<Pipes> {
    // Its own process group, so that it outlives a Ctrl-C and can undo.
    let mut child = Command::new("/bin/sh")
        .args(["-c", &format!("exec 2>&1\n{script}")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .or_fail(Code::Master, || "can't start a shell")?;
    Ok(Pipes {
        input: Box::pin(child.stdin.take().expect("piped")),
        lines: lines_of(child.stdout.take().expect("piped")),
        host: None,
    })
}

fn lines_of(output: impl AsyncRead + Unpin + Send + 'static) -> BoxStream<'static, String> {
    let next = |mut lines: tokio::io::Split<_>| async move {
        let line = lines.next_segment().await.ok()??;
        Some((String::from_utf8_lossy(&line).into_owned(), lines))
    };
    stream::unfold(BufReader::new(output).split(b'\n'), next).boxed()
}
