//! A salt-ssh roster, over the defaults in the master's config.

use std::path::Path;
use std::sync::Arc;

use super::entry::{Contents, Entry};
use crate::config::node::{Node, Origin, Value};
use crate::config::read::machine_name;
use crate::config::salt::Rule::{Ignored, Is, Needless, Refused, Switch};
use crate::config::salt::{Renderer, Rules, Translation, read_config, read_template};
use crate::error::{Error, Result};

#[rustfmt::skip]
pub const RULES: &Rules = &[
    ("host", Is("host")), ("user", Is("ssh.user")), ("port", Is("ssh.port")), ("passwd", Is("ssh.password")),
    ("priv", Is("ssh.key")), ("priv_passwd", Is("ssh.passphrase")), ("sudo", Switch("ssh.sudo")),
    ("ssh_options", Is("ssh.options")), ("identities_only", Switch("ssh.identities_only")),
    ("minion_opts", Is("minion")), ("grains", Is("grains")),
    ("tty", Needless), ("timeout", Needless), ("thin_dir", Needless), ("cmd_umask", Needless), ("set_path", Needless),
    ("keepalive", Needless), ("keepalive_interval", Needless), ("keepalive_count_max", Needless),
    ("sudo_user", Ignored("Salt is installed as root")),
    ("remote_port_forwards", Ignored("the minion must reach the master without a tunnel")),
    ("ssh_pre_flight", Ignored("use a profile with preflight_cmds")),
    ("ssh_pre_flight_args", Ignored("use a profile with preflight_cmds")),
    ("winrm", Refused("provision enrols Linux machines only")),
];

pub fn read(path: &Path, config_dir: &Path, salt: Renderer<'_>, entries: &mut Contents) -> Result<()> {
    let mut roster = read_template(path, 1, salt)?;
    let master = read_config(&config_dir.join("master"), "master.d/*.conf", &mut |_, file| file)?;
    let fallback = Arc::new(fallback(&master, config_dir)?);
    let mut defaults = Node::empty();
    master
        .at("roster_defaults")
        .into_iter()
        .chain(&roster.root.take("roster_defaults"))
        .for_each(|layer| defaults.merge(layer, &[]));

    for (name, target) in roster.root.entries() {
        let is_option = RULES.iter().any(|(option, _)| option == name);
        let mut options = defaults.clone();
        match &target.value {
            // It is there for others to merge, and is no machine.
            Value::Table(_) if target.at("host").is_none() && roster.anchored.contains(name) => continue,
            Value::Table(_) if !is_option || target.at("host").is_some() => options.merge(target, &[]),
            Value::Text(_) if !is_option => options.put("host", target.clone()),
            // It has slipped out of some machine, and so may concern any.
            _ if is_option => return Err(no_machine(target)),
            _ => {
                entries.add(name, Err(no_machine(target)), &target.origin)?;
                continue;
            }
        }
        let entry = machine(name, target, &options).map(|entry| Entry { fallback: Some(fallback.clone()), ..entry });
        entries.add(name, entry, &target.origin)?;
    }
    Ok(())
}

fn no_machine(target: &Node) -> Error {
    target
        .origin
        .error("this must be a machine, with its address or its options")
        .hint("indent `host` and the other options under the machine's id")
}

fn machine(name: &str, target: &Node, options: &Node) -> Result<Entry> {
    if options.at("host").is_none()
        && let Some(slipped) = target.entries().find_map(|(_, node)| node.at("host"))
    {
        return Err(slipped.origin.error("`host` is indented too far").hint("put it right under the machine's id"));
    }
    let Translation { node, remarks, .. } = translate(options)?;
    let mut entry = Entry::new(machine_name(name, &target.origin)?, Some("saltify"));
    (entry.own.node, entry.remarks) = (node, remarks);
    Ok(entry)
}

fn translate(options: &Node) -> Result<Translation> {
    let mut ours = Translation::of(Node::empty());
    for (option, node) in options.entries() {
        match (option.as_str(), &node.value) {
            ("priv", Value::Text(path)) if path == "agent-forwarding" => {
                ours.node.put("ssh.key", node.with(Value::Null))
            }
            ("ssh_options", _) if !node.is_null() => {
                let lines: Vec<String> = node.read_as(option)?;
                // salt-ssh puts each on a command line, which takes the quotes off.
                let unquoted = |line: String| {
                    node.with(Value::Text(shlex::split(&line).map_or(line.clone(), |words| words.join(" "))))
                };
                ours.node.put("ssh.options", node.with(Value::List(lines.into_iter().map(unquoted).collect())));
            }
            _ => ours.apply(RULES, "host", option, node)?,
        }
    }
    Ok(ours)
}

/// What salt-ssh uses where the roster is silent.
fn fallback(master: &Node, config_dir: &Path) -> Result<Node> {
    let mut options = Node::from_json(&serde_json::json!({"user": "root", "port": 22}), &Origin::BuiltIn);
    let pki_dir = master.get("pki_dir")?.unwrap_or_else(|| config_dir.join("pki/master"));
    let own_key = pki_dir.join("ssh/salt-ssh.rsa");
    if own_key.is_file() {
        options.put("priv", options.with(Value::Text(own_key.to_string_lossy().into_owned())));
    }
    for option in ["user", "port", "passwd", "priv", "priv_passwd", "identities_only"] {
        let set = master.at(&format!("ssh_{option}")).filter(|node| node.to_json() != "");
        set.into_iter().for_each(|node| options.put(option, node.clone()));
    }
    master.at("ssh_options").into_iter().for_each(|node| options.put("ssh_options", node.clone()));
    Ok(translate(&options)?.node)
}
