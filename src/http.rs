//! What every HTTP client of ours needs.

use std::path::Path;

use reqwest::{Certificate, Response};

use crate::config::read_text;
use crate::error::{Code, Error, Result};

/// The authorities in a PEM file, of which there must be one at least.
pub fn certificates_in(path: &Path) -> Result<Vec<Certificate>> {
    let bundle = Certificate::from_pem_bundle(read_text(path)?.as_bytes()).ok().filter(|all| !all.is_empty());
    bundle.ok_or_else(|| Error::new(Code::Settings, format!("{} holds no certificate in PEM", path.display())))
}

/// Stops reading past `limit` bytes, so the text is longer than that only if the body is.
pub async fn text_up_to(response: &mut Response, limit: usize) -> reqwest::Result<String> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}
