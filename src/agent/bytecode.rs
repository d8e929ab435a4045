//! Bytecode for what a minion loads at its first start, which each machine would otherwise compile for itself.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};
use std::process::{Command, Stdio};

use super::archive::own_header;
use crate::model::Arch;

const FIND_PYTHON: &str = include_str!("../../bootstrap/python.sh");
const CONFINE: &str = include_str!("confine.sh");
const COMPILE: &str = include_str!("bytecode.py");
/// With the environment that `compile` gives it, this is `python -I`, which would ignore the hash seed.
const ISOLATED: &str = r#"-s -S -B -W ignore -c 'import sys; del sys.path[0]; exec(sys.argv[1])' "$1""#;
/// An agent gives about 11 MiB.
const MOST_BYTES: u64 = 128 << 20;

/// A tar of the `.pyc` files for the agent in `tar`, by a Python of its version here, or else by its own.
pub fn compile(tar: &Path, arch: Arch) -> Option<Vec<u8>> {
    let own = (std::env::consts::ARCH.parse() == Ok(arch)).then_some(r#"exec_confined_python "$0""#);
    ["exec_master_python ''", "exec python3"].into_iter().chain(own).find_map(|python| {
        let script = format!("{FIND_PYTHON}\n{CONFINE}\n{python} {ISOLATED}");
        let mut shell = Command::new("/bin/sh");
        let inherited = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"PYTHON"));
        // Python 3.10 writes a set in the order of its hashes, and a delta reuses only bytecode that is the same.
        shell.env_clear().envs(inherited).env("PYTHONHASHSEED", "0");
        shell.args(["-c", &script]).arg(tar).arg(COMPILE).stdin(File::open(tar).ok()?).stderr(Stdio::null());
        let mut compiler = shell.stdout(Stdio::piped()).spawn().ok()?;
        let mut output = Vec::new();
        let read = compiler.stdout.take()?.take(MOST_BYTES).read_to_end(&mut output);
        (compiler.wait().ok()?.success() && read.is_ok()).then(|| only_bytecode(&output).ok())?
    })
}

/// The same files under headers of our own, since root unpacks them on each machine.
fn only_bytecode(tar: &[u8]) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for entry in tar::Archive::new(tar).entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let is_inside = path.starts_with("salt") && path.components().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || !entry.header().entry_type().is_file() || path.extension() != Some("pyc".as_ref()) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut header = own_header(tar::EntryType::Regular, entry.size() as usize);
        header.set_mode(0o644);
        header.set_mtime(entry.header().mtime()?);
        builder.append_data(&mut header, path, entry)?;
    }
    builder.into_inner()
}
