//! `provision serve`, and clients that speak its protocol with no minion behind them.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::Value;

use super::admin::Running;
use super::{Admin, GATEWAY, Ran, read, sh};

pub struct Service {
    pub admin: Admin,
    pub address: String,
    metrics_address: String,
    running: Option<Running>,
}

pub struct Token {
    pub id: String,
    pub text: String,
    pub line: String,
    pub user_data: String,
}

impl Service {
    pub fn of(admin: &Admin) -> Self {
        static PORT: AtomicU16 = AtomicU16::new(24507);
        let [address, metrics_address] =
            [GATEWAY, "127.0.0.1"].map(|host| format!("{host}:{}", PORT.fetch_add(1, Ordering::Relaxed)));
        let mut service = Self { admin: admin.clone(), address, metrics_address, running: None };
        service.start();
        service
    }

    pub fn start(&mut self) {
        self.running = Some(
            self.admin
                .start(&format!("serve --listen {} --metrics {}", self.address, self.metrics_address))
                .until_it_says("listening"),
        );
    }

    pub fn stop(&mut self, signal: Signal) -> Ran {
        self.running.take().unwrap().signal(signal)
    }

    pub fn token(&self, flags: &str) -> Token {
        let made = self.admin.run(&format!("token create -p saltify {flags}")).exits(0).report();
        let [id, text, line, user_data] =
            ["token_id", "token", "command", "user_data"].map(|key| made[key].as_str().unwrap().to_owned());
        Token { id, text, line, user_data }
    }

    /// The line that cloud-init would run, from user-data that has no token.
    pub fn line(&self, profile: &str) -> String {
        let made = self.admin.run(&format!("join-line -p {profile} --url https://{}", self.address)).exits(0).report();
        let user_data = made["user_data"].as_str().unwrap();
        let line: String =
            serde_json::from_str(user_data.strip_prefix("#cloud-config\nruncmd:\n  - ").unwrap()).unwrap();
        assert!(made["command"] == line && !line.contains("pvt1_"));
        line
    }

    /// The status and the body.
    pub fn health(&self) -> String {
        sh(&format!("curl -sk -w '%{{http_code}}' https://{}/health", self.address)).replace('\n', " ")
    }

    /// The sum of the series whose lines start like this.
    pub fn metric(&self, start: &str) -> u64 {
        let all = sh(&format!("curl -sSf http://{}/metrics", self.metrics_address));
        all.lines()
            .filter(|line| line.starts_with(start))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    pub fn audit(&self) -> Vec<Value> {
        read(self.admin.path("state/join/audit.jsonl"))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn decisions(&self, decision: &str) -> Vec<Value> {
        self.audit().into_iter().filter(|entry| entry["decision"] == decision).collect()
    }

    /// Starts a request that is repeated until the service says yes or no.
    pub fn post(&self, token: &Token, route: &str, body: &str) -> Posted {
        let mut curl = Command::new("curl");
        curl.args(["-sk", "--retry", "100", "--retry-all-errors", "--retry-delay", "1", "-o", "/dev/null"])
            .args([
                "-w",
                "%{http_code} %header{provision-error}",
                "--data-binary",
                "@-",
                "--oauth2-bearer",
                &token.text,
            ])
            .arg(format!("https://{}/v1/{route}", self.address));
        let mut child = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(body.as_bytes()).unwrap();
        Posted(child)
    }

    pub fn claim(&self, token: &Token, id: &str, key: &str) -> Posted {
        let minted = String::from_iter(key.lines().map(|line| format!("@provision minted {line}\n")));
        self.post(token, "claim", &format!("@provision os Linux\n@provision name {id}\n{minted}"))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let ran = self.running.take().map(|running| running.signal(Signal::KILL));
        if let (Some(ran), true) = (ran, std::thread::panicking()) {
            eprintln!("{}", Vec::from_iter(ran.stderr.lines().rev().take(20)).join("\n"));
        }
    }
}

pub struct Posted(Child);

impl Posted {
    /// The status, and any error's code.
    pub fn answer(self) -> String {
        String::from_utf8(self.0.wait_with_output().unwrap().stdout).unwrap().trim().to_owned()
    }
}

/// A well-formed RSA-2048 public key that has no private half, and so costs nothing to make.
pub fn public_key(number: usize) -> String {
    let mut der = hex::decode("30820122300d06092a864886f70d01010105000382010f003082010a0282010100").unwrap();
    der.extend([0xc1; 247].into_iter().chain((number as u64).to_be_bytes()).chain([1, 2, 3, 1, 0, 1]));
    let lines = Vec::from_iter(der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)));
    format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----", lines.join("\n"))
}
