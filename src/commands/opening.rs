//! Makes a context from the places that the user names, or their defaults.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::agent::Agents;
use crate::config::{Overrides, Settings, SshSettings};
use crate::error::{Code, Error, OrFail, Result};
use crate::event::{Events, Observer, Prompter};
use crate::lifecycle::{Context, Network, Options, RealNetwork, Turns};
use crate::master::{Location, Locations};
use crate::model::MasterPlace;
use crate::provider::{CustomProviders, Providers};
use crate::secret::Secrets;
use crate::ssh::{Credentials, Target};
use crate::state::Store;

/// What is `None` or empty has its default.
#[derive(Clone, Default)]
pub struct Opening {
    pub settings: Option<PathBuf>,
    pub state: Option<PathBuf>,
    pub cache: Option<PathBuf>,
    pub config_dir: PathBuf,
    pub masters: Vec<MasterPlace>,
    /// For masters on other machines.
    pub ssh: SshSettings,
    pub overrides: Overrides,
    pub options: Options,
    pub custom: CustomProviders,
    pub network: Option<Arc<dyn Network>>,
    pub prompter: Option<Arc<dyn Prompter>>,
    pub cancel: CancellationToken,
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .map(|path| path.components().collect())
        .or_fail(Code::Usage, || format!("{path:?} is not a path"))
}

/// The FHS place for root, and the XDG place for anyone else.
fn folder(given: Option<&Path>, for_root: &str, variable: &str, in_home: &str) -> Result<PathBuf> {
    let path = match given {
        Some(given) => given.to_owned(),
        None if rustix::process::geteuid().is_root() => Path::new(for_root).join("provision"),
        None => {
            let base = std::env::var_os(variable).map(PathBuf::from).filter(|base| base.is_absolute());
            base.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(in_home)).join("provision")
        }
    };
    absolute(&path)
}

impl Opening {
    pub fn open(self, observer: Arc<dyn Observer>) -> Result<Arc<Context>> {
        let settings = self.load_settings()?;
        let limits = settings.limits(&self.overrides)?;
        let store = Store::new(&folder(self.state.as_deref(), "/var/lib", "XDG_STATE_HOME", ".local/state")?);
        let secrets = Secrets::new(settings.vault(&self.overrides)?);
        let credentials = Arc::new(Credentials::new(secrets, self.prompter.clone(), limits.jump_logins));
        Ok(Arc::new(Context {
            masters: self.locate_masters(&settings)?,
            settings: Arc::new(settings),
            options: Options {
                names_host: self.overrides.sets("host"),
                names_way: self.overrides.sets("via"),
                ..self.options
            },
            overrides: self.overrides,
            providers: Arc::new(Providers::new(store.clone(), self.custom)),
            store,
            agents: Arc::new(Agents::new(&folder(self.cache.as_deref(), "/var/cache", "XDG_CACHE_HOME", ".cache")?)),
            network: self.network.unwrap_or_else(|| Arc::new(RealNetwork(credentials.clone()))),
            credentials,
            turns: Arc::new(Turns::new(limits)),
            looked_up: Arc::default(),
            events: Events::new(observer),
            cancel: self.cancel,
            master: Default::default(),
        }))
    }

    fn load_settings(&self) -> Result<Settings> {
        let folder = folder(self.settings.as_deref(), "/etc", "XDG_CONFIG_HOME", ".config")?;
        if self.settings.is_some() && !folder.is_dir() {
            return Err(Error::new(Code::Settings, format!("the settings folder {} does not exist", folder.display()))
                .hint("--settings names the folder that holds providers/ and profiles/"));
        }
        let mut settings = Settings::load(&folder, &absolute(&self.config_dir)?)?;
        self.custom.keys().try_for_each(|name| settings.library.add_custom(name))?;
        Ok(settings)
    }

    fn locate_masters(&self, settings: &Settings) -> Result<Locations> {
        let mut places =
            if self.masters.is_empty() { settings.masters(&self.overrides)? } else { self.masters.clone() };
        places.extend(places.is_empty().then_some(MasterPlace { machine: None, config_dir: None }));
        let target = |destination| {
            let settings = self.ssh.clone();
            Target {
                destination,
                settings,
                known: Default::default(),
                moved: false,
                wait: Duration::ZERO,
                fresh: false,
            }
        };
        let mut locations: Vec<Location> = Vec::new();
        for MasterPlace { machine, config_dir } in places {
            let location = Location {
                config_dir: config_dir.unwrap_or_else(|| settings.config_dir.clone()),
                python: settings.master_python(&self.overrides)?,
                remote: machine.map(target),
            };
            if locations.iter().any(|earlier| earlier.to_string() == location.to_string()) {
                return Err(Error::new(Code::Usage, format!("the master at {location} is named twice"))
                    .hint("name each master once"));
            }
            locations.push(location);
        }
        Ok(Locations(locations))
    }
}
