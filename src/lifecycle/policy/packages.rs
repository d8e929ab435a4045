//! What becomes of a machine's packages, its pins and its repositories when it gets another Salt.

use super::agent::unsupported;
use super::pins;
use crate::config::{AgentChoice, Plan};
use crate::error::Result;
use crate::machine::{Facts, Init, Line, Package, PackageFacts, PackageKind, Packaging};
use crate::model::{AgentFolder, Arch, Version};

const MARK: &str = "# Written by provision.";

/// Where a repository of ours has its source and its key.
fn places(kind: PackageKind) -> [&'static str; 2] {
    match kind {
        PackageKind::Deb => ["/etc/apt/sources.list.d/provision-salt.sources", "/etc/apt/keyrings/provision-salt.asc"],
        PackageKind::Rpm => ["/etc/yum.repos.d/provision-salt.repo", "/etc/pki/rpm-gpg/provision-salt.asc"],
    }
}

fn minions_packages(kind: PackageKind) -> [&'static str; 2] {
    [if kind == PackageKind::Deb { "salt-common" } else { "salt" }, "salt-minion"]
}

/// `new` is `None` if an agent takes the packages' place. `user` is the login, if there is one.
pub fn check(
    plan: &Plan,
    facts: &Facts,
    found: &PackageFacts,
    new: Option<&Version>,
    user: Option<&str>,
) -> Result<PackageKind> {
    let Some(kind) = found.kind.filter(|_| facts.init == Init::Systemd) else {
        return unsupported(
            "provision changes packages only with apt or dnf, and under systemd",
            "use its own package manager",
        );
    };
    let other = found.installed.iter().find(|package| !minions_packages(kind).contains(&package.name.as_str()));
    match (new, facts.packaged, other) {
        _ if plan.proxy.is_some() => {
            unsupported("a proxy minion does not change its machine's packages", "name the machine's own minion")
        }
        (_, true, _) if found.installed.is_empty() => {
            unsupported("its Salt comes from a package that provision does not know", "use its own package manager")
        }
        (None, _, Some(Package { name, .. })) => {
            unsupported(&format!("{name} needs Salt's packages"), "remove that first")
        }
        (Some(_), false, _) if facts.agent_folder != AgentFolder::default() => unsupported(
            &format!("packages can't go to {}", facts.agent_folder),
            "keep the agent, or remove agent.prefix",
        ),
        _ if user == Some("salt") => {
            unsupported("Salt's packages rewrite the account `salt`, which is the login", "log in as another user")
        }
        _ => Ok(kind),
    }
}

/// A machine that has packages knows where to get them, unless the settings say otherwise.
pub fn adds_repository(plan: &Plan, facts: &Facts, found: &PackageFacts) -> bool {
    let settings = &plan.agent.packages;
    let is_due = settings.names_repository || !(facts.packaged || found.has_salt_source);
    settings.folder.is_none() && is_due && !found.has_repository
}

