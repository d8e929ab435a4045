//! The machines of one Vagrantfile, through the real `vagrant`.

mod command;
pub mod output;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Access, Draft, Provider, Vouch};
use crate::config::VagrantSettings;
use crate::durable::{self, Lock};
use crate::error::{Code, Error, OrFail, Result};
use crate::event::Events;
use crate::model::{Attempt, Instance};
use crate::state::Store;

/// Written beside Vagrant's files for a machine just before our `up`, so that an undo knows what that made.
const ATTEMPT_FILE: &str = "provision-attempt";

pub struct Vagrant {
    settings: VagrantSettings,
    store: Store,
    events: Events,
}

/// A machine that is ours to work on until this is dropped.
struct Held {
    /// What to call it on the command line.
    target: String,
    state: String,
    /// Vagrant's folder for it.
    folder: PathBuf,
    turn: Lock,
}

impl Held {
    fn exists(&self) -> bool {
        self.state != "not_created"
    }

    /// Vagrant's own id, which is new each time that a machine is made.
    fn id(&self) -> Option<String> {
        uuid_in(self.folder.clone()).filter(|_| self.exists())
    }
}

fn uuid_in(folder: PathBuf) -> Option<String> {
    let uuid = std::fs::read_to_string(folder.join("index_uuid")).ok()?.trim().to_owned();
    is_hexadecimal(&uuid).then_some(uuid)
}

fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
}

impl Vagrant {
    async fn vagrant(&self, words: &[&str], turn: Option<&Lock>) -> Result<String> {
        command::run(&self.settings, &self.events, words, turn).await
    }

    pub fn new(mut settings: VagrantSettings, store: Store, events: Events) -> Result<Self> {
        settings.cwd = (settings.cwd.canonicalize())
            .or_fail(Code::Settings, || format!("can't use {} as `cwd`", settings.cwd.display()))
            .map_err(|error| error.hint("set it to the folder of the Vagrantfile"))?;
        // Vagrant looks upwards for its file, and keeps its machines beside the one that it finds.
        let names = std::env::var_os("VAGRANT_VAGRANTFILE")
            .map_or(vec!["Vagrantfile".into(), "vagrantfile".into()], |name| vec![name]);
        let project = settings.cwd.ancestors().find(|folder| names.iter().any(|name| folder.join(name).is_file()));
        settings.cwd = project.unwrap_or(&settings.cwd).to_owned();
        Ok(Self { settings, store, events })
    }

    fn machine<'a>(&'a self, name: &'a str) -> &'a str {
        self.settings.machine.as_deref().unwrap_or(name)
    }

    fn folder(&self, machine: &str) -> PathBuf {
        let data = std::env::var_os("VAGRANT_DOTFILE_PATH").unwrap_or(".vagrant".into());
        self.settings.cwd.join(data).join("machines").join(machine)
    }

    fn instance(&self, name: &str, held: &Held) -> Option<Instance> {
        let notes = json!({"cwd": self.settings.cwd.to_string_lossy(), "machine": self.machine(name)});
        Some(Instance { id: held.id()?, name: name.to_owned(), notes })
    }

    /// The project and machine that a record is about, whatever the settings say now.
    fn as_noted(&self, notes: &Value) -> Result<Self> {
        let settings = VagrantSettings {
            cwd: notes["cwd"].as_str().map_or(self.settings.cwd.clone(), PathBuf::from),
            machine: notes["machine"].as_str().map(str::to_owned),
            ..self.settings.clone()
        };
        // A project that was moved has taken its machines along.
        let settings = if settings.cwd.exists() {
            settings
        } else {
            VagrantSettings { cwd: self.settings.cwd.clone(), ..settings }
        };
        Self::new(settings, self.store.clone(), self.events.clone())
    }

