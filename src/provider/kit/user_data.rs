//! What cloud-init is handed: a host key for the first login, beside the user's own user-data.

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};

use crate::config::{UserData, read_text};
use crate::error::{Code, Error, Result};
use crate::keygen::SshKeyPair;
use crate::model::random_token;

/// `ours` is more cloud-config of our own, and `largest` the cloud's limit in bytes.
pub fn compose(
    own: Option<&UserData>,
    host_key: &SshKeyPair,
    mut ours: Map<String, Value>,
    largest: usize,
) -> Result<String> {
    let keys =
        json!({"ed25519_private": host_key.private.expose_secret(), "ed25519_public": host_key.public.to_string()});
    ours.extend([("ssh_deletekeys".into(), true.into()), ("ssh_keys".into(), keys)]);
    let ours = format!("#cloud-config\n{}\n", Value::from(ours));
    let theirs = match own {
        Some(UserData::Text(text)) => text.clone(),
        Some(UserData::File(path)) => read_text(path)?,
        None => String::new(),
    };
    // cloud-init goes by the first characters, and a carriage return would break a script.
    let theirs = theirs.trim_start_matches('\u{feff}').trim_start().replace("\r\n", "\n");
    if theirs.is_empty() {
        return Ok(ours);
    }

    // Ours comes last, since a later part's keys win.
    let boundary = random_token();
    let whole = format!(
        "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n\
         --{boundary}\n{}\n--{boundary}\nContent-Type: text/cloud-config\n\n{ours}\n--{boundary}--\n",
        part(&theirs)?
    );
    if whole.len() > largest {
        return Err(Error::new(
            Code::Settings,
            format!(
                "with the host key, the user-data has {} bytes, over the limit of {} KiB",
                whole.len(),
                largest >> 10
            ),
        )
        .hint("shorten it, or leave that work to Salt"));
    }
    Ok(whole)
}

fn part(theirs: &str) -> Result<String> {
    let first_line = theirs.lines().next().unwrap_or_default().to_lowercase();
    if ["content-type:", "mime-version:"].iter().any(|header| first_line.starts_with(header)) {
        Ok(theirs.to_owned())
    } else if !theirs.starts_with('#') {
        Err(Error::new(Code::Settings, "cloud-init would ignore the user-data")
            .hint("start it with #cloud-config, or with #! for a script"))
    } else if theirs.is_ascii() {
        Ok(format!("Content-Type: text/plain\n\n{theirs}"))
    } else {
        let encoded = BASE64_STANDARD.encode(theirs);
        Ok(format!("Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: base64\n\n{encoded}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGEST: usize = 64 << 10;

    fn composed(text: &str) -> Result<String> {
        compose(Some(&UserData::Text(text.into())), &crate::keygen::mint_ssh_key(), Map::new(), LARGEST)
    }

    #[test]
    fn a_script_saved_on_windows_still_runs() {
        assert!(composed("\u{feff}#!/bin/sh\r\ntrue\r\n").unwrap().contains("\n\n#!/bin/sh\ntrue\n"));
    }

    #[test]
    fn what_could_not_work_is_refused() {
        assert!(composed("packages: [vim]").unwrap_err().message.contains("would ignore"));
        assert!(composed(&"#".repeat(LARGEST - 100)).unwrap_err().message.contains("64 KiB"));
    }
}
