//! Gets an issuer's keys from where the settings say, never from where a token says.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Certificate, Client, Url, redirect};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::jwt::{Key, keys_in};
use crate::config::{Issuer, KeySource, read_text};
use crate::error::{Code, Error, Result, causes};
use crate::http::{certificates_in, text_up_to};

/// A key that the issuer has withdrawn is believed for so long.
const LIFETIME: Duration = Duration::from_secs(600);
/// Anybody can name an unknown key.
const SHORTEST_PAUSE: Duration = Duration::from_secs(20);
const LARGEST_REPLY: usize = 1 << 20;

#[derive(Default)]
struct Fetched {
    keys: Option<(Instant, Vec<Key>)>,
    /// The latest try.
    tried: Option<(Instant, Result<()>)>,
}

/// By the issuer's settings.
#[derive(Default)]
pub struct IssuerKeys(std::sync::Mutex<HashMap<String, Arc<Mutex<Fetched>>>>);

impl IssuerKeys {
    pub async fn of(&self, issuer: &Issuer, wanted: Option<&str>) -> Result<Vec<Key>> {
        if let KeySource::File(path) = &issuer.keys {
            return keys_of_file(path);
        }
        let shared = self.0.lock().expect("no holder panics").entry(format!("{issuer:?}")).or_default().clone();
        let mut fetched = shared.lock().await;
        fetched.keys.take_if(|(when, _)| when.elapsed() >= LIFETIME);
        let has_it = |fetched: &Fetched| {
            fetched
                .keys
                .iter()
                .flat_map(|(_, keys)| keys)
                .any(|key| wanted.is_none() || key.id.is_none() || key.id.as_deref() == wanted)
        };
        if !has_it(&fetched) {
            match &fetched.tried {
                Some((when, outcome)) if when.elapsed() < SHORTEST_PAUSE => outcome.clone()?,
                _ => {
                    let outcome = fetch(issuer).await.map(|keys| fetched.keys = Some((Instant::now(), keys)));
                    fetched.tried.insert((Instant::now(), outcome)).1.clone()?;
                }
            }
        }
        Ok(fetched.keys.iter().flat_map(|(_, keys)| keys).cloned().collect())
    }
}

pub fn keys_of_file(path: &Path) -> Result<Vec<Key>> {
    keys_in(&read_text(path)?).map_err(|why| {
        Error::new(Code::Settings, format!("identity.keys: {} {why}", path.display()))
            .hint("save what the issuer serves at its jwks_uri there")
    })
}

pub fn roots_of(issuer: &Issuer) -> Result<Option<Vec<Certificate>>> {
    let unfit = |error: Error| error.about("identity.ca_file").hint("name a file with the issuer's authority, in PEM");
    issuer.ca_file.as_deref().map(certificates_in).transpose().map_err(unfit)
}

async fn fetch(issuer: &Issuer) -> Result<Vec<Key>> {
    let mut client =
        Client::builder().https_only(true).redirect(redirect::Policy::limited(3)).timeout(Duration::from_secs(15));
    if let Some(roots) = roots_of(issuer)? {
        client = client.tls_certs_only(roots);
    }
    let fetched = async {
        let client = client.build().map_err(|error| causes(&error))?;
        let url = match &issuer.keys {
            KeySource::Url(url) => url.clone(),
            KeySource::Discovery(url) => discover(&client, url, &issuer.name).await?,
            KeySource::File(_) => unreachable!("a file is read each time"),
        };
        keys_in(&get(&client, &url).await?).map_err(|why| format!("{url} {why}"))
    };
    fetched.await.map_err(|why| {
        Error::new(Code::ProviderUnavailable, format!("can't get the keys of {}: {why:.400}", issuer.name))
    })
}

async fn discover(client: &Client, url: &Url, name: &str) -> Result<Url, String> {
    let found: Value = serde_json::from_str(&get(client, url).await?).map_err(|_| format!("{url} is not JSON"))?;
    if found["issuer"] != name {
        return Err(format!("{url} is about the issuer {}", found["issuer"]));
    }
    found["jwks_uri"].as_str().and_then(|keys| keys.parse().ok()).ok_or_else(|| format!("{url} names no jwks_uri"))
}

async fn get(client: &Client, url: &Url) -> Result<String, String> {
    let sent = client.get(url.clone()).send().await.and_then(|response| response.error_for_status());
    let text = async { text_up_to(&mut sent?, LARGEST_REPLY).await }.await.map_err(|error| causes(&error))?;
    if text.len() > LARGEST_REPLY { Err(format!("{url} is over the limit of 1 MiB")) } else { Ok(text) }
}
