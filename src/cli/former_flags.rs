//! salt-cloud's flags that provision does not have, and what to use instead.

use clap::error::{ContextKind, ContextValue, ErrorKind};

#[rustfmt::skip]
const INSTEAD: [(&[&str], &str); 17] = [
    (&["-F"], "-F names an ssh_config file, as for ssh; for salt-cloud's -F, use --full-query"),
    (&["-S", "--select-query"], "use `provision status --json`"),
    (&["-H", "--hard"], "remove a machine by name, with `provision -d NAME`"),
    (&["-a", "--action"], "use `provision -d` to destroy, and the provider's own tool for other actions"),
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

/// The advice for a command line that clap has refused, if that is because of one of these flags.
pub fn advice(error: &clap::Error) -> Option<String> {
    let Some(ContextValue::String(argument)) = error.get(ContextKind::InvalidArg) else { return None };
    let flag = argument.split([' ', '=']).next()?;
    let (_, instead) = INSTEAD.iter().find(|(flags, _)| flags.contains(&flag))?;
    [ErrorKind::UnknownArgument, ErrorKind::InvalidValue]
        .contains(&error.kind())
        .then(|| format!("{flag} does not work as in salt-cloud\n  hint: {instead}\n"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::super::args::Cli;
    use super::*;

    #[test]
    fn each_gets_its_advice_and_is_in_the_manual() {
        let manual = include_str!("../../docs/salt-cloud.md");
        for (flags, instead) in INSTEAD {
            for flag in flags {
                let error = Cli::try_parse_from(["provision", flag, "--out", "json"]).unwrap_err();
                assert!(advice(&error).unwrap().contains(instead), "{flag}");
                assert!(manual.contains(&format!("`{flag}`")), "{flag} is missing");
            }
        }
    }
}
