//! The keys that could log in to a host, likeliest first: a strict server allows few tries.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, PrivateKey, PublicKey};
use secrecy::{ExposeSecret, SecretString};
use tokio::net::UnixStream;

use super::route::Hop;
use crate::config::read_text;

#[derive(Clone)]
pub enum Holder {
    File(Arc<PrivateKey>),
    EncryptedFile(PathBuf, SecretString),
    Agent(PublicKey),
}

#[derive(Clone)]
pub struct Identity {
    pub label: String,
    pub holder: Holder,
    pub certificate: Option<Certificate>,
}

#[derive(Default)]
pub struct Identities {
    /// Those that a setting or ssh_config names for this host.
    pub chosen: Vec<Identity>,
    pub others: Vec<Identity>,
    pub agent: Option<AgentClient<UnixStream>>,
    /// Why a chosen key can't be used.
    pub problems: Vec<String>,
}

struct KeyFile {
    holder: Result<Holder, String>,
    public: Option<KeyData>,
}

pub async fn gather(hop: &Hop) -> Identities {
    let (agent, mut held) = match tokio::time::timeout(Duration::from_secs(5), open_agent(hop)).await {
        Ok(Some((agent, held))) => (Some(agent), held),
        _ => (None, Vec::new()),
    };
    let mut found = Identities { agent, ..Identities::default() };
    let mut default_files = Vec::new();

    for (path, chosen) in
        hop.chosen_keys.iter().map(|path| (path, true)).chain(hop.default_keys.iter().map(|path| (path, false)))
    {
        let file = read_key(path).await;
        let in_agent: Vec<Identity> =
            held.extract_if(.., |identity| file.public.is_some() && key_of(identity) == file.public).collect();
        // The agent signs without a passphrase, and for hardware keys.
        let holder = match (file.holder, in_agent.first()) {
            (Ok(holder @ Holder::File(_)), _) | (Ok(holder), None) => holder,
            (_, Some(identity)) => identity.holder.clone(),
            (Err(why), None) => {
                found.problems.extend(chosen.then(|| format!("{}: {why}", path.display())));
                continue;
            }
        };
        let list = match (chosen, in_agent.is_empty()) {
            (true, _) => &mut found.chosen,
            (false, false) => &mut found.others,
            (false, true) => &mut default_files,
        };
        let identity =
            |certificate| Identity { label: path.display().to_string(), holder: holder.clone(), certificate };
        let certificates = certificates_for(path, file.public.as_ref(), hop);
        list.extend(
            certificates.chain(in_agent.into_iter().filter_map(|held| held.certificate)).map(Some).map(identity),
        );
        list.push(identity(None));
    }

    if !hop.identities_only {
        found.others.append(&mut held);
    }
    default_files.sort_by_key(|identity| matches!(identity.holder, Holder::EncryptedFile(..)));
    found.others.append(&mut default_files);
    found
}

async fn open_agent(hop: &Hop) -> Option<(AgentClient<UnixStream>, Vec<Identity>)> {
    let mut agent = AgentClient::connect_uds(hop.agent_socket.as_ref()?).await.ok()?;
    let held = agent.request_identities().await.ok()?.into_iter().map(|identity| {
        let (key, certificate) = match identity {
            AgentIdentity::PublicKey { key, .. } => (key, None),
            AgentIdentity::Certificate { certificate, .. } => {
                (certificate.public_key().clone().into(), Some(certificate))
            }
        };
        Identity { label: format!("an {} key in the agent", key.algorithm()), holder: Holder::Agent(key), certificate }
    });
    Some((agent, held.collect()))
}

fn key_of(identity: &Identity) -> Option<KeyData> {
    match &identity.holder {
        Holder::Agent(key) => Some(key.key_data().clone()),
        _ => None,
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

async fn read_key(path: &Path) -> KeyFile {
    let read_public = |path: &PathBuf| PublicKey::from_openssh(&read_text(path).ok()?).ok();
    let beside = || [with_suffix(path, ".pub"), path.to_owned()].iter().find_map(read_public);
    let public_file = || beside().map(|key| key.key_data().clone());
    let text: SecretString = match read_text(path) {
        Ok(text) => text.into(),
        Err(error) => return KeyFile { holder: Err(error.to_string()), public: public_file() },
    };
    match russh::keys::decode_secret_key(text.expose_secret(), None) {
        Ok(key) => {
            KeyFile { public: Some(key.public_key().key_data().clone()), holder: Ok(Holder::File(Arc::new(key))) }
        }
        Err(error)
            if matches!(error, russh::keys::Error::KeyIsEncrypted) || text.expose_secret().contains("ENCRYPTED") =>
        {
            let inside =
                PrivateKey::from_openssh(text.expose_secret()).ok().map(|key| key.public_key().key_data().clone());
            KeyFile { public: inside.or_else(public_file), holder: Ok(Holder::EncryptedFile(path.to_owned(), text)) }
        }
        Err(_) => KeyFile { holder: Err("it is not a private key".into()), public: public_file() },
    }
}

pub async fn public_half(path: &Path) -> Option<PublicKey> {
    read_key(path).await.public.map(PublicKey::from)
}

fn certificates_for(path: &Path, key: Option<&KeyData>, hop: &Hop) -> impl Iterator<Item = Certificate> {
    let paths = hop.certificates.iter().cloned().chain([with_suffix(path, "-cert.pub")]);
    paths
        .filter_map(|path| Certificate::read_file(&path).ok())
        .filter(move |certificate| Some(certificate.public_key()) == key)
}
