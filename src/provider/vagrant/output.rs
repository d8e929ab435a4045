//! Reads what `vagrant --machine-readable` and `vagrant ssh-config` print.

use std::path::PathBuf;

use crate::model::Destination;

#[derive(Debug, PartialEq, Eq)]
pub struct Line<'a> {
    /// Empty for a message about no machine.
    pub machine: &'a str,
    pub kind: &'a str,
    pub data: Vec<String>,
}

/// Passes over other text, such as what a Vagrantfile prints.
pub fn lines(printed: &str) -> impl Iterator<Item = Line<'_>> {
    printed.lines().filter_map(|line| {
        let mut fields = line.split(',');
        fields.next()?.parse::<u64>().ok()?;
        let (machine, kind) = (fields.next()?, fields.next()?);
        let unescape = |field: &str| field.replace("%!(VAGRANT_COMMA)", ",").replace(r"\n", "\n").replace(r"\r", "");
        Some(Line { machine, kind, data: fields.map(unescape).collect() })
    })
}

/// The first value of this kind for a machine.
pub fn value(printed: &str, machine: &str, kind: &str) -> Option<String> {
    lines(printed).find(|line| line.machine == machine && line.kind == kind)?.data.into_iter().next()
}

#[derive(Debug, PartialEq, Eq)]
pub struct SshConfig {
    pub destination: Destination,
    pub keys: Vec<PathBuf>,
    pub proxy_command: Option<String>,
}

/// Takes only where and how to connect, and not the lines that turn host key checks off.
/// It reads the raw text, since the escaped record is ambiguous for a path with a backslash.
pub fn ssh_config(printed: &str) -> Result<SshConfig, String> {
    let block = || printed.lines().skip_while(|line| !line.starts_with("Host "));
    let all = |key: &'static str| {
        block().filter_map(move |line| line.strip_prefix("  ")?.strip_prefix(key)?.strip_prefix(' '))
    };
    let one = |key| all(key).next().map(str::trim).ok_or(format!("it has no {key}"));
    let unquoted = |path: &str| path.strip_prefix('"').and_then(|path| path.strip_suffix('"')).unwrap_or(path).into();
    Ok(SshConfig {
        destination: format!("{}@[{}]:{}", one("User")?, one("HostName")?, one("Port")?).parse()?,
        keys: all("IdentityFile").map(unquoted).collect(),
        proxy_command: all("ProxyCommand").next().map(str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_value_survives_escaping_and_stray_lines(text in "[a-z ,%\n]{0,30}", stray in "[a-z ,]{0,20}") {
            let escaped = text.replace(',', "%!(VAGRANT_COMMA)").replace('\n', r"\n");
            let printed = format!("{stray}\n1,db,state,other\n1,web,state,{escaped}\n{stray}");
            prop_assert_eq!(value(&printed, "web", "state"), Some(text));
        }

        #[test]
        fn a_key_path_is_read_as_it_stands(path in r"/[a-z ,%\\]{1,20}") {
            let shown = if path.contains(' ') { format!("\"{path}\"") } else { path.clone() };
            let printed = format!(
                "  User stray\nHost a\n  HostName ::1\n  User vagrant\n  Port 2222\n  UserKnownHostsFile /dev/null\n  IdentityFile {shown}\n"
            );
            let config = ssh_config(&printed).unwrap();
            prop_assert_eq!(config.destination.to_string(), "vagrant@[::1]:2222");
            prop_assert_eq!(config.keys, [PathBuf::from(path)]);
        }
    }
}
