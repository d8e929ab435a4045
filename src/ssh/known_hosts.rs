//! Reads OpenSSH's known_hosts files. They are never written.

use std::io::ErrorKind;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use russh::keys::PublicKey;
use wildmatch::WildMatch;

use crate::error::{Code, OrFail, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    HostKey,
    /// For a host on another port. As in OpenSSH, it can vouch for a key, but not contradict one.
    KeyOfPort22,
    Authority,
    Revoked,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub marker: Marker,
    pub key: PublicKey,
    /// `FILE:LINE`.
    pub place: String,
}

/// The entries that apply to `name`, which is `host` or `[host]:port` in lower case.
pub async fn lookup(files: &[PathBuf], name: &str) -> Result<Vec<Entry>> {
    let mut entries = read(files, name).await?;
    let host = name.strip_prefix('[').and_then(|rest| rest.split_once("]:")).map(|(host, _)| host);
    if let Some(host) = host.filter(|_| entries.iter().all(|entry| entry.marker != Marker::HostKey)) {
        entries.extend(read(files, host).await?.into_iter().map(|entry| match entry.marker {
            Marker::HostKey => Entry { marker: Marker::KeyOfPort22, ..entry },
            _ => entry,
        }));
    }
    Ok(entries)
}

async fn read(files: &[PathBuf], name: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for file in files {
        // An unreadable file is an error, since it may hold a revocation.
        let bytes = match tokio::fs::read(file).await {
            Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => continue,
            read => read.or_fail(Code::Settings, || format!("can't read {}", file.display()))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        entries.extend(parse(&text, name).map(|(line, marker, key)| Entry {
            marker,
            key,
            place: format!("{}:{line}", file.display()),
        }));
    }
    Ok(entries)
}

/// Lines that make no sense are passed over, as OpenSSH does.
pub fn parse(text: &str, name: &str) -> impl Iterator<Item = (usize, Marker, PublicKey)> {
    text.trim_start_matches('\u{feff}').lines().zip(1..).filter_map(move |(line, number)| {
        let mut fields = line.split_ascii_whitespace();
        let (marker, hosts) = match fields.next()? {
            "@cert-authority" => (Marker::Authority, fields.next()?),
            "@revoked" => (Marker::Revoked, fields.next()?),
            other if other.starts_with(['#', '@']) => return None,
            hosts => (Marker::HostKey, hosts),
        };
        let encoded = fields.nth(1).filter(|_| matches(hosts, name))?;
        Some((number, marker, PublicKey::from_bytes(&BASE64_STANDARD.decode(encoded).ok()?).ok()?))
    })
}

fn matches(hosts: &str, name: &str) -> bool {
    if let Some(hashed) = hosts.strip_prefix("|1|") {
        return matches_hash(hashed, name).is_some();
    }
    let fits = |pattern: &str| WildMatch::new(&pattern.to_ascii_lowercase()).matches(name);
    let patterns = || hosts.split(',');
    patterns().any(fits) && !patterns().filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
}

fn matches_hash(hashed: &str, name: &str) -> Option<()> {
    let (salt, hash) = hashed.split_once('|')?;
    let mac = Hmac::<sha1::Sha1>::new_from_slice(&BASE64_STANDARD.decode(salt).ok()?).ok()?;
    mac.chain_update(name).verify_slice(&BASE64_STANDARD.decode(hash).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

    fn markers(text: &str, name: &str) -> Vec<Marker> {
        parse(&text.replace("KEY", KEY), name).map(|(_, marker, _)| marker).collect()
    }

    #[test]
    fn patterns_match_as_in_openssh() {
        for (hosts, name, expected) in [
            ("web,10.0.0.1", "10.0.0.1", true),
            ("WEB", "web", true),
            ("*.example.com", "a.example.com", true),
            ("web?", "web1", true),
            ("web*,!web2", "web2", false),
            ("!web2", "web1", false),
            ("web", "[web]:2222", false),
            ("[web]:2222", "[web]:2222", true),
            ("web", "web1", false),
        ] {
            assert_eq!(!markers(&format!("{hosts} KEY"), name).is_empty(), expected, "{hosts} {name}");
        }
    }

    #[test]
    fn markers_tabs_comments_and_broken_lines() {
        let text = "# web KEY\r\n\n  web\tKEY a comment\r\nweb ssh-rsa !!\n@revoked * KEY\n@cert-authority w* KEY\n@new web KEY";
        assert_eq!(markers(text, "web"), [Marker::HostKey, Marker::Revoked, Marker::Authority]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_hashed_name_matches_only_itself(name in "[a-z0-9.]{1,12}", other in "[a-z0-9.]{1,12}", salt: [u8; 20]) {
            let hash = Hmac::<sha1::Sha1>::new_from_slice(&salt).unwrap().chain_update(&name).finalize().into_bytes();
            let line = format!("|1|{}|{} {KEY}", BASE64_STANDARD.encode(salt), BASE64_STANDARD.encode(hash));
            prop_assert_eq!(parse(&line, &name).count(), 1);
            prop_assert_eq!(parse(&line, &other).count(), usize::from(name == other));
        }

        #[test]
        fn no_other_line_hides_a_revocation(before in "\\PC{0,60}", after in "\\PC{0,60}") {
            let text = format!("{before}\n@revoked web KEY\n{after}");
            prop_assert!(markers(&text, "web").contains(&Marker::Revoked));
        }
    }
}
