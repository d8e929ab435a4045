//! Fetches a onedir from Salt's server, or a mirror with the same layout, and checks its SHA-256.

use std::path::Path;
use std::time::Duration;

use reqwest::{Client, Response, StatusCode, Url};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use crate::config::AgentSettings;
use crate::error::{Code, Error, OrFail, Result, causes};
use crate::event::{Event, Events};
use crate::model::{Arch, Sha256Digest, Version};

pub const LARGEST_TARBALL: u64 = 2 << 30;
const LARGEST_CHECKSUM_FILE: usize = 64 << 10;
const ALTERNATIVES: &str = "set agent.mirror to another server, or give a local file with --agent FILE";

pub struct Download {
    client: Client,
    url: Url,
}

pub fn release_url(mirror: &Url, version: &Version, arch: Arch) -> Url {
    let mut url = mirror.clone();
    let file = format!("salt-{version}-onedir-linux-{arch}.tar.xz");
    url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend([version.to_string(), file]);
    url
}

/// Without the password or signed query that a mirror's URL may hold.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

impl Download {
    pub fn new(url: Url) -> Result<Self> {
        let client = Client::builder()
            .user_agent(concat!("provision/", env!("CARGO_PKG_VERSION")))
            .https_only(url.scheme() == "https")
            .connect_timeout(Duration::from_secs(15))
            .read_timeout(Duration::from_secs(60))
            .build()
            .or_fail(Code::Agent, || "can't set up HTTPS")?;
        Ok(Self { client, url })
    }

    pub fn source(&self) -> String {
        shown(&self.url)
    }

    pub async fn save_verified(&self, settings: &AgentSettings, path: &Path, events: &Events) -> Result<Sha256Digest> {
        let expected = match settings.sha256.as_slice() {
            [] => Vec::from_iter(self.published_checksum().await?),
            pinned => pinned.to_vec(),
        };
        let response = self.get(self.url.clone()).await?.ok_or_else(|| {
            Error::new(Code::Agent, format!("there is no agent at {}", self.source()))
                .hint(format!("choose another version with --agent, {ALTERNATIVES}"))
        })?;
        if expected.is_empty() {
            return Err(Error::new(Code::BadDigest, format!("the server gives no SHA-256 for {}", self.source()))
                .hint("set agent.sha256 to the digest that you expect"));
        }
        if settings.sha256.is_empty() && self.url.scheme() == "http" {
            events.once(
                Event::Warning,
                "the agent and its checksum both come over plain HTTP: set agent.sha256, or use HTTPS",
            );
        }
        let found = self.save(response, path, events).await?;
        if !expected.contains(&found) {
            return Err(Error::new(
                Code::BadDigest,
                format!("{} has the SHA-256 {found}, not {}", self.source(), expected[0]),
            )
            .hint(format!("it was discarded; try again, {ALTERNATIVES}")));
        }
        Ok(found)
    }

    /// From `FILE.sha256`, or else from Artifactory's storage API.
    async fn published_checksum(&self) -> Result<Option<Sha256Digest>> {
        let beside = self.text_at(&format!("{}.sha256", self.url.path())).await?;
        if let Some(digest) =
            beside.trim_start_matches('\u{feff}').split_whitespace().find_map(|word| word.parse().ok())
        {
            return Ok(Some(digest));
        }
        if !self.url.path().contains("/artifactory/") {
            return Ok(None);
        }
        let about = self.text_at(&self.url.path().replacen("/artifactory/", "/artifactory/api/storage/", 1)).await?;
        let about: serde_json::Value = serde_json::from_str(&about).unwrap_or_default();
        Ok(about["checksums"]["sha256"].as_str().and_then(|digest| digest.parse().ok()))
    }

    /// Of a small file.
    pub async fn text(&self) -> Result<String> {
        self.text_at(self.url.path()).await
    }

    /// Empty if the server has nothing there.
    async fn text_at(&self, path: &str) -> Result<String> {
        let mut url = self.url.clone();
        url.set_path(path);
        let Some(mut response) = self.get(url).await? else { return Ok(String::new()) };
        crate::http::text_up_to(&mut response, LARGEST_CHECKSUM_FILE).await.map_err(|error| self.unavailable(error))
    }

    async fn get(&self, url: Url) -> Result<Option<Response>> {
        let response = self.client.get(url).send().await.map_err(|error| self.unavailable(error))?;
        let status = response.status();
        let code = match status {
            _ if status.is_success() => return Ok(Some(response)),
            StatusCode::NOT_FOUND | StatusCode::GONE => return Ok(None),
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => Code::DownloadUnavailable,
            _ => Code::Agent,
        };
        Err(Error::new(code, format!("can't download {}: the server says {status}", self.source())).hint(ALTERNATIVES))
    }

    async fn save(&self, mut response: Response, path: &Path, events: &Events) -> Result<Sha256Digest> {
        let writing = || format!("can't write {}", path.display());
        let mut file = tokio::fs::File::create(path).await.or_fail(Code::State, writing)?;
        let (total, mut done, mut hasher) = (response.content_length().unwrap_or(0), 0, Sha256::new());
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unavailable(error))? {
            done += chunk.len() as u64;
            if done.max(total) > LARGEST_TARBALL {
                return Err(
                    Error::new(Code::Agent, format!("{} is over the limit of 2 GiB", self.source())).hint(ALTERNATIVES)
                );
            }
            hasher.update(&chunk);
            file.write_all(&chunk).await.or_fail(Code::State, writing)?;
            events.send(Event::Transfer { verb: "download", done, total });
        }
        file.flush().await.or_fail(Code::State, writing)?;
        Ok(hasher.into())
    }

    fn unavailable(&self, error: reqwest::Error) -> Error {
        Error::new(
            Code::DownloadUnavailable,
            format!("can't download {}: {}", self.source(), causes(&error.without_url())),
        )
        .hint(ALTERNATIVES)
    }
}
