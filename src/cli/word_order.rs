//! Lets the flags that work everywhere stand before a command, where clap would take the command for a NAME.

use std::ffi::OsString;

use clap::{Arg, Command};

/// `words` start with the program's name. After any other flag, a command's name is a NAME.
pub fn command_first(mut words: Vec<OsString>, program: &Command) -> Vec<OsString> {
    let mut place = 1;
    while let Some(word) = words.get(place).and_then(|word| word.to_str()) {
        if program.find_subcommand(word).is_some() {
            words[1..=place].rotate_right(1);
            break;
        }
        let Some(length) = program.get_arguments().find_map(|flag| length(flag, word)) else { break };
        place += length;
    }
    words
}

/// How many words `flag` takes up, if it works everywhere and `word` is it.
fn length(flag: &Arg, word: &str) -> Option<usize> {
    let is_whole = match word.strip_prefix("--") {
        Some(long) if flag.get_long() == long.split('=').next() => !long.contains('='),
        Some(_) => return None,
        None => word.strip_prefix('-')?.strip_prefix(flag.get_short()?)?.is_empty(),
    };
    flag.is_global_set().then_some(1 + usize::from(is_whole && flag.get_action().takes_values()))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::super::args::Cli;
    use super::*;

    fn names(line: &str) -> Option<Vec<String>> {
        let cli = Cli::parse_from(command_first(line.split(' ').map(Into::into).collect(), &Cli::command()));
        cli.command.is_none().then_some(cli.selection.names)
    }

    #[test]
    fn a_command_may_follow_only_flags_that_work_everywhere() {
        assert_eq!(names("provision --settings . config show -p web web-1"), None);
        assert_eq!(names("provision -vv --json -c/srv status"), None);
        assert_eq!(names("provision --set=a=b --state status status"), None);
        assert_eq!(names("provision -v -p web status").unwrap(), ["status"]);
        assert_eq!(names("provision -c status -d agent").unwrap(), ["agent"]);
    }
}
