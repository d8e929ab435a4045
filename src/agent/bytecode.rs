//! Bytecode for what a minion loads at its first start, which each machine would otherwise compile for itself.

use std::path::Path;
use std::process::{Command, Stdio};

const FIND_PYTHON: &str = include_str!("../../bootstrap/python.sh");
const COMPILE: &str = include_str!("bytecode.py");

/// A tar of the `.pyc` files for the agent in `tar`; `None` if no Python here is of the agent's version.
/// The agent's own is never run on this side, where it would have the master's privileges.
pub fn compile(tar: &Path) -> Option<Vec<u8>> {
    ["exec_master_python ''", "exec python3"].into_iter().find_map(|python| {
        let script = format!("{FIND_PYTHON}\n{python} -I -S -B -W ignore -c \"$@\"");
        let ran = Command::new("/bin/sh").args(["-c", &script, "sh", COMPILE]).arg(tar).stdin(Stdio::null()).output();
        ran.ok().filter(|ran| ran.status.success()).map(|ran| ran.stdout)
    })
}
