//! The scripts that every machine is sent, and where they put the agent.

use std::sync::LazyLock;

use crate::ssh::quote;

pub const AGENT_FOLDER: &str = "/opt/saltstack/salt";

macro_rules! scripts {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../../bootstrap/", $name)),)*) };
}

pub(super) static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let shell = scripts![
        "common.sh",
        "python.sh",
        "transaction.sh",
        "service.sh",
        "probe.sh",
        "agent.sh",
        "extensions.sh",
        "minion.sh",
        "master.sh",
        "host-key.sh",
        "actions.sh"
    ];
    format!("{shell}\nCHECKS={}\nEXTEND={}", quote(scripts!["checks.py"]), quote(scripts!["extend.py"]))
});
