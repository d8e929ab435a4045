//! Flags that provision does not have, from salt-cloud or from a guess, and what to use instead.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::error::{Code, Error};

#[rustfmt::skip]
const INSTEAD: [(&[&str], &str); 17] = [
    (&["-F"], "-F names an ssh_config file, as for ssh; for salt-cloud's -F, use --full-query"),
    (&["-S", "--select-query"], "use `provision status --json`"),
    (&["-H", "--hard"], "remove a machine by name, with `provision -d NAME`"),
    (&["-a", "--action"], "only start, stop and reboot work; use `provision -d` to destroy, and the provider's own tool for others"),
    (&["-f", "--function"], "use --list-images, --list-sizes or --list-locations, or the provider's own tool"),
    (&["-L", "--location"], "use --set region=REGION"),
    (&["-b", "--bootstrap"], "use `provision -p saltify ID --host HOST`"),
    (&["-u", "--update-bootstrap"], "there is no deploy script; `provision agent fetch` downloads Salt"),
    (&["-k", "--keep-tmp"], "use --keep-on-failure"),
    (&["--script-args"], "there is no deploy script; choose a version with --agent VERSION"),
    (&["--show-deploy-args"], "use `provision config show`"),
    (&["--set-password"], "use a secret such as --set ssh.password.env=NAME, or an sdb:// value"),
    (&["--log-file", "--log-file-level"], "the log goes to standard error: redirect that"),
    (&["--out-file", "--output-file", "--out-file-append", "--out-indent", "--state-output"], "use --json, and redirect it"),
    (&["--no-color", "--no-colour", "--force-color", "--force-colour"], "set NO_COLOR=1 or CLICOLOR_FORCE=1"),
    (&["--versions-report"], "use --version"),
    (&["--providers-config", "--profiles"], "name their folder with -c DIR"),
];

#[rustfmt::skip]
const GUESSED: [(&[&str], &str); 9] = [
    (&["--user", "--username", "--login", "--ssh-user"], "write USER@HOST as the NAME, or use --set ssh.user=USER"),
    (&["--password", "--passwd", "--ask-pass", "--askpass", "--ssh-password"], "a terminal asks for it; in a script, use --set ssh.password.env=VARIABLE"),
    (&["--grain", "--grains"], "use --set grains.NAME=VALUE"),
    (&["--sudo", "--become", "--sudo-password"], "sudo is used whenever the login is not root; for its password, use --set ssh.sudo_password.env=VARIABLE"),
    (&["--port", "--ssh-port"], "write HOST:PORT as the NAME, or use --set ssh.port=PORT"),
    (&["--key", "--identity", "--priv", "--private-key", "--ssh-key"], "use -i KEY"),
    (&["--id", "--minion-id"], "the NAME is the id; give the address with --host"),
    (&["--highstate", "--states", "--sls"], "use --apply, or --apply=SLS,SLS"),
    (&["--pillar"], "use --set pillar.NAME=VALUE, or --set pillar.NAME.env=VARIABLE for a secret"),
];

/// For a command line that clap has refused, if that is because of one of these flags.
pub fn advice(error: &clap::Error) -> Option<Error> {
    let Some(ContextValue::String(argument)) = error.get(ContextKind::InvalidArg) else { return None };
    let flag = argument.split([' ', '=']).next()?;
    let among =
        |table: &[(&[&str], &'static str)]| table.iter().find(|(flags, _)| flags.contains(&flag)).map(|row| row.1);
    let (message, hint) = match (error.kind(), among(&INSTEAD), among(&GUESSED)) {
        (ErrorKind::UnknownArgument | ErrorKind::InvalidValue, Some(hint), _) => {
            (format!("{flag} does not work as in salt-cloud"), hint)
        }
        (ErrorKind::UnknownArgument, _, Some(hint)) => (format!("there is no flag {flag}"), hint),
        _ => return None,
    };
    Some(Error::new(Code::Usage, message).hint(hint))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::super::args::Cli;
    use super::*;

    #[test]
    fn a_guess_gets_its_pointer_and_its_value_is_not_shown() {
        for (flag, instead) in GUESSED.iter().flat_map(|(flags, instead)| flags.iter().map(move |flag| (flag, instead)))
        {
            let error = Cli::try_parse_from(["provision", "-p", "web", "a", &format!("{flag}=hunter2")]).unwrap_err();
            let Error { message, hint, .. } = advice(&error).unwrap();
            assert_eq!((message, hint.as_deref()), (format!("there is no flag {flag}"), Some(*instead)));
        }
    }

    #[test]
    fn each_gets_its_advice_and_is_in_the_manual() {
        let manual = include_str!("../../docs/salt-cloud.md");
        for (flags, instead) in INSTEAD {
            for flag in flags {
                let error = Cli::try_parse_from(["provision", flag, "--out", "json"]).unwrap_err();
                assert!(advice(&error).unwrap().hint.unwrap() == instead, "{flag}");
                assert!(manual.contains(&format!("`{flag}`")), "{flag} is missing");
            }
        }
    }
}
