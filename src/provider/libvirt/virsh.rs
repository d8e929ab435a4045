//! Runs `virsh`, through which a hypervisor on another machine works as one on this.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use reqwest::Url;
use tokio::process::Command;

use crate::config::LibvirtSettings;
use crate::error::{Code, Error, Result};
use crate::provider::kit::{Reply, process};

const MOST_TRIES: u32 = 5;
/// The daemon may have done the work all the same, or was only busy.
const LOST: [&str; 5] =
    ["failed to connect", "End of file", "Cannot recv data", "Disconnected from", "asynchronous jobs running"];
const SHUT_OUT: [&str; 4] = ["Permission denied", "authentication", "Host key verification failed", "access denied"];

pub struct Virsh {
    program: PathBuf,
    url: Url,
}

impl Virsh {
    pub fn of(settings: &LibvirtSettings) -> Self {
        let mut url = settings.url.clone();
        if url.scheme() == "qemu+ssh" {
            url.query_pairs_mut().append_pair("no_tty", "1");
        }
        Self { program: settings.virsh.clone(), url }
    }

    /// What it prints. Each value comes after its flag, where it can't be taken for one.
    pub async fn send(&self, words: &[&str]) -> Reply<String> {
        let mut command = Command::new(&self.program);
        command.args(["-q", "-c", self.url.as_str()]).args(words).env("LC_ALL", "C").stdin(Stdio::null());
        let limit = Duration::from_secs(if words[0] == "vol-upload" { 3600 } else { 180 });
        let failed = |code, why: &str| Error::new(code, format!("virsh {} has failed: {why}", words[0]));
        match process::run(command, Default::default(), None, limit).await {
            Ok(ran) if ran.status.success() => Reply::Done(ran.stdout),
            Ok(ran) => {
                let said = process::tail(&ran.stderr).join(" ").replace("error: ", "");
                let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
                match (says(&SHUT_OUT), says(&LOST) || ran.status.code().is_none()) {
                    (true, _) => Reply::refused(
                        failed(Code::Provider, &said).hint("check `url`, and that virsh works with it for this user"),
                    ),
                    (_, true) => Reply::Lost(
                        failed(Code::ProviderUnavailable, &said).hint("see that libvirt runs, and try again"),
                    ),
                    _ => Reply::refused(failed(Code::Provider, &said).hint("mend that, then try again")),
                }
            }
            Err(error) if error.kind() == std::io::ErrorKind::TimedOut => {
                Reply::Lost(failed(Code::TimedOut, "it took too long").hint("try again"))
            }
            Err(error) => Reply::refused(
                failed(Code::Provider, &error.to_string()).hint("install libvirt's client, or set `virsh`"),
            ),
        }
    }

    /// For what does no harm twice.
    pub async fn ask(&self, words: &[&str]) -> Result<String> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.send(words).await {
                Reply::Lost(error) if tries < MOST_TRIES && error.code != Code::TimedOut => {
                    tokio::time::sleep(Duration::from_millis(125 << tries)).await
                }
                reply => return reply.into_result(),
            }
        }
    }

    /// The first word of each line, and the rest.
    pub async fn table(&self, words: &[&str]) -> Result<Vec<(String, String)>> {
        let row =
            |line: &str| line.trim().split_once(' ').map(|(first, rest)| (first.to_owned(), rest.trim().to_owned()));
        Ok(self.ask(words).await?.lines().filter_map(row).collect())
    }
}
