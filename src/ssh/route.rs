//! The hops to a machine, as ssh_config has them. `ssh -G` reads that file, since only it gets `Match` right.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::config::{Jumps, SshSettings, expand_home};
use crate::error::{Code, Error, OrFail, Result};
use crate::model::Destination;

/// Each `ssh -G` takes megabytes, and the machines of a run all ask at the same moment.
static READERS: Semaphore = Semaphore::const_new(4);
const MOST_HOPS: usize = 8;
const DEFAULT_KEYS: [&str; 3] = ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"];
const DEFAULT_KNOWN_HOSTS: [&str; 2] = ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"];

/// What ssh_config allows for a host that is not known. Nothing allows a changed key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnknownHost {
    Refuse,
    Ask,
    Accept,
}

#[derive(Debug, Clone)]
pub struct Hop {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// Keys that somebody chose for this host.
    pub chosen_keys: Vec<PathBuf>,
    /// Keys that are tried for any host.
    pub default_keys: Vec<PathBuf>,
    pub certificates: Vec<PathBuf>,
    pub identities_only: bool,
    pub agent_socket: Option<PathBuf>,
    pub known_hosts: Vec<PathBuf>,
    pub revoked_keys: Option<PathBuf>,
    /// The name under which known_hosts lists it.
    pub known_as: String,
    /// The name that a host certificate must hold.
    pub principal: String,
    pub unknown_host: UnknownHost,
    pub proxy_command: Option<String>,
    /// Runs on the hop before, in place of a forwarded port.
    pub jump_command: Option<String>,
    jumps: Vec<Destination>,
}

impl Hop {
    pub fn address(&self) -> Destination {
        Destination { user: None, host: self.host.clone(), port: Some(self.port) }
    }
}

/// Jump hosts first, the machine last.
pub async fn resolve(destination: &Destination, settings: &SshSettings) -> Result<Vec<Hop>> {
    let config = settings.config.as_deref();
    let destination = Destination {
        user: destination.user.clone().or(settings.user.clone()),
        host: destination.host.clone(),
        port: destination.port.or(settings.port),
    };
    let mut machine = read_hop(&destination, config, &settings.options).await?;
    machine.chosen_keys.splice(0..0, settings.keys.iter().cloned());
    let Hop { host, port, user, .. } = &machine;
    let tokens = Tokens { host, port: *port, user, typed: &destination.host, alias: None };
    let [proxy_command, jump_command] =
        [&settings.proxy_command, &settings.jump_command].map(|command| Some(tokens.expand(command.as_ref()?)));
    (machine.proxy_command, machine.jump_command) = (proxy_command.or(machine.proxy_command), jump_command);
    if let Some(Jumps(jumps)) = &settings.jump {
        (machine.jumps, machine.proxy_command) = (jumps.clone(), None);
    }

    // As in OpenSSH, only the first of a list of jump hosts is reached by its own ProxyJump.
    let mut route = vec![machine];
    while !route[0].jumps.is_empty() {
        for jump in std::mem::take(&mut route[0].jumps).iter().rev() {
            let mut hop = read_hop(jump, config, &[]).await?;
            hop.chosen_keys.splice(0..0, settings.jump_keys.iter().cloned());
            if hop.chosen_keys.is_empty() {
                hop.chosen_keys.clone_from(&settings.keys);
            }
            route.insert(0, hop);
        }
        if route.len() > MOST_HOPS {
            return Err(Error::new(Code::Settings, format!("the way to {destination} has over {MOST_HOPS} hops"))
                .hint("look in ssh_config for a ProxyJump that applies to the jump host itself"));
        }
    }
    if let Some(files) = &settings.known_hosts {
        route.iter_mut().for_each(|hop| hop.known_hosts.clone_from(files));
    }
    Ok(route)
}

