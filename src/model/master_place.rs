use std::path::PathBuf;
use std::str::FromStr;

use super::destination::Destination;

/// A master as the user names it: `ssh://[USER@]HOST[/CONFIG_DIR]`, or a config folder on this machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MasterPlace {
    pub machine: Option<Destination>,
    pub config_dir: Option<PathBuf>,
}

impl FromStr for MasterPlace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let folder = |path: &str| PathBuf::from_iter(std::path::Path::new(path).components());
        if text.starts_with('/') {
            return Ok(Self { machine: None, config_dir: Some(folder(text)) });
        }
        let hint = "expected ssh://[USER@]HOST, or the whole path of a config folder; the address that minions use is --set minion.master=ADDRESS";
        let rest = text.strip_prefix("ssh://").ok_or(hint)?.trim_end_matches('/');
        let (machine, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Ok(Self { machine: Some(machine.parse()?), config_dir: (!path.is_empty()).then(|| folder(path)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_a_folder_or_both() {
        for (text, machine, folder) in [
            ("ssh://admin@salt:2222/", Some("admin@salt:2222"), None),
            ("ssh://salt/srv/b/etc/", Some("salt"), Some("/srv/b/etc")),
            ("/etc/salt/", None, Some("/etc/salt")),
        ] {
            let expected =
                MasterPlace { machine: machine.map(|it| it.parse().unwrap()), config_dir: folder.map(Into::into) };
            assert_eq!(text.parse(), Ok(expected));
        }
        assert!("salt.example.com".parse::<MasterPlace>().unwrap_err().contains("minion.master"));
    }
}
