//! The scripts that every machine is sent.

use std::sync::LazyLock;

use crate::ssh::quote;

macro_rules! scripts {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../../bootstrap/", $name)),)*) };
}

pub(super) static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let shell = scripts![
        "common.sh",
        "disk.sh",
        "guards.sh",
        "python.sh",
        "transaction.sh",
        "service.sh",
        "probe.sh",
        "unpack.sh",
        "agent.sh",
        "extensions.sh",
        "minion.sh",
        "removal.sh",
        "master.sh",
        "host-key.sh",
        "actions.sh"
    ];
    format!("{shell}\nCHECKS={}\nEXTEND={}", quote(scripts!["checks.py"]), quote(scripts!["extend.py"]))
});
