//! The arguments of `pillar` and `audit`.

use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::values::some_time;
use crate::commands::audit::{Acceptance, Severity};

#[derive(Debug, Args)]
pub struct PillarArgs {
    /// The minion id, which need not exist
    #[arg(required_unless_present = "who")]
    pub name: Option<String>,
    /// Or: show the accepted ids that can read this key, such as db:password
    #[arg(long, value_name = "KEY", conflicts_with_all = ["name", "profile", "reveal"], value_parser = NonEmptyStringValueParser::new())]
    pub who: Option<String>,
    /// With this profile's environments, grains and pillar [default: as on record]
    #[arg(short, long)]
    pub profile: Option<String>,
    /// Show the values too
    #[arg(long, alias = "show-values")]
    pub reveal: bool,
}

#[derive(Debug, Args)]
pub struct AuditArgs {
    /// Exit 1 only for findings of this severity or above
    #[arg(long, value_name = "SEVERITY", default_value = "low", value_parser = severity)]
    pub fail_on: Severity,
    /// Do not fail for this finding; WHERE may have wildcards. May be repeated
    #[arg(long, value_name = "CODE[=WHERE]")]
    pub accept: Vec<Acceptance>,
    /// How long a minion gets to answer
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = some_time)]
    pub timeout: Duration,
    /// Send the minions no job
    #[arg(long, conflicts_with = "timeout")]
    pub no_ping: bool,
}

fn severity(text: &str) -> Result<Severity, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "expected low, medium or high")
}
