use std::fmt::{self, Display};
use std::net::Ipv6Addr;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

/// `[USER@]HOST[:PORT]`. Its parts hold nothing that ssh reads as an option or a shell as syntax.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

impl Destination {
    pub fn check_user(user: &str) -> Result<(), String> {
        check_word(user, "user name", "._-@+\\")
    }
}

fn check_word(word: &str, kind: &str, punctuation: &str) -> Result<(), String> {
    let plain = word.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
    if plain && !word.is_empty() && word.len() <= 255 && !word.starts_with('-') {
        Ok(())
    } else {
        Err(format!("{word:?} is not a {kind}"))
    }
}

fn is_ipv6(host: &str) -> bool {
    host.split('%').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok())
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let text = text.strip_prefix("ssh://").unwrap_or(text);
        let (user, address) = text.rsplit_once('@').map_or((None, text), |(user, rest)| (Some(user), rest));
        if user.is_some_and(|user| user.contains(':')) {
            return Err("an address can't hold a password: use the setting ssh.password".into());
        }
        user.map(Self::check_user).transpose()?;

        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !is_ipv6(address) && !address.ends_with(']') => (host, Some(port)),
            _ => (address, None),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        check_word(host, "host name or address", if is_ipv6(host) { ":%._-" } else { "._-" })?;
        let port = port
            .map(|port| port.parse().ok().filter(|port| *port > 0).ok_or(format!("{port:?} is not a port")))
            .transpose()?;
        Ok(Self { user: user.map(str::to_owned), host: host.to_owned(), port })
    }
}

impl Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        match self.port {
            Some(port) if is_ipv6(&self.host) => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

/// A host key's fingerprint, as `ssh-keygen -l` prints it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostKeyPin(String);

impl FromStr for HostKeyPin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pin = text.trim().trim_end_matches('=');
        match pin.strip_prefix("SHA256:").map(|digest| BASE64_STANDARD_NO_PAD.decode(digest)) {
            Some(Ok(digest)) if digest.len() == 32 => Ok(Self(pin.to_owned())),
            _ => Err("a host key is given as SHA256:…, the fingerprint that `ssh-keygen -lf KEY.pub` prints".into()),
        }
    }
}

impl Display for HostKeyPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Destination);
serde_as_text!(HostKeyPin);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_the_forms_that_ssh_users_type() {
        for (text, user, host, port) in [
            ("web", None, "web", None),
            ("admin@web:2222", Some("admin"), "web", Some(2222)),
            ("ssh://jo@corp.example@10.0.0.1", Some("jo@corp.example"), "10.0.0.1", None),
            ("fd00::22", None, "fd00::22", None),
            ("[fd00::1]", None, "fd00::1", None),
            ("root@[fe80::1%eth0]:22", Some("root"), "fe80::1%eth0", Some(22)),
        ] {
            let parsed: Destination = text.parse().unwrap();
            assert_eq!((parsed.user.as_deref(), parsed.host.as_str(), parsed.port), (user, host, port));
        }
    }

    #[test]
    fn refuses_options_and_shell_syntax() {
        for text in ["", "-oProxyCommand=x", "a;b", "$(x)@web", "web:0", "web:99999", "web:", "@web", "a:b:c"] {
            assert!(text.parse::<Destination>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn does_not_repeat_a_password() {
        assert!(!"root:hunter2@web".parse::<Destination>().unwrap_err().contains("hunter2"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn what_parses_prints_as_itself(text in r"([a-c@]{1,3}@)?\[?[a-f0-9:.%-]{1,8}\]?(:[0-9]{1,5})?") {
            if let Ok(parsed) = text.parse::<Destination>() {
                prop_assert_eq!(parsed.to_string().parse::<Destination>(), Ok(parsed));
            }
        }
    }
}
