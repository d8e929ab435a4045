//! The arguments of `token`, `join-line` and `serve`.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use ipnet::IpNet;

use super::apply::ApplyArgs;
use super::values::{socket, some_time};
use crate::config::IdPattern;
use crate::model::Destination;
use crate::serve::DEFAULT_PORT;

#[derive(Debug, Subcommand)]
pub enum TokenCommand {
    /// Print a shell line with which a machine joins
    Create(CreateArgs),
    /// Show the tokens that can still be used
    List {
        /// Also those that are spent, expired or revoked
        #[arg(long)]
        all: bool,
    },
    /// Make tokens useless; minions that have joined stay
    Revoke {
        /// As `token list` shows it
        #[arg(value_name = "TOKEN_ID", required = true)]
        ids: Vec<String>,
    },
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("scope").required(true)))]
#[command(
    override_usage = "provision token create -p PROFILE --name ID [OPTIONS]\n       provision token create -p PROFILE --pattern REGEX [OPTIONS]"
)]
pub struct CreateArgs {
    /// The profile that the machine gets
    #[arg(short, long)]
    pub profile: String,
    /// The one minion id that it gives
    #[arg(long, value_name = "ID", group = "scope")]
    pub name: Option<String>,
    /// Or: a regular expression for the ids that machines may choose
    #[arg(long, value_name = "REGEX", group = "scope")]
    pub pattern: Option<IdPattern>,
    /// With --pattern, how many machines may join
    #[arg(long, value_name = "N", default_value = "1", conflicts_with = "name", value_parser = uses)]
    pub uses: NonZeroU16,
    /// How long it lasts
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = some_time)]
    pub ttl: Duration,
    /// Only for machines that come from this network; may be repeated
    #[arg(long, value_name = "CIDR", value_parser = network)]
    pub network: Vec<IpNet>,
    /// Where machines reach `provision serve` [default: where it listens]
    #[arg(long, value_name = "https://HOST[:PORT]", value_parser = service_url)]
    pub url: Option<String>,
    /// Salt to install [default: the master's version]
    #[arg(long, value_name = "FILE|VERSION")]
    pub agent: Option<String>,
    #[command(flatten)]
    pub states: ApplyArgs,
    /// With --name, revoke the key that has this id now, once the machine has joined
    #[arg(long, conflicts_with = "pattern")]
    pub replace: bool,
    #[command(flatten)]
    pub line: LineArgs,
}

#[derive(Debug, Args)]
pub struct LineArgs {
    /// Let a machine that is another minion join, after a backup of its keys and config
    #[arg(long)]
    pub takeover: bool,
    /// Print cloud-init user-data instead
    #[arg(long)]
    pub cloud_init: bool,
}

#[derive(Debug, Args)]
#[command(override_usage = "provision join-line -p PROFILE --url URL [OPTIONS]")]
pub struct JoinLineArgs {
    /// The profile, whose `identity` table says who may join
    #[arg(short, long)]
    pub profile: String,
    /// Where machines reach `provision serve`
    #[arg(long, value_name = "https://HOST[:PORT]", value_parser = service_url)]
    pub url: String,
    #[command(flatten)]
    pub line: LineArgs,
}

#[derive(Debug, Args)]
pub struct ServeArgs {
    #[arg(long, value_name = "ADDR:PORT", default_value_t = SocketAddr::from(([0; 4], DEFAULT_PORT)), value_parser = socket)]
    /// Where to listen; [::]:PORT takes IPv6 too
    pub listen: SocketAddr,
    /// Also serve Prometheus metrics there, by plain HTTP and to anybody
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket)]
    pub metrics: Option<SocketAddr>,
    /// Salt to install, unless a token says [default: the master's version]
    #[arg(long, value_name = "FILE|VERSION")]
    pub agent: Option<String>,
}

fn uses(text: &str) -> Result<NonZeroU16, &'static str> {
    text.parse().ok().filter(|uses: &NonZeroU16| uses.get() <= 10_000).ok_or("must be a whole number from 1 to 10000")
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    text.parse().or(text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| "expected a network such as 10.0.0.0/16")
}

/// The pin is of our own key, so nothing but a plain TCP forward can stand between, and there is no path.
fn service_url(text: &str) -> Result<String, &'static str> {
    let address = text.strip_prefix("https://").and_then(|rest| rest.trim_end_matches('/').parse().ok());
    match address {
        Some(Destination { user: None, host, port }) if !host.contains('%') => Ok(url_of(&host, port.unwrap_or(443))),
        _ => Err("expected https://HOST or https://HOST:PORT"),
    }
}

pub fn url_of(host: &str, port: u16) -> String {
    format!("https://{}", Destination { user: None, host: host.to_owned(), port: Some(port) })
}
