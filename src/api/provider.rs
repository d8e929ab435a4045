use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::Error;
use crate::error::{self as inner, Code};
use crate::model::{Attempt, Instance};
use crate::provider::{self, Access, Draft, Vouch};
use crate::ssh::HostKey;

/// Where machines come from. Implement each method as an `async fn`.
///
/// A machine has a `name`, which is its minion's id, and an `id` of the provider's choice, which is stored and must
/// never be used for another machine. Calls for different machines may run at once.
pub trait Provider: Send + Sync + 'static {
    /// The id of the machine of this name. One that is found is enrolled as it is, and is never destroyed.
    fn find(&self, name: &str) -> impl Future<Output = Result<Option<String>, Error>> + Send;

    /// Makes a machine, and returns its id. Mark it with `attempt`, a random token, as it is made.
    fn create(&self, name: &str, attempt: &str) -> impl Future<Output = Result<String, Error>> + Send;

    /// Destroys any machine that has this mark. It is called when `create` has failed or was cut short.
    fn abandon(&self, attempt: &str) -> impl Future<Output = Result<(), Error>> + Send;

    /// How to log in, once the machine has an address. `None` if it no longer exists.
    fn reach(&self, id: &str) -> impl Future<Output = Result<Option<Login>, Error>> + Send;

    /// Destroys a machine that `create` made. Succeeds if it has gone already.
    fn destroy(&self, id: &str) -> impl Future<Output = Result<(), Error>> + Send;
}

/// How to log in to a machine. A profile's `host` and `ssh` settings outrank it.
#[derive(Debug, Clone)]
pub struct Login {
    host: String,
    keys: Vec<PathBuf>,
    host_key: Option<String>,
}

impl Login {
    /// `host` is `[USER@]HOST[:PORT]`. A new machine gets five minutes to offer SSH, or the profile's `wait`.
    pub fn new(host: impl Into<String>) -> Self {
        Self { host: host.into(), keys: Vec::new(), host_key: None }
    }

    /// Adds the file of a private key to log in with.
    #[must_use]
    pub fn key(mut self, path: impl Into<PathBuf>) -> Self {
        self.keys.push(path.into());
        self
    }

    /// Vouches for the machine's public host key, in OpenSSH's form. Without this, known_hosts must have it.
    #[must_use]
    pub fn host_key(mut self, key: impl Into<String>) -> Self {
        self.host_key = Some(key.into());
        self
    }

    fn into_access(self) -> inner::Result<Access> {
        let unusable = |why: String| {
            inner::Error::new(Code::Provider, format!("the provider's login is unusable: {why}"))
                .hint("correct what its `reach` returns")
        };
        let host_key = self.host_key.map(HostKey::try_from).transpose();
        let host_key = host_key.map_err(|why| unusable(format!("its host key is not in OpenSSH's form: {why}")))?;
        Ok(Access {
            jump: None,
            destination: Some(self.host.parse().map_err(unusable)?),
            keys: self.keys,
            proxy_command: None,
            host_key: host_key.map_or(Vouch::Nothing, Vouch::Key),
            boot_time: Duration::from_secs(300),
        })
    }
}

pub(super) struct Adapter<P>(pub P);

fn instance(name: &str, id: String) -> Instance {
    Instance { id, name: name.to_owned(), notes: Value::Null }
}

#[async_trait]
impl<P: Provider> provider::Provider for Adapter<P> {
    async fn find(&self, name: &str) -> inner::Result<Option<Instance>> {
        Ok(self.0.find(name).await.map_err(Error::into_cause)?.map(|id| instance(name, id)))
    }

    async fn list(&self) -> inner::Result<Vec<Instance>> {
        Err(inner::Error::new(Code::Usage, "a custom provider has no list of machines").hint("use a plugin"))
    }

    async fn draft(&self, name: &str) -> inner::Result<Draft> {
        Ok(Draft { summary: format!("the machine {name}"), notes: Value::Null })
    }

    async fn create(&self, name: &str, attempt: &Attempt) -> inner::Result<Instance> {
        Ok(instance(name, self.0.create(name, &attempt.token).await.map_err(Error::into_cause)?))
    }

    async fn abandon(&self, _: &str, attempt: &Attempt) -> inner::Result<()> {
        self.0.abandon(&attempt.token).await.map_err(Error::into_cause)
    }

    async fn reach(&self, instance: &Instance) -> inner::Result<Option<Access>> {
        self.0.reach(&instance.id).await.map_err(Error::into_cause)?.map(Login::into_access).transpose()
    }

    async fn destroy(&self, instance: &Instance) -> inner::Result<()> {
        self.0.destroy(&instance.id).await.map_err(Error::into_cause)
    }
}
