//! The ways to name minions that exist already.

use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

/// Each chooses by itself, so no two go together.
#[derive(Debug, Clone, Args)]
#[group(id = "pattern", multiple = false, conflicts_with_all = ["names", "map", "roster", "hosts"])]
pub struct Patterns {
    /// The minions that claim this grain, such as os:Debian
    #[arg(short = 'G', value_name = "NAME:VALUE", value_parser = grain)]
    pub grain: Option<String>,

    /// The minions that match one of Salt's compound expressions
    #[arg(short = 'C', value_name = "EXPRESSION", value_parser = NonEmptyStringValueParser::new())]
    pub compound: Option<String>,

    /// The minions of one of the master's nodegroups
    #[arg(short = 'N', value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub nodegroup: Option<String>,

    /// Every minion of the master
    #[arg(long)]
    pub all: bool,
}

#[derive(Debug, Args)]
pub struct Targets {
    /// Minion ids, or globs such as 'web-*'. With a file, those to take from it
    #[arg(value_name = "TARGET")]
    pub names: Vec<String>,

    #[command(flatten, next_help_heading = "Targets")]
    pub patterns: Patterns,

    /// The machines of a map
    #[arg(short, long, conflicts_with_all = ["roster", "hosts"], help_heading = "Targets")]
    pub map: Option<PathBuf>,

    /// The machines of a salt-ssh roster
    #[arg(long, value_name = "FILE", conflicts_with = "hosts", help_heading = "Targets")]
    pub roster: Option<PathBuf>,

    /// The machines of a list, one on each line; - is standard input
    #[arg(long, value_name = "FILE", help_heading = "Targets")]
    pub hosts: Option<PathBuf>,
}

fn grain(text: &str) -> Result<String, &'static str> {
    text.contains(':')
        .then(|| text.to_owned())
        .ok_or("must be a name and a value with a colon between, such as os:Debian")
}
