//! A platform that vouches for lab hosts: the metadata services of EC2 and Compute Engine, and an OIDC issuer.
//! openssl signs, so that our crates are not checked against themselves.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::extract::{ConnectInfo, Query};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{Admin, GATEWAY, Host, Server, unique};

pub struct Platform {
    server: Server,
    signer: Arc<Signer>,
}

struct Signer {
    admin: Admin,
    issuer: OnceLock<String>,
    /// By the machine's address.
    claims: Mutex<HashMap<String, Value>>,
}

impl Signer {
    fn document(&self, claims: &Value) -> String {
        let file = self.admin.write(&unique("document"), &format!("{claims:#}"));
        self.admin.sh(&format!(
            "openssl cms -sign -nodetach -stream -binary -nocerts -md sha256 -in {file} -signer platform.pem -inkey platform.key -outform DER | base64"
        ))
    }

    fn token(&self, mut claims: Value, audience: &str) -> String {
        (claims["iss"], claims["aud"]) = (self.issuer.get().cloned().into(), audience.into());
        claims["exp"] = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600).into();
        let signed = [json!({"alg": "RS256", "kid": "one"}), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let signature = self
            .admin
            .sh(&format!("printf %s {signed} | openssl dgst -sha256 -sign platform.key | basenc --base64url -w0"));
        format!("{signed}.{}", signature.trim_end_matches('='))
    }

    fn answer(
        &self,
        from: &str,
        request: (&str, &str),
        headers: &HeaderMap,
        query: &HashMap<String, String>,
    ) -> Option<String> {
        let has = |name, value: &str| headers.get(name).is_some_and(|own| own == value);
        let claims = || self.claims.lock().unwrap().get(from).cloned();
        Some(match request {
            ("PUT", "/latest/api/token") if headers.contains_key("x-aws-ec2-metadata-token-ttl-seconds") => {
                "session".into()
            }
            ("GET", "/latest/dynamic/instance-identity/rsa2048") if has("x-aws-ec2-metadata-token", "session") => {
                self.document(&claims()?)
            }
            ("GET", "/computeMetadata/v1/instance/service-accounts/default/identity")
                if has("metadata-flavor", "Google") =>
            {
                let block = claims().filter(|_| query.get("format").is_some_and(|format| format == "full"));
                self.token(json!({"sub": "1", "google": {"compute_engine": block}}), query.get("audience")?)
            }
            ("GET", "/token") => self.token(claims()?, query.get("audience")?),
            ("GET", "/.well-known/openid-configuration") => {
                json!({"issuer": self.issuer.get(), "jwks_uri": format!("{}/keys", self.issuer.get()?)}).to_string()
            }
            ("GET", "/keys") => {
                let modulus =
                    hex::decode(self.admin.sh("openssl rsa -in platform.key -noout -modulus | cut -d = -f 2")).unwrap();
                let key = json!({"kty": "RSA", "alg": "RS256", "use": "sig", "kid": "one", "e": "AQAB", "n": BASE64_URL_SAFE_NO_PAD.encode(modulus)});
                json!({"keys": [key]}).to_string()
            }
            _ => return None,
        })
    }
}

impl Platform {
    /// The admin gets `platform.pem`, which signs documents, and `ca.pem`, which the issuer's HTTPS needs.
    pub fn of(admin: &Admin) -> Self {
        admin.sh("openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=region -keyout platform.key -out platform.pem");
        let signer = Arc::new(Signer { admin: admin.clone(), issuer: OnceLock::new(), claims: Mutex::default() });
        let shared = signer.clone();
        let handler = async move |ConnectInfo(from): ConnectInfo<SocketAddr>,
                                  method: Method,
                                  uri: Uri,
                                  headers: HeaderMap,
                                  Query(query)| {
            let answer = || shared.answer(&from.ip().to_string(), (method.as_str(), uri.path()), &headers, &query);
            tokio::task::block_in_place(answer).ok_or(StatusCode::NOT_FOUND)
        };
        // The sandbox has only loopback and the lab's bridge.
        let server = Server::on("0.0.0.0", Router::new().fallback(handler));
        signer.issuer.set(format!("https://localhost:{}", server.with_tls(admin))).unwrap();
        Self { server, signer }
    }

    /// As hosts reach it.
    pub fn url(&self) -> String {
        format!("http://{GATEWAY}:{}", self.server.port)
    }

    /// The lines of an `identity` table that name it as the issuer.
    pub fn as_issuer(&self) -> String {
        format!("issuer = '{}'\nca_file = '{}'", self.signer.issuer.get().unwrap(), self.signer.admin.path("ca.pem"))
    }

    pub fn vouch_for(&self, host: &Host, claims: Value) {
        self.signer.claims.lock().unwrap().insert(host.address.clone(), claims);
    }
}
