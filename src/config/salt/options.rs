//! salt-cloud's options in our words. docs/salt-cloud.md has the same table for users.

use super::drivers::rules_for;
use super::remark::Rule::{Ignored, Is, Needless, Refused, Switch};
use super::remark::{Rules, Translation};
use crate::config::drivers::{DRIVERS, FIRST_DRIVERS};
use crate::config::node::{Node, Value};
use crate::error::Result;

const NO_SCRIPT: &str = "provision installs Salt itself; move other work to preflight_cmds or inline_script";
const NO_WAKE: &str = "only saltify wakes a machine";
const NO_WINDOWS: &str = "provision enrols Linux machines only";
const MAKES_OWN_KEYS: &str = "install the master first, then enrol its minions with --master";
const FINDS_ADDRESS: &str = "the address comes from `vagrant ssh-config`";

#[rustfmt::skip]
pub const RULES: &Rules = &[
    ("driver", Is("driver")), ("provider", Is("provider")), ("extends", Is("extends")),

    ("ssh_host", Is("host")), ("ssh_port", Is("ssh.port")), ("ssh_username", Is("ssh.user")),
    ("password", Is("ssh.password")), ("key_filename", Is("ssh.key")), ("ssh_keyfile", Is("ssh.key")),
    ("known_hosts_file", Is("ssh.known_hosts")), ("wait_for_passwd_maxtries", Is("wait")),
    ("sudo", Switch("ssh.sudo")), ("sudo_password", Is("ssh.sudo_password")),
    ("ssh_agent", Needless), ("tty", Needless), ("file_transport", Needless), ("use_sftp", Needless),
    ("display_ssh_output", Needless), ("ssh_timeout", Needless), ("hard_timeout", Needless),

    ("ssh_gateway", Is("ssh.jump")), ("ssh_gateway_port", Is("ssh.jump_port")),
    ("ssh_gateway_user", Is("ssh.jump_user")), ("ssh_gateway_username", Is("ssh.jump_user")),
    ("ssh_gateway_key", Is("ssh.jump_key")), ("ssh_gateway_private_key", Is("ssh.jump_key")),
    ("ssh_gateway_password", Is("ssh.jump_password")), ("ssh_gateway_command", Is("ssh.jump_command")),

    ("minion", Is("minion")), ("map_minion", Is("minion")), ("grains", Is("grains")), ("map_grains", Is("grains")),
    ("keysize", Is("keysize")), ("priv_key", Is("priv_key")), ("pub_key", Is("pub_key")),
    ("master_finger", Is("minion.master_finger")), ("master_sign_pub_file", Is("master_sign_pub_file")),
    ("enable_cloud_grains", Switch("enable_cloud_grains")), ("force_minion_config", Needless),

    ("deploy", Is("deploy")), ("file_map", Is("file_map")), ("preflight_cmds", Is("preflight_cmds")),
    ("inline_script", Is("inline_script")), ("sync_after_install", Is("sync_after_install")),
    ("start_action", Is("start_action")), ("make_master", Is("make_master")),
    ("master", Is("master_config")), ("map_master", Is("master_config")),
    ("script", Ignored(NO_SCRIPT)), ("os", Ignored(NO_SCRIPT)), ("script_env", Ignored(NO_SCRIPT)),
    ("deploy_command", Ignored(NO_SCRIPT)), ("tmp_dir", Needless), ("keep_tmp", Needless),
    ("preseed_minion_keys", Ignored(MAKES_OWN_KEYS)), ("make_syndic", Ignored("provision installs no syndic")),

    ("remove_config_on_destroy", Is("remove_config_on_destroy")), ("shutdown_on_destroy", Is("shutdown_on_destroy")),
    ("wake_on_lan_mac", Ignored(NO_WAKE)), ("wol_sender_node", Ignored(NO_WAKE)), ("wol_boot_wait", Ignored(NO_WAKE)),
    ("target_network", Ignored(FINDS_ADDRESS)), ("network_mask", Ignored(FINDS_ADDRESS)),

    ("win_installer", Refused(NO_WINDOWS)), ("win_username", Ignored(NO_WINDOWS)), ("win_password", Ignored(NO_WINDOWS)),
    ("win_install_dir", Ignored(NO_WINDOWS)), ("win_delay_start", Ignored(NO_WINDOWS)), ("smb_port", Ignored(NO_WINDOWS)),
    ("use_winrm", Ignored(NO_WINDOWS)), ("winrm_port", Ignored(NO_WINDOWS)), ("winrm_use_ssl", Ignored(NO_WINDOWS)),
    ("winrm_verify_ssl", Ignored(NO_WINDOWS)),

    ("pool_size", Ignored("use -j")), ("parallel", Needless), ("enable_hard_maps", Needless), ("delete_sshkeys", Needless),
    ("update_cachedir", Needless), ("diff_cache_events", Needless), ("cachedir", Needless), ("root_dir", Needless),
    ("log_file", Needless), ("log_level", Needless), ("log_level_logfile", Needless), ("verify_env", Needless),
    ("deploy_scripts_search_path", Needless), ("bootstrap_delay", Needless), ("name", Needless),
    ("master_config", Ignored("the master is the one in the folder that -c names")),
];