    async fn hold(&self, name: &str) -> Result<Held> {
        let machine = self.machine(name);
        // Vagrant reads /…/ as a pattern.
        if machine.is_empty() || machine.starts_with(['-', '.']) || machine.contains(['/', ',']) {
            return Err(Error::new(Code::Settings, format!("{machine:?} can't name a Vagrant machine"))
                .hint("correct `machine`"));
        }
        // Even a `status` can make an `up` of the same machine fail.
        let key = hex::encode(Sha256::digest(self.folder(machine).as_os_str().as_encoded_bytes()));
        let waiting = || self.events.note("waiting for another `vagrant` that has this machine");
        let turn = tokio::time::timeout(self.settings.up_timeout, self.store.provider_lock(&key, waiting)).await;
        let turn = turn.map_err(|_| {
            Error::new(Code::Busy, "a `vagrant` from an earlier run is still at work").hint("end it, then try again")
        })??;

        let target = self.target(machine).await?;
        let status = self.vagrant(&["status", &target], Some(&turn)).await?;
        match ["state", "provider-name"].map(|kind| output::value(&status, machine, kind)) {
            [Some(state), Some(provider)] => {
                Ok(Held { target, state, folder: self.folder(machine).join(provider), turn })
            }
            _ => Err(mistaken(machine)),
        }
    }

    /// Vagrant first takes a name such as `db` for the start of any machine's id, in any project.
    async fn target(&self, machine: &str) -> Result<String> {
        if !is_hexadecimal(machine) {
            return Ok(machine.to_owned());
        }
        let everywhere = self.vagrant(&["global-status"], None).await?;
        let ids: Vec<String> =
            output::lines(&everywhere).filter(|line| line.kind == "machine-id").flat_map(|line| line.data).collect();
        let own = durable::list(&self.folder(machine))?
            .into_iter()
            .filter_map(uuid_in)
            .find(|uuid| ids.iter().any(|id| uuid.starts_with(id)));
        match own {
            Some(uuid) => Ok(uuid),
            None if ids.iter().any(|id| id.starts_with(machine) || machine.starts_with(id)) => Err(mistaken(machine)),
            None => Ok(machine.to_owned()),
        }
    }
}

fn mistaken(machine: &str) -> Error {
    Error::new(Code::Ambiguous, format!("Vagrant takes `{machine}` for the id of another machine"))
        .hint(format!("call it something like `{machine}-vm` in the Vagrantfile, and set `machine` to that"))
}

#[async_trait]
impl Provider for Vagrant {
    async fn find(&self, name: &str) -> Result<Option<Instance>> {
        let held = self.hold(name).await?;
        match self.instance(name, &held) {
            None if held.exists() => {
                Err(Error::new(Code::Provider, format!("Vagrant has no id for it in {}", held.folder.display()))
                    .hint("run `vagrant up` for it, then try again"))
            }
            found => Ok(found),
        }
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        if self.settings.machine.is_some() {
            return Ok(Vec::from_iter(self.find(self.machine("")).await?));
        }
        let mut instances = Vec::new();
        // A `status` with no name has the same fault as one with a name like an id.
        for folder in durable::list(&self.folder(""))?.into_iter().filter(|path| path.is_dir()) {
            if durable::list(&folder)?.into_iter().any(|provider| uuid_in(provider).is_some()) {
                instances.extend(self.find(&folder.file_name().unwrap_or_default().to_string_lossy()).await?);
            }
        }
        Ok(instances)
    }

    async fn draft(&self, name: &str) -> Result<Draft> {
        let (machine, cwd) = (self.machine(name), self.settings.cwd.to_string_lossy());
        Ok(Draft {
            summary: format!("the Vagrant machine `{machine}` of {cwd}"),
            notes: json!({"cwd": cwd, "machine": machine}),
        })
    }

