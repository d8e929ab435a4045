//! EC2's instance identity document, in the form `rsa2048`: a CMS message that holds it.

use base64::prelude::{BASE64_STANDARD, Engine};
use cms::content_info::ContentInfo;
use cms::signed_data::{SignedData, SignerInfo};
use der::asn1::{ObjectIdentifier, OctetString};
use der::{Any, Decode, Encode, EncodingRules, Reader, SliceReader};
use rsa::pkcs8::DecodePublicKey;
use rsa::traits::PublicKeyParts;
use sha2::{Digest, Sha256};
use x509_cert::Certificate;

use crate::config::bad_proof;
use crate::error::Result;
use crate::keygen;
use crate::model::SignedClaims;

const MESSAGE_DIGEST: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.4");
const OCTET_STRING: u8 = 4;

fn decoded(base64: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(String::from_iter(base64.split_whitespace())).ok()
}

/// The keys of a file of PEM certificates. It is copied from a web page, so its spaces and any text around mean nothing.
pub fn signers_in(text: &str) -> Result<Vec<rsa::PublicKey>, &'static str> {
    let read = |block: &str| {
        let der = block.split_once("-----END CERTIFICATE-----").and_then(|(body, _)| decoded(body));
        let certificate =
            der.and_then(|der| Certificate::from_der(&der).ok()).ok_or("has a certificate that is damaged")?;
        let key = certificate.tbs_certificate().subject_public_key_info().to_der().ok();
        let key = key.and_then(|der| rsa::PublicKey::from_public_key_der(&der).ok()).filter(|key| key.size() >= 256);
        key.ok_or("has a DSA or a short RSA certificate; take the one that AWS calls RSA-2048")
    };
    let signers: Vec<_> = text.split("-----BEGIN CERTIFICATE-----").skip(1).map(read).collect::<Result<_, _>>()?;
    if signers.is_empty() { Err("has no line -----BEGIN CERTIFICATE-----") } else { Ok(signers) }
}

/// Only `signers` count: any certificate in the message is ignored. The claims are those of the signed content.
pub fn verify(proof: &str, signers: &[rsa::PublicKey]) -> Result<SignedClaims> {
    let read = || {
        let message: SignedData =
            ContentInfo::from_ber(&decoded(proof)?).ok()?.content.decode_as_encoding(EncodingRules::Ber).ok()?;
        Some((content_of(message.encap_content_info.econtent.as_ref()?)?, message.signer_infos))
    };
    let (content, infos) = read().ok_or_else(|| bad_proof("the proof is no signed instance identity document"))?;
    let is_good = |info: &SignerInfo| {
        signed_bytes(info, &content)
            .is_some_and(|signed| signers.iter().any(|key| keygen::verifies(key, &signed, info.signature.as_bytes())))
    };
    if !infos.0.iter().take(1).any(is_good) {
        return Err(bad_proof(
            "identity.certificate has not signed the document: it is altered, or from another region",
        ));
    }
    serde_json::from_slice(&content)
        .map(|claims| SignedClaims::of(&claims))
        .map_err(|_| bad_proof("the document is not JSON"))
}

/// In BER it may come in pieces. No JSON starts as a piece does.
fn content_of(content: &Any) -> Option<Vec<u8>> {
    if content.value().first() != Some(&OCTET_STRING) {
        return Some(content.value().to_owned());
    }
    let (mut pieces, mut whole) =
        (SliceReader::new_with_encoding_rules(content.value(), EncodingRules::Ber).ok()?, Vec::new());
    while !pieces.is_finished() {
        whole.extend(OctetString::decode(&mut pieces).ok()?.as_bytes());
    }
    Some(whole)
}

/// The signature is of the attributes, which must hold the content's digest.
fn signed_bytes(info: &SignerInfo, content: &[u8]) -> Option<Vec<u8>> {
    let attributes = info.signed_attrs.as_ref()?;
    let digest = attributes.iter().find(|attribute| attribute.oid == MESSAGE_DIGEST)?.values.iter().next()?;
    attributes.to_der().ok().filter(|_| *digest.value() == *Sha256::digest(content))
}
