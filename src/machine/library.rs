//! The scripts that every machine is sent.

use std::sync::LazyLock;

use crate::model::MinionId;
use crate::ssh::{Call, quote};

macro_rules! scripts {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../../bootstrap/", $name)),)*) };
}

pub(super) static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let shell = compact(scripts![
        "common.sh",
        "disk.sh",
        "guards.sh",
        "python.sh",
        "transaction.sh",
        "service-state.sh",
        "service.sh",
        "probe.sh",
        "unpack.sh",
        "agent.sh",
        "packages.sh",
        "deb.sh",
        "rpm.sh",
        "extensions.sh",
        "minion.sh",
        "signing.sh",
        "removal.sh",
        "master.sh",
        "host-key.sh",
        "actions.sh"
    ]);
    format!("{shell}\nCHECKS={}\nEXTEND={}", quote(scripts!["checks.py"]), quote(scripts!["extend.py"]))
});

/// The same for a machine that is reached over Salt.
pub(super) static WATCHDOG_LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let shell = scripts!["watchdog.sh", "spare-key.sh", "follower.sh"];
    format!("{}\n{shell}SIGN_IN={}\n", *LIBRARY, quote(scripts!["sign_in.py"]))
});

/// The same for a machine that calls the service.
pub(super) static CALLERS_LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let shell = compact(scripts!["caller.sh", "attest.sh", "join.sh", "leave.sh"]);
    format!("{}\n{shell}SIGN={}", *LIBRARY, quote(scripts!["sign.py"]))
});

/// What `Sighting` reads, as a script that needs nothing else.
pub(super) fn inspection() -> String {
    whole(scripts!["common.sh", "service-state.sh", "inspect.sh"], &Call::new("inspect_own_minion", &[]))
}

/// What `Examination` reads, for a job of the minion itself.
pub fn examination_script(publish_port: u16) -> String {
    examining(Call::new("inspect_own_minion", &[]), publish_port)
}

/// The same for a root shell, which has to look for the minion.
pub(super) fn examination_from_outside(proxy: Option<&MinionId>, publish_port: u16) -> String {
    let proxy = proxy.map_or_else(Call::default, |id| Call::new("use_proxy", &[id.as_str()]));
    examining(proxy.then("inspect_service", &[]), publish_port)
}

fn examining(inspection: Call, publish_port: u16) -> String {
    let functions = scripts!["common.sh", "service-state.sh", "python.sh", "inspect.sh", "examine.sh"];
    whole(functions, &inspection.then("examine", &[scripts!["examine.py"], &publish_port.to_string()]))
}

/// It may be read from standard input, which its commands must leave alone.
fn whole(functions: &str, call: &Call) -> String {
    format!("set +e\n{}{{\n{}}} </dev/null 2>/dev/null\nexit 0\n", compact(functions), call.text())
}

/// Without comments, blank lines or indents, also inside quotes. Every login is sent the library, and each minion sends
/// its job back with the answer.
fn compact(shell: &str) -> String {
    let lines = shell.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| [line, "\n"]).collect()
}
