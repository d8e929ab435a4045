//! Where and how to log in, from the settings, the provider and the record, in that order.

use std::time::Duration;

use crate::config::{Jumps, Plan, SshSettings};
use crate::model::Destination;
use crate::provider::{Access, Vouch};
use crate::ssh::Target;
use crate::state::Login;

/// `recorded` must be of this same instance.
pub fn target(plan: &Plan, access: Access, recorded: Option<&Login>, just_created: bool) -> Target {
    let mut settings = plan.ssh.clone();
    settings.keys.extend(access.keys);
    settings.proxy_command = access.proxy_command;
    settings.jump = settings.jump.or(access.jump.map(|host| Jumps(vec![host])));
    let from_provider = access.destination.is_some();
    let mut destination = plan.host.clone().unwrap_or_else(|| match (access.destination, recorded) {
        (Some(given), _) => {
            // A forwarded port changes from one boot to the next.
            let own_port = recorded
                .filter(|login| login.host == given.host && access.host_key != Vouch::Local)
                .map(|login| login.port);
            let user = settings.user.clone().or(recorded.map(|login| login.user.clone())).or(given.user);
            Destination { user, port: settings.port.or(own_port).or(given.port), ..given }
        }
        (None, Some(login)) => Destination { user: None, host: login.host.clone(), port: None },
        (None, None) => Destination { user: None, host: plan.id.to_string(), port: None },
    });

    let port = destination.port.or(settings.port);
    let same_place = |login: &&Login| login.host == destination.host && port.is_none_or(|port| port == login.port);
    // A provider's machine is the same one wherever it moves.
    let moved = !from_provider && recorded.filter(same_place).is_none();
    if let Some(login) = recorded.filter(|_| !moved) {
        destination.port = port.or(Some(login.port));
        destination.user = destination.user.or(settings.user.clone()).or(Some(login.user.clone()));
        fill_gaps(&mut settings, login);
    }

    let mut known = recorded.map(|login| login.host_keys.clone()).unwrap_or_default();
    match access.host_key {
        Vouch::Nothing => {}
        Vouch::Key(key) | Vouch::Seeded(key) => known.machine = known.machine.or(Some(key)),
        Vouch::Pin(pin) => settings.host_key = settings.host_key.or(known.machine.is_none().then_some(pin)),
        Vouch::Local => {
            settings.known_hosts.get_or_insert_default();
            settings.config.get_or_insert("/dev/null".into());
            settings.accept_new_host_key |= just_created;
        }
    }
    let boot_time = if just_created { access.boot_time } else { Duration::ZERO };
    Target { destination, settings, known, moved, wait: plan.wait.unwrap_or(boot_time), fresh: just_created }
}

/// Exactly the machine of `login`, whatever the flags now say. A provider's machine may have moved, to `access`.
pub fn same_machine(plan: &Plan, login: &Login, access: Access) -> Target {
    let settings = SshSettings { host_key: None, accept_new_host_key: false, jump: None, ..plan.ssh.clone() };
    if access.destination.is_some() {
        return target(&Plan { ssh: settings, wait: None, ..plan.clone() }, access, Some(login), false);
    }
    recorded_login(settings, login)
}

/// The login that worked, with `settings` for what a record does not keep.
pub fn recorded_login(mut settings: SshSettings, login: &Login) -> Target {
    fill_gaps(&mut settings, login);
    let destination = Destination { user: Some(login.user.clone()), host: login.host.clone(), port: Some(login.port) };
    Target { destination, settings, known: login.host_keys.clone(), moved: false, wait: Duration::ZERO, fresh: false }
}

fn fill_gaps(settings: &mut SshSettings, login: &Login) {
    settings.jump = settings.jump.take().or(login.jump.clone());
    settings.config = settings.config.take().or(login.ssh_config.clone().filter(|path| path.exists()));
    let more: Vec<_> = login.keys.iter().filter(|key| key.exists() && !settings.keys.contains(key)).cloned().collect();
    settings.keys.extend(more);
}
