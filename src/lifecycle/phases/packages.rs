//! Finds out what a change to a machine's packages takes.

use std::path::Path;

use crate::agent::{check_pin, digest_of};
use crate::error::{Code, Error, OrFail, Result};
use crate::lifecycle::policy::agent::NewAgent;
use crate::lifecycle::policy::packages as policy;
use crate::lifecycle::tx::Tx;
use crate::machine::{Facts, Machine, PackageFile, PackageKind, Packaging};

/// `None` if the machine neither has packages nor is to get them, or keeps its Salt.
pub async fn survey(
    tx: &Tx<'_>,
    machine: &Machine,
    facts: &Facts,
    agent: Option<&NewAgent>,
) -> Result<Option<Packaging>> {
    let (plan, settings) = (tx.plan, &tx.plan.agent.packages);
    let new = match agent {
        Some(NewAgent::Packages(version)) => Some(version),
        Some(_) if facts.packaged => None,
        _ => return Ok(None),
    };
    let found = machine.probe_packages(settings).await?;
    let user = tx.record().login.as_ref().map(|login| login.user.as_str());
    let kind = policy::check(plan, facts, &found, new, user)?;
    let key = match policy::adds_repository(plan, facts, &found) {
        true => Some(tx.cx.agents.repository_key(settings).await?),
        false => None,
    };
    let mut packaging = policy::packaging(plan, facts, kind, found, new, key);
    if let Some(folder) = &settings.folder {
        packaging.files = files_in(tx, folder, &packaging, kind, facts).await?;
    }
    Ok(Some(packaging))
}

/// The new packages must all be there. An old one that is not, the machine has to fetch.
async fn files_in(
    tx: &Tx<'_>,
    folder: &Path,
    packaging: &Packaging,
    kind: PackageKind,
    facts: &Facts,
) -> Result<Vec<PackageFile>> {
    let (paths, arch, mut files) = (crate::durable::list(folder)?, facts.arch()?, Vec::new());
    for package in packaging.new.iter().chain(&packaging.old) {
        let names = paths.iter().filter_map(|path| Some((path.file_name()?.to_str()?, path)));
        match names.filter(|(name, _)| policy::is_file_of(name, package, kind, arch)).max() {
            Some((_, path)) => {
                let read = path.clone();
                let sha256 =
                    tokio::task::spawn_blocking(move || digest_of(&read)).await.expect("reading does not panic");
                let sha256 = sha256.or_fail(Code::Settings, || format!("can't read {}", path.display()))?;
                check_pin(&tx.plan.agent.sha256, &sha256).map_err(|error| error.about(path.display()))?;
                files.push(PackageFile { package: package.clone(), path: path.clone(), sha256 });
            }
            None if packaging.new.contains(package) => {
                let (name, version, folder) = (&package.name, &package.version, folder.display());
                return Err(Error::new(
                    Code::Settings,
                    format!("agent.packages: {folder} has no {name} {version} for {arch}"),
                )
                .hint(format!("copy it from {}, and keep its name; --agent chooses another version", kind.folder())));
            }
            None => {}
        }
    }
    Ok(files)
}