async fn read_hop(destination: &Destination, config: Option<&Path>, options: &[String]) -> Result<Hop> {
    let _turn = READERS.acquire().await;
    let mut ssh = Command::new("ssh");
    ssh.arg("-G").stdin(Stdio::null()).kill_on_drop(true);
    if let Some(config) = config {
        ssh.arg("-F").arg(config);
    }
    if let Some(user) = &destination.user {
        ssh.args(["-l", user]);
    }
    if let Some(port) = destination.port {
        ssh.args(["-p", &port.to_string()]);
    }
    ssh.args(options.iter().flat_map(|option| ["-o", option]));
    let output =
        tokio::time::timeout(Duration::from_secs(30), ssh.args(["--", &destination.host]).output()).await.map_err(
            |_| Error::new(Code::TimedOut, "`ssh -G` did not finish in 30 s").hint("check `Match exec` in ssh_config"),
        )?;
    let printed = match output {
        Err(error) if error.kind() == ErrorKind::NotFound && config.is_none() && options.is_empty() => String::new(),
        output => {
            let output = output.or_fail(Code::Settings, || "can't run `ssh -G` to read ssh_config")?;
            if !output.status.success() {
                let said = String::from_utf8_lossy(&output.stderr);
                return Err(Error::new(Code::Settings, "ssh can't read its configuration")
                    .hint(format!("mend it until `ssh -G {}` works", destination.host))
                    .log(said.lines().map(str::to_owned)));
            }
            String::from_utf8_lossy(&output.stdout).into_owned()
        }
    };
    parse_hop(destination, &printed).map_err(|why| Error::new(Code::Settings, format!("ssh_config: {why}")))
}

pub fn parse_hop(destination: &Destination, printed: &str) -> Result<Hop, String> {
    let mut options: HashMap<&str, Vec<&str>> = HashMap::new();
    for (key, value) in printed.lines().filter_map(|line| line.split_once(' ')) {
        options.entry(key).or_default().push(value);
    }
    let all = |key: &str| options.get(key).cloned().unwrap_or_default();
    let one = |key: &str| all(key).first().copied().filter(|value| *value != "none");

    let host = one("hostname").unwrap_or(&destination.host).to_owned();
    let port = one("port").and_then(|port| port.parse().ok()).or(destination.port).unwrap_or(22);
    let user = one("user").or(destination.user.as_deref()).unwrap_or("root").to_owned();
    let alias = one("hostkeyalias");
    let tokens = Tokens { host: &host, port, user: &user, typed: &destination.host, alias };
    let paths = |texts: &[&str]| {
        texts.iter().map(|text| expand_home(&tokens.expand(&with_variables(text)))).collect::<Vec<_>>()
    };

    let keys = all("identityfile");
    let keys_are_default = keys.is_empty() || (keys.len() > 4 && DEFAULT_KEYS.iter().all(|key| keys.contains(key)));
    let mut known_hosts = match all("userknownhostsfile").first().map(|files| split_paths(files)) {
        // ssh fills in the account's home here; we go by $HOME, as for keys.
        Some(files)
            if !files
                .iter()
                .map(|file| file.rsplit("/.ssh/").next())
                .eq([Some("known_hosts"), Some("known_hosts2")]) =>
        {
            files
        }
        _ => DEFAULT_KNOWN_HOSTS.into(),
    };
    known_hosts.extend(split_paths(one("globalknownhostsfile").unwrap_or("/etc/ssh/ssh_known_hosts")));

    Ok(Hop {
        chosen_keys: paths(if keys_are_default { &[] } else { &keys }),
        default_keys: paths(if keys_are_default { &DEFAULT_KEYS } else { &[] }),
        certificates: paths(&all("certificatefile")),
        identities_only: one("identitiesonly") == Some("yes"),
        agent_socket: match all("identityagent").first().copied() {
            Some("none") => None,
            None | Some("SSH_AUTH_SOCK") => std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
            Some(socket) => match socket.strip_prefix('$') {
                Some(variable) => std::env::var_os(variable).map(PathBuf::from),
                None => paths(&[socket]).pop(),
            },
        },
        known_hosts: paths(&known_hosts),
        revoked_keys: one("revokedhostkeys").and_then(|file| paths(&[file]).pop()),
        known_as: match (alias, port) {
            (Some(alias), _) => alias.to_lowercase(),
            (None, 22) => host.to_lowercase(),
            (None, _) => format!("[{}]:{port}", host.to_lowercase()),
        },
        principal: alias.unwrap_or(&host).to_lowercase(),
        unknown_host: match one("stricthostkeychecking") {
            Some("true" | "yes") => UnknownHost::Refuse,
            // That command is not run, so a key that it knows to have changed would pass for a new one.
            Some("false" | "no" | "off" | "accept-new") if one("knownhostscommand").is_none() => UnknownHost::Accept,
            _ => UnknownHost::Ask,
        },
        proxy_command: one("proxycommand").map(|command| tokens.expand(command)),
        jump_command: None,
        jumps: one("proxyjump")
            .map(|jumps| tokens.expand(jumps).parse::<Jumps>())
            .transpose()?
            .map_or(vec![], |jumps| jumps.0),
        host,
        port,
        user,
    })
}

