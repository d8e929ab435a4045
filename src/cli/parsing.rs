//! From the words of the command line to its arguments, or to an error in the form that those words ask for.

use std::ffi::OsString;
use std::io::Write;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use super::args::Cli;
use super::setup::usage;
use super::terminal::failure_json;
use super::{foreign_flags, help, word_order};
use crate::error::{Error, harmless, harmless_json};

/// Ends the process if the words are wrong, or ask for help.
pub fn parse(words: Vec<OsString>) -> Cli {
    let words = word_order::action_as_command(word_order::command_first(words, &Cli::command()), &Cli::command());
    if let Some(cli) = as_a_name(&words) {
        return cli;
    }
    let texts = Vec::from_iter(words.iter().map(|word| word.to_string_lossy().into_owned()));
    let (ours, claps) = match Cli::try_parse_from(&words) {
        Ok(cli) => match stray_states(&cli, &texts) {
            Some(error) => (error, None),
            None => return cli,
        },
        Err(error)
            if [ErrorKind::DisplayHelp, ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand]
                .contains(&error.kind()) =>
        {
            let help = help::with_groups(help::command()).try_get_matches_from(words).err().unwrap_or(error);
            if !help.use_stderr() {
                help.exit()
            }
            (in_our_form(&help), Some(help))
        }
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => {
            foreign_flags::advice(&error).map_or_else(|| (in_our_form(&error), Some(error)), |ours| (ours, None))
        }
    };
    if asks_for_json(&texts) {
        // The error itself is about to be shown.
        let _ = writeln!(std::io::stdout(), "{}", harmless_json(&failure_json(&ours)));
    }
    let text = format!("{}\n  hint: {}\n", harmless(&ours.message), harmless(&ours.hint.unwrap_or_default()));
    claps.unwrap_or_else(|| clap::Error::raw(ErrorKind::InvalidValue, text)).exit()
}

/// `provision doctor -p saltify` is no use of that command, and was a way to enrol a machine before there was one.
fn as_a_name(words: &[OsString]) -> Option<Cli> {
    let [program, verb, flags @ ..] = words else { return None };
    if !["doctor", "history", "adopt", "rollback", "prune", "move", "rename", "power", "instances", "join-line"]
        .iter()
        .any(|later| verb == later)
        || Cli::try_parse_from(words).is_ok()
    {
        return None;
    }
    let cli = Cli::try_parse_from([program].into_iter().chain(flags).chain([&"--".into(), verb])).ok()?;
    (cli.selection.names.len() == 1 && (cli.selection.profile.is_some() || cli.destroy)).then_some(cli)
}

/// In `web-1 --apply nginx`, `nginx` would be a second machine, which a cloud would create.
fn stray_states(cli: &Cli, words: &[String]) -> Option<Error> {
    let word = &words.windows(2).find(|pair| pair[0] == "--apply")?[1];
    (cli.selection.names.len() > 1 && cli.selection.names.contains(word)).then(|| {
        let hint = format!("for states, write --apply={word}; for a machine, put its NAME before --apply");
        usage(format!("`{word}` after --apply could be a machine or an SLS file"), hint)
    })
}

fn asks_for_json(words: &[String]) -> bool {
    let words = words.split(|word| word == "--").next().unwrap_or_default();
    let joined = words.windows(2).map(|pair| pair.join("="));
    words.iter().cloned().chain(joined).any(|word| ["--json", "--out=json", "--output=json"].contains(&word.as_str()))
}

fn in_our_form(error: &clap::Error) -> Error {
    let text = error.to_string();
    let mut paragraphs = text.split("\n\n").map(|paragraph| Vec::from_iter(paragraph.split_whitespace()).join(" "));
    let message = paragraphs.next().and_then(|first| first.strip_prefix("error: ").map(str::to_owned));
    let tip = paragraphs.find_map(|paragraph| paragraph.strip_prefix("tip: ").map(str::to_owned));
    usage(
        message.unwrap_or_else(|| "no command is given".into()),
        tip.unwrap_or_else(|| "--help lists the flags".into()),
    )
}