/// `key` is there if the repository is to be added.
pub fn packaging(
    plan: &Plan,
    facts: &Facts,
    kind: PackageKind,
    found: PackageFacts,
    new: Option<&Version>,
    key: Option<String>,
) -> Packaging {
    let mut packaging = Packaging {
        old: found.installed,
        new: Vec::new(),
        files: Vec::new(),
        written: Vec::new(),
        pins: Vec::new(),
        changes: Vec::new(),
        lock_timeout: plan.agent.packages.lock_timeout,
    };
    let (old, line) = (facts.installed.as_ref().and_then(|salt| salt.version.as_ref()), &plan.agent.choice);
    let pinned = new.or(old).map_or("*".into(), |version| match line {
        AgentChoice::Line(_) => format!("{}.*", version.line()),
        _ if kind == PackageKind::Rpm => format!("{}-*", pins::spelt(version)),
        _ => pins::spelt(version),
    });
    if let Some(key) = key {
        let (url, [source, key_file]) = (plan.agent.packages.url_of(kind.folder()), places(kind));
        let text = match kind {
            PackageKind::Deb => {
                format!("Types: deb\nURIs: {url}\nSuites: stable\nComponents: main\nSigned-By: {key_file}")
            }
            PackageKind::Rpm => format!(
                "[provision-salt]\nname=Salt\nbaseurl={url}\ngpgcheck=1\ngpgkey=file://{key_file}\nincludepkgs=salt*-{pinned}"
            ),
        };
        packaging.written.extend([(key_file, key), (source, format!("{MARK}\n{text}\n"))]);
        packaging.changes.push(format!("add the repository {url}, and trust its key"));
    }
    let Some(new) = new else {
        packaging.changes.push(format!("remove the packages {}", minions_packages(kind).join(" and ")));
        return packaging;
    };
    let names = minions_packages(kind).into_iter().chain(packaging.old.iter().map(|package| package.name.as_str()));
    let names = indexmap::IndexSet::<_>::from_iter(names);
    packaging.new = names.into_iter().map(|name| Package { name: name.into(), version: pins::spelt(new) }).collect();

    let is_rewritten = |line: &Line| packaging.written.iter().any(|(path, _)| *path == line.file);
    let mut is_pinned = false;
    for file in found.pins.iter().filter(|file| !file.iter().any(is_rewritten)) {
        let mut moved = pins::moved(kind, file, old, new);
        is_pinned |= !moved.is_empty();
        moved.retain(|line| !file.contains(line));
        packaging.changes.extend(moved.first().map(|line| format!("move the pin in {:.200}", line.file)));
        packaging.pins.extend(moved);
    }
    if kind == PackageKind::Deb && !facts.packaged && !is_pinned {
        let text = format!("{MARK}\nPackage: salt-*\nPin: version {pinned}\nPin-Priority: 1001\n");
        packaging.written.push(("/etc/apt/preferences.d/provision-salt", text));
        packaging.changes.push(format!("pin Salt's packages to {pinned}"));
    }
    packaging
}

/// Whether a file of this name holds `package`, as Salt's repositories name theirs.
pub fn is_file_of(name: &str, Package { name: package, version }: &Package, kind: PackageKind, arch: Arch) -> bool {
    let (start, ends) = match (kind, arch) {
        (PackageKind::Deb, Arch::X86_64) => (format!("{package}_{version}"), ["_amd64.deb", "_all.deb"]),
        (PackageKind::Deb, Arch::Arm64) => (format!("{package}_{version}"), ["_arm64.deb", "_all.deb"]),
        (PackageKind::Rpm, Arch::X86_64) => (format!("{package}-{version}"), [".x86_64.rpm", ".noarch.rpm"]),
        (PackageKind::Rpm, Arch::Arm64) => (format!("{package}-{version}"), [".aarch64.rpm", ".noarch.rpm"]),
    };
    let between = name.strip_prefix(&start).and_then(|rest| ends.iter().find_map(|end| rest.strip_suffix(end)));
    // An rpm's name has its release too.
    between.is_some_and(|release| release.is_empty() || (kind == PackageKind::Rpm && release.starts_with('-')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_of_one_version_and_one_architecture() {
        let holds = |file, version: &str, kind| {
            is_file_of(file, &Package { name: "salt-minion".into(), version: version.into() }, kind, Arch::X86_64)
        };
        assert!(holds("salt-minion_3007.1_amd64.deb", "3007.1", PackageKind::Deb));
        assert!(!holds("salt-minion_3007.16_amd64.deb", "3007.1", PackageKind::Deb));
        assert!(!holds("salt-minion_3007.1_arm64.deb", "3007.1", PackageKind::Deb));
        assert!(holds("salt-minion-3007.1-0.x86_64.rpm", "3007.1", PackageKind::Rpm));
        assert!(holds("salt-minion-3007.1-0.x86_64.rpm", "3007.1-0", PackageKind::Rpm));
        assert!(!holds("salt-minion-3007.16-0.x86_64.rpm", "3007.1", PackageKind::Rpm));
    }
}
