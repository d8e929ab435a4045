//! What a driver supplies.

use std::net::IpAddr;

use async_trait::async_trait;
use russh::keys::PublicKey;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::dialect::Reply;
use crate::error::Result;
use crate::model::{Destination, HostKeyPin, Instance, Power};
use crate::provider::interface::{Catalogue, Described, Hooks};
use crate::ssh::HostKey;

/// The tag or label whose value is the token of the attempt that made a server.
pub const MARK: &str = "provision-attempt";

/// What sets a cloud apart, and its words for messages.
pub struct Terms {
    pub cloud: &'static str,
    pub server: &'static str,
    /// What carries an attempt's token, up to the token itself.
    pub mark: &'static str,
    /// A new server may be listed for a while without its mark.
    pub marks_lag: bool,
    /// In bytes. `None` if it takes none, so that `Cloud::host_key` must do.
    pub largest_user_data: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Server {
    /// Never used for another.
    pub id: String,
    pub name: String,
    pub state: State,
    /// That, in the cloud's own word.
    pub status: String,
    pub size: Option<String>,
    /// The one to log in at. A list may leave it out.
    pub address: Option<IpAddr>,
    /// The token of the attempt that made it.
    pub mark: Option<String>,
    /// For the driver itself.
    pub details: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Changing,
    Running,
    Off,
}

#[derive(Clone, Copy)]
pub enum Filter<'a> {
    All,
    /// Others may be in the list too.
    Named(&'a str),
    /// By the attempt of these notes. Others may be in the list too.
    Made(&'a Notes),
    /// What `sync` follows.
    Group,
}

/// What an attempt and an instance keep.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    pub account: String,
    /// These three only if we made it.
    pub attempt: Option<String>,
    pub host_key: Option<HostKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<HostKeyPin>,
    /// The driver's.
    #[serde(flatten)]
    pub own: Map<String, Value>,
}

impl Notes {
    pub fn token(&self) -> &str {
        self.attempt.as_deref().unwrap_or_default()
    }
}

pub fn is_token(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// One new server.
pub struct Order<'a> {
    pub name: &'a str,
    pub notes: &'a Notes,
    pub login_key: Option<PublicKey>,
    /// That key is this server's alone.
    pub is_key_minted: bool,
    pub user_data: Option<String>,
}

pub struct Launch {
    pub id: String,
    /// What the cloud's work on it can be followed by. Null if the reply was lost.
    pub ticket: Value,
}

#[async_trait]
pub trait Cloud: Send + Sync {
    fn terms(&self) -> &'static Terms;

    /// Differs wherever the same id may be another server, or none.
    async fn account(&self) -> Result<String>;

    /// Whether the attempt of `notes` was made here, although `account` has changed since.
    async fn has_traces_of(&self, _notes: &Notes) -> Result<bool> {
        Ok(false)
    }

    /// `None` only if it is certain that this account has no such server.
    async fn get(&self, id: &str) -> Result<Option<Server>>;

    /// The kit adds the instance's notes.
    async fn describe(&self, id: &str) -> Result<Option<Described>> {
        // An id goes into a URL's path.
        let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c));
        let server = if is_plain { self.get(id).await? } else { None };
        Ok(server.map(|Server { id, name, .. }| Described::of(Instance { id, name, notes: Value::Null })))
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<Server>>;

    /// Checks all that it can, and says in a few words what would be made. It may add to the notes.
    async fn draft(&self, name: &str, notes: &mut Notes) -> Result<String>;

    /// `false` if the settings name a key that the account has, and that will do.
    fn needs_login_key(&self, _has_own: bool) -> bool {
        true
    }

    /// More for cloud-init, beside the host key.
    fn cloud_config(&self) -> Map<String, Value> {
        Map::new()
    }

    /// The request, which is then sent unchanged however often it takes.
    async fn prepare(&self, order: &Order<'_>) -> Result<Value>;

    /// Sends it once. The server must have the attempt's mark from the start.
    async fn launch(&self, request: &Value) -> Reply<Launch>;

    /// All that it takes from there until the server boots.
    async fn complete(&self, _launch: &Launch, _order: &Order<'_>) -> Result<()> {
        Ok(())
    }

    /// Asked while it has no address.
    async fn has_failed(&self, _launch: &Launch) -> Result<bool> {
        Ok(false)
    }

    /// For what needs its address, such as a DNS record.
    async fn publish(&self, _server: &Server, _notes: &mut Notes) -> Result<()> {
        Ok(())
    }

    /// Takes that back. `unrecorded` is a server that is about to be deleted, and of which the notes say too little.
    async fn withdraw(&self, _notes: &Notes, _unrecorded: Option<&str>) -> Result<()> {
        Ok(())
    }

    /// `false` if there was no such server. It never lifts a protection.
    async fn delete(&self, id: &str) -> Result<bool>;

    /// Takes out of the account what `prepare` has put there. `minted` is the server's own key.
    async fn discard_key(&self, _token: &str, _minted: Option<&PublicKey>) -> Result<()> {
        Ok(())
    }

    async fn discard_mark(&self, _token: &str) -> Result<()> {
        Ok(())
    }

    /// Whom to log in as, unless the settings say.
    async fn user(&self, _server: &Server) -> Result<Option<String>> {
        Ok(Some("root".into()))
    }

    /// The host through which its address is reached.
    fn jump(&self) -> Option<Destination> {
        None
    }

    /// For a server that got no host key from us. `is_new` means that we are making it.
    async fn host_key(&self, _server: &Server, _is_new: bool) -> Result<Option<HostKeyPin>> {
        Ok(None)
    }

    /// Only asks, and never cuts the power.
    async fn power(&self, server: &Server, action: Power) -> Result<()>;

    async fn catalogue(&self, catalogue: Catalogue) -> Result<Vec<Map<String, Value>>>;

    fn hooks(&self) -> Option<&dyn Hooks> {
        None
    }
}
