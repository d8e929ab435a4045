//! The job that takes a call to a machine's watchdog, sealed both ways. `bootstrap/courier.py` is its other half.

use std::io::Read;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::rsa::{OAEP_SHA256_MGF1SHA256, OaepPublicEncryptingKey, PublicEncryptingKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{ZlibDecoder, ZlibEncoder};
use serde::{Deserialize, Serialize};

use super::library::WATCHDOG_LIBRARY;
use crate::error::{Code, Error, Result};
use crate::model::PublicPem;
use crate::ssh::Reply;

const LARGEST_ANSWER: u64 = 8 << 20;

#[derive(Serialize)]
pub struct Order<'a> {
    pub session: &'a str,
    /// The name that the machine gave itself when the session was opened, which no clone shares.
    pub machine: Option<&'a str>,
    /// Of the call that is brought or asked after. `None` closes the session.
    pub number: Option<u32>,
    pub call: Option<&'a str>,
    /// For the reply, in seconds.
    pub wait: u64,
    /// With these two, the session is opened.
    library: Option<&'a str>,
    patience: u64,
}

impl<'a> Order<'a> {
    pub fn closing(session: &'a str) -> Self {
        Self { session, machine: None, number: None, call: None, wait: 0, library: None, patience: 0 }
    }

    pub fn opening(self, confirm_timeout: Duration) -> Self {
        Self { library: Some(&WATCHDOG_LIBRARY), patience: confirm_timeout.as_secs(), ..self }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub machine: Option<String>,
    said: Option<String>,
    /// The session is not open there.
    pub lost: bool,
    pub refused: Option<String>,
}

impl Answer {
    /// `None` while the call is at work.
    pub fn reply(&self) -> Option<Reply> {
        let mut reply = Reply::of(self.said.as_ref()?);
        reply.status = reply.get("end").and_then(|status| status.parse().ok()).unwrap_or(1);
        Some(reply)
    }
}

pub struct Courier {
    /// For the minion's Python.
    pub script: String,
    key: LessSafeKey,
}

impl Courier {
    /// Only the holder of `minion`'s private half can read the order, or answer it.
    pub fn with(order: &Order<'_>, minion: &PublicPem) -> Result<Self> {
        let secret: [u8; 32] = rand::random();
        let mut envelope = wrapped(&secret, minion).ok_or_else(|| {
            Error::new(Code::UnsupportedMachine, "its key is no RSA key of 2048 bits or more").hint("add --via ssh")
        })?;
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &secret).expect("it has the size"));
        let (json, mut sealed) = (serde_json::to_vec(order).expect("an order is plain data"), Vec::new());
        ZlibEncoder::new(&json[..], Compression::fast()).read_to_end(&mut sealed).expect("memory can be read");
        // The key seals this one order, so any nonce is unique.
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key([0; NONCE_LEN]), Aad::from("order"), &mut sealed)
            .expect("an order is small");
        envelope.extend(sealed);
        let script =
            format!("{}\nmain({:?})\n", include_str!("../../bootstrap/courier.py"), BASE64_STANDARD.encode(envelope));
        Ok(Self { script, key })
    }

    /// `None` unless the minion itself has sealed it.
    pub fn open(&self, returned: &Reply) -> Option<Answer> {
        let mut sealed = BASE64_STANDARD.decode(returned.get("sealed")?).ok()?;
        let (nonce, sealed) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let packed = self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from("answer"), sealed).ok()?;
        serde_json::from_reader(ZlibDecoder::new(&*packed).take(LARGEST_ANSWER)).ok()
    }
}

fn wrapped(secret: &[u8], minion: &PublicPem) -> Option<Vec<u8>> {
    let der = String::from_iter(minion.as_str().lines().filter(|line| !line.starts_with('-')).map(str::trim));
    let key = PublicEncryptingKey::from_der(&BASE64_STANDARD.decode(der).ok()?).ok()?;
    let key = OaepPublicEncryptingKey::new(key).ok()?;
    let mut wrapped = vec![0; key.ciphertext_size()];
    key.encrypt(&OAEP_SHA256_MGF1SHA256, secret, &mut wrapped, None).ok()?;
    Some(wrapped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nothing_passes_for_an_answer_without_the_orders_own_key() {
        let minion = crate::keygen::mint(2048).await.public;
        let order = Order { call: Some("put_config MARKER"), ..Order::closing("session") };
        let [ours, other] = [(); 2].map(|()| Courier::with(&order, &minion).unwrap());
        assert!(!ours.script.contains("MARKER"));

        let sealed = |by: &Courier, purpose: &'static str| {
            let mut text = Vec::new();
            ZlibEncoder::new(&br#"{"lost": true}"#[..], Compression::fast()).read_to_end(&mut text).unwrap();
            let nonce = Nonce::assume_unique_for_key([0; NONCE_LEN]);
            by.key.seal_in_place_append_tag(nonce, Aad::from(purpose), &mut text).unwrap();
            Reply::of(&format!("@provision sealed {}", BASE64_STANDARD.encode([&[0; NONCE_LEN], &text[..]].concat())))
        };
        assert!(ours.open(&sealed(&ours, "answer")).unwrap().lost);
        for forged in [sealed(&other, "answer"), sealed(&ours, "order"), Reply::of("@provision sealed AAAA")] {
            assert!(ours.open(&forged).is_none());
        }
    }
}
