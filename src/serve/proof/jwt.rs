//! JSON Web Tokens, and the key sets that verify them.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use serde_json::{Map, Value};

use crate::config::bad_proof;
use crate::error::Result;
use crate::model::SignedClaims;

const MOST_KEYS: usize = 100;

#[derive(Clone)]
pub struct Key {
    pub id: Option<String>,
    /// The only one that it is for, if the set says.
    algorithm: Option<String>,
    key: DecodingKey,
}

/// The public signing keys of a JWKS. A shared secret is never one, and an issuer may list kinds that we don't know.
pub fn keys_in(text: &str) -> Result<Vec<Key>, String> {
    let set: Value = serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?;
    let listed = set["keys"].as_array().ok_or("is no key set, since it has no list `keys`")?;
    if listed.len() > MOST_KEYS {
        return Err(format!("has over {MOST_KEYS} keys"));
    }
    let read = |listed: &Value| {
        let jwk: Jwk = serde_json::from_value(listed.clone()).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let signs = jwk.common.public_key_use.is_none_or(|purpose| purpose == PublicKeyUse::Signature);
        signs.then(|| Key { id: jwk.common.key_id, algorithm: listed["alg"].as_str().map(Into::into), key })
    };
    Some(Vec::from_iter(listed.iter().filter_map(read)))
        .filter(|keys| !keys.is_empty())
        .ok_or("has no public signing key".into())
}

fn header(token: &str) -> Result<Header> {
    jsonwebtoken::decode_header(token.trim()).map_err(|_| bad_proof("the proof is no signed JWT"))
}

pub fn key_id(token: &str) -> Result<Option<String>> {
    header(token).map(|header| header.kid)
}

/// The token chooses among `keys`, and says nothing else about how it is checked.
pub fn verify(token: &str, keys: &[Key], issuer: &str, audience: &str) -> Result<SignedClaims> {
    let Header { alg, kid, .. } = header(token)?;
    let mut validation = Validation::new(alg);
    validation.set_required_spec_claims(&["exp", "iss", "aud"]);
    validation.set_issuer(&[issuer]);
    validation.set_audience(&[audience]);
    validation.validate_nbf = true;
    let is_meant = |key: &&Key| {
        (kid.is_none() || key.id.is_none() || key.id == kid)
            && key.key.family().algorithms().contains(&alg)
            && key.algorithm.as_ref().is_none_or(|only| serde_json::json!(alg) == **only)
    };
    for key in keys.iter().filter(is_meant) {
        let why = match jsonwebtoken::decode::<Map<String, Value>>(token.trim(), &key.key, &validation) {
            Ok(decoded) => return Ok(SignedClaims::of(&decoded.claims)),
            Err(error) => match error.into_kind() {
                ErrorKind::ExpiredSignature => "has expired".into(),
                ErrorKind::ImmatureSignature => "is not valid yet; compare the clocks".into(),
                ErrorKind::InvalidIssuer => "is from another issuer".into(),
                ErrorKind::InvalidAudience => "is for another audience: another service, challenge or key".into(),
                ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                    format!("has no usable claim `{name}`")
                }
                _ => continue,
            },
        };
        return Err(bad_proof(format!("the token {why}")));
    }
    Err(bad_proof("no key of the issuer has signed the token"))
}
