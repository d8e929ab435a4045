//! Proofs for tests and fuzzing. openssl has made the document, with a key that was thrown away.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};

pub const ISSUER: &str = "https://issuer.example";
pub const DOCUMENT: &str = include_str!("../../../tests/fixtures/identity/document.txt");
pub const CERTIFICATE: &str = include_str!("../../../tests/fixtures/identity/region.pem");

/// Each seed gives another.
pub struct Signatory(pub u8);

pub fn encoded(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn claims(audience: &str, instance: &str) -> Value {
    json!({"iss": ISSUER, "aud": audience, "exp": 99_999_999_999_u64, "project": "shop", "instance": instance})
}

impl Signatory {
    pub fn key_set(&self) -> String {
        let public = encoded(SigningKey::from_bytes(&[self.0; 32]).verifying_key());
        json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": public}]}).to_string()
    }

    pub fn sign(&self, claims: &Value) -> String {
        let signed = format!("{}.{}", encoded(r#"{"alg":"EdDSA","kid":"k"}"#), encoded(claims.to_string()));
        format!("{signed}.{}", encoded(SigningKey::from_bytes(&[self.0; 32]).sign(signed.as_bytes()).to_bytes()))
    }
}
