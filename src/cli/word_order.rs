//! Lets the flags that work everywhere stand before a command, where clap would take the command for a NAME.

use std::ffi::OsString;

use clap::{Arg, Command};

/// `words` start with the program's name. After any other flag, a command's name is a NAME.
pub fn command_first(mut words: Vec<OsString>, program: &Command) -> Vec<OsString> {
    let mut place = 1;
    while let Some(word) = words.get(place).and_then(|word| word.to_str()) {
        if word == "help" || program.find_subcommand(word).is_some() {
            words[1..=place].rotate_right(1);
            break;
        }
        let Some(length) = length(word, program) else { break };
        place += length;
    }
    words
}

/// salt-cloud's `-a start NAME` is `power start NAME`.
pub fn action_as_command(mut words: Vec<OsString>, program: &Command) -> Vec<OsString> {
    let texts = Vec::from_iter(words.iter().map(|word| word.to_string_lossy()).take_while(|word| word != "--"));
    let action_at = |place: usize| {
        let joined =
            texts[place].strip_prefix("--action=").or(texts[place].strip_prefix("-a")).filter(|rest| !rest.is_empty());
        let apart =
            || texts.get(place + 1).filter(|_| ["-a", "--action"].contains(&&*texts[place])).map(|next| (&**next, 2));
        let (action, length) = joined.map(|action| (action, 1)).or_else(apart)?;
        ["start", "stop", "reboot"].contains(&action).then(|| (OsString::from(action), place..place + length))
    };
    let has_command = texts.get(1).is_some_and(|word| program.find_subcommand(&**word).is_some());
    if let Some((action, flag)) = (1..texts.len()).find_map(action_at).filter(|_| !has_command) {
        words.drain(flag);
        words.splice(1..1, ["power".into(), action]);
    }
    words
}

/// How many words the flags in `word` take up, if they all work everywhere.
fn length(word: &str, program: &Command) -> Option<usize> {
    let takes_value = |is_meant: &dyn Fn(&Arg) -> bool| {
        let flag = program.get_arguments().find(|flag| flag.is_global_set() && is_meant(flag));
        flag.map(|flag| flag.get_action().takes_values())
    };
    if let Some(long) = word.strip_prefix("--") {
        let name = long.split('=').next()?;
        let is_named =
            |flag: &Arg| flag.get_all_aliases().into_iter().flatten().chain(flag.get_long()).any(|own| own == name);
        return Some(1 + usize::from(takes_value(&is_named)? && name == long));
    }
    let mut letters = word.strip_prefix('-')?.chars();
    while let Some(letter) = letters.next() {
        if takes_value(&|flag| flag.get_short() == Some(letter))? {
            return Some(1 + usize::from(letters.as_str().is_empty()));
        }
    }
    Some(1)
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
    fn three_of_salt_clouds_actions_are_commands() {
        let read = |line: &str| {
            action_as_command(line.split(' ').map(Into::into).collect(), &Cli::command()).join(" ".as_ref())
        };
        for line in ["p -a stop -y web", "p -y --action stop web", "p -y web --action=stop", "p -astop -y web"] {
            assert_eq!(read(line), "p power stop -y web");
        }
        for line in ["p -a rename web", "p -- -a stop", "p status -a stop", "p -a"] {
            assert_eq!(read(line), line);
        }
    }

    #[test]
    fn a_command_may_follow_only_flags_that_work_everywhere() {
        assert_eq!(names("provision --settings . config show -p web web-1"), None);
        assert_eq!(names("provision -vv --json -c/srv status"), None);
        assert_eq!(names("provision --set=a=b --state status status"), None);
        assert_eq!(names("provision -vc /srv --output json status"), None);
        assert_eq!(names("provision -vp sync web").unwrap(), ["web"]);
        assert_eq!(names("provision -v -p web status").unwrap(), ["status"]);
        assert_eq!(names("provision -c status -d agent").unwrap(), ["agent"]);
    }
}
