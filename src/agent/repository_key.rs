//! The key that signs a repository of Salt's packages.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha1::{Digest, Sha1};

use super::download::Download;
use crate::config::{KeyChoice, PackageSettings, read_text};
use crate::error::{Code, Error, Result};

const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const END: &str = "-----END PGP PUBLIC KEY BLOCK-----";
const PRIMARY_KEY: u8 = 6;

pub async fn obtain(settings: &PackageSettings) -> Result<String> {
    const HINT: &str = "set agent.repository_key to a file from `gpg --armor --export`, or to the key's fingerprint";
    let expected = match &settings.key {
        KeyChoice::Fingerprint(expected) => expected,
        KeyChoice::File(path) => {
            let unfit =
                || Error::new(Code::Settings, format!("{} is not one armoured PGP key", path.display())).hint(HINT);
            return RepositoryKey::read(&read_text(path)?).map(|key| key.armoured).ok_or_else(unfit);
        }
    };
    let download = Download::new(settings.url_of("api/security/keypair/SaltProjectKey/public"))?;
    let text = download
        .text()
        .await
        .map_err(|error| error.hint("check agent.repository, or send files with agent.packages"))?;
    let error = match RepositoryKey::read(&text) {
        Some(key) if key.fingerprints == [expected.as_str()] => return Ok(key.armoured),
        Some(key) => {
            let found = key.fingerprints.join(" and ");
            Error::new(Code::BadDigest, format!("{} has the key {found:.200}, not {expected}", download.source()))
        }
        None => Error::new(Code::Agent, format!("there is no PGP key at {}", download.source())),
    };
    Err(error.hint(HINT))
}

/// One armoured block, with nothing around it.
#[derive(Debug, PartialEq)]
pub struct RepositoryKey {
    pub armoured: String,
    /// Of each primary key in it. apt and rpm would trust them all.
    fingerprints: Vec<String>,
}

impl RepositoryKey {
    pub fn read(text: &str) -> Option<Self> {
        let (block, rest) = text.split_once(BEGIN)?.1.split_once(END)?;
        // Headers have a colon, and the checksum starts with `=`.
        let lines = Vec::from_iter(block.lines().map(str::trim).filter(|line| !line.is_empty() && !line.contains(':')));
        let (data, checksum) = lines.split_at(lines.len() - usize::from(lines.last()?.starts_with('=')));
        let bytes = BASE64_STANDARD.decode(data.concat()).ok()?;
        let (mut packets, mut fingerprints) = (&bytes[..], Vec::new());
        while !packets.is_empty() {
            let (tag, body) = take_packet(&mut packets)?;
            if tag == PRIMARY_KEY {
                let length = u16::try_from(body.len()).ok()?.to_be_bytes();
                fingerprints.push(hex::encode_upper(Sha1::digest([&[0x99], &length[..], body].concat())));
            }
        }
        let armoured = format!("{BEGIN}\n\n{}\n{END}\n", [data, checksum].concat().join("\n"));
        let is_whole = !fingerprints.is_empty() && !rest.contains(BEGIN) && checksum.iter().all(|line| line.len() == 5);
        is_whole.then_some(Self { armoured, fingerprints })
    }
}

/// The framing of RFC 4880, section 4.2, without the partial lengths that no key has.
fn take_packet<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let mut number = |size| Some(bytes.split_off(..size)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)));
    let (tag, length) = match number(1)? as u8 {
        first @ 0xc0.. => match number(1)? {
            short @ ..192 => (first & 0x3f, short),
            high @ ..224 => (first & 0x3f, ((high - 192) << 8) + number(1)? + 192),
            255 => (first & 0x3f, number(4)?),
            _ => return None,
        },
        first @ 0x80.. if first & 3 != 3 => (first >> 2 & 0xf, number(1 << (first & 3))?),
        _ => return None,
    };
    Some((tag, bytes.split_off(..length)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn armoured(bytes: &[u8]) -> String {
        format!("{BEGIN}\nComment: made up\n\n{}\n=AAAA\n{END}\n", BASE64_STANDARD.encode(bytes))
    }

    #[test]
    fn every_primary_key_is_found_in_either_framing() {
        let (old, user, new) = ([0x99, 0, 2, 4, 7], [0xb4, 1, b'x'], [0xc6, 2, 4, 7]);
        let found = RepositoryKey::read(&armoured(&[&old[..], &user, &new].concat())).unwrap().fingerprints;
        assert_eq!(found, [hex::encode_upper(Sha1::digest(old)), hex::encode_upper(Sha1::digest(old))]);
    }

    #[test]
    fn a_file_as_it_is_saved_gives_the_same_key() {
        let clean = armoured(&[0x99, 0, 2, 4, 7]);
        let saved = format!("\u{feff}Our key:\r\n{}", clean.replace('\n', " \r\n"));
        assert_eq!(RepositoryKey::read(&saved).unwrap().armoured, RepositoryKey::read(&clean).unwrap().armoured);
    }

    #[test]
    fn what_could_hide_a_key_is_refused() {
        let one = armoured(&[0x99, 0, 2, 4, 7]);
        for text in [one.repeat(2), armoured(&[0x99, 0, 9, 4]), armoured(&[0x9b, 4]), armoured(&[]), "<html>".into()] {
            assert!(RepositoryKey::read(&text).is_none(), "{text}");
        }
    }
}
