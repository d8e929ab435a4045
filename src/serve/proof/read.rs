//! The signed claims of each kind of proof.

use super::issuer_keys::{IssuerKeys, keys_of_file, roots_of};
use super::{document, jwt};
use crate::config::bad_proof;
use crate::config::{AwsRule, Issuer, KeySource, Platform, read_text};
use crate::error::{Code, Error, Result};
use crate::model::SignedClaims;

/// Also a name that the platform gives to one machine at a time, and when this one was made.
pub async fn read_proof(
    platform: &Platform,
    proof: &str,
    audience: &str,
    issuers: &IssuerKeys,
) -> Result<(SignedClaims, Option<(String, u64)>)> {
    let read_jwt = async |issuer: &Issuer| {
        let key_id = jwt::key_id(proof)?;
        jwt::verify(proof, &issuers.of(issuer, key_id.as_deref()).await?, &issuer.name, audience)
    };
    match platform {
        Platform::Oidc(issuer) => Ok((read_jwt(issuer).await?, None)),
        Platform::Gce(issuer) => of_compute_engine(read_jwt(issuer).await?),
        Platform::Aws(rule) => Ok((document::verify(proof, &signers_of(rule)?)?, None)),
    }
}

/// So that a fault in one shows before a machine comes.
pub fn check_files(platform: &Platform) -> Result<()> {
    match platform {
        Platform::Aws(rule) => signers_of(rule).map(drop),
        Platform::Oidc(issuer) | Platform::Gce(issuer) => match &issuer.keys {
            KeySource::File(path) => keys_of_file(path).map(drop),
            _ => roots_of(issuer).map(drop),
        },
    }
}

fn signers_of(AwsRule { certificate, .. }: &AwsRule) -> Result<Vec<rsa::PublicKey>> {
    document::signers_in(&read_text(certificate)?).map_err(|why| {
        Error::new(Code::Settings, format!("identity.certificate: {} {why}", certificate.display()))
            .hint("copy the region's RSA-2048 certificate from AWS's page, with its BEGIN and END lines")
    })
}

/// Without that block a token names only a service account, which need not be a machine's.
fn of_compute_engine(mut claims: SignedClaims) -> Result<(SignedClaims, Option<(String, u64)>)> {
    let block = claims.within("google.compute_engine");
    let ([Some(project), Some(zone), Some(name), Some(_)], made) = (
        ["project_id", "zone", "instance_name", "instance_id"].map(|name| block.one(name)),
        block.one("instance_creation_timestamp"),
    ) else {
        return Err(bad_proof("the token says nothing of an instance, as if it was not fetched with format=full"));
    };
    let sole_name = made.and_then(|made| Some((format!("{project}/{zone}/{name}"), made.parse().ok()?)));
    claims.0.retain(|name, _| !["project_id", "project_number"].contains(&name.as_str()));
    claims.0.extend(block.0);
    Ok((claims, sole_name))
}