/// `ssh -G` joins paths with spaces and no quotes, so a space ends a path only where another can start.
fn split_paths(joined: &str) -> Vec<&str> {
    let mut starts = vec![0];
    starts.extend(joined.match_indices(' ').map(|(at, _)| at + 1).filter(|at| joined[*at..].starts_with(['/', '~'])));
    starts.push(joined.len());
    starts.windows(2).map(|span| joined[span[0]..span[1]].trim_end()).filter(|path| *path != "none").collect()
}

/// `${NAME}` in a path. Its value is text, and holds no tokens.
fn with_variables(path: &str) -> String {
    let mut parts = path.split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |done, part| {
        let known =
            part.split_once('}').and_then(|(name, rest)| Some(std::env::var(name).ok()?.replace('%', "%%") + rest));
        done + &known.unwrap_or_else(|| format!("${{{part}"))
    })
}

struct Tokens<'a> {
    host: &'a str,
    port: u16,
    user: &'a str,
    typed: &'a str,
    alias: Option<&'a str>,
}

impl Tokens<'_> {
    fn expand(&self, text: &str) -> String {
        let own_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mut expanded = String::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            if c != '%' {
                expanded.push(c);
                continue;
            }
            expanded += &match chars.next() {
                Some('h') => self.host.to_owned(),
                Some('p') => self.port.to_string(),
                Some('r') => self.user.to_owned(),
                Some('n') => self.typed.to_owned(),
                Some('k') => self.alias.unwrap_or(self.typed).to_owned(),
                Some('d') => std::env::home_dir().unwrap_or_default().display().to_string(),
                Some('u') => std::env::var("USER").unwrap_or_default(),
                Some('l') => own_name(),
                Some('L') => own_name().split('.').next().unwrap_or_default().to_owned(),
                Some('i') => rustix::process::getuid().as_raw().to_string(),
                Some('%') | None => "%".into(),
                Some(other) => format!("%{other}"),
            };
        }
        expanded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hop(printed: &str) -> Hop {
        parse_hop(&"web".parse().unwrap(), printed).unwrap()
    }

    #[test]
    fn without_openssh_the_defaults_apply() {
        let hop = hop("");
        assert_eq!((hop.host.as_str(), hop.port, hop.user.as_str(), hop.known_as.as_str()), ("web", 22, "root", "web"));
        assert_eq!((hop.chosen_keys.len(), hop.default_keys.len()), (0, 3));
    }

    #[test]
    fn a_variable_in_a_path_is_filled_in() {
        let path = format!("/k{}/web${{NO_SUCH_VARIABLE}}", std::env::var("PATH").unwrap());
        assert_eq!(hop("identityfile /k${PATH}/%h${NO_SUCH_VARIABLE}").chosen_keys, [PathBuf::from(path)]);
    }

    #[test]
    fn no_key_is_new_where_a_command_may_know_another() {
        let lax = "stricthostkeychecking accept-new\n";
        assert_eq!(hop(lax).unknown_host, UnknownHost::Accept);
        assert_eq!(hop(&format!("{lax}knownhostscommand /bin/keys")).unknown_host, UnknownHost::Ask);
    }

    #[test]
    fn tokens_and_paths_with_spaces_are_read() {
        let hop = hop("hostname 10.0.0.1\nport 2222\nuser jo\nproxycommand nc %h %p # %n %r 100%%\n\
             identityfile /k/%h\nuserknownhostsfile /my files/hosts /b\nglobalknownhostsfile /g\n");
        assert_eq!(hop.proxy_command.unwrap(), "nc 10.0.0.1 2222 # web jo 100%");
        assert_eq!(hop.chosen_keys, [Path::new("/k/10.0.0.1")]);
        assert_eq!(hop.known_hosts, ["/my files/hosts", "/b", "/g"].map(Path::new));
        assert_eq!(hop.known_as, "[10.0.0.1]:2222");
    }
}
