//! Reads a secret from a KV version 2 engine of Vault or OpenBao. An error finishes "it can't be read: …".

use std::time::Duration;

use reqwest::{Client, StatusCode, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

use crate::config::VaultSettings;
use crate::error::causes;
use crate::http::{certificates_in, text_up_to};

/// It has all the fields of a path.
const LARGEST_REPLY: usize = 16 << 20;

pub struct Vault {
    client: Client,
    address: Url,
    token: SecretString,
    namespace: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    ["VAULT", "BAO"]
        .iter()
        .find_map(|prefix| std::env::var(format!("{prefix}_{name}")).ok().filter(|set| !set.is_empty()))
}

impl Vault {
    pub fn new(settings: &VaultSettings, token: Option<SecretString>) -> Result<Self, String> {
        let address = settings.address.clone().or_else(|| variable("ADDR")?.trim().parse().ok());
        let address: Url = address.ok_or("neither vault.address nor VAULT_ADDR is a URL")?;
        let host = address.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_here = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
        if address.scheme() != "https" && !(address.scheme() == "http" && is_here) {
            return Err("Vault's address must be https, or the token would travel in the clear".into());
        }
        let from_login = || std::fs::read_to_string(std::env::home_dir()?.join(".vault-token")).ok();
        let token = token.or_else(|| variable("TOKEN").or_else(from_login).map(|token| token.trim().into()));

        let mut client = Client::builder().redirect(redirect::Policy::none()).timeout(Duration::from_secs(30));
        if is_here {
            client = client.no_proxy();
        }
        if let Some(path) = settings.ca_file.clone().or(variable("CACERT").map(Into::into)) {
            client = client.tls_certs_only(certificates_in(&path).map_err(|error| error.message)?);
        }
        Ok(Self {
            client: client.build().map_err(|error| causes(&error))?,
            token: token.ok_or("there is no token for Vault in vault.token, VAULT_TOKEN or ~/.vault-token")?,
            namespace: settings.namespace.clone().or(variable("NAMESPACE")),
            address,
        })
    }

    /// `path` is as for `vault kv get`.
    pub async fn fields(&self, path: &str) -> Result<Map<String, Value>, String> {
        // A mount's name may have slashes. A token that may not ask still gets the usual case.
        let described = self.get(&format!("sys/internal/ui/mounts/{path}")).await?.1;
        let mount = match described["data"]["path"].as_str() {
            Some(_) if described["data"]["options"]["version"] != "2" => {
                return Err(format!("{path} is not in a KV version 2 engine"));
            }
            Some(mount) => mount.trim_end_matches('/'),
            None => path.split('/').next().unwrap_or_default(),
        };
        let within = path.strip_prefix(mount).unwrap_or(path).trim_start_matches('/');
        match self.get(&format!("{mount}/data/{within}")).await? {
            (StatusCode::OK, reply) => {
                reply["data"]["data"].as_object().cloned().ok_or("Vault's reply makes no sense".into())
            }
            (StatusCode::NOT_FOUND, _) => {
                Err(format!("Vault has no {path}; give it as for `vault kv get`, without data/"))
            }
            (StatusCode::FORBIDDEN, _) => Err(format!("Vault's token is wrong, has expired, or may not read {path}")),
            (StatusCode::SERVICE_UNAVAILABLE, _) => Err("Vault is sealed or down".into()),
            (status, _) => Err(format!("Vault answered {status}")),
        }
    }

    async fn get(&self, path: &str) -> Result<(StatusCode, Value), String> {
        let mut url = self.address.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().push("v1").extend(path.split('/'));
        let mut request = self.client.get(url).bearer_auth(self.token.expose_secret());
        if let Some(namespace) = &self.namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        let unanswered = |error: reqwest::Error| format!("Vault did not answer: {}", causes(&error.without_url()));
        let mut response = request.send().await.map_err(unanswered)?;
        let body = text_up_to(&mut response, LARGEST_REPLY).await.map_err(unanswered)?;
        if body.len() > LARGEST_REPLY {
            return Err("Vault's reply is over the limit of 16 MiB".into());
        }
        Ok((response.status(), serde_json::from_str(&body).unwrap_or_default()))
    }
}
