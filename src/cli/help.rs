//! What the help shows: the commands by job, and for each only the flags that mean something to it.

use clap::{Command, CommandFactory};

use super::args::Cli;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Commands that look", &["status", "doctor", "history", "instances", "pillar", "audit"]),
    ("Commands that manage minions", &["adopt", "rekey", "upgrade", "rollback", "move", "rename", "prune", "recover"]),
    ("Commands for autoscaling", &["sync", "serve", "join-line", "token"]),
    ("Commands for machines and masters", &["power", "master", "roster"]),
    ("Commands for settings and agents", &["config", "agent"]),
    ("Commands for the shell", &["completions", "man"]),
];

/// Commands share groups of flags. These are still taken, since scripts may pass them.
const IDLE_FLAGS: [(&str, &str); 12] = [
    ("rekey", "agent agent_only no_deploy"),
    ("upgrade", "agent_only no_deploy"),
    ("rollback", "agent agent_only no_deploy"),
    ("move", "agent agent_only no_deploy"),
    ("rename", "agent agent_only no_deploy jobs max_failures"),
    ("power", "keep_on_failure"),
    ("prune", "keep_on_failure"),
    ("recover", "agent agent_only no_deploy via keep_on_failure"),
    ("sync", "host agent_only no_deploy via"),
    ("install", "agent_only no_deploy via"),
    ("sign", "agent agent_only no_deploy host host_key keep_on_failure max_failures"),
    ("rotate", "agent agent_only no_deploy host host_key keep_on_failure max_failures jobs via wait timeout"),
];

/// What `-y` goes ahead with.
const QUESTIONS: [(&[&str], &str); 5] = [
    (&["rekey", "upgrade", "rollback", "move"], "changing the minions that a pattern has chosen"),
    (&["rename"], "making the change that is listed"),
    (&["power"], "acting on the machines that are listed"),
    (&["prune"], "revoking"),
    (&["install", "sign", "rotate", "recover"], "restarting the master"),
];

/// Where a shared flag means something else: the command, the flag, and its help.
const OWN_WORDS: [(&str, &str, &str); 8] = [
    ("provision", "yes", "Do not ask before a removal, or a restart of a master"),
    ("provision", "timeout", "Limit for one machine's whole run; with -Q, how long a minion gets to answer"),
    ("install", "names", "Names for the masters' machines, or USER@HOST"),
    ("install", "agent", "Salt to install [default: what the machine has, else the newest at hand]"),
    ("show", "names", "Minion ids, or USER@HOST. With a file, those to take from it"),
    ("show", "profile", "With this profile [default: as on record]"),
    ("roster", "all", "Every machine on record"),
    ("prune", "pause", "Wait this long after each wave"),
];

/// For man pages and completions too.
pub fn command() -> Command {
    tailored(Cli::command())
}

fn tailored(mut command: Command) -> Command {
    let name = command.get_name().to_owned();
    let idle = IDLE_FLAGS.iter().filter(|(own, _)| *own == name).flat_map(|(_, flags)| flags.split(' '));
    let question = QUESTIONS.iter().find(|(names, _)| names.contains(&name.as_str())).map(|(_, question)| question);
    let idle = Vec::from_iter(idle);
    command = command.mut_args(|flag| match (flag.get_id().as_str(), question) {
        (id, _) if idle.contains(&id) => flag.hide(true),
        ("yes", Some(question)) => flag.help(format!("Do not ask before {question}")),
        (id, _) => match OWN_WORDS.iter().find(|(own, own_id, _)| (*own, *own_id) == (&name, id)) {
            Some((.., words)) => flag.help(words),
            None => flag,
        },
    });
    command.mut_subcommands(tailored)
}

/// clap has one list of commands, so each group is rendered as a program of its own, and that list is hidden.
pub fn with_groups(program: Command) -> Command {
    let listing = |(title, names): &(&'static str, &[&'static str])| {
        let entry = |name: &&'static str| {
            let about = program.find_subcommand(name).and_then(Command::get_about).expect("a command with help");
            Command::new(*name).about(about.clone())
        };
        let group = Command::new("group").subcommands(names.iter().map(entry)).subcommand_help_heading(*title);
        let mut group = group.disable_help_flag(true).disable_help_subcommand(true).max_term_width(100);
        group = group.help_template("{all-args}");
        format!("{}\n", group.render_help().ansi())
    };
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}{{all-args}}{{after-help}}",
        String::from_iter(GROUPS.iter().map(listing))
    );
    program.help_template(template).mut_subcommands(|command| command.hide(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_is_in_one_group() {
        let (mut grouped, program) = (GROUPS.map(|(_, names)| names).concat(), Cli::command());
        let mut all = Vec::from_iter(program.get_subcommands().map(Command::get_name));
        grouped.sort_unstable();
        all.sort_unstable();
        assert_eq!(grouped, all);
    }

    #[test]
    fn a_flag_that_is_not_shown_is_still_taken() {
        let program = command();
        for (name, flags) in IDLE_FLAGS {
            let own =
                program.find_subcommand(name).or(program.find_subcommand("master").unwrap().find_subcommand(name));
            let is_hidden = |id| own.unwrap().get_arguments().any(|flag| flag.get_id() == id && flag.is_hide_set());
            assert!(flags.split(' ').all(is_hidden), "{name}");
        }
        assert!(with_groups(program).try_get_matches_from(["provision", "rekey", "web", "--no-deploy"]).is_ok());
    }
}