/// Ours, which salt-cloud lacks. They are not among the rules, since they are good names for machines.
pub const OUR_OPTIONS: [&str; 7] =
    ["id_pattern", "saltenv", "pillarenv", "extensions", "extension_wheels", "apply", "apply_timeout"];

/// One layer of salt-cloud's options, for a machine of this driver.
pub fn translate(layer: &Node, driver: &str) -> Result<Translation> {
    let mut ours = Translation::of(Node::empty());
    let takes =
        |driver: &str, option: &str| DRIVERS.iter().any(|(name, keys)| *name == driver && keys.contains(&option));
    let options = layer.entries().flat_map(|(option, node)| match option.as_str() {
        "gateway" if node.table().is_some() => Vec::from_iter(node.entries()),
        _ => vec![(option, node)],
    });
    for (option, node) in options {
        match (option.as_str(), &node.value) {
            ("minion" | "grains" | "file_map" | "make_minion", Value::Null) => {}
            ("gateway", Value::Null | Value::Bool(false)) => ours.node.put("ssh.jump", node.with(Value::Null)),
            ("gateway", _) => ours.node.put("ssh.jump", node.called("gateway")),
            ("ssh_keyfile", _) if layer.at("key_filename").is_some() => ours.remark(option, node, None),
            ("script" | "os", Value::Text(name)) if name.contains("bootstrap") && !name.contains('/') => {
                ours.remark(option, node, None)
            }
            ("pillar" | "proxy", Value::Table(_)) => ours.node.put(option, node.clone()),
            _ if OUR_OPTIONS.contains(&option.as_str()) => ours.node.put(option, node.clone()),
            ("script_args", _) => ours.script_args = Some(node.clone()),
            ("inline_script", _) => ours.node.put(option, unescaped(node)),
            ("make_minion", Value::Bool(wanted)) => ours.node.put("agent_only", node.with(Value::Bool(!wanted))),
            ("make_minion", _) => drop(node.read_as::<bool>(option)?),
            ("master", Value::Text(_)) => ours.remark(option, node, Some("a minion's master goes under `minion`")),
            ("minion" | "map_minion", _) if driver == "saltify" && node.at("ssh_host").is_none() => {
                let mut minion = node.clone();
                for (theirs, key) in [("id", "minion_id"), ("append_domain", "append_domain")] {
                    minion.take(theirs).into_iter().for_each(|node| ours.node.put(key, node.called(theirs)));
                }
                ours.node.put("minion", minion);
            }
            ("host", _) if driver == "vagrant" => ours.remark(option, node, Some("Vagrant is run on this machine")),
            ("clone", Value::Bool(_)) if driver == "proxmox" => ours.remark(option, node, None),
            ("verify_ssl", Value::Bool(on)) if driver == "proxmox" => ours.remark(
                option,
                node,
                (!on).then_some("the certificate is always checked; set ca_file or certificate"),
            ),
            _ if let Some(rules) = rules_for(driver, option) => ours.apply(rules, "ssh_host", option, node)?,
            // A profile for sdb:// values.
            _ if !is_option(option) && node.at("driver").is_some() => {}
            _ if takes(driver, option) => ours.node.put(option, node.clone()),
            _ if is_drivers_option(option) => {
                ours.remark(option, node, Some(&format!("the driver {driver} does not take it")))
            }
            _ => ours.apply(RULES, "ssh_host", option, node)?,
        }
    }
    Ok(ours)
}

/// salt-cloud runs each line as `sh -c "( LINE )"`, so its users escape what that would take.
fn unescaped(lines: &Node) -> Node {
    match &lines.value {
        Value::List(lines_within) => lines.with(Value::List(lines_within.iter().map(unescaped).collect())),
        Value::Text(line) => {
            let unescape = |part: &str| part.replace(r"\$", "$").replace(r#"\""#, "\"").replace(r"\`", "`");
            lines.with(Value::Text(Vec::from_iter(line.split(r"\\").map(unescape)).join(r"\")))
        }
        _ => lines.clone(),
    }
}

/// Many of these, such as `monitoring`, are good names for a machine too.
pub fn is_drivers_option(name: &str) -> bool {
    DRIVERS[..FIRST_DRIVERS].iter().any(|(_, keys)| keys.contains(&name))
}

pub fn is_option(name: &str) -> bool {
    ["gateway", "script_args", "make_minion", "requires"].contains(&name)
        || RULES.iter().any(|(option, _)| *option == name)
}
