//! Runs another program for a provider, within limits of time and output.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::zeroize::Zeroizing;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

const MOST_OUTPUT: u64 = 32 << 20;
/// How long an interrupted program gets to tidy up.
const GRACE: Duration = Duration::from_secs(10);

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// The error is `TimedOut` after `limit`. If the caller gives up, the program is interrupted.
/// `stdout` is an empty file to use for that, if the program is to keep its lock.
pub async fn run(
    mut command: Command,
    input: Zeroizing<Vec<u8>>,
    stdout: Option<File>,
    limit: Duration,
) -> io::Result<Finished> {
    // Files, since a pipe stays open as long as any daemon that the program starts.
    let (stdout, stderr) = (stdout.map_or_else(tempfile::tempfile, Ok)?, tempfile::tempfile()?);
    // Its own process group, so that we decide what Ctrl-C means for it.
    let mut child = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0).spawn()?;
    drop(command);
    let (mut sender, finished) = oneshot::channel();
    tokio::spawn(async move {
        let result = tokio::select! {
            status = feed_and_wait(&mut child, &input) => status,
            () = overflow([&stdout, &stderr]) => Err(too_much()),
            () = sleep(limit) => Err(io::ErrorKind::TimedOut.into()),
            () = sender.closed() => Err(io::ErrorKind::Interrupted.into()),
        };
        end(&mut child).await;
        let _ = sender
            .send(result.and_then(|status| Ok(Finished { status, stdout: text(stdout)?, stderr: text(stderr)? })));
    });
    finished.await.map_err(io::Error::other)?
}

async fn feed_and_wait(child: &mut Child, input: &[u8]) -> io::Result<ExitStatus> {
    if let Some(mut stdin) = child.stdin.take() {
        // A program that reads nothing is judged by what it prints.
        let _ = stdin.write_all(input).await;
    }
    child.wait().await
}

async fn overflow(files: [&File; 2]) {
    while files.iter().all(|file| file.metadata().is_ok_and(|about| about.len() <= MOST_OUTPUT)) {
        sleep(Duration::from_millis(50)).await;
    }
}

fn too_much() -> io::Error {
    io::Error::other("it printed over 32 MiB")
}

async fn end(child: &mut Child) {
    let Some(group) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else { return };
    let _ = kill_process_group(group, Signal::INT);
    let _ = timeout(GRACE, child.wait()).await;
    let _ = kill_process_group(group, Signal::KILL);
}

fn text(mut file: File) -> io::Result<String> {
    if file.metadata()?.len() > MOST_OUTPUT {
        return Err(too_much());
    }
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MOST_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The last lines, short enough for an error.
pub fn tail(text: &str) -> Vec<String> {
    let said = text.lines().filter(|line| !line.trim().is_empty());
    let mut lines: Vec<String> = said.rev().take(12).map(|line| line.chars().take(400).collect()).collect();
    lines.reverse();
    lines
}
