//! A salt-ssh roster from the records. It holds no password.

use std::path::Path;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde_json::{Map, Value, json};

use crate::config::SshSettings;
use crate::durable;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::lifecycle::{Context, recorded_login};
use crate::machine::yaml;
use crate::model::AgentFolder;
use crate::ssh::{Hop, resolve_route};
use crate::state::{Login, Record};

pub struct Roster(pub Map<String, Value>);

impl Roster {
    /// Also writes the known_hosts file that it names, with the host keys of all records.
    pub async fn of(context: &Context, wanted: impl Fn(&Record) -> bool) -> Result<Self> {
        let mut records = context.store.records()?.passing_over(&context.events);
        records.retain(|record| !record.proxy);
        let logins = Vec::from_iter(records.iter().filter_map(|record| Some((record, record.login.as_ref()?))));
        let known_hosts = context.store.roster_known_hosts();
        let lines: indexmap::IndexSet<_> =
            logins.iter().flat_map(|(record, login)| host_key_lines(record, login)).collect();
        if !lines.is_empty() {
            durable::write(&known_hosts, String::from_iter(lines).as_bytes())?;
        }
        let targets = stream::iter(logins.into_iter().filter(|(record, _)| wanted(record)))
            .map(|(record, login)| target(context, record, login, &known_hosts));
        targets.buffered(8).try_collect().await.map(Self)
    }

    pub fn text(&self) -> String {
        // salt-ssh runs the file through Jinja. The YAML's own braces are always followed by a quote.
        let body = yaml::document(&self.0).replace("{{", r"\x7b\x7b").replace("{%", r"\x7b%").replace("{#", r"\x7b#");
        format!("{HEADER}{body}")
    }
}

pub const HEADER: &str = "# Written by `provision roster`, which replaces it.\n";

fn alias(record: &Record) -> String {
    format!("provision-{}", record.id).to_lowercase()
}

fn host_key_lines(record: &Record, login: &Login) -> Vec<String> {
    let own = login.host_keys.machine.iter().map(|key| (alias(record), key));
    let jumps = login.host_keys.jumps.iter().map(|(name, key)| (name.clone(), key));
    own.chain(jumps).map(|(name, key)| format!("{name} {}\n", String::from(key.clone()))).collect()
}

async fn target(context: &Context, record: &Record, login: &Login, known_hosts: &Path) -> Result<(String, Value)> {
    // The record alone will do, if its profile has gone.
    let outline =
        context.resolve_record(record, None, &Default::default()).await.and_then(|resolved| resolved.into_outline());
    // An agent that was there before the profile had a prefix has stayed in the usual folder.
    let mut folders =
        Vec::from_iter(outline.iter().map(|plan| plan.agent.folder.clone()).chain([AgentFolder::default()]));
    folders.dedup();
    let settings = outline.map(|plan| plan.ssh).unwrap_or_else(|error| {
        context.warn_of_record_alone(&error);
        SshSettings::default()
    });
    if settings.password.is_some() || settings.sudo_password.is_some() {
        context.events.once(Event::Note, "the roster holds no passwords: salt-ssh asks for one with --askpass");
    }
    let target = recorded_login(settings, login);
    let route = resolve_route(&target.destination, &target.settings).await?;
    let (machine, jumps) = route.split_last().expect("a route ends at the machine");

    let events = context.events.about(&record.id);
    let mut keys = usable_keys(machine, &events).into_iter();
    let first_key = keys.next().unwrap_or("agent-forwarding");
    let mut options = vec![format!("HostKeyAlias={}", alias(record))];
    options.extend(checking(known_hosts).into_iter().chain(keys.map(|key| format!("IdentityFile={key}"))));
    let proxy =
        jumps.iter().fold(route[0].proxy_command.as_ref().map(|command| command.replace('%', "%%")), |before, jump| {
            Some(proxy_command(jump, before, known_hosts, &events))
        });
    options.extend(proxy.map(|command| format!("ProxyCommand={command}")));
    let entry = json!({
        "host": machine.host,
        "port": machine.port,
        "user": machine.user,
        "sudo": machine.user != "root",
        "priv": first_key,
        "set_path": String::from_iter(folders.iter().map(|folder| format!("{folder}/bin:"))) + "$PATH",
        // salt-ssh splits its command line as a shell would.
        "ssh_options": Vec::from_iter(options.iter().map(|option| word(option))),
    });
    Ok((record.id.to_string(), entry))
}

fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+@=:".contains(c))
}

fn word(text: &str) -> String {
    if is_plain(text) { text.to_owned() } else { crate::ssh::quote(text) }
}

fn checking(known_hosts: &Path) -> [String; 2] {
    let path = known_hosts.to_string_lossy();
    let path = if is_plain(&path) { path.into_owned() } else { format!("{:?}", path.replace('%', "%%")) };
    [format!("UserKnownHostsFile={path}"), "StrictHostKeyChecking=yes".into()]
}

/// salt-ssh puts `priv` on its command line without quotes.
fn usable_keys<'a>(hop: &'a Hop, events: &Events) -> Vec<&'a str> {
    let keys = hop.chosen_keys.iter().chain(&hop.default_keys).filter(|key| key.exists());
    let usable = |key: &'a std::path::PathBuf| {
        let path = key.to_str().filter(|path| is_plain(path));
        if path.is_none() {
            events.once(
                Event::Warning,
                format!("salt-ssh can't take the path {}: add that key to ssh-agent", key.display()),
            );
        }
        path
    };
    keys.filter_map(usable).collect()
}

/// Unlike ProxyJump, this can give the jump host its own keys. `before` is the way to the jump host itself.
fn proxy_command(jump: &Hop, before: Option<String>, known_hosts: &Path, events: &Events) -> String {
    let mut options =
        vec![format!("HostKeyAlias={}", jump.known_as), format!("User={}", jump.user), format!("Port={}", jump.port)];
    options.extend(checking(known_hosts));
    options.extend(usable_keys(jump, events).into_iter().map(|key| format!("IdentityFile={key}")));
    options.extend(before.map(|command| format!("ProxyCommand={command}")));
    let options = String::from_iter(options.iter().map(|option| format!(" -o {}", word(option))));
    format!("ssh -W '[%h]:%p'{}", format!("{options} {}", word(&jump.host)).replace('%', "%%"))
}