    async fn create(&self, name: &str, attempt: &Attempt) -> Result<Instance> {
        let mut held = self.hold(name).await?;
        if held.exists() {
            return Err(Error::new(Code::ProviderRefused, "somebody else made the machine just now")
                .hint("run the same command again"));
        }
        if let Some(provider) = &self.settings.provider {
            held.folder.set_file_name(provider);
        }
        let mark = held.folder.with_file_name(ATTEMPT_FILE);
        // `status` has made its folder, as the user who runs Vagrant.
        durable::write(&mark, attempt.token.as_bytes())?;
        let provider =
            self.settings.provider.iter().map(|provider| format!("--provider={provider}")).collect::<Vec<_>>();
        let words =
            ["up", &held.target, "--no-install-provider"].into_iter().chain(provider.iter().map(String::as_str));
        match self.vagrant(&Vec::from_iter(words), Some(&held.turn)).await {
            Err(error) if error.code == Code::ProviderRefused => return durable::remove(&mark).and(Err(error)),
            result => result?,
        };
        held.state = "running".into();
        self.instance(name, &held)
            .ok_or_else(|| Error::new(Code::Provider, "`vagrant up` made no machine").hint("check the Vagrantfile"))
    }

    async fn abandon(&self, name: &str, attempt: &Attempt) -> Result<()> {
        let project = self.as_noted(&attempt.notes)?;
        let held = project.hold(name).await?;
        let mark = held.folder.with_file_name(ATTEMPT_FILE);
        if std::fs::read_to_string(&mark).ok().as_ref() != Some(&attempt.token) {
            return Ok(());
        }
        let written = |path: PathBuf| path.metadata().and_then(|about| about.modified()).ok();
        let made_after = written(held.folder.join("id"))
            .zip(written(mark.clone()))
            .and_then(|(made, marked)| made.duration_since(marked).ok());
        if held.exists() && made_after.is_some_and(|delay| delay <= self.settings.up_timeout) {
            project.vagrant(&["destroy", "--force", &held.target], Some(&held.turn)).await?;
        }
        durable::remove(&mark)
    }

    async fn reach(&self, instance: &Instance) -> Result<Option<Access>> {
        let project = self.as_noted(&instance.notes)?;
        let held = project.hold(&instance.name).await?;
        if held.id().as_ref() != Some(&instance.id) {
            return Ok(None);
        }
        if !["running", "active"].contains(&held.state.as_str()) {
            return Err(Error::new(Code::Unreachable, format!("Vagrant says that the machine is {}", held.state))
                .hint(format!("start it with `vagrant up {}`", project.machine(&instance.name))));
        }
        let printed = project.vagrant(&["ssh-config", &held.target], Some(&held.turn)).await?;
        let config = output::ssh_config(&printed).map_err(|why| {
            Error::new(Code::Provider, format!("`vagrant ssh-config` makes no sense: {why}"))
                .hint("check that `vagrant ssh` works")
        })?;
        Ok(Some(Access {
            jump: None,
            destination: Some(config.destination),
            keys: config.keys,
            proxy_command: config.proxy_command,
            host_key: Vouch::Local,
            boot_time: Duration::from_secs(30),
        }))
    }

    async fn destroy(&self, instance: &Instance) -> Result<()> {
        let project = self.as_noted(&instance.notes)?;
        let held = project.hold(&instance.name).await?;
        // One that was made again under the same name is somebody else's.
        if held.id().as_ref() == Some(&instance.id) {
            project.vagrant(&["destroy", "--force", &held.target], Some(&held.turn)).await?;
            durable::remove(&held.folder.with_file_name(ATTEMPT_FILE))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_are_looked_for_beside_the_vagrantfile_above_cwd() {
        let project = tempfile::tempdir().unwrap();
        let (root, cwd) = (project.path().canonicalize().unwrap(), project.path().join("salt/states"));
        std::fs::create_dir_all(&cwd).unwrap();
        std::fs::write(root.join("Vagrantfile"), "").unwrap();
        let settings = VagrantSettings { cwd, machine: None, provider: None, run_as: None, up_timeout: Duration::ZERO };
        let vagrant = Vagrant::new(settings, Store::new(&root), Events::discarded()).unwrap();
        assert_eq!(vagrant.folder("web"), root.join(".vagrant/machines/web"));
    }
}
